"""Real servers. Run this by `make test-cluster`."""

import os

import pytest

from opsmith import Graph, ResourceVariable, SavedModel, Session
from opsmith.ops import Ops
from tests.cluster.test_cluster import WORKER, only_loopback, serve, tasks  # noqa: F401

pytestmark = pytest.mark.cluster


@pytest.mark.usefixtures("tasks")
def test_variables_on_several_tasks_are_saved_restored_and_exported(tmp_path):
    ops = Ops(Graph())
    a = ResourceVariable.create(ops.with_device("/job:ps"), 1)
    b = ResourceVariable.create(ops.with_device("/job:worker/task:1"), 2)
    step = [a.assign_add(ops, 10), b.assign_add(ops, 10)]
    with Session(ops.env, target=WORKER, timeout=20) as session:
        session.initialize()
        for _ in range(2):
            session.run(step)
            session.save(tmp_path / "m")
        session.run(step)
    assert len(os.listdir(tmp_path)) == 3
    with Session(ops.env, target=WORKER, timeout=20) as session:
        session.restore(tmp_path / "m")
        session.initialize()
        assert session.run([a, b]) == [21, 22]
        SavedModel.export(tmp_path / "model", session, {"f": ({}, {"sum": a + b})})
    assert SavedModel.load(tmp_path / "model").signatures["f"]() == {"sum": 43}
