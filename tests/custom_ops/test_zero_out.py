"""The example op, from its C++ source to a result."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import checkers
from tests.support.child import run_python
from tests.support.cli import opsmith, opsmith_json

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_op"
PROGRAM = (EXAMPLE / "use_zero_out.py").read_text()
RESULT = "[2 6 3 4]\n"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zero_out")
    environment = os.environ | {"PYTHON": sys.executable, "CXXFLAGS": "-O0"}
    subprocess.run([EXAMPLE / "build.sh"], cwd=folder, env=environment, check=True)
    library, package = folder / "zero_out.so", folder / "my_ops"
    assert "1 op" in opsmith("generate", "--registry", library, "--out", package).stdout
    return folder


@pytest.fixture
def moved(built, tmp_path):
    """A copy, with the original out of reach."""
    copy = shutil.copytree(built, tmp_path / "elsewhere")
    hidden = built.rename(built.with_name("hidden_zero_out"))
    yield copy
    hidden.rename(built)


def test_the_example_runs_after_package_and_library_have_moved(moved):
    program = PROGRAM + "import sys; assert 'tensorflow' not in sys.modules"
    assert run_python(program, cwd=moved).stdout == RESULT


def test_a_library_that_moved_alone_is_missed_until_it_is_loaded(moved):
    (moved / "zero_out.so").rename(moved / "renamed.so")
    error = run_python(PROGRAM, cwd=moved, check=False).stderr.splitlines()[-1]
    assert "zero_out.so" in error and "load_op_library" in error
    load = "import opsmith; opsmith.load_op_library('renamed.so')\n"
    assert run_python(load + PROGRAM, cwd=moved).stdout == RESULT
    (moved / "renamed.so").rename(moved / "zero_out.so")
    assert run_python(PROGRAM, cwd=moved).stdout == RESULT


def test_a_package_that_outlived_its_op_works_once_regenerated(moved):
    library = moved / "zero_out.so"
    library.write_bytes(library.read_bytes().replace(b"ZeroOut\0", b"ZeroOff\0"))
    error = run_python(PROGRAM, cwd=moved, check=False).stderr.splitlines()[-1]
    assert error.endswith("regenerate its package")
    opsmith("generate", "--registry", library, "--out", moved / "my_ops")
    assert run_python(PROGRAM.replace("ZeroOut", "ZeroOff"), cwd=moved).stdout == RESULT


def test_tensorflow_loads_the_library_after_its_op_ran(built):
    program = PROGRAM + f"""
import tensorflow as tf
print(tf.load_op_library({str(built / "zero_out.so")!r}).zero_out([5, 6]).numpy())
"""
    assert run_python(program, cwd=built).stdout == RESULT + "[5 0]\n"


@pytest.mark.parametrize("first", ["ours", "theirs"])
def test_to_tensorflow_shares_the_library_whichever_side_loads_it(built, first):
    program = f"""
        import my_ops, opsmith, tensorflow as tf
        from opsmith.interop import to_tensorflow

        @opsmith.register_gradient(my_ops.ZeroOut)
        def rule(ops, op, grad, *, keep):
            return my_ops.ZeroOut.create(ops, grad, keep=keep)

        def ours(x):
            with tf.GradientTape() as tape:
                y = to_tensorflow(my_ops.ZeroOut.create)(x, keep=2)
            print(y.numpy(), tape.gradient(y, x).numpy())

        def theirs(x):
            print(tf.load_op_library({str(built / "zero_out.so")!r}).zero_out(x).numpy())

        x = tf.Variable([4.0, 5.0, 6.0])
        for use in {first}, theirs, ours:
            use(x)
    """
    printed = run_python(program, cwd=built).stdout.splitlines()
    assert printed[1:] == ["[4. 0. 0.]", "[4. 5. 0.] [1. 1. 0.]"]


def test_a_second_library_with_the_op_is_refused_and_the_first_still_works(moved):
    (moved / "other.so").write_bytes((moved / "zero_out.so").read_bytes() + b"\0")
    program = PROGRAM + """
import opsmith
try:
    opsmith.load_op_library("other.so")
except opsmith.OpsmithError as error:
    print(error)
