import numpy as np
import pytest

from opsmith import (
    Bool,
    Eager,
    Float32,
    Float64,
    Function,
    Graph,
    Int32,
    OpsmithError,
    ResourceVariable,
    Session,
    TensorSpec,
    cond,
    switch_case,
    while_loop,
)
from opsmith.ops import Ops
from opsmith.protos.messages import ConfigProto


@pytest.mark.parametrize("flag, expected", [(True, [3, 1]), (False, [-5, 2])])
def test_each_branch_has_its_own_captures(either, flag, expected):
    ops = either.ops
    a, b = ops.constant(2.0), ops.constant(5.0)
    result = cond(ops, flag, lambda ops: (a + 1, 1), lambda ops: (ops.neg(b), 2))
    assert either(result) == expected


def test_a_literal_takes_the_other_branchs_dtype_and_shapes_widen(run):
    ops = run.ops
    flag, x = ops.placeholder(Bool, shape=()), ops.constant([[1, 2]], Float64)
    result = cond(ops, flag, lambda _: {"x": x}, lambda _: {"x": [[7]]}, name="pick")
    assert (result["x"].dtype, result["x"].shape) == (Float64, (1, None))
    assert (result["x"].op.name, result["x"].op.type) == ("pick", "StatelessIf")
    assert [run(result, {flag: f})["x"] for f in (True, False)] == [[[1, 2]], [[7]]]


@pytest.mark.parametrize("uses_outer_ops", [False, True])
def test_only_the_chosen_branch_has_effects(either, uses_outer_ops):
    outer = either.ops
    variable = ResourceVariable.create(outer, 0)

    def add(amount):
        return lambda ops: variable.assign_add(outer if uses_outer_ops else ops, amount)

    for flag in (True, False, True):
        either(cond(outer, flag, add(1), add(10)))
    assert either(variable.read(outer)) == 12


def test_state_picks_the_stateful_op(ops):
    def pure(ops, *_):
        return 1.0

    def random(ops, *_):
        return ops.random_uniform(np.zeros(0, np.int32), Float32)

    def nested(ops, *_):
        return cond(ops, True, pure, random)

    for fn, prefix in ((pure, "Stateless"), (random, ""), (nested, "")):
        assert cond(ops, True, pure, fn).op.type == f"{prefix}If"
        assert switch_case(ops, 0, [fn, pure]).op.type == f"{prefix}Case"
        assert while_loop(ops, lambda _, x: x < 1, fn, 0.0).op.type == f"{prefix}While"


def test_switch_case(either):
    ops = either.ops
    x = ops.constant(10)
    branches = [lambda _: x + 1, lambda _: x * 2]
    indices = [0, 1, 2, -1]
    assert either([switch_case(ops, i, branches) for i in indices]) == [11, 20, 20, 20]
    results = [switch_case(ops, i, branches, lambda _: 0) for i in indices]
    assert either(results) == [11, 20, 0, 0]


