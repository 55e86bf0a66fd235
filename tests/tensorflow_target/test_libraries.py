"""Op libraries with awkward names, ApiDefs, and a TensorFlow of another release."""

import inspect
import json
import math
import shutil

import pytest
import tensorflow as tf
from tensorflow.python.framework import _pywrap_python_op_gen

from opsmith.core.registry import bundled_registry
from opsmith.generator.pipeline import generate
from opsmith.generator.sources import Catalog, SourceOp
from opsmith.generator.tf_reach import out_of_reach
from opsmith.protos.messages import OpDef, OpList
from tests.support import checkers
from tests.support.child import run_python
from tests.support.cli import opsmith
from tests.support.compiling import compile_library
from tests.support.packages import catalog_of, import_folder

# Inputs, attrs and outputs. These ops stay in the process, and have no kernels.
OPS = {
    "Awkward>Names": (
        ["in: float", "tuple: N * int32", "scope: float"],
        ["N: int", "str: string = 'a'", "decode_attr: tensor"],
        ["tf: float", "list: N * int32", "index: float", "literal: float"],
    ),
    "Tf": (["x: float"], [], ["y: float"]),
    "Str": (["x: float"], ["type: type = DT_HALF", "words: list(string) = []"], []),
    "OtherOps": (["x: float"], [], ["y: float"]),
    "Tuned": (
        ["first: float", "second: float"],
        ["rate: float", "table: tensor", "steps: int", "mode: {'a', 'b'} = 'a'"],
        ["y: float", "z: float"],
    ),
    "Lambda": (["x: float"], [], ["y: float"]),
}
API_DEFS = """
op {
  graph_op_name: "Tuned"
  endpoint { name: "tuning.Tuned" }
  endpoint { name: "OldTuned" deprecated: true }
  in_arg { name: "first" rename_to: "left" }
  out_arg { name: "z" rename_to: "rest" }
  arg_order: ["second", "first"]
  attr { name: "rate" rename_to: "speed" default_value { f: 0.5 } }
  attr { name: "table" default_value { tensor { dtype: DT_INT32 int_val: 7 } } }
  attr { name: "mode" default_value { s: "b" } }
}
op {
  graph_op_name: "Awkward>Names"
  attr { name: "decode_attr" default_value { tensor { dtype: DT_BOOL } } }
}
op { graph_op_name: "Tf" visibility: HIDDEN }
"""


def source_of(ops):
    lines = ['#include "tensorflow/c/ops.h"', "static bool registered = [] {"]
    for name, parts in ops.items():
        lines.append(f'{{ auto* op = TF_NewOpDefinitionBuilder("{name}");')
        for kind, specs in zip(("Input", "Attr", "Output"), parts, strict=True):
            lines += [f'TF_OpDefinitionBuilderAdd{kind}(op, "{x}");' for x in specs]
        lines.append("TF_RegisterOpDefinition(op, TF_NewStatus()); }")
    return "\n".join([*lines, "return true; }();"])


def compile_into(folder, ops):
    compile_library(folder / "awkward.so", source_of(ops), with_tensorflow=True)


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    compile_into(folder, OPS)
    (folder / "api_def.pbtxt").write_text(API_DEFS)
    result = opsmith(
        *("generate", "--target", "tensorflow", "--out", folder / "awkward_ops"),
        *("--registry", folder / "awkward.so", "--api-defs", folder / "api_def.pbtxt"),
    )
    return folder, result.stdout


def run(folder, program):
    """In a process of its own, since TensorFlow never forgets an op."""
    prelude = "import json, tensorflow as tf\n"
    return run_python(prelude + inspect.cleandoc(program), cwd=folder).stdout


def test_awkward_names_and_api_defs_reach_the_right_arguments(generated):
    program = """
        # This is another text for the path than the package's.
        tf.load_op_library("./awkward.so")
        import awkward_ops as ops
        with tf.Graph().as_default():
            a, b, n = (tf.constant(x, name=s) for x, s in [(1., "a"), (2., "b"), (3, "n")])
            names = ops.awkward_names(in_=a, tuple=[n, n], scope_=b, str="z")
            op = names.tf.op
            assert [x.name for x in op.inputs] == ["a:0", "n:0", "n:0", "b:0"]
            assert op.get_attr("str") == b"z" and op.get_attr("decode_attr").dtype == 10
            assert len(names.list) == 2 and names.index is op.outputs[3]
            assert ops.str(a, name="s").get_attr("type") == tf.float16
            assert ops.tf(a).op.type == "Tf" and "tf" not in ops.__all__
            assert ops.other_ops(a).op.type == "OtherOps"
            for function in ops.tuned, ops.old_tuned:
                op = function(b, a, 9).rest.op
                assert [x.name for x in op.inputs] == ["a:0", "b:0"]
                attrs = [op.get_attr(x) for x in ("rate", "steps", "mode")]
                assert attrs == [0.5, 9, b"b"] and op.get_attr("table").int_val == [7]
            op = ops.tuned(b, left=a, steps=1, speed=2, table=tf.make_tensor_proto(8)).y.op
            assert op.get_attr("rate") == 2 and op.get_attr("table").int_val == [8]
        print(json.dumps(ops.__all__))
    """
    assert json.loads(run(generated[0], program)) == [
        *("Awkward_Names", "Tuned", "awkward_names", "old_tuned", "other_ops"),
        *("str", "tuned"),
    ]
    assert "skips a reserved name): Lambda" in generated[1]


