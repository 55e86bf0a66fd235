from collections import OrderedDict
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypedDict, TypeVar

import numpy as np
import pytest

from opsmith import (
    Float32,
    Float64,
    Function,
    Int32,
    Int64,
    Operand,
    OpsmithError,
    TensorSpec,
    cond,
    flatten,
    iterator_of,
    switch_case,
    unflatten,
    while_loop,
)
from opsmith.errors import DeadlineExceededError

T = TypeVar("T")


@dataclass(frozen=True, slots=True, kw_only=True)
class Cache(Generic[T]):
    keys: T
    values: T


class State(NamedTuple):
    tokens: Any
    cache: Any


class Pair(NamedTuple):
    first: Any
    second: Any


def values(run, structure):
    """The same containers, around plain Python values."""

    def plain(x):
        if isinstance(x, Cache):
            return Cache(keys=plain(x.keys), values=plain(x.values))
        if isinstance(x, dict):
            return type(x)({key: plain(each) for key, each in x.items()})
        if isinstance(x, tuple | list):
            return getattr(x, "_make", type(x))(map(plain, x))
        x = x.numpy() if isinstance(x, Operand) else x
        return x if x is None else x.tolist()

    return plain(run.session.run(structure) if run.session else structure)


def first_state(ops, layers=3):
    rows = [ops.constant([[float(i), 0]]) for i in range(layers)]
    return State(ops.constant([1]), tuple(Cache(keys=x, values=-x) for x in rows))


def grow(ops, state):
    def longer(x):
        return ops.concat_v2([x, x[-1:] + 1], 0)

    cache = tuple(replace(each, keys=longer(each.keys)) for each in state.cache)
    return State(longer(state.tokens), cache)


def always(ops, *_):
    return True


def random_structure(random, leaf, depth=3):
    def inner():
        is_leaf = depth == 0 or random.random() < 0.3
        return leaf() if is_leaf else random_structure(random, leaf, depth - 1)

    count = random.integers(1, 4)
    return [
        lambda: tuple(inner() for _ in range(count)),
        lambda: [inner() for _ in range(count)],
        lambda: {str(key): inner() for key in random.permutation(count)},
        lambda: OrderedDict(b=inner(), a=inner()),
        lambda: Pair(inner(), None if count == 1 else inner()),
        lambda: Cache(keys=inner(), values=() if count == 1 else inner()),
    ][random.integers(6)]()


@pytest.mark.parametrize("seed", range(8))
def test_any_structure_passes_through_in_its_own_shape(either, seed):
    ops, random = either.ops, np.random.default_rng(seed)
    inner = random_structure(random, lambda: ops.constant(int(random.integers(999))))
    given = State(ops.constant(0), inner)
    results = [
        Function.trace(lambda _, x: x, given)(ops, given),
        cond(ops, False, lambda _: given, lambda _: given),
        switch_case(ops, 1, [lambda _: given] * 3),
        while_loop(ops, always, lambda _, x: x, given, maximum_iterations=2),
    ]
    assert repr(values(either, results)) == repr([values(either, given)] * 4)


def test_a_cache_grows_in_a_loop(either):
    ops = either.ops
    last = while_loop(ops, lambda _, s: s.tokens[-1] < 3, grow, first_state(ops))
    if either.session:
        assert (last.cache[2].keys.shape, last.cache[2].values.shape) == (
            (None, 2),
            (1, 2),
        )
    found = values(either, last)
    assert found.tokens == [1, 2, 3]
    assert found.cache[2] == Cache(keys=[[2, 0], [3, 1], [4, 2]], values=[[-2, 0]])


