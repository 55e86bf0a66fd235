"""`Signature.apply` composes models. test_matrix.py has it on every kind of file."""

import gc
import shutil
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf

from opsmith import (
    Eager,
    Float32,
    Function,
    GradientTape,
    Graph,
    ResourceVariable,
    SavedModel,
    Session,
    String,
    TensorSpec,
    cond,
    gradients,
    while_loop,
)
from opsmith.errors import InvalidArgumentError, OpsmithError
from opsmith.ops import Ops
from opsmith.protos import messages
from opsmith.protos.messages import ConfigProto
from opsmith.training import SGD
from tests.support import foreign_models
from tests.support.loaders import LOADERS, NAME, by_c_api, by_tensorflow_2
from tests.support.models import RICH_INPUTS, RICH_OUTPUTS, as_lists, export_rich_model

v1 = tf.compat.v1
X = np.float32([[1, 2]])


def export_affine(path, w=2.0):
    """`y` is `x * w + b * scale`, where `b` is frozen. `bump` adds one to `b`."""
    ops = Ops(Graph())
    x = ops.placeholder(Float32, shape=[None, 2], name="x")
    scale = ops.placeholder_with_default(np.float32(1), [])
    weight = ResourceVariable.create(ops, w, name="w")
    b = ResourceVariable.create(ops, 10.0, name="b", trainable=False)
    bumped = b.read(ops.with_control_dependencies([b.assign_add(ops, 1.0)]))
    signatures = {
        NAME: ({"x": x, "scale": scale}, {"y": x * weight + b * scale}),
        "bump": ({}, {"b": bumped}),
    }
    with Session(ops.env) as session:
        SavedModel.export(path, session, signatures, prune=True)
    return path


@pytest.fixture
def model(tmp_path):
    with SavedModel.load(export_affine(tmp_path / "affine")) as model:
        yield model


@pytest.fixture
def serve(model):
    return model.signatures[NAME]


def run(fetch, feeds=None):
    with Session(fetch.op.env) as session:
        return session.run(fetch, feeds).tolist()


def names(graph, key="variables"):
    return [x.op.name for x in graph.get_collection(key)]


def test_it_takes_the_weights_of_now_and_leaves_the_model_alone(model, serve):
    model.signatures["bump"]()
    before = model.graph.to_meta_graph_def()
    y = serve.apply(Ops(Graph()), x=[[1, 2]])["y"]
    assert model.graph.to_meta_graph_def() == before
    model.signatures["bump"]()
    model.close()
    assert run(y) == [[13, 15]]
    with pytest.raises(OpsmithError, match="closed"):
        serve.apply(Ops(Graph()), x=X)


def test_applications_of_one_model_share_its_state_and_two_models_do_not(
    model, serve, tmp_path
):
    ops = Ops(Graph())
    other = SavedModel.load(export_affine(tmp_path / "other", w=3.0)).signatures[NAME]
    bump = model.signatures["bump"].apply(ops)["b"]
    twice = serve.apply(ops, x=serve.apply(ops, x=X)["y"], scale=0)["y"]
    apart = other.apply(ops, x=X)["y"]
    assert names(ops.env) == ["model/b", "model/w", "model_1/w", "model_1/b"]
    with Session(ops.env) as session:
        session.run(bump)
        assert session.run(twice).tolist() == [[26, 30]]
        assert session.run(apart).tolist() == [[13, 16]]


def test_the_scope_gives_its_prefix_device_and_controls(model, serve):
    ops = Ops(Graph())
    bump = model.signatures["bump"].apply(ops.with_sub_scope("first"))["b"]
    count = len(ops.env.operations)
    scope = ops.with_sub_scope("second").with_device("/device:CPU:1")
    y = serve.apply(scope.with_control_dependencies([bump]).with_name("net"), x=X)["y"]
    assert y.op.name.startswith("second/net/") and y.op.device == "/device:CPU:1"
    reads = [x for x in ops.env.operations[count:] if x.name.startswith("second/net/")]
    assert all(bump.op in x.control_inputs for x in reads)
    with Session(ops.env, config=ConfigProto(device_count={"CPU": 2})) as session:
        assert [session.run(y)[0, 0] for _ in range(2)] == [13, 14]


def test_it_is_fine_tuned_checkpointed_and_exported(serve, tmp_path):
    ops = Ops(Graph())
    x = ops.placeholder(Float32, shape=[None, 2])
    y = serve.apply(ops, x=x / 2)["y"]
    assert names(ops.env, "trainable_variables") == ["model/w"]
    with Session(ops.env) as session:
        session.run(SGD(1.0).minimize(ops, y), {x: X})
        prefix = session.save(tmp_path / "tuned")
    with Session(ops.env) as session:
        session.restore(prefix)
        signatures = {NAME: ({"x": x}, {"y": y})}
        SavedModel.export(tmp_path / "m", session, signatures, prune=True)
    for load in LOADERS:
        assert load(tmp_path / "m", {"x": X})["y"].tolist() == [[10.25, 10.5]]


