"""Where one of the builder's errors says what to do, doing that succeeds."""

import copy
import pickle
import re

import numpy as np
import pytest

from opsmith import (
    Eager,
    Float32,
    Function,
    Graph,
    Int32,
    OpsmithError,
    ResourceVariable,
    Session,
    arrays,
    cond,
)
from opsmith.core.registry import bundled_registry
from opsmith.ops import Identity, Ops
from tests.support.running import run

MASKED = np.ma.array([1, 9], mask=[False, True])


def handle(ops):
    return ResourceVariable.create(ops, [1, 2]).handle


# With x = [1, 2]: the mistake, its advice, the mended program and that one's value.
CASES = [
    (
        lambda ops, x: x + ops.constant(1.0),
        "cast one of them",
        lambda ops, x: x + ops.cast(ops.constant(1.0), Int32),
        [2, 3],
    ),
    (
        lambda ops, x: x + ops.constant("1"),
        "convert one with StringToNumber or AsString",
        lambda ops, x: x + ops.string_to_number("1", out_type=Int32),
        [2, 3],
    ),
    (
        lambda ops, x: x + handle(ops),
        "read the handle with ReadVariableOp",
        lambda ops, x: x + ops.read_variable_op(handle(ops), Int32),
        [2, 4],
    ),
    (
        lambda ops, x: list(x),
        "split it with Unpack",
        lambda ops, x: list(ops.unpack(x, 2))[1],
        2,
    ),
    (
        lambda ops, x: 1 if x[0] > 0 else 2,
        "use cond or SelectV2",
        lambda ops, x: cond(ops, x[0] > 0, lambda ops: 1, lambda ops: 2),
        1,
    ),
    (
        lambda ops, x: x > 1 and x < 3,
        "& | ~",
        lambda ops, x: (x > 1) & (x < 3),
        [False, True],
    ),
    (lambda ops, x: x.numpy(), "fetch it with Session.run", lambda ops, x: x, [1, 2]),
    (
        lambda ops, x: Function.trace(lambda ops: (-x).numpy(), scope=ops),
        "return it from its function",
        lambda ops, x: Function.trace(lambda ops: -x, scope=ops)(ops),
        [-1, -2],
    ),
    (
        lambda ops, x: ops.neg(ops.constant([x, x])),
        "join operands with Pack",
        lambda ops, x: ops.neg(ops.pack([x, x])),
        [[-1, -2], [-1, -2]],
    ),
    (
        lambda ops, x: ops.neg(ops.top_k_v2(x, 1)),
        "(values, indices); pick one",
        lambda ops, x: ops.neg(ops.top_k_v2(x, 1).values),
        [-2],
    ),
    (
        lambda ops, x: x[x != 1],
        "for a mask, write x[arrays.nonzero(mask)]",
        lambda ops, x: x[arrays.nonzero(x != 1)],
        [2],
    ),
    (
        lambda ops, x: x + MASKED,
        "fill them first",
        lambda ops, x: x + MASKED.filled(0),
        [2, 2],
    ),
    (
        lambda ops, x: Identity.create(ops.env, x),
        "wrap it in Ops()",
        lambda ops, x: Identity.create(Ops(ops.env), x),
        [1, 2],
    ),
    (
        lambda ops, x: ops.assign(x, x),
        "such as the output of VariableV2",
        lambda ops, x: ops.assign(ops.variable_v2((2,), Int32), x),
        [1, 2],
    ),
]


@pytest.mark.parametrize("mistake, advice, mended, value", CASES)
def test_following_the_advice(graph, ops, mistake, advice, mended, value):
    x = ops.constant([1, 2])
    with pytest.raises(OpsmithError, match=re.escape(advice)):
        mistake(ops, x)
    assert run(graph, mended(ops, x)).tolist() == value


def test_the_truth_of_many_eager_values():
    ops = Ops(Eager())
    x = ops.constant([1.0, 0.0])
    with pytest.raises(ValueError, match="; reduce it with All or Any"):
        bool(x > 0)
    with pytest.raises(ValueError, match="compare it, as in `x != 0`, and reduce it"):
        bool(x)
    assert ops.any(x != 0, 0) and not ops.all(x > 0, 0)


def test_a_removed_op_never_leads_to_another_removed_one(ops):
    registry, advised = bundled_registry(), []
    for name in registry.op_defs:
        if registry[name].removed_in <= registry.producer:
            builder = ops.op_builder(name, "op")
            for arg in registry[name].inputs:
                given = ops.placeholder(arg.dtype or Float32)
                if arg.is_list:
                    builder.add_input_list([given])
                else:
                    builder.add_input(given)
            with pytest.raises(OpsmithError, match="removed") as caught:
                builder.build()
            advised += re.findall(r"; use (\w+)$", str(caught.value))
    assert len(advised) > 20
    assert [x for x in advised if registry[x].removed_in <= registry.producer] == []


def test_pickling_a_graph(graph, ops):
    y = ops.constant(1) + 2
    for holder in graph, ops, y, y.op:
        with pytest.raises(OpsmithError, match="give them to Graph.load"):
            pickle.dumps(holder)
    stored = pickle.dumps(graph.to_meta_graph_def().SerializeToString())
    loaded = Graph.load(pickle.loads(stored))
    assert run(loaded, y.name) == 3
    assert run(pickle.loads(pickle.dumps(loaded)), y.name) == 3


def test_a_deep_copy_of_a_graph_is_its_own(graph, ops):
    y = ops.constant(1) + 2
    with Session(graph) as session:
        assert session.run(y) == 3
        twin, z = copy.deepcopy((graph, y))
        assert run(twin, z * 2) == 6
    assert len(twin.operations) == len(copy.copy(graph).operations) + 2
