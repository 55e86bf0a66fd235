import pytest

from tests.support import checkers

PROGRAM = """\
from typing import assert_type
import numpy as np
from opsmith import Float32, Graph, Int64, Output, ResourceVariable, SavedModel, Session
from opsmith import gradients
from opsmith.ops import Ops
from opsmith.training import AdamW, clip_by_global_norm
ops = Ops(graph := Graph())
w = ResourceVariable.create(ops, [1.0], name="w")
i = ops.constant(1)
assert_type(w.read(ops), Output[Float32])
assert_type(ResourceVariable.create(ops, np.ones(2, np.int64)), ResourceVariable[Int64])
assert_type(ResourceVariable.create(ops, 0, Int64), ResourceVariable[Int64])
assert_type(ResourceVariable.create(ops, w * 2, shape=[1]), ResourceVariable[Float32])
SavedModel.export("m", Session(graph), {"f": ({"i": i}, {"y": w, "z": w * 2})})
model = SavedModel.load("m")
SavedModel.export("m", model.session, {**model.signatures, "f": ({}, {"y": w})})
d = ResourceVariable.declare(ops, Float32, (None, 2), name="d")
assert_type(d, ResourceVariable[Float32])
Session(graph).assign({d: np.ones((1, 2)), "w": [1.0]})
clipped, _ = clip_by_global_norm(ops, gradients(ops, d * w, [d, w]), 1.0)
assert_type(clipped, list[Output[Float32] | None])
AdamW(exempt=[w], lazy=True).apply_gradients(ops, clipped, [d, w])
d.assign(ops, i)  # wrong
w.assign(ops, i)  # wrong
ops.add_v2(w, i)  # wrong
ResourceVariable.create(ops, 1.0, trainible=True)  # wrong
SavedModel.export("m", model.session, {"f": {"y": w}})  # wrong
"""


@pytest.mark.parametrize("check", [checkers.mypy, checkers.pyright])
def test_checkers_refuse_just_the_wrong_lines(check, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    lines = enumerate(PROGRAM.splitlines(), 1)
    wrong = {number for number, line in lines if line.endswith("# wrong")}
    assert {finding.line for finding in check(tmp_path, "program.py")} == wrong
