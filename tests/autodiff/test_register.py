import textwrap

import pytest

from opsmith import (
    Eager,
    Float64,
    GradientTape,
    Graph,
    Session,
    gradients,
    register_gradient,
)
from opsmith.autodiff import registry
from opsmith.ops import (
    AddN,
    Floor,
    LeakyRelu,
    MatrixSquareRoot,
    MirrorPad,
    Mul,
    Ops,
    Split,
)
from tests.support import checkers
from tests.support.child import run_python
from tests.support.cli import opsmith


@pytest.fixture(autouse=True)
def own_rules_only(monkeypatch):
    monkeypatch.setattr(registry, "_user_rules", {})


def test_one_rule_serves_graphs_and_tapes(ops):
    @register_gradient(MatrixSquareRoot)
    def of_one_by_one(ops, op, grad):
        return grad / (2 * op.output)

    x = ops.constant([[4.0]])
    (grad,) = gradients(ops, ops.matrix_square_root(x), x)
    assert Session(ops.env).run(grad) == 0.25
    assert all(op.name.startswith("gradients/") for op in ops.env.operations[2:])

    eager = Ops(Eager())
    with GradientTape() as tape:
        tape.watch(x := eager.constant([[4.0]]))
        y = eager.matrix_square_root(x)
    assert tape.gradient(y, x)[0].numpy() == 0.25


def test_a_rule_of_a_later_release_gives_way_once():
    def mine(ops, op, grad):
        return grad

    register_gradient(MatrixSquareRoot)(mine)
    with pytest.raises(ValueError, match="pass replace=True"):
        register_gradient(MatrixSquareRoot)(mine)


def test_what_a_rule_is_given(ops):
    seen = {}

    @register_gradient(AddN, replace=True)
    def add_n(ops, op, grad, inputs, *, N: int, needed):
        seen["add"] = type(op), inputs, N, needed
        return [lambda: 1 / 0, lambda: grad]

    @register_gradient(Split, replace=True)
    def split(ops, op, grads, split_dim, value):
        seen["split"] = [grad is None for grad in grads], value
        return None, value

    @register_gradient(MirrorPad, replace=True)
    def mirror_pad(ops, op, grad, x, *, mode: str):
        seen["mode"] = mode
        return x

    x, other = ops.constant([1.0, 2.0]).output, ops.constant([1.0]).output
    padded = ops.mirror_pad(x, [[0, 0]], "REFLECT").output
    half = ops.split(0, padded, 2)[1]
    assert gradients(ops, ops.add_n([other, half]), x) == [x]
    assert seen == {
        "add": (AddN, (other, half), 2, (False, True)),
        "split": ([True, False], padded),
        "mode": "REFLECT",
    }


@pytest.mark.parametrize("op_class", [Floor, LeakyRelu])
def test_replacing_a_rule_must_be_asked_for(ops, op_class):
    with pytest.raises(ValueError, match="pass replace=True"):
        register_gradient(op_class)(lambda ops, op, grad: grad)
    register_gradient(op_class, replace=True)(lambda ops, op, grad: grad * 7)
    x = ops.constant(-1.5)
    assert Session(ops.env).run(gradients(ops, op_class.create(ops, x), x)) == [7]


def mistyped(ops, op, grad, *, alpha: int): ...


@pytest.mark.parametrize(
    "op_class, function, message",
    [
        (Mul, lambda op, grad: 0, r"must take \(ops, op, grad, x, y\)"),
        (Mul, lambda ops, op, grad, y, x: 0, "has 'y' in the place of input 'x'"),
        (LeakyRelu, lambda ops, op, grad, *, alfa: 0, "did you mean 'alpha'"),
        (LeakyRelu, mistyped, "types 'alpha' as int, but its kind is float"),
        ("Mul", mistyped, "takes a generated op class"),
    ],
)
def test_a_rule_that_does_not_fit_is_refused_at_once(op_class, function, message):
    with pytest.raises(TypeError, match=message):
        register_gradient(op_class, replace=True)(function)


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda ops, op, grad: grad, "gave 1 gradients for 2 inputs"),
        (lambda ops, op, grad: [grad] * 3, "gave 3 gradients for 2 inputs"),
        (lambda ops, op, grad: (1.0, None), "gave 1.0 for input 0, not an operand"),
        (
            lambda ops, op, grad: [ops.cast(grad, Float64)] * 2,
            "gave a float64 gradient",
        ),
        (lambda *_: [Ops(Graph()).constant(1.0)] * 2, "gave an operand of"),
    ],
)
def test_a_wrong_result_is_refused(ops, function, message):
    register_gradient(Mul, replace=True)(lambda ops, op, grad: function(ops, op, grad))
    y = (x := ops.constant(1.0)) * x
    with pytest.raises((TypeError, ValueError), match=f"Mul 'Mul': its rule {message}"):
        gradients(ops, y, x)
    assert len(ops.env.operations) == 2


OP_LIST = """
op {
  name: "Scaled"
  input_arg { name: "in" type_attr: "T" }
  output_arg { name: "result" type_attr: "T" }
  attr { name: "T" type: "type"
         allowed_values { list { type: [DT_FLOAT, DT_DOUBLE] } } }
  attr { name: "lambda" type: "float" }
}
"""
USER_CODE = """
    from typing import Any, assert_type

    from my_ops import Scaled
    from opsmith import Float32, Graph, Operand, Output, ResourceVariable
    from opsmith import gradients, register_gradient
    from opsmith.ops import Mul, Ops

    @register_gradient(Scaled)
    def scaled(
        ops: Ops, op: Scaled[Float32], grad: Output[Float32], in_: Output[Float32],
        *, lambda_: float,
    ) -> Operand[Float32]:
        assert_type(op.result, Output[Float32])
        return Scaled.create(ops, grad, lambda_)

    ops = Ops(Graph())
    v = ResourceVariable.create(ops, 1.0)
    grads = gradients(ops, Scaled.create(ops, v, 2.5), [v])
    assert_type(grads, list[Output[Float32] | None])
    assert grads[0] is not None and grads[0].op.get_attr("lambda") == 2.5

    def mistakes() -> None:
        def of_another_op(ops: Ops, op: Mul[Any], grad: Output[Any]) -> Output[Any]:
            return grad

        def gives_a_number(ops: Ops, op: Scaled[Any], grad: Output[Any]) -> float:
            return 1.0

        register_gradient(Scaled)(of_another_op)  # wrong
        register_gradient(Scaled)(gives_a_number)  # wrong
"""


def test_a_custom_ops_rule_runs_and_is_type_checked(tmp_path):
    (tmp_path / "ops.pbtxt").write_text(OP_LIST)
    arguments = (
        "--registry",
        str(tmp_path / "ops.pbtxt"),
        "--out",
        str(tmp_path / "my_ops"),
    )
    assert opsmith("generate", *arguments).exit_code == 0
    run_python(USER_CODE, tensorflow=False, cwd=tmp_path)

    source = textwrap.dedent(USER_CODE)
    (tmp_path / "user.py").write_text(source)
    wrong = {n for n, line in enumerate(source.splitlines(), 1) if "# wrong" in line}
    for check in checkers.mypy, checkers.pyright:
        findings = check(tmp_path, "user.py")
        assert {finding.line for finding in findings} == wrong, findings