@pytest.mark.parametrize("is_home", [False, True])
def test_in_functions_and_loops(model, serve, is_home):
    ops = Ops(model.graph if is_home else Graph())

    def step(inner, x):
        return serve.apply(inner, x=x)["y"]

    spec = TensorSpec(Float32, [None, 2])
    x = Function.trace(step, spec)(ops, ops.constant(X))
    x = Function.trace(step, spec, scope=ops)(ops, x)
    # The outer scope is moved into the body, as for any op.
    _, y = while_loop(
        ops, lambda _, i, x: i < 2, lambda _, i, x: (i + 1, step(ops, x)), (0, x)
    )
    (w,) = ops.env.get_collection("trainable_variables")
    session = model.session if is_home else Session(ops.env)
    value, (slope,) = session.run((y, gradients(ops, y, [w])))
    assert value.tolist() == [[166, 182]]
    assert slope == 3 * 4 * 8 + 2 * 10 * (3 * 4 + 2 * 2 + 1)


def test_eagerly(model, serve):
    ops = Ops(Eager())
    model.signatures["bump"].apply(ops)
    x = ops.constant(X)
    with GradientTape() as tape:
        tape.watch(x)
        y = serve.apply(ops, x=x)["y"]
    assert y.numpy().tolist() == [[13, 15]]
    assert tape.gradient(y, x)[0].numpy().tolist() == [[2, 2]]
    assert serve(x=X)["y"].tolist() == [[12, 14]]


def test_a_tape_follows_the_calls_of_tensorflow_2(tmp_path):
    foreign_models.save_module(
        module := foreign_models.Tables(tmp_path), tmp_path / "m"
    )
    with tf.GradientTape() as theirs:
        theirs.watch(given := tf.constant(X))
        expected = module(given)
    ops, serve = Ops(Eager()), SavedModel.load(tmp_path / "m").signatures[NAME]
    with GradientTape() as tape:
        tape.watch(x := ops.constant(X))
        y = serve.apply(ops, x=x)["y"]
    (slope,) = tape.gradient(y, x)
    np.testing.assert_allclose(slope.numpy(), theirs.gradient(expected, given), 1e-5)


@pytest.mark.parametrize(
    ("inputs", "kind", "message"),
    [
        ({}, TypeError, "no value for 'x'"),
        ({"x": X, "z": 1}, TypeError, "it has no input 'z'"),
        ({"x": "text"}, TypeError, "input 'x': "),
        ({"x": [1, 2, 3]}, ValueError, r"input 'x' has shape \(3,\)"),
        ({"x": X, "scale": "int"}, TypeError, "input 'scale' is int32"),
        ({"x": "foreign"}, ValueError, "input 'x': .*belongs to"),
    ],
)
def test_wrong_inputs_are_refused_at_the_users_line(serve, inputs, kind, message):
    ops = Ops(Graph())
    operands = {"int": ops.constant(1), "foreign": Ops(Graph()).constant(X)}
    inputs = {k: operands.get(str(x), x) for k, x in inputs.items()}
    before = ops.env.to_meta_graph_def()
    start = rf"^test_applying.py:\d+: signature '{NAME}': "
    with pytest.raises(kind, match=f"{start}{message}.*it takes .*x: float32"):
        serve.apply(ops, **inputs)
    assert ops.env.to_meta_graph_def() == before


def test_other_misuse(serve):
    ops = Ops(Graph())
    with pytest.raises(TypeError, match="give each input by name"):
        serve.apply(ops, X)
    with pytest.raises(TypeError, match="expected a scope first"):
        serve.apply(ops.env, x=X)
    x = ops.placeholder(Float32)
    with pytest.raises(InvalidArgumentError, match="not compatible"):
        run(serve.apply(ops, x=x)["y"], {x: [1, 2, 3]})


def test_a_failure_around_it_takes_the_state_away_again(tmp_path):
    serve = SavedModel.load(export_rich_model(tmp_path)).signatures[NAME]
    ops = Ops(Graph())
    yes = ops.constant(True)
    with pytest.raises(TypeError):
        cond(ops, yes, lambda o: serve.apply(o, **RICH_INPUTS)["y"], lambda _: (1, 2))
    outputs = serve.apply(ops, **RICH_INPUTS)
    assert len(names(ops.env)) == 2
    with Session(ops.env) as session:
        assert as_lists(session.run(outputs)) == RICH_OUTPUTS
        SavedModel.export(tmp_path / "m", session, {NAME: ({}, outputs)}, prune=False)
    assert as_lists(by_c_api(tmp_path / "m", {})) == RICH_OUTPUTS


