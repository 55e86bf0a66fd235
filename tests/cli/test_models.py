"""`convert`, `run` and `diff`, on a Keras export and on models of our own."""

import shutil

import numpy as np
import pytest

from opsmith import (
    Float32,
    Function,
    Graph,
    Int64,
    ResourceVariable,
    SavedModel,
    Session,
    TensorSpec,
    cond,
)
from opsmith.graphs.walking import ancestors
from opsmith.models.samples import difference
from opsmith.ops import Ops
from opsmith.protos.function_names import all_nodes
from opsmith.protos.model_files import read_model
from tests.support.child import run_python
from tests.support.cli import opsmith, opsmith_json
from tests.support.models import (
    RICH_INPUTS,
    RICH_OUTPUTS,
    as_lists,
    export_rich_model,
)
from tests.support.older_registries import like_2_5, write_op_list
from tests.support.running import run
from tests.support.wild import wild_files

X = np.float32([[0.5, -1, 2], [1, 0, -3]])


@pytest.fixture(scope="module")
def keras_export(tmp_path_factory):
    """The folder, and what Keras gives for X in the layer `hidden` and at the end."""
    import keras

    keras.utils.set_random_seed(0)
    x = keras.Input((3,), name="x")
    hidden = keras.layers.Dense(4, name="hidden")(x)
    norm = keras.layers.BatchNormalization()
    y = keras.layers.Dense(2, name="last")(keras.layers.ReLU()(norm(hidden)))
    norm.set_weights(np.random.default_rng(0).uniform(0.5, 1.5, (4, 4)))
    folder = tmp_path_factory.mktemp("keras") / "model"
    keras.Model(x, y, name="net").export(folder, verbose=False)
    return folder, *[np.asarray(value) for value in keras.Model(x, [hidden, y])(X)]


def export(folder, build, weight=2.0):
    ops = Ops(Graph())
    x = ops.placeholder(Float32, shape=(1, 3), name="x")
    w = ResourceVariable.create(ops, np.full(3, weight, np.float32), name="w")
    y = ops.identity(build(ops, x, w), name="y")
    with Session(ops.env) as session:
        signatures = {"main": ({"in": x}, {"out": y})}
        SavedModel.export(folder, session, signatures, prune=True)
    return folder


@pytest.fixture
def scaling(tmp_path):
    return export(tmp_path / "scaling", lambda ops, x, w: x * w)


def in_tensorflow(folder, **inputs):
    import tensorflow as tf

    loaded = tf.saved_model.load(str(folder))
    return loaded.signatures["serving_default"](**inputs)


def saved(path, array):
    np.save(path, array)
    return path


@pytest.mark.parametrize("flags", [[], ["--freeze"], ["--optimize", "--clear-devices"]])
def test_tensorflow_gives_the_same_from_the_result(keras_export, tmp_path, flags):
    folder, _, expected = keras_export
    result = opsmith("convert", folder, "--out", tmp_path / "out", *flags)
    assert "largest difference" in result.stdout
    found = in_tensorflow(tmp_path / "out", x=X)["output_0"]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    model = SavedModel.load(tmp_path / "out")
    assert bool(model.variables) == (not flags)
    types = {op.type for op in model.graph.operations}
    assert ("Rsqrt" in types) == (flags == ["--freeze"])


@pytest.mark.parametrize("name", ["frozen.pb", "frozen.pbtxt"])
def test_a_graph_def(keras_export, tmp_path, name):
    import tensorflow as tf
    from google.protobuf import text_format

    folder, _, expected = keras_export
    out = tmp_path / name
    refusal = opsmith("convert", folder, "--out", out, exit_code=2)
    assert "add --freeze" in refusal.stderr and not out.exists()
    for _ in range(2):
        lines = opsmith("convert", folder, "--out", out, "--freeze").stdout.split("\n")
    fed, fetched = (line.split()[-1] for line in lines[-3:-1])
    graph_def = tf.compat.v1.GraphDef()
    if name.endswith(".pb"):
        graph_def.ParseFromString(out.read_bytes())
    else:
        text_format.Parse(out.read_text(), graph_def)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        np.testing.assert_allclose(session.run(fetched, {fed: X}), expected, atol=1e-5)
    ran = opsmith_json("run", out, "--input", saved(tmp_path / "x.npy", X))
    np.testing.assert_allclose(ran.popitem()[1]["values"], expected, atol=1e-5)
    (output,) = opsmith_json("diff", folder, out)["outputs"]
    assert output["difference"] < 1e-5


