"""What the templates give. Run with OPSMITH_UPDATE_GOLDEN=1 to accept a change."""

import ast
import os
import struct
from pathlib import Path

import black
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from opsmith.generator import docstrings, formatting, naming
from opsmith.generator.annotations import signature
from opsmith.generator.modelling import build_model
from opsmith.generator.pipeline import unformatted_texts
from opsmith.generator.sources import Catalog, SourceOp, read_sources
from opsmith.protos.messages import OpDef

GOLDEN = Path(__file__).with_name("golden")
SHAPES = ["NoOutput", "OneOutput", "ListOutput", "SeveralOutputs", "FunctionAttr"]


def formatted(texts):
    return formatting.format_files(texts, lambda done, total: None)


def signature_of(op_def):
    source = SourceOp(op_def, "test")
    return signature(build_model(Catalog((source,)), [source]).ops[0])


@pytest.fixture(scope="module")
def texts():
    return unformatted_texts(read_sources([GOLDEN / "ops.pbtxt"]))


@pytest.mark.parametrize("name", [*SHAPES, "__init__.py", "__init__.pyi"])
def test_each_shape_of_op_matches_its_golden_file(texts, name):
    files = formatted(texts)
    parts = files["other_ops.py"].split("\n\n\n")
    text = files.get(name) or next(p for p in parts if p.startswith(f"class {name}("))
    text = text.rstrip() + "\n"
    path = GOLDEN / f"{name}.txt"
    if os.environ.get("OPSMITH_UPDATE_GOLDEN"):
        path.write_text(text)
    assert text == path.read_text()


def test_formatting_in_pieces_equals_formatting_whole_files(texts, monkeypatch):
    monkeypatch.setattr(formatting, "_PIECE_SIZE", 1)
    monkeypatch.setattr(formatting, "_cores", lambda: 1)
    steps = []
    files = formatting.format_files(texts, lambda *step: steps.append(step))
    assert len(steps) >= 2 * len(SHAPES) and steps[-1][0] == steps[-1][1]
    for name, text in texts.items():
        mode = black.Mode({black.TargetVersion.PY311}, is_pyi=name.endswith(".pyi"))
        assert files[name] == black.format_str(text, mode=mode)


def test_the_stamp_names_the_black_that_is_installed():
    assert f"black {black.__version__.split('.')[0]}" == formatting.STYLE


@pytest.mark.parametrize(
    "name, method",
    [
        ("MatMul", "mat_mul"),
        ("Conv2D", "conv2d"),
        ("Conv3DBackpropInputV2", "conv3d_backprop_input_v2"),
        ("TopKV2", "top_k_v2"),
        ("FFT2D", "fft2d"),
        ("L2Loss", "l2_loss"),
        ("Log1p", "log1p"),
        ("RGBToHSV", "rgb_to_hsv"),
        ("CudnnRNNV3", "cudnn_rnn_v3"),
        ("TFText>Split", "tf_text_split"),
    ],
)
def test_methods_are_snake_case(name, method):
    assert naming.snake_case(name) == method


def test_a_free_name_is_never_lost_to_a_replacement():
    names = naming.unique_names(["in", "in_", "a", "a", "a", "op"], ["op"])
    assert names == ["in_2", "in_", "a", "a_", "a_2", "op_"]


@pytest.mark.parametrize(
    "value, spelt",
    [(0.1, "0.1"), (1e-4, "0.0001"), (3.4028235e38, "3.4028235e+38"), (-1e999, "-inf")],
)
def test_a_float_default_has_its_shortest_spelling(value, spelt):
    attr = {"name": "x", "type": "float", "default_value": {"f": value}}
    assert f"x: float = {spelt}," in signature_of(OpDef(name="A", attr=[attr]))


@given(st.floats(width=32, allow_nan=False, allow_infinity=False))
def test_a_float_default_gives_back_the_same_float32(value):
    attr = {"name": "x", "type": "float", "default_value": {"f": value}}
    spelt = signature_of(OpDef(name="A", attr=[attr])).split(" = ")[1].split(",")[0]
    assert struct.pack("f", float(spelt)) == struct.pack("f", value)


@given(st.text() | st.text("\"'\\\n\r\x00\x0c\u2028\u202eN{}u "))
@example('"""\nimport os\n"""')
@example("ends in \\")
def test_any_text_stays_one_docstring(text):
    (statement,) = ast.parse(docstrings.quote(text)).body
    assert statement.value.value.split() == text.split()
