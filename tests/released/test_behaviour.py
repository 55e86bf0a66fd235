"""Uses of the public API that worked in a release, and that no signature shows."""

import copy
import gc
import pickle

import pytest

from opsmith import (
    Eager,
    Float32,
    Function,
    GradientTape,
    Graph,
    Int64,
    Session,
    TensorSpec,
)
from opsmith.core.forms import OpForm
from opsmith.ops import Ops
from tests.support.running import run


def test_a_subclass_of_graph_may_be_falsy():
    class Sized(Graph):
        def __len__(self):
            return len(self.operations)

    graph = Sized()
    assert run(graph, Ops(graph).add(1, 2)) == 3 and len(graph) == 3


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_of_an_empty_graph_takes_ops(duplicate):
    Ops(Graph()).add(1, 2)
    graph = duplicate(Graph())
    assert run(graph, Ops(graph).add(1, 2)) == 3


def test_input_map_takes_no_control_input(graph, ops):
    source = Ops(Graph())
    source.constant(1, name="x")
    with pytest.raises(LookupError, match=r"no node '\^x'"):
        graph.import_graph_def(
            source.env.to_graph_def(), prefix="p", input_map={"^x": ops.constant(2)}
        )


def test_each_call_in_a_graph_has_its_own_table(graph, ops):
    def count_distinct(ops, keys):
        table = ops.mutable_hash_table_v2(Int64, Int64)
        ops.lookup_table_insert_v2(table, keys, keys)
        return ops.lookup_table_size_v2(table)

    first, second = (Function.trace(count_distinct, TensorSpec(Int64)) for _ in "ab")
    calls = [first(ops, [1, 2, 3]), first(ops, [4, 5]), second(ops, [6])]
    with Session(graph) as session:
        assert list(map(session.run, calls)) == [3, 2, 1]


def taped_square(ops, function):
    with GradientTape() as tape:
        tape.watch(x := ops.constant(3.0))
        return function(ops, x)


def test_a_scopes_apply_reaches_the_ops_of_a_taped_call():
    class OnCpu(Ops):
        def apply(self, builder):
            return super().apply(builder.set_device("/cpu:0"))

    square = Function.trace(lambda ops, x: x * x, TensorSpec(Float32, ()))
    assert taped_square(OnCpu(Eager()), square).op.device == "/device:CPU:0"


def test_taped_calls_share_their_kernels():
    def forms_after(calls):
        for _ in range(calls):
            assert taped_square(ops, square).numpy() == 9
        gc.collect()
        return sum(type(each) is OpForm for each in gc.get_objects())

    ops = Ops(Eager())
    square = Function.trace(lambda ops, x: x * x, TensorSpec(Float32, ()))
    first = forms_after(2)
    assert forms_after(20) <= first