@pytest.mark.parametrize("checker", [checkers.mypy, checkers.pyright])
def test_a_checker_accepts_awkward_names(generated, checker):
    (generated[0] / "program.py").write_text(
        "import awkward_ops as ops\n"
        "ops.str(1.0, words=['a'])\n"
        "ops.str(1.0, words='a')\n"
        "ops.old_tuned(1.0, 2.0, 3)\n"
    )
    findings = checker(generated[0], "program.py", "awkward_ops")
    places = {(each.file, each.line) for each in findings}
    assert places == {("program.py", 3), ("program.py", 4)}, findings


def test_a_missing_or_broken_library_is_named_with_the_cure(generated, tmp_path):
    package = shutil.copytree(generated[0] / "awkward_ops", tmp_path / "awkward_ops")
    with pytest.raises(ImportError, match="awkward.so, which is missing.*package-data"):
        import_folder(package)
    (tmp_path / "awkward.so").write_text("no library")
    with pytest.raises(ImportError, match="cannot load .*awkward.so; was it built"):
        import_folder(package)


def test_a_library_that_tensorflow_cannot_wrap_is_an_import_error(tmp_path):
    default = r"{dtype: DT_STRING string_val: ['\\42']}"
    compile_into(tmp_path, {"Quoted": ([], [f"t: tensor = {default}"], ["y: float"])})
    opsmith(
        *("generate", "--target", "tensorflow", "--out", tmp_path / "quoted"),
        *("--registry", tmp_path / "awkward.so"),
    )
    program = """
        try:
            import quoted
        except ImportError as error:
            print(error)
    """
    assert "cannot write Python for the ops of" in run(tmp_path, program)


@pytest.mark.parametrize(
    "word", ["x", "in", "name", "ctx", "lambda", "async", "print", "none", "tf_export"]
)
@pytest.mark.parametrize("role", ["op", "input", "attr", "output", "outputs"])
def test_an_op_is_out_of_reach_just_if_tensorflow_has_no_function(role, word, tmp_path):
    op = OpDef(name=word.title().replace("_", "") if role == "op" else "Subject")
    if role == "input":
        op.input_arg.add(name=word, type=1)
    elif role == "attr":
        op.attr.add(name=word, type="int")
    elif role != "op":
        for name in [word, "other"][: 1 + (role == "outputs")]:
            op.output_arg.add(name=name, type=1)
    assert_reach_is_tensorflows(op, tmp_path)


@pytest.mark.parametrize("value", [1.0, math.inf, math.nan])
def test_a_default_may_put_a_library_out_of_reach(value, tmp_path):
    op = OpDef(name="Subject")
    op.attr.add(name="one", type="float").default_value.f = value
    assert_reach_is_tensorflows(op, tmp_path)
    op.attr.add(name="many", type="list(float)").default_value.list.f.append(value)
    assert_reach_is_tensorflows(op, tmp_path)


def assert_reach_is_tensorflows(op, tmp_path):
    ops = [op, OpDef(name="Neighbour")]
    source = _pywrap_python_op_gen.GetPythonWrappers(OpList(op=ops).SerializeToString())
    names = {}
    try:
        exec(source, names)
    except (NameError, SyntaxError, TypeError, ValueError, tf.errors.NotFoundError):
        names = {}
    catalog = Catalog(tuple(SourceOp(each, "", library=tmp_path) for each in ops))
    assert out_of_reach(catalog).keys() == {op.name, "Neighbour"} - names.keys()


def package_of(folder, *op_defs):
    catalog = catalog_of(folder, OpList(op=op_defs))
    generate(catalog, folder / "ops", target="tensorflow")
    return import_folder(folder / "ops")


def copy_of(op_name):
    return OpDef.FromString(bundled_registry().op_defs[op_name].SerializeToString())


def test_a_package_from_an_older_release_lacks_only_the_newer_attrs(tmp_path):
    older = copy_of("MatMul")
    del older.attr[0]
    ops = package_of(tmp_path, older)
    assert ops.mat_mul([[1, 2]], [[3, 4]], transpose_b=True).numpy().tolist() == [[11]]


def test_a_newer_attr_may_only_keep_its_default(tmp_path):
    newer, changed = copy_of("Neg"), copy_of("Abs")
    newer.attr.add(name="fast", type="bool").default_value.b = False
    changed.input_arg.add(name="more", type=1)
    ops = package_of(tmp_path, newer, changed)
    assert ops.neg(tf.constant(2)) == -2
    with pytest.raises(TypeError, match="no attr 'fast', so it can only be False"):
        ops.neg(2, fast=True)
    with pytest.raises(NotImplementedError, match=r"takes \(x\), not .*regenerate"):
        ops.abs(1, 2)
