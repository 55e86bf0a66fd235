import pytest

from tests.support import checkers

PROGRAM = """\
from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

from opsmith import Eager, Float32, Graph, Session
from opsmith.ops import Ops

graph = Graph()
ops = Ops(graph)
x = ops.placeholder(Float32)
text, nothing = ops.constant("a"), ops.no_op()
feeds = {x: np.ones(2), text: ["a"]}
several = [x, x]
with Session(graph, timeout=1, inline=True) as session:
    assert_type(session.run(x + 1, feeds), NDArray[Any])
    assert_type(session.run(x, {x: [[1]], "y:0": 2.0}), NDArray[Any])
    assert_type(session.run(nothing), None)
    assert_type(session.run(x.op), None)
    assert_type(session.run(several), list[Any])
    assert_type(session.run([x, text, nothing, "y", [x]]), list[Any])
    assert_type(session.run((x, nothing)), tuple[Any, ...])
    assert_type(session.run(ops.top_k_v2(x, 1)), tuple[Any, ...])
    assert_type(session.run({"a": x, "b": [text]}), dict[str, Any])
    session.run(text).decode()
    session.run(3)  # wrong
    session.run(x, [1.0])  # wrong
    session.run(x).decode()  # wrong
assert_type(Ops(Eager()).neg(1.0).numpy(), NDArray[Any])
"""


@pytest.mark.parametrize("checker", [checkers.mypy, checkers.pyright])
def test_results_are_typed_by_the_fetches(checker, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    wrong = {n for n, line in enumerate(PROGRAM.splitlines(), 1) if "# wrong" in line}
    findings = checker(tmp_path, "program.py")
    assert {finding.line for finding in findings} == wrong, findings