def test_the_model_keeps_no_graph_alive(serve):
    graph = Graph()
    serve.apply(Ops(graph), x=X)
    gone, graph = weakref.ref(graph), None
    gc.collect()
    assert gone() is None


@pytest.mark.parametrize("in_branch", [False, True])
def test_two_models_keep_their_tables_and_assets_apart(in_branch, tmp_path):
    ops, outputs = Ops(Graph()), {}
    inputs = {"x": ops.placeholder(Float32), "word": ops.placeholder(String)}
    for name in "ab":
        path = export_rich_model(tmp_path / name)
        for asset in (path / "assets").iterdir() if name == "b" else ():
            asset.write_text("blue\n")
        serve = SavedModel.load(path).signatures[NAME]

        def build(scope, serve=serve):
            return serve.apply(scope, **inputs)

        results = (
            cond(ops, ops.constant(True), build, build) if in_branch else build(ops)
        )
        outputs |= {f"{name}_{key}": x for key, x in results.items()}
    with Session(ops.env) as session:
        SavedModel.export(
            tmp_path / "m", session, {NAME: (inputs, outputs)}, prune=True
        )
    for name in "ab":
        shutil.rmtree(tmp_path / name)
    expected = {f"{name}_{k}": x for name in "ab" for k, x in RICH_OUTPUTS.items()}
    expected |= {"b_id": [-1, 0], "b_note": b"blue\n"}
    for load in LOADERS:
        assert as_lists(load(tmp_path / "m", RICH_INPUTS)) == expected


def test_two_models_whose_functions_have_the_same_names(tmp_path):
    foreign_models.save_module(foreign_models.CustomGradients(tmp_path), tmp_path / "a")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    data = (file := tmp_path / "b" / "saved_model.pb").read_bytes()
    file.write_bytes(data.replace(b"\x12\x03Exp", b"\x12\x03Cos"))
    (tmp_path / "b" / "fingerprint.pb").unlink()
    ops, values = Ops(Graph()), []
    for name in "ab":
        serve, x = SavedModel.load(tmp_path / name).signatures[NAME], ops.constant(X)
        serve.apply(ops, x=x)
        count = len(ops.env.functions)
        y = serve.apply(ops, x=x)["y"]
        assert len(ops.env.functions) == count
        loaded = tf.saved_model.load(str(tmp_path / name))
        with tf.GradientTape() as tape:
            tape.watch(given := tf.constant(X))
            theirs = loaded.signatures[NAME](x=given)["y"]
        values.append(run(y))
        np.testing.assert_allclose(values[-1], theirs, rtol=1e-5)
        slope = run(gradients(ops, y, [x])[0])
        np.testing.assert_allclose(slope, tape.gradient(theirs, given), rtol=1e-5)
    assert values[0] != values[1]


@pytest.fixture(scope="module")
def old_model(tmp_path_factory):
    """TensorFlow 1's reference variables and its loop. `count` writes a variable."""
    path = str(tmp_path_factory.mktemp("old") / "model")
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            x = v1.placeholder(tf.float32, [None, 2])
            w = v1.Variable(2.0, use_resource=False, name="w")
            n = v1.Variable(0.0, use_resource=False, trainable=False, name="n")
            loop = tf.while_loop(
                lambda i, _: i < 3, lambda i, a: (i + 1, a * w), [0, x]
            )
            define = v1.saved_model.predict_signature_def
            signatures = {
                NAME: define({"x": x}, {"y": x * w + n}),
                "loop": define({"x": x}, {"y": loop[1]}),
                "count": define({"x": x}, {"n": v1.assign_add(n, 1.0)}),
            }
            session.run(v1.global_variables_initializer())
            builder = v1.saved_model.Builder(path)
            builder.add_meta_graph_and_variables(session, ["serve"], signatures)
            builder.save()
    finally:
        v1.enable_control_flow_v2()
    return SavedModel.load(path).signatures


def test_references_and_loops_of_tensorflow_1(old_model, tmp_path):
    ops = Ops(Graph())
    y = old_model[NAME].apply(ops, x=X)["y"]
    count = old_model["count"].apply(ops, x=X)["n"]
    after = ops.with_control_dependencies([count])
    looped = old_model["loop"].apply(after, x=old_model["loop"].apply(ops, x=X)["y"])
    (w,) = ops.env.get_collection("trainable_variables")
    assert isinstance(w, ResourceVariable)
    with Session(ops.env) as session:
        assert session.run(looped["y"]).tolist() == [[64, 128]]
        assert session.run(y).tolist() == [[3, 5]]
        SavedModel.export(tmp_path, session, {NAME: ({}, {"y": y})}, prune=True)
    assert by_c_api(tmp_path, {})["y"].tolist() == [[3, 5]]


