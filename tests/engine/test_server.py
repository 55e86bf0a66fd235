"""What a server refuses before it opens a port. tests/cluster starts real ones."""

import pytest

from opsmith import OpsmithError, Server
from opsmith.engine import server
from tests.support.cli import opsmith

CLUSTER = {"ps": ["localhost:2222"]}


@pytest.fixture(autouse=True)
def no_port_can_open(monkeypatch):
    monkeypatch.setattr(server, "lib", None)


@pytest.mark.parametrize("options", [{}, {"insecure": False}, {"insecure": "no"}])
def test_it_needs_the_insecure_option(options):
    with pytest.raises(ValueError, match="every network interface.*insecure=True"):
        Server(CLUSTER, "ps", **options)


def test_so_does_the_command():
    result = opsmith(
        "serve", "--cluster", "ps=localhost:2222", "--job", "ps", exit_code=2
    )
    assert "--insecure" in result.output


@pytest.mark.parametrize(
    "cluster, job, task, cause",
    [
        (CLUSTER, "worker", 0, "no job 'worker', only .'ps'."),
        (CLUSTER, "ps", 1, "has 1 tasks, so none is number 1"),
        ({"ps": "localhost:2222"}, "ps", 0, "list of addresses"),
        ({"ps": ["localhost"]}, "ps", 0, "not host:port"),
        ({"ps": ["localhost:70000"]}, "ps", 0, "not host:port"),
        ({"p s": ["localhost:2222"]}, "p s", 0, "job cannot be 'p s'"),
        (["localhost:2222"], "ps", 0, "maps jobs to addresses"),
    ],
)
def test_a_bad_cluster(cluster, job, task, cause):
    with pytest.raises(OpsmithError, match=cause):
        Server(cluster, job, task, insecure=True)
