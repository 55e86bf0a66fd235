"""Writers by features: we give TensorFlow's outputs, trainable variables and gradients.

Names differ between the two, so a variable is known by its value.
"""

from typing import NamedTuple

import numpy as np
import pytest
import tensorflow as tf

from opsmith import Eager, Float32, Graph, SavedModel, Session, cond, gradients
from opsmith.ops import Ops
from opsmith.training import SGD
from tests.support import foreign_models as models
from tests.support.foreign_models import NAME, X

v1 = tf.compat.v1
IN_ANY_VERSION = [models.Frozen, models.Tables, models.Assets]
IN_FUNCTIONS = [models.CustomGradients, models.InControlFlow, models.InLoop]
HOLDING = [models.HoldsKeras, models.HoldsExport, models.HoldsVersion1]


class Behaviour(NamedTuple):
    y: np.ndarray
    slope: np.ndarray
    slopes: dict
    """The gradient of each trainable variable, by its value."""


def assert_same(ours, theirs):
    assert ours.slopes.keys() == theirs.slopes.keys()
    assert theirs.slopes and np.any(theirs.slope)
    pairs = [(ours.slopes[key], grad) for key, grad in theirs.slopes.items()]
    for got, expected in [*zip(ours[:2], theirs[:2], strict=True), *pairs]:
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5)


def of_opsmith(session, x, y):
    variables = session.graph.get_collection("trainable_variables")
    grads = gradients(Ops(session.graph), y, [x, *variables])
    y, (slope, *slopes), values = session.run((y, grads, variables), {x: X})
    assert len(set(keys := [x.tobytes() for x in values])) == len(values)
    return Behaviour(y, slope, dict(zip(keys, slopes, strict=True)))


def of_model(model):
    signature = model.signatures[NAME]
    (x,), (y,) = signature.inputs.values(), signature.outputs.values()
    return of_opsmith(model.session, x, y)


def of_tensorflow(call, variables):
    x = tf.constant(X)
    with tf.GradientTape() as tape:
        tape.watch(x)
        (y,) = tf.nest.flatten(call(x))
    slope, *slopes = tape.gradient(y, [x, *variables])
    keys = [each.numpy().tobytes() for each in variables]
    return Behaviour(y, slope, dict(zip(keys, slopes, strict=True)))


def of_loaded(loaded):
    """A model's own list of what to train counts for more than its variables' flags."""
    signature = loaded.signatures[NAME]
    lists = [
        getattr(x, "non_trainable_variables", [])
        for x in (loaded, getattr(loaded, "model", None))
    ]
    frozen = {id(variable) for each in lists for variable in each}
    variables = [x for x in signature.trainable_variables if id(x) not in frozen]
    (name,) = signature.structured_input_signature[1]
    return of_tensorflow(lambda x: signature(**{name: x}), variables)


def keras_export(_, folder, path):
    models.keras_model().export(str(path), verbose=False)


def keras_saved(_, folder, path):
    tf.saved_model.save(models.keras_model(), str(path))


def module_saved(kind, folder, path):
    models.save_module(module := kind(folder), path)
    return module


def simple_save(kind, folder, path):
    models.save_in_session(kind, folder, path, models.by_simple_save)


def builder(kind, folder, path):
    models.save_in_session(kind, folder, path, models.by_builder)


CASES = [
    (keras_export, None),
    (keras_saved, None),
    (module_saved, models.AnonymousTables),
    *[(module_saved, x) for x in IN_ANY_VERSION + IN_FUNCTIONS + HOLDING],
    *[(write, x) for write in (simple_save, builder) for x in IN_ANY_VERSION],
]


def name_of(case):
    return "-".join(each.__name__ for each in case if each)


@pytest.fixture(scope="module", params=CASES, ids=name_of)
def written(request, tmp_path_factory):
    """A model's folder, and how it behaves in TensorFlow."""
    (write, kind), folder = request.param, tmp_path_factory.mktemp("written")
    module = write(kind, folder, path := folder / "model")
    if kind in (models.InControlFlow, models.InLoop):
        # TensorFlow cannot differentiate these once it has loaded them.
        return path, of_tensorflow(module, module.trainable_variables)
    (folder / "words.txt").unlink(missing_ok=True)
    return path, of_loaded(tf.saved_model.load(str(path)))


@pytest.mark.parametrize("prune", [False, True])
def test_a_model_exported_again(written, prune, tmp_path):
    path, expected = written
    with SavedModel.load(path) as model:
        before = model.graph.operations
        SavedModel.export(tmp_path, model.session, model.signatures, prune=prune)
        assert model.graph.operations == before
        (name,) = model.signatures[NAME].inputs
    with SavedModel.load(tmp_path) as model:
        assert_same(of_model(model), expected)
    loaded = tf.saved_model.load(str(tmp_path))
    (y,) = loaded.signatures[NAME](**{name: tf.constant(X)}).values()
    np.testing.assert_allclose(y, expected.y, rtol=1e-4)
    trainable = {x.numpy().tobytes() for x in loaded.variables if x.trainable}
    assert trainable == expected.slopes.keys()


def applied(ops, signature, x):
    (y,) = signature.apply(ops, **dict.fromkeys(signature.inputs, x)).values()
    return y


