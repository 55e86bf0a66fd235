"""Input for the type checkers. A line that ends in `# wrong` must be refused."""

from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypedDict, TypeVar, assert_type

from opsmith import (
    Bool,
    DType,
    Float32,
    Function,
    GradientTape,
    Int32,
    Int64,
    Operand,
    Output,
    Session,
    TensorSpec,
    cond,
    flatten,
    gradients,
    switch_case,
    unflatten,
    while_loop,
)
from opsmith.ops import Ops

D = TypeVar("D", bound=DType)
F = Output[Float32]
N = Output[Int32]


@dataclass(frozen=True, slots=True, kw_only=True)
class Cache(Generic[D]):
    keys: Operand[D]
    values: Operand[D]


class State(NamedTuple):
    tokens: Operand[Int32]
    cache: tuple[Cache[Float32], ...]


class Pair(NamedTuple):
    x: Operand[Float32]
    n: Operand[Int32]


class Row(TypedDict):
    x: Operand[Float32]
    n: Operand[Int32]


def step(ops: Ops, state: State) -> State:
    return state._replace(tokens=ops.concat_v2([state.tokens, state.tokens], 0))


def scaled(ops: Ops, x: Operand[Float32], cache: Cache[Float32]) -> Cache[Float32]:
    return replace(cache, keys=cache.keys * x)


def loops(
    ops: Ops, s: State, c: Cache[Float32], pair: Pair, row: Row, x: F, n: N
) -> None:
    assert_type(while_loop(ops, lambda _, s: s.tokens[0] < 9, step, s), State)
    limited = while_loop(ops, lambda *_: True, step, s, maximum_iterations=n)
    assert_type(limited, State)
    while_loop(ops, lambda *_: True, step, s, maximum_iterations=ops.constant(1, Int64))
    while_loop(ops, lambda *_: True, step, s, shapes={"cache": (None, 2)})
    assert_type(
        while_loop(ops, lambda _, c: c.keys < 9, lambda _, c: c, c), Cache[Float32]
    )
    assert_type(while_loop(ops, lambda _, p: p.n < 9, lambda _, p: p, pair), Pair)
    assert_type(while_loop(ops, lambda _, r: r["n"] < 9, lambda _, r: r, row), Row)
    counted = while_loop(
        ops, lambda _, i, s: i < 9, lambda o, i, s: (i + 1, step(o, s)), (n, s)
    )
    assert_type(counted, tuple[N, State])
    assert_type(
        while_loop(ops, lambda _, i, s: i < 9, lambda _, i, s: (i + 1, s), (0, s))[1],
        State,
    )
    three = while_loop(
        ops, lambda _, s, c, i: i < 9, lambda _, s, c, i: (s, c, i), (s, c, n)
    )
    assert_type(three, tuple[State, Cache[Float32], N])
    named = while_loop(ops, lambda _, d: d["a"] < 9, lambda _, d: d, {"a": x})
    assert_type(named, dict[str, F])
    assert_type(
        while_loop(ops, lambda *_: True, lambda _, *a: a, [x, n]),
        tuple[Output[Any], ...],
    )
    assert_type(
        while_loop(ops, lambda *_: True, lambda _, *a: a, [c, c]), list[Cache[Float32]]
    )
    assert_type(
        while_loop(ops, lambda *_: True, lambda _, *a: a, s.cache),
        tuple[Cache[Float32], ...],
    )
    while_loop(ops, lambda *_: True, step, c)  # wrong
    while_loop(ops, lambda *_: True, step, s, maximum_iterations=x)  # wrong


def branches(ops: Ops, p: Output[Bool], s: State, pair: Pair, row: Row, n: N) -> None:
    assert_type(cond(ops, p, lambda ops: step(ops, s), lambda _: s), State)
    pair = cond(ops, p, lambda _: pair, lambda _: pair)
    assert_type(cond(ops, p, lambda _: row, lambda _: row), Row)
    assert_type(cond(ops, p, lambda _: (n, s), lambda _: (n, s)), tuple[N, State])
    assert_type(cond(ops, p, lambda _: {"s": s}, lambda _: {"s": s}), dict[str, State])
    assert_type(cond(ops, p, lambda _: [s], lambda _: [s]), list[State])
    assert_type(
        cond(ops, p, lambda _: [n, n], lambda _: [n, n]), tuple[Output[Any], ...]
    )
    caches = cond(ops, p, lambda _: s.cache, lambda _: s.cache)
    assert_type(caches, tuple[Cache[Float32], ...])
    assert_type(switch_case(ops, n, [lambda _: s, lambda ops: step(ops, s)]), State)
    assert_type(switch_case(ops, n, [lambda _: s.cache[0]]), Cache[Float32])
    four = cond(ops, p, lambda _: (n, n, 1, n), lambda _: (n, n, n, 2.0))
    assert_type(four, tuple[Output[Any], ...])
    mixed = cond(ops, p, lambda _: [n, p, 1], lambda _: [n, p, 2])
    assert_type(mixed, tuple[Output[Any], ...])
    cond(ops, p, lambda _: {"n": n, "s": s}, lambda _: {"n": n, "s": s})
    cond(ops, p, lambda _: s, lambda _: n)  # wrong


def functions(ops: Ops, s: State, c: Cache[Float32], pair: Pair, x: F, n: N) -> None:
    function = Function.trace(step, s)
    assert_type(function(ops, s), State)
    n = Function.trace(lambda _, s: s.tokens + 1, s)(ops, s)
    assert_type(
        Function.trace(scaled, TensorSpec(Float32), c)(ops, x, c), Cache[Float32]
    )
    assert_type(Function.trace(lambda _: pair)(ops), Pair)
    assert_type(Function.trace(lambda _: (n, s))(ops), tuple[N, State])
    assert_type(Function.trace(lambda _: {"a": ops.neg(x)})(ops), dict[str, F])
    assert_type(while_loop(ops, lambda *_: True, function, s), State)
    function(ops, c)  # wrong
    Function.trace(scaled, TensorSpec(Float32), c)(ops, c, x)  # wrong


def slopes(ops: Ops, tape: GradientTape, s: State, pair: Pair, x: F, n: N) -> None:
    assert_type(gradients(ops, x, s), State)
    assert_type(gradients(ops, s, pair, s), Pair)
    assert_type(gradients(ops, x, s.cache), tuple[Cache[Float32], ...])
    assert_type(gradients(ops, {"y": x}, {"x": x}), dict[str, F | None])
    assert_type(gradients(ops, x, (x, x)), list[F | None])
    assert_type(gradients(ops, x, [x, n]), list[Output[Any] | None])
    tape.watch(s)
    assert_type(tape.gradient(x, s.cache[0]), Cache[Float32])
    assert_type(tape.gradient(x, [s]), list[State])
    assert_type(tape.gradient(x, x), list[F | None])
    gradients(ops, x, 3)  # wrong


def elements(ops: Ops, s: State) -> None:
    element = ops.dataset_to_single_element(ops.tensor_dataset(flatten(s)))
    assert_type(unflatten(s, element), State)
    assert_type(unflatten(Pair, element), Pair)
    assert_type(unflatten(Row, element), Row)
    assert_type(unflatten(Cache[Float32], element), Cache[Float32])


def fetches(session: Session, s: State, c: Cache[Float32]) -> None:
    session.run(s).tokens.tolist()
    session.run(c).keys.tolist()
    assert_type(session.run([s, c]), list[Any])
