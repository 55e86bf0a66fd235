"""The contract of environments, and what users see of the backends behind them."""

import gc
import weakref

import tensorflow as tf

from opsmith import (
    Eager,
    Float32,
    Function,
    Graph,
    Operation,
    ResourceVariable,
    TensorSpec,
    cond,
    while_loop,
)
from opsmith.api.graph import LAYERS
from opsmith.core.environment import Environment
from opsmith.core.registry import bundled_registry
from opsmith.graphs.backend import Backend
from opsmith.graphs.library import Library
from opsmith.ops import Ops
from opsmith.protos.name_table import NameTable


class Streaming(Backend):
    """Neither a graph nor eager: it writes each op out as it comes, and keeps none."""

    def __init__(self, out):
        def write(function):
            out.library.function.add().ParseFromString(function.SerializeToString())

        super().__init__(bundled_registry(), LAYERS, NameTable(), Library(on_add=write))
        self.env, self.out = Environment(self), out

    def add_op(self, fields):
        op = Operation(self.env, fields, len(self.out.node))
        self.out.node.add().ParseFromString(op.node_def.SerializeToString())
        return op


def test_a_third_kind_of_environment_takes_all_that_the_others_do():
    graph_def = tf.compat.v1.GraphDef(versions={"producer": 1000})
    ops = Ops(Streaming(graph_def).env)
    x, scale = ops.placeholder(Float32, name="x"), ResourceVariable.create(ops, 2.0)
    scaled = Function.trace(lambda ops, v: v * scale + x, TensorSpec(Float32))
    y = while_loop(ops, lambda ops, v: v < 20, lambda ops, v: scaled(ops, v), x)
    y = cond(ops, y > 0, lambda ops: -y, lambda ops: y)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        session.run("Variable/Assign")
        assert session.run(y.name, {"x:0": 1}) == -31


def test_a_traced_body_is_a_whole_graph_to_its_user():
    seen = []

    def body(ops, x):
        seen.append((type(ops.env), x.op.env is ops.env, "Neg" in (-x).op.env.to_dot()))

    for scope in None, Ops(Graph()), Ops(Eager()):
        Function.trace(body, TensorSpec(Float32), scope=scope)
    assert seen == [(Graph, True, True)] * 3


def test_eager_execution_goes_with_its_last_user_without_the_collector():
    gc.disable()
    try:
        y = Ops(Eager()).constant(1.0) + 1
        env = weakref.ref(y.op.env)
        assert (y + 1).numpy() == 3
        del y
        assert env() is None
    finally:
        gc.enable()
