"""Ops give the values that they give in `tf.raw_ops`, in a session and eagerly."""

import re

import numpy as np
import pytest

from opsmith import Eager, OpsmithError
from opsmith.errors import EngineError
from tests.every_op import backends
from tests.every_op.arguments import derive
from tests.every_op.building import OP_DEFS, WAYS
from tests.every_op.cases import CASES
from tests.every_op.census import GRAPH_ONLY, take_census


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_values_equal_tensorflows(case, tmp_path):
    folder = tmp_path / "files"
    expected = backends.in_tensorflow(case, folder)
    assert any(value.size for _, _, value in expected), "the case compares nothing"
    for op_name, dtype, value in expected:
        if dtype.startswith("float") and value.size:
            assert not np.isnan(value).all(), f"{op_name} has no meaningful input"
    assert_same(backends.in_session(case, folder), expected, "in a session")
    try:
        results = backends.eagerly(case, folder)
    except OpsmithError as error:
        refused = re.search(r": (\w+) '\w+': it needs a Graph", str(error))
        if not refused or refused[1] not in GRAPH_ONLY:
            raise
    else:
        assert_same(results, expected, "eagerly")


def assert_same(results, expected, how):
    for found, wanted in zip(results, expected, strict=True):
        place = f"{wanted[0]} {how}"
        assert found[:2] == wanted[:2], place
        np.testing.assert_array_equal(found[2], wanted[2], place, strict=True)


def test_each_op_without_outputs_changes_a_compared_value(tmp_path):
    """Without this, such an op would count as run even if it did nothing."""
    folder, unseen = tmp_path / "files", []
    for op_name, (case, index) in take_census().effects.items():
        whole = backends.in_session(case, folder)
        try:
            without = backends.in_session(case, folder, omit=index)
        except EngineError as error:
            assert "Deadline" not in type(error).__name__, op_name
            continue
        pairs = zip(whole, without, strict=False)
        if all(repr(a) == repr(b) for a, b in pairs):
            unseen.append(op_name)
    assert not unseen


def test_graph_only_ops_are_refused_eagerly():
    def constant(ops, given):
        if given.dtype.name == "resource":
            return ops.mutex_v2()
        value = "" if given.dtype.name == "string" else 0
        return ops.constant(value, given.dtype)

    eager = Eager()
    for op_name in sorted(GRAPH_ONLY & take_census().in_session | {"Placeholder"}):
        arguments = derive(OP_DEFS[op_name], every_attr=False)
        message = (
            rf"^test_running.py:\d+: {op_name} '{op_name}': it needs a Graph, since"
        )
        for way in WAYS:
            call = way(eager, op_name, arguments, constant)
            with pytest.raises(OpsmithError, match=message):
                call()


def test_onednn_is_off_whichever_test_loaded_tensorflow():
    from tensorflow.python.util import _pywrap_util_port

    assert not _pywrap_util_port.IsMklEnabled()
