"""What generated docstrings say, and what their TypeVars are called."""

import inspect
from dataclasses import replace

import pytest
from google.protobuf import text_format

import opsmith.ops
from opsmith.generator.docstrings import class_doc, create_doc, function_doc
from opsmith.generator.modelling import build_model
from opsmith.generator.selection import select
from opsmith.generator.sources import (
    Catalog,
    SourceOp,
    read_sources,
    with_bundled_prose,
)
from opsmith.generator.type_vars import name_type_variables
from opsmith.protos.messages import ApiDef, OpDef
from opsmith.protos.parsing import copy_of


@pytest.fixture(scope="module")
def catalog():
    return read_sources([])


@pytest.fixture(scope="module")
def stock(catalog):
    return {op.op_def.name: op for op in catalog.ops}


def model_of(source):
    source = with_bundled_prose(source)
    return build_model(Catalog((source,)), [source]).ops[0]


def test_no_docstring_says_only_its_ops_name():
    classes = [getattr(opsmith.ops, x) for x in opsmith.ops.__all__ if x != "Ops"]
    assert len(classes) == 1626
    for op_class in classes:
        summary = " ".join(op_class.__doc__.split())
        assert f"The op `{op_class.OP_NAME}`" not in summary
        assert " ".join(op_class.create.__doc__.split()).startswith(summary)
    assert sum(">>> " in each.create.__doc__ for each in classes) >= 290


def test_a_docstring_does_not_repeat_the_signature():
    doc = inspect.getdoc(opsmith.ops.ResourceApplyAdagradDA.create)
    assert "Args" not in doc and "Default" not in doc
    assert "num_split: " in inspect.getdoc(opsmith.ops.Split.create)
    assert "At least 1." in " ".join(opsmith.ops.Split.create.__doc__.split())


def test_a_default_dtype_is_told_by_argument_and_only_if_it_is_news():
    assert "Literals" not in opsmith.ops.TopKV2.create.__doc__
    assert "Literals for `input` are float32" in opsmith.ops.MaxPool.create.__doc__


def test_a_function_on_tensors_lists_dtypes_and_has_no_example(stock):
    doc = function_doc(model_of(stock["BitwiseAnd"]))
    assert "T: int8, int16, int32, int64, uint8" in doc and ">>>" not in doc


def test_an_op_keeps_its_own_prose(stock):
    op_def = copy_of(stock["MatMul"].op_def)
    op_def.summary = "Our product."
    doc = create_doc(model_of(SourceOp(op_def, "ours")))
    assert doc == "Our product."


def test_an_example_goes_if_it_might_not_run(stock):
    source = stock["MatMul"]
    older = copy_of(source.op_def)
    del older.attr[1]
    renaming = ApiDef(attr=[ApiDef.Attr(name="transpose_b", rename_to="flip")])
    assert ">>>" in create_doc(model_of(source))
    for changed in replace(source, op_def=older), replace(source, api_def=renaming):
        assert ">>>" not in create_doc(model_of(changed))
        assert class_doc(model_of(changed)) == class_doc(model_of(source))


def test_renamed_arguments_are_renamed_in_the_prose():
    op_def = text_format.Parse(
        r"""name: "Mix" summary: "Mixes `a` into `b`, a little, by `lambda`."
        description: "`a[i] * x.a + b('a')` and to_zero.\n```\nf(a, to_zero)\n```"
        input_arg { name: "a" type: DT_FLOAT description: "Like `b`." }
        input_arg { name: "b" type: DT_FLOAT }
        input_arg { name: "to_zero" type: DT_FLOAT }
        attr { name: "lambda" type: "float" }""",
        OpDef(),
    )
    names = {"a": "b", "b": "a", "to_zero": "mask"}
    entries = [ApiDef.Arg(name=old, rename_to=new) for old, new in names.items()]
    model = model_of(SourceOp(op_def, "ours", api_def=ApiDef(in_arg=entries)))
    assert class_doc(model) == "Mixes `b` into `a`, a little, by `lambda_`."
    assert create_doc(model).split("\n\n")[1:] == [
        "`b[i] * x.a + b('a')` and mask.\n```\nf(a, to_zero)\n```",
        "Args:\n    b: Like `a`.",
    ]


def test_a_type_variable_is_named_by_its_dtypes_alone(catalog):
    ops = build_model(catalog, select(catalog).ops).ops
    names = name_type_variables(ops)
    for op in ops:
        assert name_type_variables([op]).items() <= names.items()
    assert not any(name.endswith("_") for name in names.values())
    named = {op.name: sorted(name_type_variables([op]).values()) for op in ops}
    assert named["Softmax"] == ["T_Float"]
    assert named["Exp"] == ["T_Float_Complex"]
    assert named["Shape"] == ["Out_type_Int32Or64_default_Int32", "T_Any"]
    assert named["L2Loss"] == named["Softmax"]
    assert named["LRN"] == ["T_Float_but_Float64"]
