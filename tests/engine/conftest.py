import pytest

from opsmith import Graph, Session
from opsmith.ops import Ops


@pytest.fixture
def graph():
    return Graph()


@pytest.fixture
def ops(graph):
    return Ops(graph)


@pytest.fixture
def session(graph):
    with Session(graph) as session:
        yield session
