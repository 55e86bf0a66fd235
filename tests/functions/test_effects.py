"""Which ops of a body run, and in what order."""

import numpy as np
import pytest

from opsmith import (
    Eager,
    Float32,
    Function,
    GradientTape,
    Graph,
    Int32,
    OpsmithError,
    ResourceVariable,
    TensorSpec,
    cond,
    switch_case,
    while_loop,
)
from opsmith.errors import InvalidArgumentError
from opsmith.functions.effects import MEETING_OPS
from opsmith.ops import Ops
from opsmith.protos.messages import ConfigProto

RUNNERS = {
    "cond": lambda ops, step: cond(ops, True, step, lambda o: o.no_op()),
    "switch_case": lambda ops, step: switch_case(ops, 0, [step, lambda o: None]),
    "while_loop": lambda ops, step: while_loop(ops, lambda _: False, step, ()),
    "Function": lambda ops, step: Function.trace(step)(ops),
}


@pytest.mark.parametrize("runner", RUNNERS.values(), ids=RUNNERS)
def test_an_outer_op_as_a_result_is_refused(ops, runner):
    step = ResourceVariable.create(ops, 0).assign_add(ops, 1)
    before = ops.env.to_graph_def()
    for result in step, step.op, ops.with_control_dependencies([step]).no_op():
        with pytest.raises(OpsmithError, match=r"py:\d+: .* was built outside it"):
            runner(ops, lambda _, result=result: result)
    assert len(ops.env.operations) == len(before.node) + 1


def test_a_function_refuses_an_op_that_has_run_eagerly():
    ops = Ops(Eager())
    step = ResourceVariable.create(ops, 0).assign_add(ops, 1)
    with pytest.raises(OpsmithError, match="was built outside it"):
        Function.trace(lambda _: step)


def test_a_branch_may_return_an_outer_op_that_does_nothing(run):
    total, nothing = ResourceVariable.create(run.ops, 0), run.ops.no_op()
    for flag in True, False:
        run(cond(run.ops, flag, lambda o: total.assign_add(o, 1), lambda _: nothing))
    assert run(total) == 1


def test_a_returned_op_runs_though_it_has_no_state(either):
    check = Function.trace(lambda o, x: o.ensure_shape(x, (3,)).op, TensorSpec(Int32))
    with pytest.raises(InvalidArgumentError, match=r"\[3\]"):
        either(check(either.ops, [1, 2]))


# Collectives that never meet then fail, where they would hang.
PATIENCE = {"timeout_seconds": 60}


@pytest.fixture
def eager():
    return Ops(Eager(config=ConfigProto(device_count={"CPU": 2})))


def reduce(ops, x, instance=1):
    return ops.collective_reduce(x, 2, 1, instance, "Add", "Id", [0], **PATIENCE)


def reduce_v2(ops, x):
    return ops.collective_reduce_v2(x, 2, 1, 1, [], "Add", "Id", **PATIENCE)


def reduce_in_call(ops, x):
    return Function.trace(
        lambda o, x: reduce(o.with_device(ops.device_string), x), TensorSpec.of(x)
    )(ops, x)


def on_each_cpu(ops):
    return [ops.with_device(f"/cpu:{number}") for number in range(2)]


def values(outputs):
    return np.ravel([each.numpy() for each in outputs]).tolist()


@pytest.mark.parametrize("collective", [reduce, reduce_v2, reduce_in_call])
def test_collectives_in_one_function_meet(eager, collective):
    def body(ops):
        cpus = enumerate(on_each_cpu(ops), 1)
        return [collective(o, o.constant([x], Float32)) for x, o in cpus]

    function = Function.trace(body)
    assert values(function(eager)) == [3, 3]
    with GradientTape():
        assert values(function(eager)) == [3, 3]


def test_each_replica_may_read_and_write_its_variable_around_collectives(eager):
    cpus = enumerate(on_each_cpu(eager), 1)
    variables = [ResourceVariable.create(o, [x], Float32) for x, o in cpus]

    def body(ops):
        for o, variable in zip(on_each_cpu(ops), variables, strict=True):
            for instance in 1, 2:
                variable.assign(o, reduce(o, variable, instance))
        return [variable.read(ops) for variable in variables]

    assert values(Function.trace(body)(eager)) == [6, 6]


def test_a_collective_runs_though_no_result_needs_it(eager):
    def body(ops):
        first, second = on_each_cpu(ops)
        received = first.collective_bcast_recv(Float32, 2, 1, 1, (1,), **PATIENCE)
        second.collective_bcast_send([7.0], 2, 1, 1, (1,), **PATIENCE)
        return [received]

    assert values(Function.trace(body)(eager)) == [7]


def test_the_ops_that_meet_include_all_that_tensorflow_leaves_unordered():
    from tensorflow.python.framework.auto_control_deps import ASYNC_STATEFUL_OPS

    assert ASYNC_STATEFUL_OPS <= MEETING_OPS <= Graph().registry.op_defs.keys()
