"""A decompiled signature is one typed function that gives the model's outputs."""

import functools
import runpy
import shutil

import black
import numpy as np
import pytest
import tensorflow as tf

from opsmith import (
    Eager,
    Float32,
    Function,
    Graph,
    OpsmithError,
    SavedModel,
    Session,
    TensorSpec,
)
from opsmith.ops import Ops
from opsmith.protos import messages
from tests.support import checkers, foreign_models, keras_exports
from tests.support.child import run_python
from tests.support.cli import opsmith
from tests.support.foreign_models import NAME, X
from tests.support.models import RICH_INPUTS, RICH_OUTPUTS, as_lists, export_rich_model
from tests.support.rebuilding import decompile
from tests.support.wild import wild_files

v1 = tf.compat.v1
KINDS = {make.__name__: make for make in keras_exports.MODELS}


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """Gives the path of a Keras export, and a batch for it."""

    @functools.cache
    def export(kind):
        path = tmp_path_factory.mktemp(kind) / "model"
        return path, keras_exports.export(KINDS[kind], path)[0]

    return export


def served(path, x):
    model = tf.saved_model.load(str(path))
    (y,) = model.signatures[NAME](x=tf.constant(x)).values()
    return y.numpy()


def function_of(model, out, signature=NAME):
    decompile(model, out, "--signature", signature)
    return runpy.run_path(str(out))[signature]


def run(function, *arrays, times=1):
    ops = Ops(Graph())
    outputs = function(ops, *map(ops.constant, arrays))._asdict()
    with Session(ops.env) as session:
        return [session.run(outputs) for _ in range(times)][-1]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def save_version_1(path, build):
    """`build` gives the inputs and outputs of the one signature."""
    with tf.Graph().as_default(), v1.Session() as session:
        inputs, outputs = build()
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(path), inputs, outputs)


@pytest.mark.parametrize("kind", KINDS)
def test_a_keras_export(kind, tmp_path, export):
    path, x = export(kind)
    function = function_of(path, tmp_path / "m.py")
    assert_close(run(function, x)["output_0"], served(path, x))
    source = (tmp_path / "m.py").read_text()
    assert source.count("load_weights(") == 1
    assert black.format_str(source, mode=black.Mode()) == source
    for wrapping in "PartitionedCall", "SaveV2", "Placeholder", "OUTPUT_SHAPES":
        assert wrapping not in source


def test_the_type_checkers_accept_it_and_catch_misuse(tmp_path, export):
    models = {kind: export(kind)[0] for kind in KINDS}
    models["rich"] = export_rich_model(tmp_path)
    (folder := tmp_path / "code").mkdir()
    for name, path in models.items():
        decompile(path, folder / f"{name}.py", "--signature", NAME)
    (folder / "use.py").write_text(
        "from opsmith import Float32, Int32, Operand, Scope\n"
        "from recurrent import serving_default\n"
        "def use(scope: Scope, i: Operand[Int32], f: Operand[Float32]) -> None:\n"
        "    f = serving_default(scope, i).output_0\n"
        "    i = serving_default(scope, i).output_0\n"
        "    serving_default(scope, f)\n"
    )
    for checker in checkers.mypy, checkers.pyright:
        found = {(x.file, x.line) for x in checker(folder, ".")}
        assert found == {("use.py", 5), ("use.py", 6)}


@pytest.mark.parametrize(
    "kind", ["Tables", "AnonymousTables", "Assets", "InControlFlow", "HoldsVersion1"]
)
def test_a_module_of_tensorflows(kind, tmp_path):
    module = getattr(foreign_models, kind)(tmp_path)
    foreign_models.save_module(module, tmp_path / "model")
    expected = module(X)
    (tmp_path / "words.txt").unlink(missing_ok=True)
    assert_close(
        run(function_of(tmp_path / "model", tmp_path / "m.py"), X)["y"], expected
    )


@pytest.mark.parametrize("kind", ["Tables", "Assets", "InLoop"])
@pytest.mark.parametrize(
    "write", [foreign_models.by_simple_save, foreign_models.by_builder]
)
def test_a_model_of_tensorflow_1(kind, write, tmp_path):
    path = tmp_path / "model"
    foreign_models.save_in_session(getattr(foreign_models, kind), tmp_path, path, write)
    with SavedModel.load(path) as model:
        expected = model.signatures[NAME](x=X)["y"]
    assert_close(run(function_of(path, tmp_path / "m.py"), X)["y"], expected)


def test_our_own_model(tmp_path):
    function = function_of(export_rich_model(tmp_path), tmp_path / "m.py")
    outputs = as_lists(run(function, RICH_INPUTS["word"], RICH_INPUTS["x"]))
    # `id` is a builtin, and every tuple has a member `count`.
    assert list(outputs) == ["count_2", "id_", "note", "y"]
    assert list(outputs.values()) == [RICH_OUTPUTS[x] for x in sorted(RICH_OUTPUTS)]


def test_partitioned_and_reference_variables_and_a_cut(tmp_path):
    def build():
        split = v1.fixed_size_partitioner(2)
        starts = iter([[1.0, 2.0], [3.0, 4.0]])
        w = v1.get_variable(
            "w",
            [4],
            None,
            lambda *_, **__: tf.constant(next(starts)),
            partitioner=split,
            use_resource=False,
        )
        x = v1.placeholder(tf.float32) * 100
        return {"x": x}, {"y": x * tf.convert_to_tensor(w)}

    save_version_1(tmp_path / "model", build)
    function = function_of(tmp_path / "model", tmp_path / "m.py")
    assert run(function, 2.0)["y"].tolist() == [2, 4, 6, 8]