@pytest.mark.parametrize("flags", [[], ["--optimize"]])
def test_cutting_inside_a_function(keras_export, tmp_path, flags):
    from opsmith.transforms import inline, prune

    folder, hidden, expected = keras_export
    model = SavedModel.load(folder)
    graph = inline(prune(model.graph, model.signatures["serving_default"].outputs))
    cut = next(op.name for op in graph.operations if op.type == "BiasAdd")
    opsmith("convert", folder, "--out", tmp_path / "a", "--output", cut, *flags)
    opsmith("convert", folder, "--out", tmp_path / "b", "--input", cut, *flags)
    (features,) = in_tensorflow(tmp_path / "a", x=X).values()
    np.testing.assert_allclose(features, hidden, atol=1e-5)
    assert not any("hidden" in x for x in SavedModel.load(tmp_path / "b").variables)
    head = SavedModel.load(tmp_path / "b").signatures["serving_default"]
    np.testing.assert_allclose(head(**{cut: hidden})["output_0"], expected, atol=1e-5)
    x = saved(tmp_path / "x.npy", X)
    ran = opsmith_json("run", folder, "--input", f"x={x}", "--output", cut)
    np.testing.assert_allclose(ran[cut]["values"], hidden, atol=1e-5)


def test_the_end_of_a_name_is_enough_if_one_op_has_it(keras_export, tmp_path):
    folder, hidden, _ = keras_export
    command = "run", folder, "--input", saved(tmp_path / "x.npy", X), "--output"
    (ran,) = opsmith_json(*command, "hidden/BiasAdd").values()
    np.testing.assert_allclose(ran["values"], hidden, atol=1e-5)
    assert "could be any of" in opsmith(*command, "BiasAdd", exit_code=2).stderr


@pytest.mark.parametrize("flags", [[], ["--freeze"]])
def test_tables_and_assets_come_along(tmp_path, flags):
    folder = export_rich_model(tmp_path)
    opsmith("convert", folder, "--out", tmp_path / "out", *flags)
    shutil.rmtree(folder)
    signature = SavedModel.load(tmp_path / "out").signatures["serving_default"]
    assert as_lists(signature(**RICH_INPUTS)) == RICH_OUTPUTS
    np.savez(tmp_path / "in.npz", x=[1, 2], word=["green", "blue"])
    ran = opsmith_json("run", tmp_path / "out", "--input", tmp_path / "in.npz")
    assert {k: x["values"] for k, x in ran.items()} == RICH_OUTPUTS | {"note": "hello"}


def test_tensorflow_fills_the_tables_of_a_graph_def(tmp_path):
    import tensorflow as tf

    folder, out = export_rich_model(tmp_path), tmp_path / "out.pb"
    result = opsmith("convert", folder, "--out", out, "--freeze")
    assert "run the op init_all_tables first" in result.stdout
    signature = SavedModel.load(folder).signatures["serving_default"]
    fetches = {key: x.name for key, x in signature.outputs.items()}
    feeds = {signature.inputs[key].name: x for key, x in RICH_INPUTS.items()}
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(out.read_bytes()), name="")
        session.run("init_all_tables")
        assert as_lists(session.run(fetches, feeds)) == RICH_OUTPUTS
    assert as_lists(run(Graph.load(out), fetches, feeds)) == RICH_OUTPUTS


@pytest.mark.parametrize("sizes, shape", [("?,3", (None, 3)), ("(5, 3)", (5, 3))])
def test_a_new_shape(scaling, tmp_path, sizes, shape):
    opsmith("convert", scaling, "--out", tmp_path / "out", "--shape", f"in={sizes}")
    signature = SavedModel.load(tmp_path / "out").signatures["main"]
    assert signature.inputs["in"].shape == signature.outputs["out"].shape == shape
    assert signature(**{"in": np.ones((5, 3))})["out"].tolist() == [[2, 2, 2]] * 5


