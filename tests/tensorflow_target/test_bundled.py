"""The whole bundled registry as functions on `tf.Tensor`s, against `tf.raw_ops`."""

import inspect
import shutil
import types
import typing

import numpy as np
import pytest
import tensorflow as tf

from opsmith.ops import Ops
from tests.every_op import backends, reference
from tests.every_op.arguments import derive
from tests.every_op.building import OP_DEFS, PUBLIC, REMOVED
from tests.every_op.cases import CASES
from tests.every_op.naming import (
    method_name,
    parameter_names,
    tensorflow_builder,
    tensorflow_op_def,
)
from tests.support import checkers
from tests.support.child import run_python
from tests.support.cli import opsmith
from tests.support.packages import import_folder

REACHED = [name for name in PUBLIC if hasattr(tf.raw_ops, name)]
EAGER_GROUPS = ("array", "linalg", "math", "nn", "quantization", "sparse", "strings")
GENERATE = "generate", "--target", "tensorflow", "--verbose", "--out"


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundled") / "raw"
    return folder, opsmith(*GENERATE, folder).stdout


@pytest.fixture(scope="module")
def raw(generated):
    return import_folder(generated[0])


def builder_of(package):
    """Like `tensorflow_builder`, it takes the OpDef's names."""

    def builder(op_name):
        function = getattr(package, method_name(op_name))
        own = inspect.signature(function).parameters
        names = parameter_names(OP_DEFS[op_name])
        spelling = {n: n if n in own else f"{n}_" for n in names}
        return lambda **given: function(
            **{spelling.get(name, name): value for name, value in given.items()}
        )

    return builder


def test_each_op_has_a_function_or_is_named_in_the_summary(generated, raw):
    (line,) = (each for each in generated[1].splitlines() if "reach" in each)
    assert line.rpartition(": ")[2].split(", ") == sorted({*PUBLIC} - {*REACHED})
    functions = [name for name in raw.__all__ if name[0].islower()]
    assert functions == sorted(map(method_name, REACHED))


def test_parameters_are_those_of_ops_and_defaults_those_of_raw_ops(raw):
    for op_name in REACHED:
        function = getattr(raw, method_name(op_name))
        ours = inspect.signature(function).parameters
        method = inspect.signature(getattr(Ops, method_name(op_name))).parameters
        assert [(p.name, p.kind) for p in ours.values()] == [
            (p.name, p.kind) for p in method.values()
        ][1:]
        theirs = inspect.signature(getattr(tf.raw_ops, op_name).__wrapped__).parameters
        optional = [p for p in ours.values() if p.default is not p.empty]
        wanted = [p.default for p in theirs.values() if p.default is not p.empty]
        for parameter, default in zip(optional, wanted, strict=True):
            found = parameter.default
            if isinstance(found, float):
                assert found == pytest.approx(default, rel=1e-5), op_name
            elif found is not None:
                found = list(found) if isinstance(found, tuple) else found
                assert found == default, op_name
        assert function.__doc__ and typing.get_type_hints(function)


def test_each_function_builds_the_node_that_raw_ops_builds(raw):
    for op_name in REACHED:
        op_def = tensorflow_op_def(op_name)
        producer = op_def.deprecation.version - 1 if op_name in REMOVED else None
        arguments = derive(op_def, every_attr=True)
        ours = reference.build(op_def, arguments, "n", producer, builder_of(raw))
        assert ours == reference.build(op_def, arguments, "n", producer), op_name


class Eagerly(backends.TensorFlow):
    def __init__(self, builder):
        self.builder = builder

    def build(self, op_name, given, controls):
        given = {name: self._convert(value) for name, value in given.items()}
        builder = self.builder if op_name in REACHED else tensorflow_builder
        result = builder(op_name)(**given)
        outputs = [] if result is None else tf.nest.flatten(result)
        return types.SimpleNamespace(outputs=outputs), result


def test_eager_values_are_those_of_raw_ops(raw, tmp_path):
    compared = set()
    for case in (each for each in CASES if each.name.startswith(EAGER_GROUPS)):
        try:
            theirs = backends.record(case, Eagerly(tensorflow_builder), tmp_path)
        except (RuntimeError, TypeError, ValueError, tf.errors.OpError):
            continue  # It needs a graph, or an op that `tf.raw_ops` lacks.
        ours = backends.record(case, Eagerly(builder_of(raw)), tmp_path)
        for step, wanted in zip(ours, theirs, strict=True):
            if OP_DEFS[step.op_name].is_stateful:
                continue  # Eagerly, its state outlives the first run.
            for x, y in zip(step.compared, wanted.compared, strict=True):
                np.testing.assert_array_equal(x, y, step.op_name, strict=True)
                compared.add(step.op_name)
    assert len(compared) > 500


def test_a_function_and_a_tape_see_the_ops(raw):
    weights = tf.Variable([[1.0, -2.0, 3.0], [0.5, 1.0, -1.0]])

    def gradient(x):
        with tf.GradientTape() as tape:
            top = raw.top_k_v2(raw.mat_mul(x, weights), k=2)
            loss = raw.sum(raw.concat_v2(raw.split(1, top.values, 2), 0), [0, 1])
        return tape.gradient(loss, weights)

    traced = tf.function(gradient, input_signature=[tf.TensorSpec((None, 2))])
    for each in gradient, traced:
        assert each(tf.constant([[1.0, 2.0]])).numpy().tolist() == [
            [1, 0, 1],
            [2, 0, 2],
        ]


