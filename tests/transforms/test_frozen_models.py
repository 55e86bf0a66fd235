"""Freezing and folding, on random graphs and on the models that others write."""

import random

import keras
import numpy as np
import pytest
import tensorflow as tf

from benchmarks.applications import (
    SIGNATURE,
    export_application,
    randomize,
    serving,
    write_optimized,
)
from opsmith import Float64, Graph, ResourceVariable, SavedModel, Session
from opsmith.ops import Ops
from opsmith.transforms import fold_batch_norms, fold_constants, freeze
from tests.support import foreign_models, keras_exports, transforming
from tests.support.random_graphs import random_graph
from tests.support.random_programs import Machine, random_program
from tests.support.transforming import FETCHES, op_types
from tests.support.wild import wild_files
from tests.support.wild_runs import array_of, assert_expected, check_graph, sessions_for

v1 = tf.compat.v1
FOLDS = [fold_constants, fold_batch_norms]
STATE = {"VarHandleOp", "VariableV2", "Variable", "ReadVariableOp"}
WILD = [x for x in wild_files("GraphDef", "MetaGraphDef") if x.values[1].get("runs")]


def stages(graph):
    """The graph, and what each fold makes of the one before."""
    return [graph, folded := fold_constants(graph), fold_batch_norms(folded)]


class ReadingMachine(Machine):
    def update(self, ops, x, number):
        """For the square root, `fold_batch_norms` moves `own` into the function."""
        own = ResourceVariable.create(ops, np.float64([number, 0.5]))
        return ops.add_v2(x, ops.mul(own, ops.sqrt(x * x + 1)))


@pytest.mark.parametrize("seed", range(16))
def test_random_programs_frozen(seed):
    ops = Ops(graph := Graph())
    machine = ReadingMachine(ops)
    x = ops.placeholder(Float64, shape=(2,), name="x")
    y = ops.identity(machine.run(ops, random_program(seed), x), name="y")
    after = ops.with_control_dependencies([y])
    for name, value in zip(FETCHES[1:], machine.state(after), strict=True):
        ops.identity(value, name=name)
    expected = transforming.history(graph)
    with Session(graph) as session:
        frozen = freeze(session, FETCHES)
    for each in frozen, fold_batch_norms(frozen):
        assert not STATE & op_types(each)
        transforming.assert_same_history(each, expected)


@pytest.mark.parametrize("seed", range(8))
def test_random_programs_folded_with_their_state(seed):
    graph = transforming.program_graph(seed)
    before, expected = graph.to_meta_graph_def(), transforming.history(graph)
    transforming.assert_same_history(FOLDS[seed % 2](graph), expected)
    assert graph.to_meta_graph_def() == before


@pytest.mark.parametrize("seed", range(30))
def test_random_constants(seed):
    graph = Graph.load(random_graph(random.Random(seed)))
    names = [x.name for op in graph.operations for x in op.outputs]
    with Session(graph) as session:
        expected, frozen = session.run(names), freeze(session, names)
    for each in stages(frozen):
        with Session(Graph.load(each.to_graph_def())) as session:
            np.testing.assert_equal(session.run(names), expected)
    assert op_types(each) <= {"Const", "Identity", "IdentityN"}


@pytest.mark.parametrize("make", keras_exports.MODELS)
def test_keras_exports(make, tmp_path):
    example, expected = keras_exports.export(make, tmp_path / "model")
    with SavedModel.load(tmp_path / "model") as model:
        signature = model.signatures[SIGNATURE]
        frozen = freeze(model.session, signature.outputs)
    (x,), (y,) = signature.inputs.values(), signature.outputs.values()
    assert [op.name for op in frozen.operations if op.type == "Identity"] == [y.op.name]
    assert not any(op.control_inputs for op in frozen.operations)
    for each in stages(frozen):
        assert not {*STATE, "NoOp", "StatefulPartitionedCall"} & op_types(each)
        assert list(each.to_meta_graph_def().signature_def) == [SIGNATURE]
        with Session(Graph.load(each.to_meta_graph_def())) as session:
            found = session.run(y.name, {x.name: example})
        np.testing.assert_allclose(found, expected, atol=1e-5)
    assert not [
        op for op in each.operations if op.type == "Mul" and "batch_norm" in op.name
    ]
    write_optimized(str(tmp_path / "model"), str(tmp_path / "new"))
    found = serving(str(tmp_path / "new"))(example)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("in_session", [False, True])
