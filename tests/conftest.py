import os

import pytest
from hypothesis import HealthCheck, settings

from opsmith import Graph
from opsmith.core.registry import library_ops
from opsmith.ops import Ops

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# TensorFlow reads these once, as early as a test module's import, so they belong here.
# oneDNN is on by default on some CPUs only. It rounds differently in a graph and
# eagerly, and it keeps freed memory. The number of threads decides the order of sums.
os.environ.update(
    TF_ENABLE_ONEDNN_OPTS="0", TF_NUM_INTEROP_THREADS="4", TF_NUM_INTRAOP_THREADS="2"
)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="module")
def own_library_ops():
    """Importing a package of custom ops makes them known to the whole process."""
    known = set(library_ops)
    yield
    for name in library_ops.keys() - known:
        del library_ops[name]


@pytest.fixture
def graph():
    return Graph()


@pytest.fixture
def ops(graph):
    return Ops(graph)
