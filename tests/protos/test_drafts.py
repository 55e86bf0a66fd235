"""A killed writer leaves a draft, which the next one in that folder clears."""

import os

import pytest

from opsmith import Graph
from opsmith.files import drafts
from opsmith.ops import Ops
from tests.support.child import run_python
from tests.support.cli import opsmith
from tests.support.interruptions import kill_at

SETUP = """
    from opsmith import Graph
    from opsmith.cli import app
    import sys; sys.dont_write_bytecode = True  # Python renames its caches too.
    graph = Graph.load("in.pb")
"""


def names(folder):
    return sorted(os.listdir(folder))


@pytest.fixture
def out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ops = Ops(Graph())
    ops.constant(list(range(100)))
    ops.env.save("in.pb")
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.mark.parametrize("next_name", ["m.pb", "later.pbtxt"])
def test_the_next_save_clears_a_killed_ones_draft(out, next_name):
    mine = [".0123456789ab.draft", ".notes.opsmith-draft-file"]
    for name in mine:
        (out / name).write_text("mine")
    kill_at(out.parent, SETUP, "graph.save('out/m.pb')", "os.rename", 1)
    assert len(names(out)) == 3 and "m.pb" not in names(out)
    Graph.load("in.pb").save(out / next_name)
    assert names(out) == [*mine, next_name]


@pytest.mark.parametrize(
    "command, written", [("draw", ["m.dot"]), ("decompile", ["m.npz", "m.py"])]
)
def test_a_command_clears_its_killed_runs_drafts(out, command, written):
    arguments = [command, "in.pb", "--out", f"out/{written[-1]}"]

    kill_at(out.parent, SETUP, f"app({arguments})", "os.rename", 1)
    assert len(names(out)) == len(written) and not set(names(out)) & set(written)
    opsmith(*arguments)
    assert names(out) == written


def test_the_draft_of_a_writer_that_is_alive_stays(out, monkeypatch):
    sync = drafts.sync

    def meanwhile(path):
        monkeypatch.setattr(drafts, "sync", sync)
        drafts.write_atomically({out / "m": b"second"})

    monkeypatch.setattr(drafts, "sync", meanwhile)
    drafts.write_atomically({out / "m": b"first"})
    assert names(out) == ["m"] and (out / "m").read_bytes() == b"first"


def test_saving_needs_no_locks(out):
    program = "import sys; sys.modules['fcntl'] = None; from opsmith import Graph; "
    run_python(program + "Graph.load('in.pb').save('out/m.pb')")
    assert names(out) == ["m.pb"]
