"""Seeded programs with state, control flow and failures, for any environment."""

import random

import numpy as np

from opsmith import (
    Eager,
    Float64,
    Function,
    GradientTape,
    Int64,
    ResourceVariable,
    TensorSpec,
    cond,
    gradients,
    iterator_of,
    switch_case,
    while_loop,
)

PAIR = TensorSpec(Float64, (2,))
_SIMPLE = ["curve", "scale", "scale", "update", "insert", "look_up", "check", "take"]
_NESTING = ["branch", "switch", "loop", "call", "slope"]


def random_program(seed):
    """A list of steps. Each is a method of `Machine`, a number, and any inner lists."""
    rng = random.Random(seed)

    def block(depth, length):
        return [step(depth) for _ in range(length)]

    def step(depth):
        kind = rng.choice(_NESTING if depth and rng.random() < 0.5 else _SIMPLE)
        count = {"branch": 2, "switch": 3}.get(kind, int(kind in _NESTING))
        blocks = [block(depth - 1, rng.randint(1, 2)) for _ in range(count)]
        return kind, round(rng.uniform(-1, 1), 3), *blocks

    return block(2, 4)


class Machine:
    """Has the state. Each step takes a pair of floats, and gives the next."""

    def __init__(self, ops):
        init = ops.with_init_scope()
        self.weight = ResourceVariable.create(ops, np.array([0.7, -1.2]))
        self.table = init.mutable_hash_table_v2(Int64, Float64)
        self.numbers = iterator_of(ops, ops.range_dataset(0, 3, 1))

    def state(self, ops):
        return [self.weight.read(ops), ops.lookup_table_size_v2(self.table)]

    def run(self, ops, block, x):
        for kind, *arguments in block:
            # A bare graph has no order of its own, so each step waits for the last.
            x = getattr(self, kind)(ops.with_control_dependencies([x]), x, *arguments)
        return x

    def curve(self, ops, x, number):
        return ops.add_v2(ops.sin(ops.mul(x, x)), number)

    def scale(self, ops, x, number):
        return ops.tanh(ops.add_v2(ops.mul(x, self.weight), number))

    def update(self, ops, x, number):
        return _after(ops, self.weight.assign_add(ops, ops.mul(x, number)), x)

    def insert(self, ops, x, number):
        key = ops.lookup_table_size_v2(self.table)
        return _after(ops, ops.lookup_table_insert_v2(self.table, key, x[0]), x)

    def look_up(self, ops, x, number):
        found = ops.lookup_table_find_v2(self.table, np.int64(1), np.float64(number))
        return ops.mul(x, ops.stop_gradient(found))

    def check(self, ops, x, number):
        check = ops.assert_(x[0] > number - 0.5, [f"check {number} failed"])
        return _after(ops, check, x)

    def take(self, ops, x, number):
        (taken,) = ops.iterator_get_next(self.numbers)
        return ops.add_v2(x, ops.cast(taken, Float64))

    def branch(self, ops, x, number, *blocks):
        return cond(ops, x[1] > number, *self._branches(blocks, x))

    def switch(self, ops, x, number, *blocks):
        index = ops.select_v2(x[0] > number, 0, ops.select_v2(x[1] > 0, 1, -1))
        return switch_case(ops, index, self._branches(blocks, x))

    def loop(self, ops, x, number, block):
        return while_loop(
            ops,
            lambda _, i, x: i < int(2 * number + 2),
            lambda o, i, x: (i + 1, self.run(o, block, x)),
            (0, x),
        )[1]

    def call(self, ops, x, number, block):
        function = Function.trace(lambda o, x: self.run(o, block, x), PAIR, scope=ops)
        return function(ops, x)

    def slope(self, ops, x, number, block):
        x = ops.identity(x).output
        y, (grad,) = differentiated(ops, lambda o: self.run(o, block, x), [x])
        return ops.add_v2(y, ops.tanh(grad))

    def _branches(self, blocks, x):
        return [lambda o, block=block: self.run(o, block, x) for block in blocks]


def differentiated(ops, build, xs):
    """`build(ops)` and its gradients, by the means that the environment has."""
    if isinstance(ops.env, Eager):
        with GradientTape() as tape:
            tape.watch(xs)
            y = build(ops)
        grads = tape.gradient(y, xs)
    else:
        y = build(ops)
        grads = gradients(ops, y, xs)
    return y, [ops.constant(np.zeros(2)) if g is None else g for g in grads]


def _after(ops, effect, x):
    return ops.with_control_dependencies([effect]).identity(x)
