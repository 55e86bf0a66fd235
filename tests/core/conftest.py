import pytest

from opsmith import Graph
from opsmith.ops import Ops


@pytest.fixture
def graph():
    return Graph()


@pytest.fixture
def ops(graph):
    return Ops(graph)
