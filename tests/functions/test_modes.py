"""A program gives the same values and errors however it is run."""

import functools
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from opsmith import Eager, Float64, Function, Graph, Session
from opsmith.errors import EngineError, InvalidArgumentError, OutOfRangeError
from opsmith.ops import Ops
from tests.support.random_programs import PAIR, Machine, differentiated, random_program

SEEDS = [1, 2, 5, 8, 9, 10]  # Between them, these have every kind of step.
POINTS = [np.array([0.3, 0.9]), np.array([-0.6, -0.4])]


def bare(ops, machine, program, x):
    return [machine.run(ops, program, x)]


def with_gradients(ops, machine, program, x, forward=bare):
    y, grads = differentiated(
        ops, lambda o: forward(o, machine, program, x)[0], [x, machine.weight]
    )
    return [y, *grads]


def in_function(ops, machine, program, x, body=bare):
    return Function.trace(lambda o, x: body(o, machine, program, x), PAIR)(ops, x)


MODES = [
    bare,
    in_function,
    with_gradients,
    functools.partial(with_gradients, forward=in_function),
    functools.partial(in_function, body=with_gradients),
]


def outcome(run):
    try:
        return list(run())
    except EngineError as error:
        return type(error), re.findall(r"check \S+ failed|End of sequence", str(error))


def eagerly(mode, program):
    """For each point, the results or the error, and then the state that it leaves."""
    ops = Ops(Eager())
    machine = Machine(ops)

    def values(point):
        return [y.numpy() for y in mode(ops, machine, program, ops.constant(point))]

    for point in POINTS:
        yield outcome(functools.partial(values, point))
        yield [each.numpy() for each in machine.state(ops)]


def in_graph(mode, program):
    ops = Ops(Graph())
    machine, x = Machine(ops), ops.placeholder(Float64, shape=(2,)).output
    results, state = mode(ops, machine, program, x), machine.state(ops)
    with Session(ops.env) as session:
        for point in POINTS:
            yield outcome(functools.partial(session.run, results, {x: point}))
            yield session.run(state)


@functools.cache
def expected(seed):
    """From Python's own control flow, one op at a time."""
    return list(eagerly(with_gradients, random_program(seed)))


def check(seed, way):
    for number, mode in enumerate(MODES):
        history = way(mode, random_program(seed))
        for found, wanted in zip(history, expected(seed), strict=True):
            if isinstance(found, tuple) or isinstance(wanted, tuple):
                assert found == wanted, f"mode {number}"
                continue
            for a, b in zip(found, wanted, strict=False):
                np.testing.assert_allclose(a, b, atol=1e-9, err_msg=f"mode {number}")


@pytest.mark.parametrize("way", [eagerly, in_graph])
@pytest.mark.parametrize("seed", SEEDS)
def test_on_the_main_thread(seed, way):
    check(seed, way)


@pytest.mark.parametrize("way", [eagerly, in_graph])
@pytest.mark.parametrize("seed", SEEDS)
def test_off_the_main_thread(seed, way):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(check, seed, way).result()


def test_the_programs_reach_every_kind_of_ending():
    endings = [each for seed in SEEDS for each in expected(seed)[::2]]
    errors = [each[0] for each in endings if isinstance(each, tuple)]
    assert set(errors) == {InvalidArgumentError, OutOfRangeError}
    assert len(errors) < len(endings) / 2
