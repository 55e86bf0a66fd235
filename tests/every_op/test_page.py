"""The counts in docs/verification.md are true."""

import functools
import json
import re
from pathlib import Path

from tests.every_op.arguments import variants
from tests.every_op.building import OP_DEFS, PUBLIC, REMOVED
from tests.every_op.cases import CASES
from tests.every_op.census import GRAPH_ONLY, take_census
from tests.every_op.naming import tensorflow_op_def

ROOT = Path(__file__).parents[2]


@functools.cache
def stated():
    """The first number of each table row, by the row's label."""
    page = (ROOT / "docs/verification.md").read_text()
    rows = re.findall(r"^\| (.+?) \| ([\d,]+) \|", page, re.MULTILINE)
    return {label: int(number.replace(",", "")) for label, number in rows}


def assert_stated(counts):
    assert {label: stated().get(label) for label in counts} == counts


def test_counts_of_ops_built():
    import tensorflow as tf

    from tests.every_op import reference

    refused = 0
    for name in PUBLIC:
        op_def = tensorflow_op_def(name)
        refused += all(
            reference.build(op_def, arguments, producer=1).shapes_refused
            for arguments in variants(op_def).values()
        )
    assert_stated(
        {
            "Ops built and compared": len(PUBLIC),
            "... with `tf.raw_ops`": sum(hasattr(tf.raw_ops, name) for name in PUBLIC),
            "... only as a twin": refused,
            "Removed ops refused": len(REMOVED),
            "Sets of arguments": sum(len(variants(OP_DEFS[name])) for name in PUBLIC),
        }
    )


def test_counts_of_ops_run():
    census = take_census()
    assert len(census.in_session) >= 500
    assert census.in_session - census.eager <= GRAPH_ONLY
    groups = json.loads((ROOT / "ops_registry/groups.json").read_text())
    untouched = [
        g for g, names in groups.items() if census.in_session.isdisjoint(names)
    ]
    assert_stated(
        {
            "Ops run in a `Session`": len(census.in_session),
            "... also run eagerly": len(census.eager),
            "... graph-only, and refused eagerly": len(census.in_session & GRAPH_ONLY),
            "Cases": len(CASES),
            "Op groups with ops that are run": len(groups) - len(untouched),
        }
    )
    page = (ROOT / "docs/verification.md").read_text()
    listed = re.search(r"No op is run from the groups (.*?)\.", page, re.DOTALL)[1]
    assert re.findall(r"`(\w+)`", listed) == untouched