def test_nothing_is_written_if_the_outputs_differ(tmp_path):
    def noisy(ops, x, w):
        return x * w + ops.random_uniform([3], Float32)

    model, out = export(tmp_path / "noisy", noisy), tmp_path / "out"
    result = opsmith("convert", model, "--out", out, exit_code=1)
    assert "over --tolerance" in result.stderr and "--no-verify" in result.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["noisy"]
    opsmith("convert", model, "--out", out, "--tolerance", 1)
    assert (
        "difference"
        not in opsmith("convert", model, "--out", out, "--no-verify").stdout
    )


def test_a_model_that_needs_real_inputs(tmp_path):
    def picky(ops, x, w):
        check = ops.assert_(x[0, 0] > 5, ["too small"])
        return ops.with_control_dependencies([check]).mul(x, w)

    command = "convert", export(tmp_path / "picky", picky), "--out", tmp_path / "out"
    assert "Give real ones with --sample" in opsmith(*command, exit_code=2).stderr
    opsmith(*command, "--sample", f"in={saved(tmp_path / 'x.npy', [[6, 0, 0]])}")


def test_it_replaces_only_its_own_results(keras_export, scaling, tmp_path):
    theirs = shutil.copytree(keras_export[0], tmp_path / "theirs")
    Ops(graph := Graph()).constant(1)
    for name in "mine.pb", "mine.pbtxt":
        graph.save(tmp_path / name)
    (tmp_path / "link").symlink_to(scaling)
    before = {x: x.read_bytes() for x in tmp_path.rglob("*") if x.is_file()}
    for out, cause in [
        (scaling, "over the input"),
        (tmp_path / "link", "over the input"),
        (scaling / "saved_model.pb", "over the input"),
        (tmp_path, "over the input"),
        (theirs, "did not write"),
        (tmp_path / "mine.pb", "did not write"),
        (tmp_path / "mine.pbtxt", "did not write"),
    ]:
        result = opsmith("convert", scaling, "--freeze", "--out", out, exit_code=2)
        assert cause in result.stderr
    assert before == {x: x.read_bytes() for x in tmp_path.rglob("*") if x.is_file()}


@pytest.mark.parametrize(
    "flags, cause",
    [
        (["--signature", "mian"], "did you mean 'main'"),
        (["--output", "nowhere"], "no op 'nowhere'"),
        (["--shape", "in"], "write INPUT=SIZES"),
        (["--shape", "in=1,x"], "write INPUT=SIZES"),
        (["--shape", "z=1"], "the inputs are 'in'"),
        (["--shape", "in=999999999999,3"], "too large to make up"),
        (["--sample", "in=missing.npy"], "missing.npy: cannot read it"),
        (["--sample", f"in={__file__}"], "no .npy or .npz file"),
    ],
)
def test_bad_options(scaling, tmp_path, flags, cause):
    result = opsmith("convert", scaling, "--out", tmp_path / "out", *flags, exit_code=2)
    assert cause in result.stderr and not (tmp_path / "out").exists()


def test_cutting_a_frozen_graph_needs_no_tensorflow(tmp_path):
    ops = Ops(Graph())
    ops.abs(ops.neg(ops.placeholder(Float32, name="x"), name="middle"))
    ops.env.save(tmp_path / "in.pb")
    program = """
        import sys
        from opsmith.cli import main
        sys.argv = "opsmith convert in.pb --output middle --out out.pb".split()
        main()
    """
    assert "not verified" in run_python(program, tensorflow=False, cwd=tmp_path).stderr
    assert [op.name for op in Graph.load(tmp_path / "out.pb").operations] == [
        "x",
        "middle",
    ]


