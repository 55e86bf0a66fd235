"""Each error that says what to do is provoked, and then its advice is followed."""

import sys

import numpy as np
import pytest

from opsmith import (
    AttrPlaceholder,
    Eager,
    Float32,
    Function,
    GradientTape,
    Int64,
    OpsmithError,
    ResourceVariable,
    TensorSpec,
    cond,
    gradients,
    iterator_of,
    switch_case,
    while_loop,
)
from opsmith.ops import Ops

SCALAR, NUMBER = TensorSpec(Float32, ()), TensorSpec(Int64, ())


def advises(text):
    return pytest.raises(OpsmithError, match=text)


def first(ops, dataset):
    return ops.iterator_get_next(iterator_of(ops, dataset))[0]


def test_build_the_op_inside(run):
    ops, total = run.ops, ResourceVariable.create(run.ops, 0)
    step = total.assign_add(ops, 1)
    with advises("build the op inside the callable"):
        cond(ops, True, lambda _: step, lambda o: o.no_op())
    run(cond(ops, True, lambda o: total.assign_add(o, 1), lambda o: o.no_op()))
    assert run(total) == 1


def test_use_switch_case_or_raise_the_recursion_limit(run):
    ops, limit = run.ops, sys.getrecursionlimit()
    index = ops.constant(149)

    def chain(ops, k):
        if k == 150:
            return ops.constant(-1)
        return cond(ops, ops.equal(index, k), lambda _: k, lambda o: chain(o, k + 1))

    with advises("in one switch_case, or raise the limit with sys.setrecursionlimit"):
        chain(ops, 0)
    assert run(switch_case(ops, index, [lambda _, k=k: k for k in range(150)])) == 149
    sys.setrecursionlimit(2 * limit)
    try:
        assert run(chain(ops, 0)) == 149
    finally:
        sys.setrecursionlimit(limit)


def test_return_a_tuple(either):
    def loop(body):
        return while_loop(either.ops, lambda _, a, b: a < 2, body, (0, 5))

    with advises("return a tuple"):
        loop(lambda _, a, b: {"a": a + 1, "b": b})
    assert either(loop(lambda _, a, b: (a + 1, b))) == [2, 5]


def test_cast_one_of_them(run):
    ops = run.ops
    whole, half = ops.constant(1), ops.constant(0.5)
    with advises("cast one of them"):
        cond(ops, True, lambda _: whole, lambda _: half)
    assert run(cond(ops, True, lambda o: o.cast(whole, Float32), lambda _: half)) == 1


@pytest.mark.parametrize("is_in_branch", [False, True])
@pytest.mark.parametrize("kind", ["float", "tensor"])
def test_declare_the_attr_and_then_instantiate_it(either, kind, is_in_branch):
    def use(ops):
        value = AttrPlaceholder("a").value
        if kind == "tensor":
            return -ops.const(value, Float32)
        return ops.leaky_relu(-1.0, alpha=value)

    def body(ops):
        return cond(ops, True, use, lambda _: 0.0) if is_in_branch else use(ops)

    with advises(r"declare it in Function.trace\(attrs=...\)"):
        Function.trace(body)
    function = Function.trace(body, attrs={"a": kind})
    with advises(r"call instantiate\(a=...\) first"):
        function(either.ops)
    assert either(function.instantiate(a=0.5)(either.ops)) == -0.5


def test_return_the_value(run):
    kept = []

    def body(ops):
        kept.append(ops.constant(1.0))
        return kept[0]

    function = Function.trace(body)
    with advises("to use a value outside a function, return it"):
        kept[0] + 1
    assert run(function(run.ops) + 1) == 2


def test_give_trace_a_scope(either):
    kept = []

    def body(ops):
        kept[:] = kept or [ResourceVariable.create(ops, 1.0)]
        return kept[0] + 1

    with advises("give Function.trace a scope"):
        Function.trace(body)(either.ops)
    kept.clear()
    assert either(Function.trace(body, scope=either.ops)(either.ops)) == 2


