"""Generated classes read their ops, and work in `match` statements."""

from pathlib import Path

import numpy as np
import pytest

import opsmith.ops
from opsmith import (
    UNKNOWN_RANK,
    Eager,
    Float32,
    Function,
    Graph,
    Op,
    Output,
    ResourceVariable,
    TensorSpec,
    typed,
)
from opsmith.core.registry import Registry, bundled_registry
from opsmith.ops import BiasAdd, Const, MatMul, Ops, Placeholder, Relu, TopKV2
from tests.support.packages import import_folder
from tests.support.running import run

STORED = Path(__file__).parents[1] / "stored"


def test_patterns_nest(graph, ops):
    x = ops.placeholder(Float32, name="x")
    for flag in False, True:
        product = ops.mat_mul(x, [[2.0]], transpose_a=flag)
        ops.relu(ops.bias_add(product, [1.0]))
    found = []
    for op in map(typed, Graph.load(graph.to_graph_def()).operations):
        match op:
            case Relu(BiasAdd(MatMul(a, Const() as w, transpose_a=False), b)):
                found.append((op.name, type(a), w.value.tolist(), b.value.tolist()))
    assert found == [("Relu:0", Placeholder, [[2.0]], [1.0])]


def test_one_of_several_outputs_reads_as_an_output(ops):
    top = ops.top_k_v2([1.0], 1)
    (piece,) = ops.split(0, [1.0], 1)
    total = ops.add_n([top.values, piece])
    assert [type(x) for x in total.inputs] == [Output, Output]
    assert type(typed(total.inputs[0])) is TopKV2


def test_how_attrs_read(ops):
    x = ops.placeholder(Float32)
    assert x.shape_ is UNKNOWN_RANK and x.dtype_ is Float32
    assert ops.reshape(x, [2]).shape_.value.tolist() == [2]
    assert ops.string_join(["a"], separator=b"-").separator == "-"
    assert ops.string_join(["a"], separator=b"\xff").separator == b"\xff"
    assert ops.squeeze(x).squeeze_dims == ()
    assert ops.leaky_relu(x, alpha=0.1).alpha == np.float32(0.1)


def test_members_cannot_be_set(ops):
    for op, name in (ops.relu(1.0), "features"), (ops.top_k_v2([1.0], 1), "sorted"):
        with pytest.raises(AttributeError, match="cannot be set"):
            setattr(op, name, 1)


def test_a_class_refuses_an_op_of_another_type(ops):
    other = ops.neg(1.0).op
    for cls in Relu, TopKV2, opsmith.ops.NoOp:
        with pytest.raises(TypeError, match=f"Neg 'Neg' is not a {cls.OP_NAME}"):
            cls(other)
    assert type(typed(other)) is opsmith.ops.Neg


@pytest.mark.parametrize("bad", [("Relu",), (None,)])
def test_typed_refuses_what_is_no_op(ops, bad):
    with pytest.raises(TypeError, match="expected an op"):
        typed(*bad)
    with pytest.raises(TypeError, match="expected a generated package"):
        typed(ops.no_op(), np)


def test_one_tensor_is_one_key(graph, ops):
    x, c = ops.placeholder(Float32), ops.constant(2.0)
    y = ops.mul(x, c)
    assert len({x, x.output, y.x, typed(x.op), graph.output(x.name)}) == 1
    assert len({c, c.output, y.y}) == 1 and y.y == c and y.x != c
    assert run(graph, y, {y.x: 3}) == 6
    v = ResourceVariable.create(ops, 1.0)
    assert len({v, v.handle, typed(v.op)}) == 2


def test_an_eager_op_has_attrs_but_no_inputs():
    ops = Ops(Eager())
    y = ops.leaky_relu(1.0, alpha=0.5)
    assert y.alpha == 0.5 and len({y, y.activations}) == 1
    assert typed(ops.constant([1, 2])).value.tolist() == [1, 2]
    with pytest.raises(
        ValueError, match="does not keep its inputs; build it in a Graph"
    ):
        y.features  # noqa: B018


def test_an_op_with_no_class(graph, ops):
    function = Function.trace(lambda ops, x: -x, TensorSpec(Float32))
    function(ops, 1.0)
    call = ops.op_builder(function.name, "call").add_input(2.0).build()
    op = typed(call)
    assert isinstance(op, Op) and op.op is call and run(graph, op + 1) == -1
    assert type(ops.neg(op).x) is Output


def test_an_attr_that_an_older_release_lacks_reads_as_its_default():
    op_defs = dict(bundled_registry().op_defs)
    old = op_defs["MatMul"] = type(op_defs["MatMul"]).FromString(
        op_defs["MatMul"].SerializeToString()
    )
    del old.attr[-2:]
    ops = Ops(Graph(registry=Registry(op_defs, None)))
    op = ops.op_builder("MatMul", "m").add_input([[1.0]]).add_input([[1.0]]).build()
    assert "grad_a" not in op.node_def.attr and typed(op).grad_a is False


def test_stock_ops_read_as_stock_classes_unless_a_package_is_passed():
    package = import_folder(STORED / "format_2" / "package")
    ops = package.Ops(Graph())
    inner = ops.add_n([1, 2])
    outer = ops.add_n([Ops(ops).neg(inner)])
    assert type(outer) is package.AddN and type(typed(outer)) is opsmith.ops.AddN
    assert type(outer.inputs[0].x) is opsmith.ops.AddN
    (negated,) = typed(outer, package).inputs
    assert type(negated) is opsmith.ops.Neg and type(negated.x) is package.AddN


def test_classes_of_format_1_have_no_members_and_take_any_op(ops):
    package = import_folder(STORED / "format_1" / "package")
    op = typed(ops.add_n([1]), package)
    assert type(op) is package.AddN and not hasattr(op, "inputs")
    assert package.AddN(ops.neg(1).op).name == "Neg:0"
