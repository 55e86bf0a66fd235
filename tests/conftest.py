import os

import pytest
from hypothesis import HealthCheck, settings

from opsmith import Graph
from opsmith.ops import Ops

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture
def graph():
    return Graph()


@pytest.fixture
def ops(graph):
    return Ops(graph)