with Session(graph) as session:
    print(session.run(y, {x: [1, 2, 3, 4]}))
"""
    first, error, second = run_python(program, cwd=moved).stdout.splitlines(True)
    assert first == second == RESULT
    assert "ZeroOut" in error and "zero_out.so" in error


def test_building_needs_no_tensorflow_and_check_knows_the_op(built, tmp_path):
    model = tmp_path / "model.pb"
    program = f"""
        import my_ops, opsmith
        graph = opsmith.Graph()
        my_ops.Ops(graph).zero_out([1.0, 2.0])
        graph.save({str(model)!r})
        print(my_ops.ZeroOut.__doc__)
    """
    doc = run_python(program, cwd=built, tensorflow=False).stdout
    assert doc.startswith("Sets all but the first few elements")
    (problem,) = opsmith_json("check", model, exit_code=1)["problems"]
    assert (problem["kind"], problem["op"]) == ("unknown_op", "ZeroOut")
    assert opsmith_json("check", model, "--registry", built / "my_ops")["ok"]


def test_show_runs_only_a_library_that_is_named(built):
    report = opsmith_json("show", "ZeroOut", "--registry", built / "zero_out.so")
    assert sorted(report["kernels"]["dtypes"]["T"]) == ["float32", "int32"]
    report = opsmith_json("show", "ZeroOut", "--registry", built / "my_ops")
    assert report["kernels"] is None


def test_two_libraries_with_one_op_make_no_package(built, tmp_path):
    other = shutil.copy(built / "zero_out.so", tmp_path / "other.so")
    sources = ["--registry", built / "zero_out.so", "--registry", other]
    result = opsmith("generate", *sources, "--out", tmp_path / "out", exit_code=2)
    assert "op ZeroOut" in result.stderr and "cannot load both" in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("checker", [checkers.mypy, checkers.pyright])
def test_a_checker_accepts_the_example_and_finds_a_wrong_dtype(moved, checker):
    wrong = "ZeroOut.create(ops, ops.less(x, 0))\n"
    (moved / "program.py").write_text(PROGRAM + wrong)
    findings = checker(moved, "program.py", *moved.glob("my_ops/*_ops.py"))
    places = {(each.file, each.line) for each in findings}
    assert places == {("program.py", len(PROGRAM.splitlines()) + 1)}


FIVE_PLACES = """
import sys
sys.modules["opsmith"] = None
import os, numpy as np, tensorflow as tf
from my_tf_ops import zero_out

@tf.RegisterGradient("ZeroOut")
def gradient(op, grad):
    return zero_out(grad, keep=op.get_attr("keep"))

theirs = tf.load_op_library(os.path.realpath("zero_out.so")).zero_out
x = tf.constant([1.0, 2.0, 3.0])
for function in zero_out, tf.function(zero_out):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x * x, keep=2)
    assert np.array_equal(y, theirs(x * x, keep=2))
    print(y.numpy(), tape.gradient(y, x).numpy())

class Kept(tf.keras.layers.Layer):
    def build(self, shape):
        self.kernel = self.add_weight(shape=(3, 1), initializer="ones")

    def call(self, x):
        return x @ zero_out(self.kernel)

model = tf.keras.Sequential([tf.keras.Input((3,)), Kept()])
model.compile(tf.keras.optimizers.SGD(0.25), "mse")
model.fit(np.ones((30, 3)), np.full((30, 1), 4), batch_size=1, verbose=0)
tf.saved_model.save(model, "model")
loaded = tf.saved_model.load("model")
(served,) = loaded.signatures["serving_default"](x[None]).values()
print(model.weights[0].numpy().ravel().round(3), served.numpy().round(3))
"""


def test_the_function_on_tensors_works_wherever_tensorflow_code_does(moved):
    source = "--registry", moved / "my_ops", "--out", moved / "my_tf_ops"
    opsmith("generate", "--target", "tensorflow", *source)
    (moved / "program.py").write_text(FIVE_PLACES)
    assert run_python("import program", cwd=moved).stdout.splitlines() == [
        *["[1. 4. 0.] [2. 4. 0.]"] * 2,
        "[4. 1. 1.] [[4.]]",
    ]