def test_tensorflow_1_eagerly_and_in_a_branch(old_model):
    eager, ops = Ops(Eager()), Ops(Graph())

    def in_branch(name):
        def build(scope):
            return old_model[name].apply(scope, x=X)

        return cond(ops, ops.constant(True), build, build)

    for name in ("count", "loop"):
        with pytest.raises(OpsmithError, match="needs a Graph"):
            old_model[name].apply(eager, x=X)
    with pytest.raises(OpsmithError, match="outside functions, branches and loops"):
        in_branch("count")
    assert not ops.env.get_collection("variables")
    assert run(in_branch(NAME)["y"]) == [[2, 4]]
    assert run(in_branch("loop")["y"]) == [[8, 16]]


def test_a_model_with_an_op_that_has_been_removed(tmp_path):
    file = export_affine(tmp_path / "old") / "saved_model.pb"
    message = messages.SavedModel.FromString(file.read_bytes())
    graph_def = message.meta_graphs[0].graph_def
    graph_def.versions.producer = 13
    node = graph_def.node.add(name="diag", op="BatchMatrixDiag", input=["x"])
    node.attr["T"].type = Float32.number
    message.meta_graphs[0].signature_def[NAME].outputs["y"].name = "diag:0"
    file.write_bytes(message.SerializeToString())
    y = SavedModel.load(file.parent).signatures[NAME].apply(Ops(Graph()), x=X)["y"]
    with Session(y.op.env) as session:
        SavedModel.export(tmp_path / "m", session, {NAME: ({}, {"y": y})}, prune=True)
    assert by_c_api(tmp_path / "m", {})["y"].tolist() == [[[1, 0], [0, 2]]]


def test_a_table_that_only_functions_name(tmp_path):
    def table(ops):
        return ops.hash_table_v2(String, Float32, shared_name="prices")

    def fill(ops):
        return ops.lookup_table_import_v2(table(ops), ["a"], [2.0])

    def find(ops):
        return ops.lookup_table_find_v2(table(ops), "a", 0.0)

    ops = Ops(Graph())
    Function.trace(fill)(ops.with_init_scope())
    y = Function.trace(find)(ops)
    for path in (tmp_path / "a", tmp_path / "b"):
        with Session(y.op.env) as session:
            SavedModel.export(path, session, {NAME: ({}, {"y": y})}, prune=True)
        y = SavedModel.load(path).signatures[NAME].apply(Ops(Graph()))["y"]
        assert run(y) == 2


def test_keras_exports_in_a_chain(tmp_path):
    """Text lookup, and then convolution, recurrence and attention."""
    layers = keras.layers
    keras.utils.set_random_seed(0)
    text = keras.Sequential(
        [
            keras.Input([], dtype="string", name="text"),
            layers.TextVectorization(vocabulary=["a", "b"], output_sequence_length=4),
            layers.Embedding(4, 3, trainable=False),
        ]
    )
    x = start = keras.Input([4, 3], name="steps")
    x = layers.BatchNormalization()(layers.Conv1D(4, 2, activation="swish")(x))
    x = layers.LSTM(3, return_sequences=True)(x)
    body = keras.Model(start, layers.MultiHeadAttention(2, 2)(x, x))
    text.export(str(tmp_path / "text"), verbose=False)
    body.export(str(tmp_path / "body"), verbose=False)
    words = np.array([b"A b", b"c A a"], object)
    with tf.GradientTape() as tape:
        expected = body(text(tf.strings.lower(words)) * 20)
    slopes = tape.gradient(expected, body.trainable_variables)

    ops = Ops(Graph())
    given = ops.placeholder(String, shape=[None])
    first, second = (
        SavedModel.load(tmp_path / x).signatures[NAME] for x in ("text", "body")
    )
    (steps,) = first.apply(ops, text=ops.string_lower(given)).values()
    (y,) = second.apply(ops, steps=steps * 20).values()
    grads = gradients(ops, y, ops.env.get_collection("trainable_variables"))
    with Session(ops.env) as session:
        ours = session.run(grads, {given: words})
        signatures = {NAME: ({"words": given}, {"y": y})}
        SavedModel.export(tmp_path / "m", session, signatures, prune=True)
    sizes = [sorted(np.abs(x).sum() for x in each) for each in (ours, slopes)]
    np.testing.assert_allclose(*sizes, rtol=1e-3, atol=1e-5)
    for load in (by_tensorflow_2, by_c_api):
        y = load(tmp_path / "m", {"words": words})["y"]
        np.testing.assert_allclose(y, expected, rtol=1e-4, atol=1e-6)