@pytest.mark.parametrize(
    "shapes, traces, values_shape",
    [
        ({"tokens": (None,)}, 2, (1, 2)),
        ({"tokens": (None,), "cache": (None, 2)}, 1, (None, 2)),
        ([(None,), (None, 2)], 1, (None, 2)),
        (State((None,), [{"keys": (None, 2)}] * 3), 1, (1, 2)),
        (State((None,), (Cache(keys=(None, 2), values=(1, None)),) * 3), 1, (1, None)),
    ],
)
def test_shapes_follow_the_structure(ops, shapes, traces, values_shape):
    seen = []

    def body(ops, state):
        seen.append(state)
        return grow(ops, state)

    last = while_loop(ops, always, body, first_state(ops), shapes=shapes)
    assert (len(seen), last.cache[1].values.shape) == (traces, values_shape)


def test_dicts_match_by_key(either):
    ops = either.ops
    a, b = ops.constant(1), ops.constant(2.0)
    start = {"b": b, "a": {1: a, "1": a + 9}}

    def body(ops, state):
        inner = state["a"]
        return {"a": {"1": inner["1"], 1: inner[1] + 1}, "b": state["b"] * 2}

    last = while_loop(ops, lambda _, s: s["a"][1] < 3, body, start)
    assert list(last) == ["b", "a"]
    assert values(either, last) == {"b": 8, "a": {1: 3, "1": 10}}
    chosen = cond(ops, False, lambda _: start, lambda o: body(o, start))
    assert values(either, chosen) == {"b": 4, "a": {1: 2, "1": 10}}
    called = Function.trace(body, start)(ops, {"a": {"1": 7, 1: 0}, "b": 1})
    assert values(either, called) == {"b": 2, "a": {1: 1, "1": 7}}
    flat = while_loop(
        ops,
        always,
        lambda _, s: {"y": s["x"], "x": s["y"] + 1},
        {"x": 0, "y": 5},
        maximum_iterations=1,
    )
    assert values(either, flat) == {"x": 6, "y": 0}


def test_a_tuple_of_structures_is_spread(either):
    ops = either.ops
    count, last = while_loop(
        ops,
        lambda _, i, s: i < 2,
        lambda o, i, s: (i + 1, grow(o, s)),
        (0, first_state(ops)),
    )
    assert values(either, (count, last.tokens)) == (2, [1, 2, 3])


def test_a_named_tuple_is_spread_for_callables_that_take_its_fields(either):
    def body(ops, a, b):
        return a + 1, b * 2

    traced = Function.trace(body, *[TensorSpec(Int32, ())] * 2)
    for step in body, traced:
        last = while_loop(either.ops, lambda _, a, *rest: a < 3, step, Pair(0, 1))
        assert repr(values(either, last)) == "Pair(first=3, second=8)"


def test_flat_lists_become_tuples_and_lists_of_numbers_stay_tensors(either):
    ops = either.ops
    x = ops.constant(1)
    for returned, expected in [
        ([x, x], (1, 1)),
        ((x, (1, 2), [[3]]), (1, [1, 2], [[3]])),
        ([[x], x], [[1], 1]),
        ({"b": x, "a": [2, 3]}, {"a": [2, 3], "b": 1}),
        (Pair(ops.top_k_v2([4, 5], 1), [6]), Pair(([5], [1]), [6])),
    ]:
        result = cond(ops, True, *[lambda _, returned=returned: returned] * 2)
        assert repr(values(either, result)) == repr(expected)


def test_a_dataclass_is_rebuilt_without_running_its_init(either):
    @dataclass
    class Doubled:
        x: Any
        y: Any = field(init=False)

        def __post_init__(self):
            self.x, self.y = self.x * 2, self.x + 1

    given = Doubled(either.ops.constant(3))
    result = cond(either.ops, True, lambda _: given, lambda _: given)
    assert type(result) is Doubled and either([result.x, result.y]) == [6, 4]


def test_a_function_takes_structures_of_specs(either):
    def add(ops, scale, cache):
        return {"sum": Pair(cache.keys * scale + cache.values, scale)}

    spec = TensorSpec(Float64, (None,))
    function = Function.trace(
        add, TensorSpec(Float64, ()), Cache(keys=spec, values=spec)
    )
    names = [arg.name for arg in function.to_function_def().signature.input_arg]
    assert names == ["scale", "cache_keys", "cache_values"]
    result = function(either.ops, 2, Cache(keys=[1, 2], values=[10, 20]))
    assert values(either, result) == {"sum": Pair([12, 24], 2)}


