"""What users stored with a release must open in every later one.

Each folder here was written by the release that brought in its format. Never rewrite
one: a new format gets a new folder.
"""

import runpy
from pathlib import Path

import pytest

from opsmith import Graph, SavedModel, Session
from opsmith.core.bindings import FORMATS
from opsmith.generator.sources import read_sources
from opsmith.ops import Ops
from tests.support.packages import import_folder
from tests.support.running import run


@pytest.fixture
def folder():
    """Format 2 changed only generated packages, so it holds nothing else."""
    return Path(__file__).parent / "format_1"


def test_a_registry_folder(folder):
    catalog = read_sources([folder / "registry"])
    assert (len(catalog.ops), catalog.release) == (6, "2.22.0")


@pytest.mark.parametrize("number", FORMATS)
def test_a_generated_package(folder, number):
    package = import_folder(folder.with_name(f"format_{number}") / "package")
    ops = package.Ops(Graph(registry=package))
    total = package.AddN.create(ops, ops.split(0, [1, 2, 3, 2], 2))
    counts = (
        ops.with_control_dependencies([ops.no_op()]).unique_with_counts(total).count
    )
    assert [x.tolist() for x in run(ops.env, [total, counts])] == [[4, 4], [2]]
    if number > 1:
        assert [x.name for x in total.inputs] == ["Split:0", "Split:1"]


def test_a_graph_and_its_checkpoint(folder):
    with Session(Graph.load(folder / "graph.meta")) as session:
        assert session.run("y", {"x": 3}) == 6
        session.restore(folder / "checkpoint")
        assert session.run("y", {"x": 3}) == 15


def test_a_saved_model(folder):
    assert SavedModel.load(folder / "saved_model").signatures["serving_default"](
        x=3
    ) == {"y": 15}


def test_a_decompiled_module(folder, graph):
    runpy.run_path(str(folder / "decompiled.py"))["build"](Ops(graph))
    assert run(graph, "y", {"x": 3}) == 6