def test_a_meta_graph_beside_its_checkpoint(tmp_path):
    ops = Ops(Graph())
    w = ResourceVariable.create(ops, 1.0, name="w")
    ops.mul(ops.placeholder(Float32, shape=(), name="x"), w, name="y")
    with Session(ops.env) as session:
        session.run(w.assign(ops, 5.0))
        ops.env.save(f"{session.save(tmp_path / 'model')}.meta")
    opsmith("convert", tmp_path / "model.meta", "--freeze", "--out", tmp_path / "f.pb")
    assert run(Graph.load(tmp_path / "f.pb"), "y", {"x": 2}) == 10


def test_run_says_what_it_needs(scaling, tmp_path):
    assert (
        "--input in=FILE (float32 (1, 3))"
        in opsmith("run", scaling, exit_code=2).stderr
    )
    wrong = saved(tmp_path / "wrong.npy", [1.0])
    assert "shape" in opsmith("run", scaling, "--input", wrong, exit_code=2).stderr
    x = saved(tmp_path / "a=b.npy", [[1, 2, np.inf]])
    assert (
        "no input 'x'"
        in opsmith("run", scaling, "--input", f"x={x}", exit_code=2).stderr
    )
    assert opsmith("run", scaling, "--input", f"in={x}").stdout == (
        "out: float32 (1, 3)\n[[ 2.  4. inf]]\n"
    )
    assert opsmith_json("run", scaling, "--input", f"in={x}")["out"]["values"] == [
        [2, 4, "inf"]
    ]


def test_diff(scaling, tmp_path):
    assert opsmith("diff", scaling, scaling).stdout.endswith("No differences found\n")
    other = export(tmp_path / "other", lambda ops, x, w: ops.sum(x * w, 1), 3.0)
    found = opsmith_json("diff", scaling, other)
    assert [(x["name"], x["old"], x["new"]) for x in found["signatures"]] == [
        ("main: output out", "float32 (1, 3)", "float32 (1,)")
    ]
    assert found["ops"]["Sum"] == {"old": 0, "new": 1}
    assert [(x["name"], x["difference"]) for x in found["weights"]] == [("w", 1)]
    heavier = export(tmp_path / "heavier", lambda ops, x, w: x * w, 2.5)
    sample = saved(tmp_path / "x.npy", [[0, 1, -4]])
    report = opsmith("diff", scaling, heavier, "--sample", sample).stdout
    assert "main: out  float32 (1, 3)  differs by 2\n" in report
    assert report.endswith("Differences: 1 weight, 1 output\n")
    assert "name another" in opsmith("diff", scaling, exit_code=2).stderr


@pytest.mark.parametrize(
    "one, other, expected",
    [
        ([np.nan, np.inf, 1], [np.nan, np.inf, 1.5], 0.5),
        ([np.nan], [0.0], np.inf),
        ([np.inf], [-np.inf], np.inf),
        (np.uint8([0]), np.uint8([255]), 255),
        ([2**62], [2**62 + 1], 1),
        ([True], [False], 1),
        ([1j], [0j], 1),
        (b"a\0", b"a", np.inf),
        ([1], [[1]], np.inf),
        ([], [], 0),
    ],
)
def test_the_difference_of_two_results(one, other, expected):
    assert difference(one, other) == expected


@pytest.mark.parametrize("flags", [[], ["--optimize"]])
@pytest.mark.parametrize("path, facts", wild_files("SavedModel"))
def test_wild_models(path, facts, tmp_path, flags):
    command = "convert", path, "--out", tmp_path / "out", *flags
    signatures = SavedModel.load(path).signatures.values()
    needed = ancestors(x.op for each in signatures for x in each.outputs.values())
    if flags and any(op.type == "AssignAdd" for op in needed):
        assert "cannot freeze" in opsmith(*command, exit_code=2).stderr
        return
    opsmith(*command)
    old, new = (SavedModel.load(each).signatures for each in (path, tmp_path / "out"))
    assert {name: [*x.inputs, *x.outputs] for name, x in new.items()} == {
        name: [*x.inputs, *x.outputs] for name, x in old.items()
    }