def test_a_function_is_the_body_of_a_loop(either):
    ops, start = either.ops, Pair(either.ops.constant(0), either.ops.constant(1))
    step = Function.trace(lambda _, p: Pair(p.second, p.first + p.second), start)
    last = while_loop(ops, always, step, start, maximum_iterations=6)
    assert values(either, last) == Pair(8, 13)


def with_last_cache(state, cache):
    return state._replace(cache=(*state.cache[:2], cache))


CHANGES = {
    "length": lambda o, s: s._replace(cache=s.cache[:2]),
    "class": lambda o, s: Pair(*s),
    "deeper": lambda o, s: with_last_cache(s, Cache(keys=(s.tokens,) * 2, values=1)),
    "none": lambda o, s: with_last_cache(s, replace(s.cache[2], keys=None)),
    "dtype": lambda o, s: with_last_cache(s, replace(s.cache[2], keys=s.tokens)),
    "literal": lambda o, s: with_last_cache(s, replace(s.cache[2], keys="a")),
    "nothing": lambda o, s: None,
}
AT_THIS_LINE = r"test_structures.py:\d+.*"


@pytest.mark.parametrize(
    "change, message",
    [
        ("length", r"a tuple of 2 for state\.cache, but must return a tuple of 3"),
        ("class", "a Pair for state, but must return a State"),
        ("deeper", r"a tuple of 2 for state\.cache\[2\]\.keys, but must return one v"),
        ("none", r"nothing for state\.cache\[2\]\.keys"),
        ("dtype", r"int32 for state\.cache\[2\]\.keys, but must return float32"),
        ("literal", r"result\.cache\[2\]\.keys of `body`"),
        ("nothing", "nothing for state, but must return a State"),
    ],
)
def test_a_loop_names_the_path_that_differs(either, change, message):
    with pytest.raises(OpsmithError, match=AT_THIS_LINE + message):
        while_loop(either.ops, always, CHANGES[change], first_state(either.ops))


@pytest.mark.parametrize(
    "change, message",
    [
        ("length", r"result\.cache, `then` returns a tuple of 3, but `otherwise` re"),
        ("class", "`then` returns a State, but `otherwise` returns a Pair"),
        ("deeper", r"result\.cache\[2\]\.keys, `then` returns one value, but"),
        ("none", r"result\.cache\[2\]\.keys, .* `otherwise` returns nothing"),
        ("dtype", r"result\.cache\[2\]\.keys is float32 in `then`, but int32 in"),
        ("literal", r"result\.cache\[2\]\.keys of `otherwise`"),
    ],
)
def test_branches_name_the_path_that_differs(ops, change, message):
    state = first_state(ops)
    count = len(ops.env.operations)
    with pytest.raises(OpsmithError, match=AT_THIS_LINE + message):
        cond(ops, True, lambda _: state, lambda o: CHANGES[change](o, state))
    assert len(ops.env.operations) == count


@pytest.mark.parametrize(
    "change, message",
    [
        ("length", r"argument state\.cache is a tuple of 2, but must be a tuple of 3"),
        ("dtype", r"argument state\.cache\[2\]\.keys is int32, but must be float32"),
        ("literal", r"argument state\.cache\[2\]\.keys: "),
        ("nothing", "argument state is nothing, but must be a State"),
    ],
)
def test_a_call_names_the_path_that_differs(either, change, message):
    ops, state = either.ops, first_state(either.ops)
    with pytest.raises(OpsmithError, match=AT_THIS_LINE + message):
        Function.trace(grow, state)(ops, CHANGES[change](ops, state))


