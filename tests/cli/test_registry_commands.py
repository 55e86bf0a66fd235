import json
import os
import signal
import subprocess
import sys

import pytest

from opsmith.generator.sources import BUNDLED_REGISTRY
from opsmith.ops import Abs, TopK
from tests.support.child import run_python
from tests.support.cli import opsmith, opsmith_json

COMMAND = [sys.executable, "-m", "opsmith.cli"]
OLD = """
op { name: "Gone" }
op {
  name: "Scale"
  input_arg { name: "x" type_attr: "T" }
  output_arg { name: "y" type_attr: "T" }
  attr { name: "T" type: "type" allowed_values { list { type: [DT_FLOAT, DT_INT32] } } }
}
"""
NEW = """
op { name: "Fresh" }
op {
  name: "Scale"
  summary: "Scales [bold]x[/bold]\\x1b[2J."
  input_arg { name: "x" type_attr: "T" description: "What to scale." }
  output_arg { name: "y" type_attr: "T" }
  attr { name: "T" type: "type" allowed_values { list { type: [DT_FLOAT] } } }
  attr { name: "by" type: "float" default_value { f: 0.1 } }
}
"""


@pytest.fixture(autouse=True)
def registries(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old").write_text(OLD)
    (tmp_path / "new").write_text(NEW)


@pytest.fixture
def without_tensorflow(tmp_path):
    """An environment whose processes, and their children, find no TensorFlow."""
    (tmp_path / "hide").mkdir()
    (tmp_path / "hide" / "sitecustomize.py").write_text(
        "import sys; sys.modules['tensorflow'] = None"
    )
    paths = [str(tmp_path / "hide"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


def run(*arguments, **options):
    command = COMMAND + list(map(str, arguments))
    return subprocess.run(command, capture_output=True, text=True, **options)


def listed(*arguments):
    return [op["name"] for op in opsmith_json("list", *arguments)]


def test_list_takes_parts_globs_and_groups():
    assert len(listed()) == 1626
    assert listed("TopK?") == []
    assert listed("TopKV?") == ["TopKV2"]
    assert listed("top_k_v2") == ["InTopKV2", "TopKV2"]
    assert listed("shift", "--group", "bitwise") == ["LeftShift", "RightShift"]
    assert listed("_Retva*") == ["_Retval"]
    assert opsmith_json("list", "Top[K]") == [
        {
            "name": "TopK",
            "group": "nn",
            "inputs": ["input"],
            "outputs": ["values", "indices"],
            "removed_in": 7,
            "summary": TopK.__doc__,
        }
    ]


def test_list_prints_one_line_for_each_op():
    result = opsmith("list", "--registry", "old")
    assert result.stdout == "Gone   -  () -> ()\nScale  -  (x) -> (y)\n"
    assert result.stderr == "2 ops\n"


def test_show_prints_facts_and_keeps_text_as_text():
    assert opsmith("show", "scale", "--registry", "new").stdout == (
        "Scale (method Ops.scale)\n\n"
        "Scales [bold]x[/bold]\\x1b[2J.\n\n"
        "Scale.create(\n"
        "    scope: Scope, x: OperandLike[Float32], *, by: float = 0.1, "
        "name: str | None = None\n"
        ") -> Scale\n\n"
        "Inputs\n  x: T\n      What to scale.\n\n"
        "Outputs\n  y: T\n\n"
        "Attrs\n  T: type; from the inputs; one of float32\n  by: float = 0.1\n"
    )


def test_show_adds_tensorflows_prose_and_kernels():
    report = opsmith_json("show", "MatMul")
    assert report["signature"].startswith("MatMul.create(scope: Scope, a: OperandLike[")
    assert "matrix" in report["summary"]
    (allowed,) = (attr["allowed"] for attr in report["attrs"] if attr["inferred"])
    with_kernel = report["kernels"]["dtypes"]["T"]
    assert "float32" in with_kernel and "uint8" in set(allowed) - set(with_kernel)


@pytest.mark.parametrize(
    "op, text",
    [("RiscAbs", "\n  none"), ("_Arg", "internal, so it has no class")],
)
def test_show_of_unusual_ops(op, text):
    assert text in opsmith("show", op).stdout


def test_diff():
    assert opsmith("diff", "old", "new").stdout == (
        "Added\n  Fresh\n\n"
        "Removed\n  Gone  [breaks graphs and callers]\n\n"
        "Changed\n"
        "  Scale: attr 'T' no longer allows int32  [breaks graphs and callers]\n"
        "  Scale: attr 'by' was added, with the default 0.1\n\n"
        "old -> new: 1 op added, 1 removed, 1 changed\n"
        "Breaking changes: 2 for graphs, 2 for callers\n"
    )
    found = opsmith_json("diff", "old", "new")
    assert found["added"] == ["Fresh"] and found["removed"]["Gone"]["breaks_caller"]
    assert [c["breaks_graph"] for c in found["changed"]["Scale"]] == [True, False]
    assert opsmith("diff", BUNDLED_REGISTRY).stdout.endswith(": no differences\n")


@pytest.fixture
def release_without_grad_attrs(tmp_path):
    lines = (BUNDLED_REGISTRY / "ops.pbtxt").read_text().split("op {\n")
    ops = [op for op in lines if op.startswith(('  name: "MatMul"', '  name: "Const"'))]
    kept = [x for op in ops for x in f"op {{\n{op}".split("\n") if '"grad_' not in x]
    (tmp_path / "release").write_text("\n".join(kept))
    return "release"


def test_check_says_what_stripping_mends_and_it_does(
    tmp_path, release_without_grad_attrs
):
    from opsmith import Graph
    from opsmith.ops import Ops

    graph = Graph()
    Ops(graph).mat_mul([[1.0]], [[2.0]], name="y")
    graph.save("full.pb")
    stripped = graph.to_graph_def(strip_default_attrs=True)
    (tmp_path / "stripped.pb").write_bytes(stripped.SerializeToString())
    target = ("--registry", release_without_grad_attrs)

    assert opsmith("check", "full.pb", *target, exit_code=1).stdout == (
        "MatMul 'y': unknown attr 'grad_a' (a default: stripping removes it)\n"
        "MatMul 'y': unknown attr 'grad_b' (a default: stripping removes it)\n"
        "full.pb: 2 problems on release; stripping default attrs removes 2\n"
    )
    report = opsmith_json("check", "full.pb", *target, exit_code=1)
    assert (report["kind"], report["ok"]) == ("GraphDef", False)
    assert report["problems"][0] == {
        "kind": "unknown_attr",
        "message": "unknown attr 'grad_a'",
        "node": "y",
        "op": "MatMul",
        "attr": "grad_a",
        "function": None,
        "strippable": True,
        "tags": [],
    }
    assert opsmith_json("check", "stripped.pb", *target)["ok"]
    assert "no problems on TensorFlow 2.22.0" in opsmith("check", "full.pb").stdout


def test_check_covers_every_meta_graph_unless_tags_choose(tmp_path):
    (tmp_path / "saved_model.pbtxt").write_text(
        "".join(
            f'meta_graphs {{ meta_info_def {{ tags: "{tag}" }} '
            f'graph_def {{ node {{ name: "n" op: "{op}" }} }} }}'
            for tag, op in [("serve", "NoOp"), ("train", "Odd\\x1b")]
        )
    )
    output = opsmith("check", tmp_path, exit_code=1).stdout
    assert output.startswith("[train] Odd\\x1b 'n': unknown op")
    assert opsmith_json("check", tmp_path, "--tag", "serve")["ok"]


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["show", "MatMull"], "there is no op 'MatMull'; did you mean"),
        (["list", "--group", "maths"], "there is no group 'maths'; the groups: array,"),
        (["check", "old"], "old: this is an OpList, not a GraphDef"),
        (["diff", "old", "\x1b[31m"], "\\x1b[31m: No such file"),
        (["registry", "pull", "--out", "old"], "old: cannot write"),
    ],
)
def test_an_error_is_one_line_and_exit_code_2(arguments, message):
    result = opsmith(*arguments, exit_code=2)
    assert result.stderr.startswith(f"error: {message}") and not result.stdout
    assert result.stderr.count("\n") == 1


