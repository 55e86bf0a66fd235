import numpy as np
import pytest

from opsmith import Eager, Graph, Operand, Session
from opsmith.ops import Ops


class Runner:
    """Gives the values of operands as plain Python, in either environment."""

    def __init__(self, env):
        self.env, self.ops = env, Ops(env)
        self.session = Session(env) if isinstance(env, Graph) else None

    def __call__(self, fetches, feeds=None):
        return plain(self.session.run(fetches, feeds) if self.session else fetches)


def plain(value):
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return [plain(each) for each in value]
    if isinstance(value, Operand):
        value = value.numpy()
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


@pytest.fixture
def run():
    runner = Runner(Graph())
    with runner.session:
        yield runner


@pytest.fixture
def ops(run):
    return run.ops


@pytest.fixture(params=["graph", "eager"])
def either(request, run):
    return run if request.param == "graph" else Runner(Eager())