@pytest.mark.parametrize(
    "options, message",
    [
        ({"shapes": {"token": ()}}, r"names state\.token, .*did you mean 'tokens'"),
        ({"shapes": {"cache": (5, 2)}}, r"state\.cache\[0\]\.keys has shape \(1, 2\)"),
        ({"shapes": {"cache": [(1, 2)]}}, r"state\.cache is a tuple of 3, but `sha"),
        ({"shapes": {"tokens": 3}}, r"`shapes` for state\.tokens: expected a shape"),
        ({"maximum_iterations": -1}, "`maximum_iterations`: expected 0 or more"),
        ({"maximum_iterations": 1.5}, "`maximum_iterations`: expected an int"),
    ],
)
def test_bad_options_are_named(ops, options, message):
    with pytest.raises(OpsmithError, match=AT_THIS_LINE + message):
        while_loop(ops, always, grow, first_state(ops), **options)


def test_other_mistakes_are_named(ops):
    with pytest.raises(OpsmithError, match=r"or an operand for state\.cache, not 3"):
        Function.trace(grow, State(TensorSpec(Int32), 3))
    with pytest.raises(OpsmithError, match="takes `ops` and then a Cache"):
        while_loop(ops, always, lambda _, a, b: a, Cache(keys=1, values=2))
    with pytest.raises(OpsmithError, match=r"`initial`: state\.second\['a'\]: "):
        while_loop(ops, always, grow, Pair(1, {"a": object()}))
    endless = {}
    endless["a"] = [endless, endless]
    with pytest.raises(OpsmithError, match=AT_THIS_LINE + "nest more than 100 deep"):
        cond(ops, True, lambda _: endless, lambda _: endless)


def test_fetches_keep_their_classes(run):
    @dataclass
    class Step:
        loss: Any
        op: Any
        extra: Any = None

    x = run.ops.constant(2.0)
    assert run.session.run(Step(x, run.ops.no_op())) == Step(2.0, None)
    with pytest.raises(OpsmithError, match=r"cannot fetch 3 in fetches\[0\]\.extra"):
        run.session.run([Step(x, x, 3)])


@pytest.mark.parametrize("limit, expected", [(0, 1), (3, 8), (99, 128), (2**40, 128)])
def test_maximum_iterations(either, limit, expected):
    ops = either.ops
    small = min(limit, 2**31 - 1)
    for given in limit, ops.constant(small), ops.constant(limit, Int64):
        x = while_loop(
            ops, lambda _, x: x < 99, lambda _, x: x * 2, 1, maximum_iterations=given
        )
        assert either(x) == expected


def test_a_fed_limit(run):
    ops = run.ops
    limit = ops.placeholder(Int32)
    x = while_loop(ops, always, lambda _, x: x + 1, 0, maximum_iterations=limit)
    assert [run(x, {limit: n}) for n in (4, 0, -1)] == [4, 0, 0]
    with pytest.raises(OpsmithError, match="expected int32, not float32"):
        while_loop(
            ops, always, always, True, maximum_iterations=ops.constant(1, Float32)
        )


class Extras(TypedDict):
    weight: Operand[Float32]
    pair: tuple[Operand[Int32], Operand[Int32] | Operand[Int64]]


class Example(NamedTuple):
    cache: Cache[Pair]
    extras: Extras


def test_elements_are_flat_until_the_user_asks(either):
    ops = either.ops
    rows = {"y": [10, 20], "x": ops.constant([1, 2])}

    def describe(ops, *flat):
        row = unflatten(rows, flat)
        cache = Cache(keys=Pair(row["x"], 3), values=Pair(4, row["y"]))
        return Example(cache, {"weight": 0.5, "pair": (row["x"], -row["y"])})

    dataset = ops.map_dataset(ops.tensor_slice_dataset(flatten(rows)), [], describe)
    element = ops.iterator_get_next(iterator_of(ops, ops.skip_dataset(dataset, 1)))
    flat, example = values(either, (tuple(element), unflatten(Example, element)))
    assert flat == (2, 3, 4, 20, 2, -20, 0.5)
    cache = Cache(keys=Pair(2, 3), values=Pair(4, 20))
    assert example == Example(cache, {"weight": 0.5, "pair": (2, -20)})