def test_without_tensorflow(tmp_path, without_tensorflow):
    (tmp_path / "graph").write_text('node { name: "n" op: "NoOp" }')
    assert run("check", "graph", env=without_tensorflow).returncode == 0
    report = json.loads(run("show", "Abs", "--json", env=without_tensorflow).stdout)
    assert (report["method"], report["kernels"]) == ("abs", None)
    assert report["summary"] == Abs.__doc__
    pull = run("registry", "pull", env=without_tensorflow)
    assert pull.returncode == 2 and "pip install" in pull.stderr
    assert not (tmp_path / "ops_registry").exists()


def test_a_closed_pipe_ends_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    result = subprocess.run([*COMMAND, "list"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (result.returncode, result.stderr) == (141, b"")


def test_ctrl_c_ends_in_a_message(tmp_path):
    os.mkfifo(tmp_path / "slow")
    with subprocess.Popen(
        [*COMMAND, "check", "slow"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        with open(tmp_path / "slow", "w"):  # returns once the command is reading
            child.send_signal(signal.SIGINT)
        assert (child.stderr.read(), child.wait()) == (b"interrupted\n", 130)


def test_starting_loads_nothing_heavy():
    heavy = ["opsmith.ops", "numpy", "black", "jinja2", "cffi", "google.protobuf"]
    run_python(f"import sys, opsmith.cli; assert not sys.modules.keys() & {heavy}")
