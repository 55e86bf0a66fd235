import gc
import os
import weakref

import numpy as np
import pytest

from opsmith import (
    Eager,
    Float32,
    Float64,
    Function,
    Graph,
    Int32,
    Int64,
    OpsmithError,
    ResourceVariable,
    Session,
    String,
    TensorSpec,
)
from opsmith.ops import Ops
from tests.support.child import run_python

create = ResourceVariable.create


@pytest.fixture
def session(ops):
    with Session(ops.env) as session:
        yield session


def test_two_variables_do_not_alias(ops, session):
    assert session.run([create(ops, 1), create(ops, 2)]) == [1, 2]


def test_a_new_variable_does_not_alias_a_loaded_one_by_its_shared_name(ops):
    old = ops.var_handle_op(Int32, (), shared_name="Variable", name="other")
    ops.with_init_scope().assign_variable_op(old, 1)
    ops.read_variable_op(old, Int32, name="old")
    graph = Graph.load(ops.env.to_graph_def())
    new = create(Ops(graph), 2)
    with Session(graph) as session:
        assert session.run(["old", new]) == [1, 2]


@pytest.mark.parametrize("initial", [lambda s: 5, lambda s: s.constant(4) + 1])
def test_initialising_runs_no_outer_control_dependency(ops, session, initial):
    c = create(ops, 0)
    after = ops.with_control_dependencies([c.assign_add(ops, 1)])
    v = create(after, initial(after))
    assert session.run([c, v]) == [0, 5]


def test_a_scalar_is_not_a_vector_of_one(ops, session):
    v = create(ops, [1.0, 2.0])
    session.run(ops.resource_apply_gradient_descent(v.handle, 0.5, [2.0, 2.0]))
    assert session.run(v).tolist() == [0, 1]
    with pytest.raises(OpsmithError, match="rank 0"):
        session.run(ops.resource_apply_gradient_descent(v.handle, [0.5], [2.0, 2.0]))


def test_each_use_reads_after_the_consumers_controls(ops, session):
    v = create(ops, 1.0)
    first = v.assign(ops, 10)
    second = v.assign_sub(ops.with_control_dependencies([first]), 3)
    after = ops.with_control_dependencies([second])
    assert session.run([after.mul(v, 2), v.read(after)]) == [14, 7]


def test_reads_and_writes_stay_on_the_variables_device(ops):
    v = create(ops.with_device("/job:ps"), 1.0)
    worker = ops.with_device("/job:worker/cpu:0")
    product = worker.mul(v, 2)
    assert product.op.device == "/job:worker/device:CPU:0"
    assert product.op.inputs[0].op.device == "/job:ps"
    assert v.assign_add(worker, product).op.device == "/job:ps"


def test_a_variable_starts_from_others_without_resetting_them(ops, session):
    a = create(ops, ops.random_uniform([3], Float32))
    b, c = create(ops, a), create(ops, a * 2)
    first, second, third = session.run([a, b, c])
    assert second.tolist() == first.tolist() == (third / 2).tolist()
    session.run(a.assign(ops, [1, 2, 3]))
    late = create(ops, ops.resource_gather(a.handle, [2], Float32) + b[:1] * 0)
    assert [x.tolist() for x in session.run([a, late])] == [[1, 2, 3], [3]]
    assert (c.shape, late.shape) == ((3,), (1,))


def test_an_initial_value_may_be_deeper_than_the_stack(ops):
    value = create(ops, 0) + 0
    for _ in range(3000):
        value = -value
    assert create(ops, value, shape=()).dtype is Int32