def test_a_function_of_structures_takes_elements_and_state(either):
    ops = either.ops
    spec, scale = TensorSpec(Int32, ()), ops.constant(1) + 1
    dataset = ops.tensor_slice_dataset([[1, 2], [10, 20]])
    add = Function.trace(
        lambda _, total, c: total + c.keys * scale + c.values,
        spec,
        Cache(keys=spec, values=spec),
    )
    assert either(ops.reduce_dataset(dataset, [0], [], add)) == [36]
    test = Function.trace(lambda _, p: p.first < scale, Pair(spec, spec))
    step = Function.trace(
        lambda _, p: Pair(p.first + 1, p.second * scale), Pair(spec, spec)
    )
    assert either(ops.while_([0, 1], test, step)[:2]) == [2, 4]


def test_unflatten_names_its_mistakes():
    @dataclass
    class Open:
        layers: tuple[Pair, ...]

    @dataclass
    class Maybe:
        pair: Pair | None

    @dataclass
    class Unresolved:
        pair: "Open"

    for like, tensors, message in [
        (Pair, [1], r"got 1 tensors, but a Pair takes 2: '\.first', '\.second'"),
        (Pair, 1, "takes a list of tensors"),
        (Open, [1, 2], r"Open\.layers does not say how many .* give an example"),
        (Maybe, [1, 2], r"Maybe\.pair does not say how many"),
        (Unresolved, [1, 2], "cannot read the annotations of Unresolved"),
    ]:
        with pytest.raises(OpsmithError, match=message):
            unflatten(like, tensors)
    assert unflatten(Open((Pair(0, 0),)), [1, 2]) == Open((Pair(1, 2),))


class Lone(NamedTuple):
    turn: Any


class Other(NamedTuple):
    second: Any
    first: Any


def annotated(ops, state: Lone):
    return state._replace(turn=state[0] + 1)


@pytest.mark.parametrize(
    "test, body",
    [
        (lambda _, i: i < 3, lambda _, i: i + 1),
        (lambda o, i: o.less(i, 3), lambda _, i: (i + 1,)),
        (lambda _, i: i < 3, lambda _, i: Lone(i + 1)),
        (lambda _, s: s.turn < 3, lambda _, s: Lone(s.turn + 1)),
        (always, annotated),
    ],
)
def test_one_field_is_spread_unless_the_record_is_wanted(either, test, body):
    last = while_loop(either.ops, test, body, Lone(0), maximum_iterations=3)
    assert values(either, last) == Lone(3)


def test_flat_named_tuples_pass_for_tuples(either):
    ops = either.ops
    chosen = cond(ops, False, lambda _: Pair(1, []), lambda _: Other(2, [3.0]))
    assert tuple(values(either, chosen)) == (2, [3])
    last = while_loop(
        ops,
        lambda _, i, seen: i < 2,
        lambda o, i, seen: Other(i + 1, o.concat_v2([seen, [1.0]], 0)),
        Pair(0, []),
    )
    assert values(either, last) == Pair(2, [1, 1])


def test_a_fetch_that_holds_an_operation_stands_for_it(run):
    @dataclass
    class Step:
        op: Any
        label: str

    @dataclass
    class Outputs(OrderedDict):
        pass

    outputs = Outputs()
    outputs["x"] = run.ops.constant(2)
    assert run.session.run([Step(run.ops.no_op().op, "a"), outputs]) == [None, {"x": 2}]


def test_a_timeout_ends_a_loop_whose_test_is_constant(run):
    endless = while_loop(run.ops, always, lambda _, x: x * 1, 1.0)
    with pytest.raises(DeadlineExceededError):
        run.session.run(endless, timeout=0.1)
