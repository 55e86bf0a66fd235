import pytest

from opsmith import Eager, Graph
from opsmith.ops import Ops
from tests.support.running import run


@pytest.fixture(params=["graph", "eager"])
def either(request):
    """A scope, and a function that gives an operand's value as an array."""
    if request.param == "eager":
        return Ops(Eager()), lambda x: x.numpy()
    graph = Graph()
    return Ops(graph), lambda x: run(graph, x)