def test_make_the_placeholder_outside_or_an_argument(run):
    ops = run.ops
    with advises("make it outside, or make it an argument"):
        Function.trace(lambda o: o.placeholder(Float32) * 2)
    x = ops.placeholder(Float32, shape=())
    outside = Function.trace(lambda _: x * 2)(ops)
    argument = Function.trace(lambda _, x: x * 2, SCALAR)(ops, x)
    assert run([outside, argument], {x: 3}) == [6, 6]


def test_give_from_function_def_its_library(either):
    inner = Function.trace(lambda _, x: x * 2, SCALAR)
    outer = Function.trace(inner, SCALAR).to_function_def()
    with advises("give from_function_def its library"):
        Function.from_function_def(outer)(either.ops, 1.0)
    function = Function.from_function_def(outer, [inner.to_function_def()])
    assert either(function(either.ops, 1.0)) == [2]


def test_make_the_captures_arguments(either):
    ops = either.ops
    outer = ops.constant(3.0)

    def apply(ops, *args):
        f = AttrPlaceholder("f").value
        return ops.partitioned_call(list(args), [Float32], f)[0]

    with advises("make them its arguments"):
        generic = Function.trace(apply, SCALAR, attrs={"f": "func"})
        generic.instantiate(f=Function.trace(lambda _, x: x * outer, SCALAR))(ops, 2.0)
    generic = Function.trace(apply, SCALAR, SCALAR, attrs={"f": "func"})
    product = Function.trace(lambda _, x, y: x * y, SCALAR, SCALAR)
    assert either(generic.instantiate(f=product)(ops, 2.0, outer)) == 6


def test_trace_the_function_of_an_op_that_has_no_rule(run):
    ops = run.ops

    def slope(f):
        return ops.symbolic_gradient([3.0, 1.0], [Float32], f)[0]

    with advises("trace it with Function.trace"):
        slope(lambda o, x: o.square(x))
    assert run(slope(Function.trace(lambda o, x: o.square(x), SCALAR))) == 6


def test_make_the_operand_inside(run):
    ops = run.ops
    outer = ops.constant(5, Int64)

    def first_of(factory):
        handle = ops.one_shot_iterator(factory, [Int64], [()])
        return ops.iterator_get_next(handle)[0]

    with advises("make that operand inside the function"):
        first_of(lambda o: o.range_dataset(outer, 9, 1))
    assert run(first_of(lambda o: o.range_dataset(o.constant(5, Int64), 9, 1))) == 5


def test_no_advice_to_make_a_variable_inside(ops):
    def factory(ops):
        return ops.range_dataset(ResourceVariable.create(ops, 5, Int64), 9, 1)

    with advises("so it can use no variable or init op$"):
        ops.one_shot_iterator(factory, [Int64], [()])


def test_instantiate_names_every_unbound_attr(either):
    function = Function.trace(
        lambda o, x: o.leaky_relu(x, alpha=AttrPlaceholder("a").value),
        TensorSpec(AttrPlaceholder("T").dtype),
        attrs={"a": "float"},
    )
    with advises(r"call instantiate\(T=..., a=...\) first"):
        function(either.ops, -1.0)
    assert either(function.instantiate(T=Float32, a=0.5)(either.ops, -1.0)) == -0.5


def opaque(ops):
    """A dataset of 3, 4 and 5 that says nothing of its elements."""
    return ops.identity_n([ops.range_dataset(3, 6, 1)])[0]


STATED = {"output_types": [Int64], "output_shapes": [()]}


def test_state_the_elements(either):
    ops = either.ops
    with advises("give output_shapes and output_types"):
        ops.skip_dataset(opaque(ops), 1)
    assert either(first(ops, ops.skip_dataset(opaque(ops), 1, **STATED))) == 4


@pytest.mark.parametrize(
    "method, body, wanted",
    [
        ("map_dataset", lambda _, x: x * 2, 6),
        ("filter_dataset", lambda _, x: x > 3, 4),
        ("flat_map_dataset", lambda o, x: o.range_dataset(x + 4, 9, 1), 7),
    ],
)
def test_trace_the_function_over_unknown_elements(either, method, body, wanted):
    ops = either.ops
    apply = getattr(ops, method)
    with advises("trace the callable with Function.trace") as caught:
        apply(opaque(ops), [], body)
    stated = STATED if "output_types" in str(caught.value) else {}
    dataset = apply(opaque(ops), [], Function.trace(body, NUMBER), **stated)
    assert either(first(ops, dataset)) == wanted


