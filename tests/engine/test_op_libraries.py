"""Loading by hand and on demand. The example's tests cover generated packages."""

import os
import textwrap
from pathlib import Path

import pytest

from opsmith import load_op_library
from opsmith.engine.library import wheel_folder
from opsmith.errors import FileError, OpsmithTypeError
from tests.support.child import run_python
from tests.support.compiling import compile_library

# In TensorFlow's C API, which compiles quickly. It has no shape function.
SOURCE = """
#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

static void Compute(void*, TF_OpKernelContext* call) {
  TF_Status* status = TF_NewStatus();
  TF_Tensor* x;
  TF_GetInput(call, 0, &x, status);
  TF_SetOutput(call, 0, x, status);
  TF_DeleteTensor(x);
  TF_DeleteStatus(status);
}

static bool registered = [] {
  TF_Status* status = TF_NewStatus();
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder("Echo");
  TF_OpDefinitionBuilderAddInput(op, "x: float");
  TF_OpDefinitionBuilderAddOutput(op, "y: float");
  TF_RegisterOpDefinition(op, status);
  TF_RegisterKernelBuilder(
      "Echo", TF_NewKernelBuilder("Echo", "CPU", nullptr, Compute, nullptr), status);
  return true;
}();

// A file among the plugins must have this, or else a device.
extern "C" void TF_InitKernel() {}
"""
PRELUDE = """
import shutil, sys
from opsmith import *
from opsmith.ops import Ops
from tests.support.text_functions import TextFunction, one_op_function

graph = Graph()
ops, session = Ops(graph), Session(graph)

def echo(scope):
    return scope.op_builder("Echo", "echo").add_input([2.0]).build().outputs[0]
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "echo.so"
    return compile_library(path, SOURCE, with_tensorflow=True)


def run(library, program):
    program = f"{PRELUDE}\nlibrary = {str(library)!r}\n{textwrap.dedent(program)}"
    return run_python(program, cwd=Path(__file__).parents[2]).stdout.splitlines()


def test_its_ops_become_known_and_a_second_file_breaks_nothing(library):
    printed = run(
        library,
        """
        print(load_op_library(library), load_op_library(library))
        try:
            load_op_library(shutil.copy(library, library + ".copy"))
        except OpsmithError as error:
            print(error)
        y = echo(ops)
        print(y.shape, session.run(y), echo(Ops(Eager())).numpy())
        """,
    )
    assert printed == [
        "('Echo',) ('Echo',)",
        f"{library}.copy: it defines the op Echo, and so does {library}; a process can "
        "hold only one of them",
        "UNKNOWN_RANK [2.] [2.]",
    ]


@pytest.mark.parametrize(
    "use",
    [
        "session.run(ops.partitioned_call([2.0], [Float32], function)[0])",
        "Ops(Eager()).partitioned_call([2.0], [Float32], function)[0].numpy()",
    ],
    ids=["session", "eager"],
)
def test_it_is_loaded_when_a_function_first_needs_it(library, use):
    printed = run(
        library,
        f"""
        from opsmith.core.registry import LibraryOp, library_ops
        from opsmith.engine.kernels import registered_op
        from opsmith.protos.messages import OpDef

        library_ops["Echo"] = LibraryOp(OpDef(name="Echo"), library)
        function = TextFunction('''
            signature {{
              name: "f"
              input_arg {{ name: "x" type: DT_FLOAT }}
              output_arg {{ name: "y" type: DT_FLOAT }}
            }}
            node_def {{ name: "echo" op: "Echo" input: "x" }}
            ret {{ key: "y" value: "echo:y:0" }}
        ''')
        print(session.run(ops.neg(1)), registered_op("Echo"), {use})
        """,
    )
    assert printed == ["-1 None 2.0"]


def test_tensorflow_finds_its_ops_under_the_same_path(library, tmp_path):
    (tmp_path / "link.so").symlink_to(library)
    printed = run(
        library,
        f"""
        import os
        os.chdir({str(tmp_path)!r})
        load_op_library("./link.so")
        print(session.run(echo(ops)))
        import tensorflow as tf
        print(tf.load_op_library("./link.so").echo([3.0]).numpy())
        """,
    )
    assert printed == ["[2.]", "[3.]"]


def test_a_path_that_names_another_file_by_now_loads_that_file(library, tmp_path):
    for folder in "a", "b":
        (tmp_path / folder).mkdir()
    (tmp_path / "a" / "ops.so").write_bytes(library.read_bytes())
    (tmp_path / "b" / "ops.so").write_bytes(
        library.read_bytes().replace(b"Echo\0", b"Ohce\0")
    )
    printed = run(
        library,
        f"""
        import os
        for folder in "a", "b":
            os.chdir(os.path.join({str(tmp_path)!r}, folder))
            print(load_op_library("./ops.so"))
        """,
    )
    assert printed == ["('Echo',)", "('Ohce',)"]


def test_a_graph_that_lacked_the_op_runs_once_it_is_loaded(library):
    printed = run(
        library,
        """
        function = one_op_function("f", "Echo", "y")
        del function._definition.proto.node_def[0].attr["T"]
        (y,) = ops.partitioned_call([2.0], [Float32], function)
        try:
            session.run(y)
        except OpsmithError as error:
            print(str(error).splitlines()[0].split("; ")[1])
        load_op_library(library)
        print(session.run(y))
        """,
    )
    assert printed == ["if it is a custom op, call load_op_library", "2.0"]


@pytest.mark.parametrize("place", ["tensorflow/core/kernels", "tensorflow-plugins"])
def test_the_kernels_beside_the_wheels_library_are_loaded(library, tmp_path, place):
    """The installed release has none, so its libraries go into a folder with ours."""
    (tmp_path / "tensorflow").mkdir()
    (tmp_path / "tensorflow" / "__init__.py").touch()
    for file in Path(wheel_folder()).glob("libtensorflow_*"):
        (tmp_path / "tensorflow" / file.name).symlink_to(file)
    (tmp_path / place).mkdir(parents=True)
    (tmp_path / place / "broken.so").write_text("not a library\n" * 100)
    (tmp_path / place / "libtfkernel_echo.so").symlink_to(library)
    program = """
        from opsmith.engine.kernels import kernel_devices
        print(kernel_devices("Echo"))
    """
    result = run_python(program, cwd=tmp_path)
    assert result.stdout == "['CPU']\n"
    assert "broken.so: TensorFlow cannot load it" in result.stderr


def test_what_is_not_a_library_is_refused(library, tmp_path):
    (tmp_path / "text.so").write_text("not a library\n" * 100)
    (tmp_path / "cut.so").write_bytes(library.read_bytes()[:5000])
    for name, cause in [
        ("absent.so", "no such file"),
        (".", "not a file"),
        ("text.so", "invalid ELF header"),
        ("cut.so", "cannot load it|loading it ended the process"),
    ]:
        path = os.path.normpath(tmp_path / name)
        with pytest.raises(FileError, match=f"^{path}: .*({cause})"):
            load_op_library(path)
    with pytest.raises(OpsmithTypeError, match="path of an op library"):
        load_op_library(3)