def test_autograph_leaves_the_functions_alone(raw):
    callers = []

    class Watcher:
        def __tf_tensor__(self, dtype=None, name=None):
            callers.extend(frame.filename for frame in inspect.stack(0))
            return tf.constant(1.0)

    tf.function(lambda: raw.neg(Watcher()))()
    assert inspect.getfile(raw.neg) in callers


def test_a_keras_layer_trains_and_is_saved(raw, tmp_path):
    class Scale(tf.keras.layers.Layer):
        def build(self, shape):
            self.factor = self.add_weight(shape=(), initializer="ones")

        def call(self, x):
            return raw.leaky_relu(raw.mul(x, self.factor), alpha=0.5)

    model = tf.keras.Sequential([tf.keras.Input((2,)), Scale()])
    model.compile(tf.keras.optimizers.SGD(0.1), "mse")
    x = np.array([[1, -2]] * 30, np.float32)
    model.fit(x, x * [3, 1.5], batch_size=1, verbose=0)
    module = tf.Module()
    module.model = model
    module.serve = tf.function(model, input_signature=[tf.TensorSpec((None, 2))])
    tf.saved_model.save(module, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    np.testing.assert_allclose(loaded.serve(x[:1]), [[3, -3]], rtol=0.01)


def test_functions_handles_and_references_are_arguments(raw):
    double, negate = (
        tf.function(body, autograph=False).get_concrete_function(tf.TensorSpec(()))
        for body in (lambda x: x * 2, lambda x: -x)
    )

    def choose(flag):
        return raw.if_(flag, [tf.constant(3.0)], [tf.float32], double, negate)[0]

    assert choose(True) == 6 and tf.function(choose)(tf.constant(False)) == -3
    variable = tf.Variable(1.0)
    assert raw.assign_add_variable_op(variable.handle, 2.0) is None
    assert raw.read_variable_op(variable.handle, tf.float32) == 3
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        assert session.run(raw.assign(raw.variable_v2((), tf.int32), 4)) == 4
    with pytest.raises(RuntimeError, match="does not support eager"):
        raw.assign(tf.constant(1), 4)


def test_it_imports_only_tensorflow_and_the_modules_that_are_used(generated):
    program = """
        import sys
        sys.modules["opsmith"] = None
        import raw
        print(raw.unique_with_counts([7, 7]).count.numpy())
        print(sorted(name for name in sys.modules if name.startswith("raw.")))
        raw.matmul
    """
    result = run_python(program, cwd=generated[0].parent, check=False)
    assert result.stdout == "[2]\n['raw._binding', 'raw._support', 'raw.array_ops']\n"
    assert "did you mean 'mat_mul'" in result.stderr


def test_a_rerun_and_a_check_know_the_target(generated, tmp_path):
    folder = shutil.copytree(generated[0], tmp_path / "raw")
    assert "up to date" in opsmith(*GENERATE, folder).stdout
    opsmith(*GENERATE, folder, "--check")
    opsmith("generate", "--only", "Abs", "--out", folder)
    assert not (folder / "_binding.py").exists()
    result = opsmith(*GENERATE, folder, "--only", "Abs", "--check", exit_code=1)
    assert "_binding.py: missing" in result.stdout


PROGRAM = """
import numpy as np
import tensorflow as tf

import raw
from raw import conv2d

x = tf.constant([[1.0]])
y: tf.Tensor = raw.mat_mul(x, np.ones((1, 1)), transpose_a=True)
values, indices = raw.top_k_v2(tf.Variable(x), 1, index_type=tf.int64)
parts: list[tf.Tensor] = raw.split(0, [[1, 2.5], [3, 4]], 2)
count: tf.Tensor = raw.unique_with_counts(["a", "b"]).count
conv2d(x, x, [1, 1, 1, 1], "SAME")
raw.ensure_shape(x, (None, 1))
raw.ensure_shape(x, x.shape)
raw.print_v2("text", end=b"")
body = tf.function(lambda: x).get_concrete_function()
raw.partitioned_call([], [tf.float32], body)
raw.mat_mul(x, x, transpose_c=True)  # wrong
raw.mat_mul(x, x, transpose_a="yes")  # wrong
conv2d(x, x, [1, 1, 1, 1], "same")  # wrong
conv2d(x, x, [1.5], "SAME")  # wrong
raw.cast(x, 3)  # wrong
raw.top_k_v2(x, 1).value  # wrong
raw.matmul(x, x)  # wrong
raw.abs(None)  # wrong
raw.read_variable_op([1.0], tf.float32)  # wrong
raw.partitioned_call([], [tf.float32], lambda: x)  # wrong
raw.batch_fft(x)  # wrong
text: str = raw.abs(x)  # wrong
"""


@pytest.mark.parametrize("checker", [checkers.mypy, checkers.pyright])
def test_a_checker_accepts_the_package_and_finds_each_mistake(generated, checker):
    folder = generated[0].parent
    (folder / "program.py").write_text(PROGRAM)
    findings = checker(folder, "program.py", "raw")
    lines = enumerate(PROGRAM.splitlines(), 1)
    wrong = {("program.py", n) for n, line in lines if line.endswith("# wrong")}
    assert {(each.file, each.line) for each in findings} == wrong, findings