def test_trace_each_function_over_unknown_elements(either):
    ops, window = either.ops, TensorSpec.of(either.ops.range_dataset(0, 1, 1))
    bodies = [lambda _, x: x % 2, lambda _, key, xs: xs, lambda _, key: np.int64(1)]
    with advises("trace each callable with Function.trace$"):
        ops.group_by_window_dataset(opaque(ops), [], [], [], *bodies)
    specs = [NUMBER], [NUMBER, window], [NUMBER]
    traced = [Function.trace(f, *x) for f, x in zip(bodies, specs, strict=True)]
    dataset = ops.group_by_window_dataset(opaque(ops), [], [], [], *traced)
    assert either(first(ops, dataset)) == 3


def test_trace_a_function_that_returns_unknown_elements(either):
    ops = either.ops
    source = ops.range_dataset(0, 1, 1)
    with advises("give output_shapes and output_types"):
        ops.flat_map_dataset(source, [], lambda o, _: opaque(o))
    dataset = ops.flat_map_dataset(source, [], lambda o, _: opaque(o), **STATED)
    assert either(first(ops, dataset)) == 3


def test_use_a_tape_eagerly_and_make_it_persistent():
    ops = Ops(Eager())
    v = ResourceVariable.create(ops, 3.0)
    with advises("use a GradientTape"):
        gradients(ops, v * v, v)
    with GradientTape() as tape, GradientTape(persistent=True) as lasting:
        y = v * v
    assert tape.gradient(y, v)[0].numpy() == 6
    with advises(r"use GradientTape\(persistent=True\)"):
        tape.gradient(y, v)
    assert [lasting.gradient(y, v)[0].numpy() for _ in range(2)] == [6, 6]


def test_use_gradients_in_a_graph_and_in_a_traced_body(either):
    def body(ops, x):
        with advises("use gradients"):
            GradientTape().watch(x)
        return gradients(ops, x * x, x)[0]

    assert either(Function.trace(body, SCALAR)(either.ops, 3.0)) == 6


def test_give_a_complex_y_its_weight(run):
    z = run.ops.constant(np.complex64(1 + 2j))
    with advises("needs an item in grad_ys"):
        gradients(run.ops, z * z, z)
    assert run(gradients(run.ops, z * z, z, 1)) == [2 - 4j]


def test_give_a_list_its_weight(run):
    ops = run.ops
    x = ops.constant([1.0, 2.0])
    items = ops.tensor_list_from_tensor(x * x, np.zeros(0, np.int32))
    with advises("needs an item in grad_ys"):
        gradients(ops, items, x)
    assert run(gradients(ops, items, x, items)) == [[2, 16]]


def test_build_the_conditional_with_cond(run):
    def old(ops, x):
        low, high = ops.switch(x, x > 0)
        return ops.merge([-low, ops.square(high * 2)]).output

    def new(ops, x):
        return cond(ops, x > 0, lambda o: o.square(x * 2), lambda _: -x)

    ops, x = run.ops, run.ops.constant(3.0)
    with advises("build it with cond"):
        gradients(ops, Function.trace(old, SCALAR)(ops, x), x)
    assert run(gradients(ops, Function.trace(new, SCALAR)(ops, x), x)) == [24]


def test_call_a_function_instead_of_a_raw_op_under_a_tape():
    ops, square = Ops(Eager()), Function.trace(lambda _, x: x * x, SCALAR)
    x = ops.constant(3.0)
    with GradientTape(persistent=True) as tape:
        tape.watch(x)
        raw = ops.partitioned_call([x], [Float32], square)[0]
        ys = [
            square(ops, x),
            cond(ops, True, lambda o: square(o, x), lambda _: x),
            while_loop(ops, lambda _, y: y < 4, square, x),
        ]
    with advises("call a Function, cond or while_loop instead"):
        tape.gradient(raw, x)
    assert [tape.gradient(y, x)[0].numpy() for y in ys] == [6, 6, 6]
