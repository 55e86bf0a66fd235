"""Pictures, as Graphviz itself reads them."""

import json
import subprocess
from xml.etree import ElementTree

import pytest

from opsmith import (
    Float32,
    Function,
    Graph,
    Int32,
    OpsmithError,
    ResourceVariable,
    TensorSpec,
)
from opsmith.ops import Ops
from opsmith.training import Adam
from tests.support import hard_models
from tests.support.cli import opsmith
from tests.support.wild import wild_files


def layout(source):
    """The boxes' titles, the clusters' titles, and (tail, head, label, style)."""
    run = subprocess.run(["dot", "-Tjson"], input=source.encode(), capture_output=True)
    assert (run.returncode, run.stderr) == (0, b"")
    parsed = json.loads(run.stdout)

    def title(item):
        texts = [x["text"] for x in item.get("_ldraw_", []) if x["op"] == "T"]
        return texts[0].strip() if texts else ""

    objects = parsed.get("objects", [])
    edges = {
        (title(objects[x["tail"]]), title(objects[x["head"]]), title(x), x.get("style"))
        for x in parsed.get("edges", [])
    }
    boxes = [title(x) for x in objects if "nodes" not in x]
    return boxes, [title(x) for x in objects if "nodes" in x], edges


def svg_texts(path):
    root = ElementTree.parse(path).getroot()
    return [each.text for each in root.iter("{http://www.w3.org/2000/svg}text")]


@pytest.fixture
def graph():
    ops = Ops(Graph())
    outer = ops.with_sub_scope("outer")
    inner = outer.with_sub_scope("inner")
    y = inner.cast(inner.add_v2(ops.placeholder(Float32, name="x"), 1.0), Int32)
    ops.with_control_dependencies([outer.neg(y)]).no_op(name="done")
    return ops.env


def test_scopes_fold_at_the_depth(graph):
    assert layout(graph.to_dot(depth=0)) == (
        ["x", "outer", "done"],
        [],
        {("x", "outer", "float32", None), ("outer", "done", "", "dashed")},
    )
    boxes, clusters, edges = layout(graph.to_dot(depth=1))
    assert (boxes, clusters) == (["x", "inner", "Neg", "done"], ["outer"])
    assert ("inner", "Neg", "int32", None) in edges
    assert layout(graph.to_dot())[:2] == (
        ["x", "AddV2", "Cast", "Neg", "done"],
        ["outer", "inner"],
    )
    with pytest.raises(OpsmithError, match="depth cannot be -1"):
        graph.to_dot(depth=-1)


@pytest.mark.parametrize("naming", ["scopes", "numbered", "all different"])
def test_a_large_graph_stays_small(naming):
    ops = Ops(Graph())
    x = ops.placeholder(Float32)
    for index in range(250):
        scope = ops.with_sub_scope("layer") if naming == "scopes" else ops
        if naming == "all different":
            scope = ops.with_name(f"step{index}x")
        x = scope.tanh(scope.neg(x))
    boxes, _, edges = layout(ops.env.to_dot())
    assert 2 <= len(boxes) <= 40 and edges


def test_without_dot_only_svg_is_lost(graph, tmp_path, monkeypatch):
    assert "<svg" in graph._repr_svg_()
    monkeypatch.setenv("PATH", str(tmp_path))
    assert graph._repr_svg_() is None
    graph.save(tmp_path / "m.pb")
    opsmith("draw", tmp_path / "m.pb", "--out", tmp_path / "m.dot")
    assert (tmp_path / "m.dot").read_text().startswith(graph.to_dot())
    result = opsmith(
        "draw", tmp_path / "m.pb", "--out", tmp_path / "m.svg", exit_code=2
    )
    assert "`dot` is not installed" in result.stderr


def test_names_stay_text(tmp_path):
    name = r'<b>&amp;"\N\G{|}'
    graph_def = hard_models.hostile_text()
    graph_def.node.add(name=name, op="<script>", input=["absent"])
    (tmp_path / "m.pb").write_bytes(graph_def.SerializeToString())
    opsmith("draw", tmp_path / "m.pb", "--out", tmp_path / "m.svg")
    assert {name, "<script>", "missing input: absent"} <= {
        *svg_texts(tmp_path / "m.svg")
    }


def test_a_function(tmp_path):
    (tmp_path / "m.pb").write_bytes(hard_models.written_functions().SerializeToString())
    command = "draw", tmp_path / "m.pb", "--out", tmp_path / "f.dot", "--function"
    opsmith(*command, "Twice")
    edges = layout((tmp_path / "f.dot").read_text())[2]
    assert {("x", "sum", "T", None), ("x", "neg", "", "dashed")} <= edges
    assert ("neg", "y", "T", None) in edges
    assert "did you mean 'Twice'" in opsmith(*command, "Twic", exit_code=2).stderr