def test_dtype_shape_and_trainable(ops, session):
    wide, text = create(ops, np.ones((2, 3))), create(ops, "a", name="text")
    steps, rows = create(ops, 0, Int64), create(ops, [1.0], shape=[None])
    assert [x.dtype for x in (wide, text, steps)] == [Float64, String, Int64]
    assert (wide.shape, rows.shape, text.op.name) == ((2, 3), (None,), "text")
    create(ops, 1.0, trainable=False)
    assert ops.env.get_collection("trainable_variables") == [wide, rows]
    session.run(rows.assign(ops, [1, 2, 3]))
    assert session.run(rows).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda o, v: create(o, o.placeholder(Float32, name="x") * v),
            "depends on 'x'",
        ),
        (lambda o, v: create(o, [1, 2], shape=[3]), r"shape \(2,\), but .* \(3,\)"),
        (lambda o, v: create(o, 1.5, Int32), "1.5 does not fit int32"),
        (lambda o, v: create(o, v, Int32), "is float32, but the variable is int32"),
        (lambda o, v: create(o, Ops(Graph()).constant(1)), "belongs to"),
        (lambda o, v: create(o, v.handle), "cannot hold a resource"),
        (lambda o, v: create(o, 1, trainable="no"), "trainable is a bool"),
        (lambda o, v: v.assign(o, [1.0]), r"shape \(1,\), but the variable has \(2,\)"),
        (lambda o, v: v.assign_add(o, o.constant([1, 2])), "the value is int32"),
        (lambda o, v: v.read(Ops(Graph())), "belongs to"),
    ],
)
def test_mistakes_name_the_users_line_and_add_no_variable(ops, make, message):
    v = create(ops, [1.0, 2.0])
    init_ops = ops.env.init_ops
    with pytest.raises(OpsmithError, match=message) as caught:
        make(ops, v)
    assert str(caught.value).startswith(os.path.basename(__file__))
    assert (ops.env.get_collection("variables"), ops.env.init_ops) == ([v], init_ops)


def test_a_scope_comes_first(ops):
    with pytest.raises(OpsmithError, match="expected a scope first"):
        create(ops.env, 1.0)


def test_a_fed_value_of_the_wrong_shape_is_not_assigned(ops, session):
    v, x = create(ops, [1.0, 2.0]), ops.placeholder(Float32)
    with pytest.raises(OpsmithError, match="shape"):
        session.run(v.assign(ops, x), {x: [1.0]})
    assert session.run(v).tolist() == [1, 2]


@pytest.mark.parametrize("env", [Graph, Eager])
def test_a_function_reads_assigns_and_creates_variables(env):
    ops = Ops(env())
    total, base, made = create(ops, 1.0), ops.constant(5.0), []

    def step(inner, x):
        made.append(create(inner, inner.add_v2(base, total)))
        made[-1].assign_add(inner, x)
        total.assign_add(inner, made[-1])
        return total * 1

    function = Function.trace(step, TensorSpec(Float32, ()), scope=ops)
    if env is Eager:
        values = [function(ops, 2.0).numpy() for _ in range(2)]
        values.append(made[-1].numpy())
    else:
        with Session(ops.env) as session:
            result = function(ops, 2.0)
            values = [session.run(result), session.run(result), session.run(made[-1])]
    assert values == [9, 19, 10]


def test_a_failed_trace_leaves_the_collections_whole(ops):
    def broken(inner):
        create(inner, 1.0)
        raise KeyError

    with pytest.raises(KeyError):
        Function.trace(broken, scope=ops)
    loaded = Graph.load(ops.env.to_meta_graph_def())
    assert len(loaded.get_collection("variables")) == len(loaded.init_ops) // 3


def test_eager_variables_are_apart_and_always_current():
    ops = Ops(Eager())
    a, b = create(ops, [1.0], name="same"), create(ops, [2.0], name="same")
    before, copy = a.read(ops), create(ops, a)
    a.assign_add(ops, b * 2)
    b.assign_sub(ops, [1])
    assert [x.numpy().item() for x in (before, copy, a, b, a + b)] == [1, 1, 5, 1, 6]
    assert np.asarray(a).tolist() == [5] and bool(a)
    with pytest.raises(OpsmithError, match="shape"):
        a.assign(ops, ops.constant([1.0, 2.0]))


def test_an_eager_variable_is_freed_with_its_object():
    def resident():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    ops, size = Ops(Eager()), 40_000_000
    create(ops, 0.0)
    gc.disable()
    try:
        before = resident()
        for _ in range(10):
            reference = weakref.ref(create(ops, ops.fill([size // 4], 1.0)))
        assert reference() is None
        assert resident() - before < 3 * size
    finally:
        gc.enable()


def test_variables_are_built_without_tensorflow():
    program = """
        from opsmith import Float32, Graph, ResourceVariable
        from opsmith.ops import Ops
        ops = Ops(Graph())
        random = ops.random_uniform([2], Float32)
        for initial, shape in (ops.constant([1, 2]), None), (random, [2]), (random, None):
            print(ResourceVariable.create(ops, initial, shape=shape).shape)
        print(len(Graph.load(ops.env.to_meta_graph_def()).get_collection("variables")))
    """
    output = run_python(program, tensorflow=False).stdout
    assert output.split() == ["(2,)", "(2,)", "UNKNOWN_RANK", "3"]
