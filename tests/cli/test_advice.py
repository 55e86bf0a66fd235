"""Each test meets an error about a file, does what the error says, and succeeds."""

import json
import re
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest

from opsmith import Float32, Graph, OpsmithError, Scope, Session
from opsmith.graphs import exporting
from opsmith.ops import Ops
from opsmith.protos.messages import GraphDef
from opsmith.viewing import drawing
from tests.support.cli import opsmith, opsmith_json
from tests.support.hard_models import old_version
from tests.support.rebuilding import decompile, rebuild

ONE_NODE = 'node { name: "n" op: "NoOp" } # é\n'


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.pbtxt").write_text(ONE_NODE, encoding="utf-8")


def refusal(*arguments):
    return opsmith(*arguments, exit_code=2).stderr.strip()


def test_saving_as_utf8(tmp_path):
    (tmp_path / "m.pbtxt").write_text(ONE_NODE, encoding="utf-16")
    assert refusal("check", "m.pbtxt").endswith("save it as UTF-8")
    (tmp_path / "m.pbtxt").write_text(ONE_NODE, encoding="utf-8-sig")
    opsmith("check", "m.pbtxt")


def test_the_model_that_a_folder_holds():
    opsmith("check", re.search(r"did you mean (.*)\?", refusal("check", "."))[1])


def test_saving_unknown_fields_in_binary():
    data = Graph.load("m.pbtxt").to_graph_def().SerializeToString() + b"\xf8\x07\x01"
    graph = Graph.load(GraphDef.FromString(data))
    with pytest.raises(OpsmithError, match="save it in binary, under another"):
        graph.save("copy.pbtxt")
    graph.save("copy.pb")
    assert Graph.load("copy.pb").to_graph_def() == GraphDef.FromString(data)


def test_feeding_the_largest_constant(monkeypatch):
    monkeypatch.setattr(exporting, "MAX_MESSAGE_BYTES", 4000)
    values = np.arange(1000, dtype=np.float32)
    ops = Ops(Graph())
    ops.neg(ops.constant(values, name="big"))
    with pytest.raises(OpsmithError, match="feed its largest constants.*'big'"):
        ops.env.save("big.pb")
    ops = Ops(Graph())
    y = ops.neg(big := ops.placeholder(Float32))
    ops.env.save("big.pb")
    with Session(ops.env) as session:
        assert (session.run(y, {big: values}) == -values).all()


def test_a_group_that_there_is():
    groups = refusal("list", "--group", "maths").partition("the groups: ")[2]
    opsmith("list", "--group", groups.split(", ")[0])


def test_a_registry_of_a_later_format(tmp_path):
    (tmp_path / "later").mkdir()
    (tmp_path / "later" / "registry.json").write_text(json.dumps({"format": 2}))
    (tmp_path / "later" / "ops.pbtxt").write_text('op { name: "NoOp" }')
    advice = "pull or generate into another folder"
    assert refusal("check", "m.pbtxt", "--registry", "later").endswith(advice)
    assert refusal("registry", "pull", "--out", "later").endswith(advice)
    opsmith("registry", "pull", "--out", "pulled")
    opsmith("generate", "--only", "NoOp", "--out", "made")
    for folder in ("pulled", "made"):
        assert opsmith_json("check", "m.pbtxt", "--registry", folder)["ok"]


@pytest.mark.parametrize("command, out", [("draw", "m.dot"), ("decompile", "m.py")])
def test_moving_a_users_file_away_or_choosing_another(command, out, tmp_path):
    (tmp_path / out).write_text("mine")
    error = refusal(command, "m.pbtxt", "--out", out)
    assert error.endswith("move it away, or choose another --out")
    opsmith(command, "m.pbtxt", "--out", f"other_{out}")
    shutil.move(out, "mine")
    opsmith(command, "m.pbtxt", "--out", out)


def test_moving_the_arrays_along_with_their_module(tmp_path):
    def save(value):
        Ops(graph := Graph()).constant(np.arange(50) + value, name="W")
        graph.save("w.pb")

    save(0)
    opsmith("decompile", "w.pb", "--out", "m.py")
    shutil.move("m.py", "kept.py")
    save(5)
    assert "move it along with" in refusal("decompile", "w.pb", "--out", "m.py")
    shutil.move("m.npz", "kept.npz")
    opsmith("decompile", "w.pb", "--out", "m.py")
    for module, first in [("kept.py", 0), ("m.py", 5)]:
        assert rebuild(tmp_path / module).operation("W").get_attr("value")[0] == first


def test_generating_a_package_for_a_custom_op(tmp_path, monkeypatch):
    (tmp_path / "ops").write_text('op { name: "Mine" }')
    (tmp_path / "m.pbtxt").write_text('node { name: "n" op: "Mine" }')
    command = "decompile", "m.pbtxt", "--out", "m.py"
    assert "pass the result as --package" in refusal(*command)
    opsmith("generate", "--registry", "ops", "--out", "advised_ops")
    opsmith(*command, "--package", "advised_ops")
    monkeypatch.syspath_prepend(tmp_path)
    try:
        assert rebuild(tmp_path / "m.py").operation("n").type == "Mine"
    finally:
        for name in [name for name in sys.modules if name.startswith("advised_ops")]:
            del sys.modules[name]


def test_building_removed_ops_in_an_empty_graph(tmp_path, ops, graph):
    decompile(old_version(), tmp_path / "m.py")
    build = runpy.run_path("m.py")["build"]
    ops.no_op()
    with pytest.raises(OpsmithError, match="build it in an empty Graph"):
        build(ops)
    empty = Graph()
    with Session(empty), pytest.raises(OpsmithError, match="close the graph's"):
        build(Scope(empty))
    build(Scope(empty))
    with Session(empty) as session:
        assert session.run("diagonal:0", {"x:0": [2]}).tolist() == [[2]]


def test_a_picture_that_is_too_large(ops, monkeypatch):
    monkeypatch.setattr(drawing, "MAX_LAID_OUT", 100)
    for _ in range(101):
        ops.no_op()
    ops.env.save("m.pb")
    error = refusal("draw", "m.pb", "--out", "m.svg", "--depth", 0)
    assert error.endswith("leave out --depth, or write a .dot file")
    opsmith("draw", "m.pb", "--out", "m.svg")
    opsmith("draw", "m.pb", "--out", "m.dot", "--depth", 0)


def test_another_format_from_a_dot_file(tmp_path):
    assert "as in `dot -Tpng`" in refusal("draw", "m.pbtxt", "--out", "m.png")
    opsmith("draw", "m.pbtxt", "--out", "m.dot")
    made = subprocess.run(["dot", "-Tpng", "m.dot"], capture_output=True, check=True)
    assert made.stdout.startswith(b"\x89PNG")
