"""`check` and TensorFlow judge the same damaged graphs, and must agree both ways."""

from collections import Counter
from random import Random
from typing import get_args

import pytest

from opsmith.compat.check import check_meta_graph
from opsmith.compat.problems import ProblemKind, Target
from opsmith.generator.sources import read_sources
from opsmith.protos.messages import MetaGraphDef
from tests.compat.importer import is_about_shapes, refusal_of
from tests.compat.mutations import GRAPHS, mutated, valid_graph
from tests.support import hard_models
from tests.support.cli import opsmith_json
from tests.support.rebuilding import graph_def_of

CATALOG = read_sources([])
OPS = {op.op_def.name: op.op_def for op in CATALOG.ops}
TARGET = Target(OPS, CATALOG.graph_def_version, CATALOG.dtypes)


def problems_of(graph_def):
    return check_meta_graph(MetaGraphDef(graph_def=graph_def), TARGET, OPS)


def is_stricter(problem):
    """TensorFlow ignores an unknown attr, and misses a function only once it is run."""
    return problem.kind in ("unknown_attr", "unknown_op") and problem.attr


def test_seeded_mutations_get_the_same_verdict():
    kinds, accepted = Counter(), Counter()
    for name in GRAPHS:
        assert not problems_of(valid_graph(name)) and not refusal_of(valid_graph(name))
        for seed in range(400):
            graph_def, change = mutated(valid_graph(name), Random(f"{name} {seed}"))
            found = [each for each in problems_of(graph_def) if not is_stricter(each)]
            if any(each.message.startswith("a Merge must") for each in found):
                continue  # TensorFlow would abort on some of these.
            refusal = refusal_of(graph_def)
            if found or not (refusal and is_about_shapes(refusal)):
                assert bool(found) == bool(refusal), (
                    name,
                    seed,
                    change,
                    found,
                    refusal,
                )
            kinds.update({each.kind for each in found})
            accepted[name] += refusal is None
    assert min(accepted.values()) > 80
    assert set(get_args(ProblemKind)) - set(kinds) == {"version", "unknown_attr"}


@pytest.mark.parametrize("name", ["v1_loops", "traced_functions", "every_op"])
def test_valid_graphs_raise_no_alarm(name):
    assert problems_of(getattr(hard_models, name)()) == []


def attr(name, value):
    return f'attr {{ key: "{name}" value {{ {value} }} }}'


def node(name, op, *inputs, more="", field="node"):
    dtype = attr("dtype" if op in ("Placeholder", "Const") else "T", "type: DT_FLOAT")
    return f'{field} {{ name: "{name}" op: "{op}" input: {[*inputs]} {dtype} {more} }}'


def function(name="f", op="Neg", ret="n:y:0", gives="DT_FLOAT", more=""):
    return f"""function {{
        signature {{ name: "{name}" input_arg {{ name: "a" type: DT_FLOAT }}
                     output_arg {{ name: "b" type: {gives} }} }}
        {node("n", op, "a", more=more, field="node_def")}
        ret {{ key: "b" value: "{ret}" }} }}"""


def library(*parts):
    return f"library {{ {' '.join(parts)} }}"


def const(tensor):
    return node("c", "Const", more=attr("value", f"tensor {{ dtype: 1 {tensor} }}"))


def shaped(*sizes):
    dims = " ".join(f"dim {{ size: {size} }}" for size in sizes)
    return node("p", "Placeholder", more=attr("shape", f"shape {{ {dims} }}"))


def loop(*inputs):
    count = attr("N", f"i: {sum(x[0] != '^' for x in inputs)}")
    return node("m", "Merge", *inputs, more=count) + node("next", "NextIteration", "m")


def gradient(name, of):
    return f'gradient {{ function_name: "{of}" gradient_func: "{name}" }}'


CASES = [
    (const("") + node("a", "Assign", "c", "x"), "reference"),
    (node("a", "Neg", "b") + node("b", "Neg", "a"), "cycle"),
    (node("a", "Neg", "x", "^a"), "cycle"),
    (loop("x", "next"), None),
    (loop("next", "x", "next", "^x"), None),
    (loop("next", "next"), "cycle"),
    (loop("x", "^next"), "cycle"),
    (node("a", "Neg", "x", more='device: "/cpu:zero"'), "device"),
    (node("a", "Neg", "x", more=attr("_class", 'list { s: "loc:@y" }')), "colocation"),
    (node("a", "Neg", "x", more=attr("_class", 's: "loc:@x"')), "colocation"),
    (node("a", "Less", "x", "x") + node("b", "Neg", "a"), "input_dtype"),
    (shaped(-1, 0, 2**62), None),
    (shaped(-2), "disallowed_value"),
    (shaped(2**32, 2**32), "disallowed_value"),
    (shaped(*[1] * 254), None),
    (shaped(*[1] * 255), "disallowed_value"),
    (const("tensor_shape { dim { size: -1 } }"), "disallowed_value"),
    (node("a", "Unpack", "x", more=attr("num", f"i: {2**40}")), "disallowed_value"),
    ("versions { producer: -1 }", "version"),
    (library(function(), function()), None),
    (library(function(), function(op="Abs")), "malformed_function"),
    (library(function("Abs")), "malformed_function"),
    (library(function(ret="n:z:0")), "malformed_function"),
    (library(function(ret="n:y:1")), "malformed_function"),
    (library(function(gives="DT_INT32")), "input_dtype"),
    (library(function(more=attr("_note", ""))), "disallowed_value"),
    (library(function(), gradient("g", of="f")), "malformed_function"),
    (library(function(), gradient("f", of="f")), "malformed_function"),
    (library(function(), function("g"), gradient("f", of="f")), None),
]


@pytest.mark.parametrize("text, kind", CASES, ids=[str(kind) for _, kind in CASES])
def test_what_tensorflow_refuses_has_its_kind_and_exit_code(text, kind, tmp_path):
    graph_def = graph_def_of(node("x", "Placeholder") + text)
    assert bool(refusal_of(graph_def)) == bool(kind)
    (tmp_path / "m.pb").write_bytes(graph_def.SerializeToString())
    report = opsmith_json("check", tmp_path / "m.pb", exit_code=int(bool(kind)))
    assert {each["kind"] for each in report["problems"]} == {kind} - {None}


def test_a_second_way_into_a_loop_is_reported():
    graph_def = graph_def_of(node("x", "Placeholder") + loop("x", "x", "next"))
    assert [(x.kind, x.node) for x in problems_of(graph_def)] == [("cycle", "m")]


def test_a_list_of_any_length_is_never_spelt_out():
    count = f"i: {2**31 - 1}"
    body = node("parts", "Unpack", "a", more=attr("num", count), field="node_def")
    body += node("sum", "AddN", "parts:output", more=attr("N", count), field="node_def")
    text = library(function().replace("ret {", body + "ret {"))
    assert problems_of(graph_def_of(text)) == []