def test_effects_keep_their_order(tmp_path):
    module = tf.Module()
    module.total = tf.Variable(1.0)

    @tf.function
    def add(x):
        tf.debugging.assert_positive(x, "not positive")
        module.total.assign_add(x)

    @tf.function(input_signature=[tf.TensorSpec((), name="x")])
    def step(x):
        before = module.total + 0
        add(x)
        after = module.total + 0
        add(x)
        return {"before": before, "after": after}

    tf.saved_model.save(module, str(tmp_path / "model"), step)
    function = function_of(tmp_path / "model", tmp_path / "m.py")
    assert run(function, 2.0, times=3) == {"before": 9, "after": 11}
    with pytest.raises(OpsmithError, match="not positive"):
        run(function, -2.0)


def test_an_output_that_is_an_op(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        total = v1.Variable(1.0)
        info = v1.saved_model.build_tensor_info
        bump = v1.TensorInfo(name=tf.group(total.assign_add(2.0)).name, dtype=1)
        outputs = {"bump": bump, "total": info(total.read_value())}
        session.run(total.initializer)
        builder = v1.saved_model.Builder(str(tmp_path / "model"))
        signature = v1.saved_model.build_signature_def({}, outputs)
        builder.add_meta_graph_and_variables(session, ["serve"], {NAME: signature})
        builder.save()
    ops = Ops(Graph())
    outputs = function_of(tmp_path / "model", tmp_path / "m.py")(ops)
    with Session(ops.env) as session:
        session.run(outputs.bump)
        assert session.run(outputs.total) == 3


def test_it_builds_wherever_ops_do(tmp_path, export):
    path, x = export("attention")
    function = function_of(path, tmp_path / "m.py")
    once = served(path, x)
    eager = Ops(Eager())
    assert_close(function(eager, eager.constant(x)).output_0.numpy(), once)

    ops = Ops(Graph())
    start = ops.placeholder(Float32, shape=x.shape)
    traced = Function.trace(
        lambda inner, x: function(inner, x).output_0, TensorSpec(Float32), scope=ops
    )
    y = traced(ops, start) + function(ops, start * 2.0).output_0
    with Session(ops.env) as session:
        SavedModel.export(tmp_path / "new", session, {NAME: ({"x": start}, {"y": y})})
    both = once + served(path, x * 2)
    assert_close(served(tmp_path / "new", x), both)


def test_it_moves_with_its_model_and_misses_it_clearly(tmp_path, export):
    path, x = export("text_lookup")
    shutil.copytree(path, tmp_path / "a" / "model")
    function_of(tmp_path / "a" / "model", tmp_path / "a" / "m.py")
    moved = (tmp_path / "a").rename(tmp_path / "b")
    function = runpy.run_path(str(moved / "m.py"))[NAME]
    assert_close(run(function, x)["output_0"], served(path, x))
    shutil.rmtree(moved / "model")
    with pytest.raises(
        OpsmithError, match="model/variables/variables: there is no such"
    ):
        run(function, x)


def test_only_the_ops_that_it_needs_must_be_known(tmp_path):
    def build():
        x = v1.placeholder(tf.float32)
        tf.sin(x)
        return {"x": x}, {"y": tf.cos(x) * v1.Variable(3.0)}

    save_version_1(tmp_path / "model", build)
    file = tmp_path / "model" / "saved_model.pb"

    def rename(op):
        saved = messages.SavedModel.FromString(file.read_bytes())
        next(x for x in saved.meta_graphs[0].graph_def.node if x.op == op).op = "Odd"
        file.write_bytes(saved.SerializeToString())

    rename("Sin")
    assert run(function_of(file, tmp_path / "m.py"), 0.0) == {"y": 3}
    rename("Cos")
    command = "decompile", file, "--out", tmp_path / "m.py", "--signature", NAME
    assert "no package has the op 'Odd'" in opsmith(*command, exit_code=2).stderr


def test_the_commands_need_no_tensorflow(tmp_path, export):
    path = export("recurrent")[0]
    commands = [
        ["inspect"],
        ["draw", "--out", str(tmp_path / "m.dot")],
        ["decompile", "--out", str(tmp_path / "m.py")],
    ]
    run_python(
        f"""
        from tests.support.cli import opsmith
        for command in {commands}:
            opsmith(*command, {str(path)!r}, "--signature", "serve")
        """,
        tensorflow=False,
    )
    assert "float32 (None, 4, 3)" in (tmp_path / "m.dot").read_text()
    assert "def serve(" in (tmp_path / "m.py").read_text()


@pytest.mark.parametrize(("path", "facts"), wild_files("SavedModel"))
def test_an_outside_model(path, facts, tmp_path):
    example = tf.train.Example()
    for key in "x", "x2":
        example.features.feature[key].float_list.value.append(3.0)
    (folder := tmp_path / "code").mkdir()
    for name in set(facts["signatures"]) - {"__saved_model_init_op"}:
        with SavedModel.load(path) as model:
            signature = model.signatures[name]
            inputs = {
                key: np.full(
                    (
                        [size or 1 for size in x.shape]
                        if x.shape.rank is not None
                        else [1] * (x.dtype.name == "string")
                    ),
                    example.SerializeToString() if x.dtype.name == "string" else 3,
                    x.dtype.numpy_dtype,
                )
                for key, x in signature.inputs.items()
            }
            expected = signature(**inputs)
        actual = run(function_of(path, folder / f"{name}.py", name), *inputs.values())
        for got, wanted in zip(actual.values(), expected.values(), strict=True):
            assert_close(got, wanted)
    assert checkers.mypy(folder, ".") == checkers.pyright(folder, ".") == []