@pytest.mark.parametrize("name", ["m.svg", "m.dot"])
def test_only_its_own_picture_is_replaced(graph, tmp_path, name):
    graph.save(tmp_path / "m.pb")
    command = "draw", tmp_path / "m.pb", "--out", tmp_path / name
    opsmith(*command)
    opsmith(*command, "--depth", 0)
    edited = (tmp_path / name).read_text().replace("outer", "mine")
    (tmp_path / name).write_text(edited)
    assert "did not write this" in opsmith(*command, exit_code=2).stderr
    assert (tmp_path / name).read_text() == edited


def test_too_large_a_layout_is_refused(tmp_path):
    ops = Ops(Graph())
    for _ in range(3001):
        ops.no_op()
    ops.env.save(tmp_path / "m.pb")
    command = "draw", tmp_path / "m.pb", "--out", tmp_path / "m.svg", "--depth", 0
    assert "over the limit of 3,000" in opsmith(*command, exit_code=2).stderr


@pytest.mark.parametrize(
    ("path", "facts"), wild_files("GraphDef", "MetaGraphDef", "SavedModel")
)
def test_an_outside_model(path, facts, tmp_path):
    result = opsmith("draw", path, "--out", tmp_path / "m.svg", "--signature", "")
    assert f"{facts['nodes']} ops" in result.stdout and svg_texts(tmp_path / "m.svg")


def test_a_scope_that_would_tangle_the_picture_stays_folded():
    ops = Ops(Graph())
    inputs, mixer = [ops.placeholder(Float32) for _ in range(7)], ops.with_sub_scope(
        "mix"
    )
    for _ in range(7):
        mixer.add_n(inputs)
    boxes, clusters, edges = layout(ops.env.to_dot())
    assert (boxes[-1], clusters, len(edges)) == ("mix", [], 7)


def test_a_variable_is_one_box_with_an_edge_to_each_reader():
    ops = Ops(Graph())
    ops.neg(ResourceVariable.create(ops, [1.0, 2.0], name="w"))
    source = ops.env.to_dot()
    assert layout(source) == (["w", "Neg"], [], {("w", "Neg", "float32", None)})
    assert "(2,)" in source and "#fdecc8" in source


def test_a_wide_graph_runs_from_left_to_right(graph):
    ops = Ops(Graph())
    for _ in range(10):
        ops.neg(ops.placeholder(Float32))
    assert "rankdir=LR" in ops.env.to_dot() and "rankdir" not in graph.to_dot()


@pytest.mark.parametrize("in_function", [False, True])
def test_many_variables_do_not_hide_the_computation(tmp_path, in_function):
    ops = Ops(Graph())
    weights = [ResourceVariable.create(ops, 1.0, name=f"w{n}x") for n in range(60)]

    def network(ops, x):
        return ops.relu(ops.add_n([x, *weights]))

    options = []
    if in_function:
        Function.trace(network, TensorSpec(Float32))(ops, 1.0)
        options = ["--function", *ops.env.functions]
    else:
        network(ops, ops.placeholder(Float32, name="x"))
    ops.env.save(tmp_path / "m.pb")
    opsmith("draw", tmp_path / "m.pb", "--out", tmp_path / "m.dot", *options)
    source = (tmp_path / "m.dot").read_text()
    assert {"variables", "x", "AddN", "Relu"} <= {*layout(source)[0]}
    assert "60 variables" in source


def test_a_folded_layer_names_its_ops_and_not_its_initialisers():
    layer = Ops(Graph()).with_sub_scope("layer")
    start = layer.with_init_scope().with_sub_scope("w").random_uniform([2], Float32)
    handle = layer.env.op_builder("VarHandleOp", "layer/w")
    handle.set_attr("dtype", Float32).set_attr("shape", (2,)).build()
    layer.tanh(start)
    assert ">Tanh<" in layer.env.to_dot(depth=0)


@pytest.mark.parametrize("layers", [2, 3])
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_a_training_graph_is_laid_out_at_any_depth(layers, depth):
    ops = Ops(Graph())
    x = ops.placeholder(Float32, shape=(2,))
    for _ in range(layers):
        layer = ops.with_sub_scope("layer")
        x = layer.tanh(layer.mul(x, ResourceVariable.create(ops, [1.0, 2.0])))
    Adam(0.1).minimize(ops, ops.mean(x, 0))
    assert {"layer", "gradients"} <= {*layout(ops.env.to_dot(depth=depth))[1]}