@pytest.mark.parametrize("kind", ["Tables", "Assets", "InLoop"])
def test_models_that_tensorflow_saves(kind, in_session, tmp_path):
    kind, path, new = getattr(foreign_models, kind), tmp_path / "a", tmp_path / "b"
    if in_session:
        foreign_models.save_in_session(kind, tmp_path, path, foreign_models.by_builder)
    else:
        foreign_models.save_module(kind(tmp_path), path)
    with SavedModel.load(path) as model:
        expected = model.signatures[SIGNATURE](x=foreign_models.X)["y"]
    write_optimized(str(path), str(new))
    path.rename(tmp_path / "gone")
    np.testing.assert_allclose(serving(str(new))(foreign_models.X), expected, 1e-6)
    assert (new / "assets/words.txt").exists() == (kind is foreign_models.Assets)


def test_an_asset_that_a_signature_reads(tmp_path):
    (text := tmp_path / "note.txt").write_text("kept")
    module, path, new = tf.Module(), tmp_path / "a", tmp_path / "b"
    module.note = tf.saved_model.Asset(str(text))
    read = tf.function(lambda x: {"y": x + tf.io.read_file(module.note)})
    spec = tf.TensorSpec([], tf.string, "x")
    tf.saved_model.save(module, str(path), read.get_concrete_function(spec))
    write_optimized(str(path), str(new))
    path.rename(tmp_path / "gone")
    text.unlink()
    assert serving(str(new))(b"it is ") == b"it is kept"


@pytest.mark.parametrize("place", ["loop", "branch", "compiled", "nested"])
def test_batch_norms_of_variables_inside_functions(place, tmp_path):
    module = tf.Module()
    norm = keras.layers.BatchNormalization()
    module.model = keras.Sequential([keras.Input([2]), keras.layers.Dense(2), norm])
    randomize(module.model)

    def branch(x, step=module.model):
        return tf.cond(x[0, 0] > 0, lambda: step(x), lambda: -x)

    def loop(x, step=module.model):
        return tf.while_loop(lambda i, _: i < 3, lambda i, a: (i + 1, step(a)), [0, x])[
            1
        ]

    run = {
        "loop": loop,
        "branch": branch,
        "compiled": tf.function(lambda x: module.model(x), jit_compile=True),
        "nested": lambda x: branch(x, lambda a: loop(a, branch)),
    }[place]
    serve = tf.function(lambda x: {"y": tf.tanh(run(x))}, autograph=False)
    path, new = str(tmp_path / "model"), str(tmp_path / "new")
    tf.saved_model.save(module, path, serve.get_concrete_function(foreign_models.SPEC))
    write_optimized(path, new)
    for x in foreign_models.X, -foreign_models.X:
        np.testing.assert_allclose(serving(new)(x), serve(x)["y"], atol=1e-6)
    graph = Graph.load(new)
    assert not {"Mul", "Rsqrt", "IdentityN"} & op_types(graph)
    assert not [x for x in graph.operations if x.name.endswith("kernel")]


def test_mobilenet_loses_its_batch_norms_and_every_loader_takes_it(tmp_path):
    path, new = str(tmp_path / "model"), str(tmp_path / "new")
    export_application("MobileNetV2", path, input_shape=(32, 32, 3), alpha=0.35)
    image = np.random.default_rng(0).normal(size=(1, 32, 32, 3)).astype(np.float32)
    expected = serving(path)(image)
    write_optimized(path, new)
    found = [serving(new)(image)]

    with tf.Graph().as_default() as graph, v1.Session() as session:
        loaded = v1.saved_model.load(session, ["serve"], new).signature_def[SIGNATURE]
        (x,), (y,) = loaded.inputs.values(), loaded.outputs.values()
        found.append(session.run(y.name, {x.name: image}))
    types = [op.type for op in graph.get_operations()]
    assert not {"Mul", "Sub", "Rsqrt", "FusedBatchNormV3"} & set(types)
    assert types.count("AddV2") == 10  # These are its residual connections.

    content = tf.lite.TFLiteConverter.from_saved_model(new).convert()
    runner = tf.lite.Interpreter(model_content=content).get_signature_runner()
    found += runner(**dict.fromkeys(loaded.inputs, image)).values()
    for each in found:
        np.testing.assert_allclose(each, expected, atol=1e-4)


def check_frozen(session, run):
    feeds = {name: array_of(value) for name, value in run["feeds"].items()}
    for each in stages(freeze(session, run["fetch"], inputs=list(feeds))):
        assert not STATE & op_types(each)
        with Session(each) as frozen:
            assert_expected(frozen.run(run["fetch"], feeds), run)


@pytest.mark.parametrize("path, facts", WILD)
def test_wild_graphs(path, facts):
    graph = Graph.load(path)
    check_graph(fold_batch_norms(graph), facts)
    for session, run in sessions_for(graph, facts):
        check_frozen(session, run)


@pytest.mark.parametrize("path, facts", wild_files("SavedModel"))
def test_wild_models(path, facts):
    with SavedModel.load(path) as model:
        for run in facts["runs"]:
            check_frozen(model.session, run)