def test_a_keras_export_passes_check_for_an_older_release(keras_export, tmp_path):
    folder, _, expected = keras_export
    write_op_list(like_2_5(), release := tmp_path / "ops.pb")
    opsmith("check", folder, "--registry", release, exit_code=1)
    opsmith("convert", folder, "--registry", release, "--out", tmp_path / "out")
    opsmith("check", tmp_path / "out", "--registry", release)
    assert SavedModel.load(tmp_path / "out").variables
    found = in_tensorflow(tmp_path / "out", x=X)["output_0"]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_signatures_keep_their_methods_and_sparse_tensors(tmp_path):
    import tensorflow as tf

    v1, info = tf.compat.v1, tf.compat.v1.saved_model.build_tensor_info
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [1], "x")
        text = v1.placeholder(tf.string, [1], "text")
        middle = tf.identity(x + 1)
        sparse = tf.SparseTensor([[0]], middle * 2, [4])
        define = v1.saved_model.build_signature_def
        signatures = {
            "numbers": define({"x": info(x)}, {"y": info(sparse)}, "regress"),
            "text": define({"x": info(text)}, {"y": info(tf.strings.length(text))}),
            "inner": define({"m": info(middle)}, {"y": info(-middle)}),
        }
        builder = v1.saved_model.Builder(str(tmp_path / "model"))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
    sample = saved(tmp_path / "x.npy", [1.0, 2.0])
    options = "--shape", "x=?", "--sample", f"x={sample}", "--out", tmp_path / "out"
    opsmith("convert", tmp_path / "model", *options)
    found = read_model(tmp_path / "out").meta_graphs[0].signature_def
    assert found["numbers"].method_name == "regress"
    assert found["numbers"].outputs["y"].HasField("coo_sparse")
    for name in "numbers", "text":
        assert found[name].inputs["x"].tensor_shape.dim[0].size == -1
    one = saved(tmp_path / "m.npy", [3.0])
    ran = opsmith_json(
        "run", tmp_path / "model", "--signature", "inner", "--input", one
    )
    assert ran["y"]["values"] == [-3]


def test_a_damaged_archive(scaling, tmp_path):
    np.savez_compressed(path := tmp_path / "in.npz", **{"in": np.arange(999.0)})
    data = path.read_bytes()
    path.write_bytes(data[:70] + b"\xff" * 40 + data[110:])
    assert "no .npy" in opsmith("run", scaling, "--input", path, exit_code=2).stderr


def test_a_wider_shape_gets_a_warning(scaling, tmp_path):
    command = "convert", scaling, "--out", tmp_path / "out", "--shape"
    assert "refuses the new shape of 'x:0'" in opsmith(*command, "in=?,3").stderr
    assert "refuses" not in opsmith(*command, "in=1,3").stderr


@pytest.mark.parametrize("in_function", [False, True])
def test_a_constant_of_another_dtype_than_it_states(tmp_path, in_function):
    """TensorFlow would abort when it evaluates the slice's bounds."""
    ops = Ops(graph := Graph())
    x = ops.placeholder(Float32, shape=(4,))
    spec = TensorSpec(Float32, (4,))
    _ = Function.trace(lambda _, x: x[1:3], spec)(ops, x) if in_function else x[1:3]
    graph_def = graph.to_graph_def()
    node = next(node for _, node in all_nodes(graph_def) if node.op == "Const")
    node.attr["value"].tensor.dtype = Int64.number
    (path := tmp_path / "model.pb").write_bytes(graph_def.SerializeToString())
    cause = "attr 'value' is int64, but 'dtype' is int32"
    assert cause in opsmith("check", path, exit_code=1).stdout
    command = "run", path, "--input", saved(tmp_path / "x.npy", np.ones(4, np.float32))
    assert cause in opsmith(*command, exit_code=2).stderr


def test_diff_pairs_functions_by_their_callers(tmp_path):
    for name, first in ("old.pb", 2.0), ("new.pb", 2.5):
        ops = Ops(graph := Graph())
        x = ops.placeholder(Float32, shape=())
        for factor in first, 10.0, 100.0, 1000.0:
            x = cond(ops, x < 0, lambda _, x=x, f=factor: x * f, lambda _, x=x: x)
        graph.save(tmp_path / name)
    (gap,) = opsmith_json("diff", tmp_path / "old.pb", tmp_path / "new.pb")["weights"]
    assert gap["difference"] == 0.5
