"""What `check` prints about many nodes, and what `--ignore` leaves out."""

import pytest

from opsmith.protos.messages import GraphDef
from tests.support.cli import opsmith, opsmith_json

KEYS = {"kind", "message", "node", "op", "attr", "function", "strippable", "tags"}


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph_def = GraphDef()
    for number in range(100):
        graph_def.node.add(name=f"a{number}", op="NoOp", attr={"new": {"i": number}})
    for number in range(5):
        graph_def.node.add(name=f"b{number}", op="NoOp", input=[f"^gone{number}"])
        function = graph_def.library.function.add(signature={"name": f"f{number}"})
        for index in range(number + 1):
            function.node_def.add(name=f"n{index}", op="Odd")
    graph_def.node.add(name="c", op="NoOp", device="here")
    (tmp_path / "m.pb").write_bytes(graph_def.SerializeToString())


def test_each_cause_is_printed_once_with_its_count_and_places():
    assert opsmith("check", "m.pb", exit_code=1).stdout.splitlines() == [
        "100 NoOp nodes: unknown attr 'new' [unknown_attr]",
        "  100 in the graph: 'a0', 'a1', 'a2' and 97 more",
        "15 Odd nodes: unknown op 'Odd' [unknown_op]",
        "  5 in function 'f4': 'n0', 'n1', 'n2' and 2 more",
        "  4 in function 'f3': 'n0', 'n1', 'n2' and 1 more",
        "  3 in function 'f2': 'n0', 'n1', 'n2'",
        "  3 in 2 other places",
        "5 NoOp nodes: its input '^gone0' names no node, or the like [malformed_graph]",
        "  5 in the graph: 'b0', 'b1', 'b2' and 2 more",
        "NoOp 'c': its device 'here' is malformed",
        "m.pb: 121 problems on TensorFlow 2.22.0",
    ]


def test_json_has_one_problem_for_each_node():
    report = opsmith_json("check", "m.pb", exit_code=1)
    assert list(report) == ["model", "kind", "release", "ok", "problems"]
    assert all(set(each) == KEYS for each in report["problems"])
    places = [(each["function"], each["node"]) for each in report["problems"]]
    assert len(places) == len(set(places)) == 121


def test_ignored_kinds_do_not_count():
    command = ["check", "m.pb"]
    for kind in ("unknown_attr", "unknown_op", "malformed_graph"):
        command += ["--ignore", kind]
    (problem,) = opsmith_json(*command, exit_code=1)["problems"]
    command += ["--ignore", problem["kind"]]
    assert opsmith_json(*command)["ok"]
    summary = "m.pb: no problems on TensorFlow 2.22.0; 121 ignored\n"
    assert opsmith(*command).stdout == summary


def test_an_unknown_kind_is_refused_with_those_that_there_are():
    error = opsmith("check", "m.pb", "--ignore", "attrs", exit_code=2).stderr
    kinds = error.strip().partition("the kinds: ")[2].split(", ")
    opsmith("check", "m.pb", *[f"--ignore={kind}" for kind in kinds])


def test_problems_of_functions_themselves_are_grouped(tmp_path):
    graph_def = GraphDef()
    for name in "fg":
        result = {"name": "y", "type": 1}
        graph_def.library.function.add(signature={"name": name, "output_arg": [result]})
    (tmp_path / "m.pb").write_bytes(graph_def.SerializeToString())
    assert opsmith("check", "m.pb", exit_code=1).stdout.splitlines()[:-1] == [
        "2 functions: `ret` lacks the result 'y' [malformed_function]",
        "  'f', 'g'",
    ]