def test_a_signature_applied_in_another_graph_and_exported(written, tmp_path):
    path, expected = written
    ops = Ops(Graph())
    x = ops.placeholder(Float32, shape=[None, 2])
    with SavedModel.load(path) as model:
        y = applied(ops, model.signatures[NAME], x)
    with Session(ops.env) as session:
        SavedModel.export(tmp_path, session, {NAME: ({"x": x}, {"y": y})}, prune=True)
        assert_same(of_opsmith(session, x, y), expected)
    with SavedModel.load(tmp_path) as model:
        assert_same(of_model(model), expected)
    y = tf.saved_model.load(str(tmp_path)).signatures[NAME](x=tf.constant(X))["y"]
    np.testing.assert_allclose(y, expected.y, rtol=1e-4)


def test_a_signature_applied_in_a_branch_eagerly_and_at_home(written):
    path, expected = written
    with SavedModel.load(path) as model:
        signature = model.signatures[NAME]
        eager = applied(Ops(Eager()), signature, X).numpy()
        at_home = model.session.run(applied(Ops(model.graph), signature, X))
        ops = Ops(Graph())
        x = ops.placeholder(Float32, shape=[None, 2])
        y = cond(ops, ops.size(x) > 0, lambda o: applied(o, signature, x), lambda _: x)
    np.testing.assert_allclose([eager, at_home], [expected.y] * 2, rtol=1e-4)
    with Session(ops.env) as session:
        assert_same(of_opsmith(session, x, y), expected)


def test_a_loaded_model_and_a_step_of_training(written):
    path, expected = written
    with SavedModel.load(path) as model:
        assert_same(of_model(model), expected)
        signature, variables = model.signatures[NAME], list(model.variables.values())
        (x,), (y,) = signature.inputs.values(), signature.outputs.values()
        before = model.session.run(variables)
        model.session.run(SGD(0.5).minimize(Ops(model.graph), y), {x: X})
        for old, new in zip(before, model.session.run(variables), strict=True):
            change = 0.5 * np.asarray(expected.slopes.get(old.tobytes(), 0))
            np.testing.assert_allclose(new, old - change, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", [None, models.CustomGradients, models.HoldsKeras])
def test_a_tensorflow_2_model_imported_under_a_prefix(kind, tmp_path):
    (module_saved if kind else keras_export)(kind, tmp_path, path := tmp_path / "m")
    graph, meta_graph = Graph(), Graph.load(path).to_meta_graph_def()
    graph.import_meta_graph_def(meta_graph, prefix="a")
    signature = meta_graph.signature_def[NAME]
    infos = *signature.inputs.values(), *signature.outputs.values()
    with Session(graph) as session:
        session.restore(path / "variables" / "variables")
        ours = of_opsmith(session, *[graph.output(f"a/{x.name}") for x in infos])
    assert_same(ours, of_loaded(tf.saved_model.load(str(path))))


@pytest.mark.parametrize("prefix", ["", "a/b/"])
@pytest.mark.parametrize("kind", IN_ANY_VERSION)
def test_a_saver_and_its_meta_graph(kind, prefix, tmp_path):
    def write(session, path, x, y):
        v1.train.Saver().save(session, path)

    models.save_in_session(kind, tmp_path, path := tmp_path / "m", write)
    with tf.Graph().as_default() as graph, v1.Session() as session:
        v1.train.import_meta_graph(f"{path}.meta").restore(session, str(path))
        session.run(v1.tables_initializer())
        x, y = map(graph.get_tensor_by_name, ["x:0", "y:0"])
        variables = v1.trainable_variables()
        fetches = y, tf.gradients(y, [x, *variables]), variables
        y, (slope, *slopes), values = session.run(fetches, {x: X})
    keys = [x.tobytes() for x in values]
    expected = Behaviour(y, slope, dict(zip(keys, slopes, strict=True)))

    graph = Graph.load(f"{path}.meta")
    if prefix:
        meta_graph, graph = graph.to_meta_graph_def(), Graph()
        graph.import_meta_graph_def(meta_graph, prefix=prefix)
    with Session(graph) as session:
        session.restore(path)
        session.run(graph.get_collection("table_initializer"))
        x, y = graph.output(f"{prefix}x"), graph.output(f"{prefix}y")
        assert_same(of_opsmith(session, x, y), expected)


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("kind", [models.Frozen, models.Tables, models.HoldsKeras])
def test_a_checkpoint_of_objects(kind, is_nested, tmp_path):
    module_saved(kind, tmp_path, path := tmp_path / "m")

    def checkpoint(model):
        if is_nested:
            return tf.train.Checkpoint(model=model, step=tf.Variable([7.0, 7.0]))
        return tf.train.Checkpoint(model)

    prefix = checkpoint(kind(tmp_path, seed=10)).write(str(tmp_path / "later"))
    loaded = tf.saved_model.load(str(path))
    before = of_loaded(loaded)
    checkpoint(loaded).read(prefix).expect_partial()
    expected = of_loaded(loaded)
    assert before.slopes.keys().isdisjoint(expected.slopes)
    with SavedModel.load(path) as model:
        model.session.restore(prefix)
        assert_same(of_model(model), expected)


@pytest.mark.parametrize("write", [keras_export, keras_saved])
def test_a_checkpoint_of_a_keras_model(write, tmp_path):
    write(None, tmp_path, path := tmp_path / "m")
    later = models.keras_model(seed=10)
    prefix = tf.train.Checkpoint(model=later).write(str(tmp_path / "later"))
    with SavedModel.load(path) as model:
        # An export has the state of the dropout's generator, and the checkpoint has not.
        model.session.restore(prefix, partial=write is keras_export)
        signature = model.signatures[NAME]
        (y,) = signature(**dict.fromkeys(signature.inputs, X)).values()
    np.testing.assert_allclose(y, later(X), rtol=1e-4)