def test_nested_loops_and_branches(either):
    ops = either.ops
    limit = ops.constant(6) + 1

    def collatz_steps(ops, start):
        def step(ops, n, count):
            odd = n % 2 > 0
            return cond(ops, odd, lambda _: 3 * n + 1, lambda _: n // 2), count + 1

        return while_loop(ops, lambda _, n, count: n > 1, step, (start, 0))[1]

    result = while_loop(
        ops,
        lambda _, i, total: i < limit,
        lambda ops, i, total: (i + 1, total + collatz_steps(ops, i)),
        [1, 0],
    )
    assert either(result) == [7, 0 + 1 + 7 + 2 + 5 + 8]


def test_a_loop_updates_variables_that_no_result_needs(either):
    ops = either.ops
    total = ResourceVariable.create(ops, 0)

    def body(ops, i):
        total.assign(ops, total * 2 + i)
        return i + 1

    assert either(while_loop(ops, lambda _, i: i < 4, body, 1) + 0) == 4
    assert either(total.read(ops)) == 11
    either(while_loop(ops, lambda _: total < 20, lambda o: total.assign_add(o, 4), ()))
    assert either(total.read(ops)) == 23


@pytest.mark.parametrize("shapes, traces", [(None, 2), ([(), (None, 2)], 1)])
def test_a_growing_value_gets_a_wider_shape(run, shapes, traces):
    seen = []

    def body(ops, i, rows):
        seen.append(rows.shape)
        return i + 1, ops.concat_v2([rows, rows], 0)

    i, rows = while_loop(
        run.ops, lambda _, i, rows: i < 2, body, (0, [[1, 2]]), shapes=shapes
    )
    assert (i.shape, rows.shape) == ((), (None, 2))
    assert len(seen) == traces and seen[-1] == (None, 2)
    assert run(rows) == [[1, 2]] * 4


def test_loops_and_functions_as_branches_under_xla(either):
    step = either.ops.constant(3)
    add = Function.trace(lambda _, x: x + step, TensorSpec(Int32, ()))
    function = Function.trace(
        lambda ops, n: while_loop(ops, lambda _, x: x < n, add, 0),
        TensorSpec(Int32, ()),
        jit_compile=True,
    )
    assert either(function(either.ops, 10)) == 12


def test_a_variable_made_in_a_branch_lives_outside(run):
    def branch(ops):
        variable = ResourceVariable.create(ops, 1)
        variable.assign_add(ops, 1)
        return variable

    result = cond(run.ops, True, branch, lambda _: 0)
    assert [run(result), run(result)] == [2, 3]


def one(ops):
    return ops.constant(1)


def go(ops, *_):
    return True


@pytest.mark.parametrize(
    "mistake, message",
    [
        (
            lambda o: cond(o, True, one, lambda o: o.constant(1.0)),
            r"py:\d+: cond 'cond': result 0 is int32 in `then`, but float32 in `other",
        ),
        (
            lambda o: cond(o, True, one, lambda o: (1, 2)),
            "`then` returns one value, but `otherwise` returns a tuple of 2",
        ),
        (
            lambda o: cond(o, True, lambda o: {"a": 1}, lambda o: {"b": 1}),
            r"keys \['a'\], but `otherwise` returns a dict with keys \['b'\]",
        ),
        (lambda o: cond(o, True, one, lambda o: 1.5), "result 0 of `otherwise`"),
        (lambda o: cond(o, [True], one, one), r"`pred`: expected a scalar"),
        (
            lambda o: cond(o, True, lambda: 1, one),
            "`then` must be a callable that takes",
        ),
        (lambda o: switch_case(o, 0, []), "one callable or more"),
        (lambda o: switch_case(o, 0.5, [one]), "`index`"),
        (
            lambda o: switch_case(o, 0, [one, one], lambda o: None),
            "branch 0 returns one value, but `default` returns nothing",
        ),
        (
            lambda o: while_loop(o, go, lambda o, i: o.cast(i, Float32), 0),
            r"`body` returns \(float32\), but must return \(int32\)",
        ),
        (lambda o: while_loop(o, go, lambda o, i, j: i, (0, 0)), r"\(int32, int32\)"),
        (lambda o: while_loop(o, lambda o, i: i, lambda o, i: i, 0), r"return \(bool"),
        (lambda o: while_loop(o, lambda o, i: i > 0, lambda o, i: i, [[1]]), "scalar"),
        (lambda o: while_loop(o, go, go, True, shapes=[(2,)]), "`shapes` gives"),
    ],
)
def test_mismatches_are_named_and_add_nothing(ops, mistake, message):
    with pytest.raises(OpsmithError, match=message):
        mistake(ops)
    assert not ops.env.operations and not ops.env.functions


def test_a_loop_may_not_change_a_dtype_in_either_environment(either):
    with pytest.raises(TypeError, match=r"`body` returns \(float32\)"):
        while_loop(either.ops, go, lambda o, i: o.cast(i, Float32), 0)


@pytest.mark.parametrize("env", [Graph, Eager])
def test_a_loop_refuses_a_dict_whose_order_it_would_guess(env):
    with pytest.raises(OpsmithError, match="results go by position"):
        while_loop(
            Ops(env()),
            lambda _, b, a: b < 3,
            lambda _, b, a: {"b": b + 1, "a": a},
            (0, 9),
        )


def test_xla_takes_branches_and_loops_with_grappler_on():
    def halve(ops, x):
        return cond(ops, x > 0, lambda _: x / 2, lambda _: x)

    inner = Function.trace(halve, TensorSpec(Float32, ()))
    compiled = Function.trace(
        lambda ops, x: while_loop(ops, lambda _, x: x > 1, inner, x),
        TensorSpec(Float32, ()),
        jit_compile=True,
    )
    config = ConfigProto()
    config.graph_options.rewrite_options.min_graph_nodes = -1
    ops = Ops(Graph())
    x = ops.placeholder(Float32, shape=())
    with Session(ops.env, config=config) as session:
        assert session.run(compiled(ops, x), {x: 6}) == 0.75


@pytest.mark.parametrize("is_traced", [False, True])
def test_branches_and_loops_in_a_map_on_one_thread(either, is_traced):
    def halve(ops, x):
        x = while_loop(ops, lambda _, x: x > 9, lambda _, x: x // 2, x)
        return cond(ops, x > 0, lambda _: -x, lambda _: x)

    ops = either.ops
    f = Function.trace(halve, TensorSpec(Int32, ())) if is_traced else halve
    source = ops.tensor_dataset([ops.constant(24)])
    mapped = ops.map_dataset(source, [], f, use_inter_op_parallelism=False)
    assert either(ops.dataset_to_single_element(mapped)[0]) == -6
