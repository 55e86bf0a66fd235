"""Models decompile, type-check, rebuild to an equal graph and give the same values."""

import random
import re
import runpy

import black
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from opsmith import Graph, OpsmithError, Scope, Session
from opsmith.ops import Ops
from opsmith.protos.model_files import read_model
from tests.support import hard_models
from tests.support.checkers import mypy, pyright
from tests.support.cli import opsmith
from tests.support.random_graphs import random_graph
from tests.support.rebuilding import assert_same_graph, decompile, rebuild
from tests.support.wild import wild_files
from tests.support.wild_runs import check_graph

WILD = wild_files("GraphDef", "MetaGraphDef", "SavedModel")
UNKNOWN_OP = "_nGraphEncapsulate"
IMAGES = np.random.default_rng(0).random((2, 6, 6, 1), np.float32)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("decompiled")


@pytest.fixture(scope="module")
def hard(folder):
    """Each hard model's GraphDef. Its module is in `folder`."""
    models = {make.__name__: make() for make in hard_models.ALL}
    for name, graph_def in models.items():
        decompile(graph_def, folder / f"{name}.py")
    return models


@pytest.fixture(scope="module")
def keras_export(folder):
    layers = tf.keras.layers
    tf.keras.utils.set_random_seed(0)
    model = tf.keras.Sequential(
        [
            tf.keras.Input(IMAGES.shape[1:], name="images"),
            layers.Conv2D(2, 3, activation="relu"),
            layers.BatchNormalization(),
            layers.Reshape((4, 8)),
            layers.LSTM(3),
            layers.Dense(2, activation="softmax"),
        ]
    )
    model.export(str(folder / "export"), verbose=False)
    decompile(folder / "export", folder / "keras_export.py")
    return model(IMAGES).numpy()


def decompile_wild(path, facts, folder):
    out = folder / (re.sub(r"\W", "_", f"wild_{path.name}") + ".py")
    if UNKNOWN_OP in facts.get("error", ""):
        result = opsmith("decompile", path, "--out", out, exit_code=2)
        assert UNKNOWN_OP in result.stderr
        return None
    if not out.exists():
        decompile(path, out)
    return out


@pytest.mark.parametrize("name", [make.__name__ for make in hard_models.ALL])
def test_a_hard_model_rebuilds(name, hard, folder):
    assert_same_graph(rebuild(folder / f"{name}.py"), hard[name])


@pytest.mark.parametrize(
    ("name", "fetch", "feeds", "expected"),
    [
        ("v1_loops", "total:0", {}, 10),
        ("v1_loops", "slope:0", {}, 32),
        ("traced_functions", "result:0", {}, 6),
        ("written_functions", "call:0", {}, -4),
        ("old_version", "diagonal:0", {"x:0": [1, 3]}, [[1, 0], [0, 3]]),
    ],
)
def test_a_hard_model_runs(name, fetch, feeds, expected, hard, folder):
    with Session(rebuild(folder / f"{name}.py")) as session:
        assert session.run(fetch, feeds).tolist() == expected


def test_every_class_is_used_for_its_op(hard, folder):
    source = (folder / "every_op.py").read_text()
    assert len({node.op for node in hard["every_op"].node}) > 1500
    assert "op_builder" not in source


def test_init_ops_stay_init_ops(hard, folder):
    assert [op.name for op in rebuild(folder / "odd_attrs.py").init_ops] == ["setup"]


def test_a_repeated_value_stays_small(hard, folder):
    assert (
        rebuild(folder / "every_dtype.py").operation("huge").node_def.ByteSize() < 100
    )


def test_removed_ops_need_an_empty_graph(hard, folder):
    ops = Ops(Graph())
    ops.no_op()
    with pytest.raises(OpsmithError, match="removed after GraphDef version 6"):
        runpy.run_path(str(folder / "old_version.py"))["build"](ops)


@pytest.mark.parametrize("name", ["v1_loops", "traced_functions"])
def test_a_model_builds_twice_under_prefixes(name, hard, folder):
    build, scope = runpy.run_path(str(folder / f"{name}.py"))["build"], Scope(Graph())
    imported = Graph()
    for prefix in "ab":
        build(scope.with_sub_scope(prefix))
        imported.import_graph_def(hard[name], prefix=prefix)
    assert_same_graph(scope.env, imported.to_graph_def())


def test_a_keras_export_gives_the_same_values(keras_export, folder):
    meta_graph = read_model(folder / "export").select()
    graph = rebuild(folder / "keras_export.py")
    assert_same_graph(graph, meta_graph.graph_def)
    assert "op_builder" not in (folder / "keras_export.py").read_text()
    serve = runpy.run_path(str(folder / "keras_export.py"))["SIGNATURES"]["serve"]
    saver, checkpoint = meta_graph.saver_def, folder / "export/variables/variables"
    with Session(graph) as session:
        session.run(
            saver.restore_op_name, {saver.filename_tensor_name: str(checkpoint)}
        )
        values = session.run(serve["outputs"], {serve["inputs"]["images"]: IMAGES})
    np.testing.assert_allclose(values["output_0"], keras_export, rtol=1e-5)


@pytest.mark.parametrize(("path", "facts"), WILD)
def test_an_outside_model_gives_the_same_values(path, facts, folder):
    if out := decompile_wild(path, facts, folder):
        graph = rebuild(out)
        assert_same_graph(graph, read_model(path).select().graph_def)
        check_graph(graph, facts)


@given(st.randoms(use_true_random=True))
def test_a_random_graph_gives_the_same_values(tmp_path_factory, random):
    graph_def, out = random_graph(random), tmp_path_factory.mktemp("random") / "m.py"
    decompile(graph_def, out)
    graph = rebuild(out)
    assert_same_graph(graph, graph_def)
    names = [output.name for op in graph.operations for output in op.outputs]
    with tf.Graph().as_default(), tf.compat.v1.Session() as reference:
        tf.import_graph_def(
            tf.compat.v1.GraphDef.FromString(graph_def.SerializeToString()), name=""
        )
        expected = reference.run(names)
    with Session(graph) as session:
        for actual, wanted in zip(session.run(names), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, strict=True)


def test_every_module_is_typed_and_formatted(hard, keras_export, folder):
    for each in WILD:
        decompile_wild(*each.values, folder)
    for seed in range(50):
        decompile(random_graph(random.Random(seed)), folder / f"random_{seed}.py")
    for path in folder.glob("*.py"):
        source = path.read_text()
        assert source.isascii()
        if path.stem != "every_op":  # which takes black long, and has nothing new
            assert black.format_str(source, mode=black.Mode()) == source, path.name
    # A wrong dtype must be found, or the types say nothing.
    edited = (folder / "v1_loops.py").read_text().replace("(scope, 2.0", "(scope, 2")
    (folder / "edited.py").write_text(edited)
    findings = mypy(folder, *(path.name for path in folder.glob("*.py")))
    assert [each for each in findings if each.file != "edited.py"] == []
    assert findings
    some = "edited", "keras_export", "written_functions", "every_dtype", "odd_attrs"
    findings = pyright(folder, *(f"{name}.py" for name in some))
    assert {each.file for each in findings} == {"edited.py"}
