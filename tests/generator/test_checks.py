"""An invalid OpDef or ApiDef is refused with its file, op and cause."""

import pytest

from opsmith.errors import FileError
from opsmith.generator.pipeline import generate
from tests.support.cli import opsmith
from tests.support.packages import catalog_of


def attr(kind, rest=""):
    return f'attr {{ name: "a" type: "{kind}" {rest} }}'


def arg(rest):
    return f'input_arg {{ name: "x" {rest} }}'


FAULTS = {
    attr("integer"): "attr 'a' has the unknown kind 'integer'; the kinds are string,",
    attr("list(list(int))"): "attr 'a' has the unknown kind 'list(list(int))'",
    attr("int") + attr("bool"): "more than one input or attr is named 'a'",
    attr("int", 'default_value { s: "1" }'): "default that is not of the kind int",
    attr("int", "default_value { }"): "default that is not of the kind int",
    attr("list(int)", "default_value { i: 1 }"): "is not of the kind list(int)",
    attr("list(int)", "default_value { list { f: 1 } }"): "not of the kind list(int)",
    attr(
        "string", 'default_value { s: "c" } allowed_values { list { s: "b" } }'
    ): "attr 'a' has a default that is outside its allowed values: b'c'",
    attr(
        "list(type)",
        "default_value { list { type: DT_BOOL } } "
        "allowed_values { list { type: DT_FLOAT } }",
    ): "outside its allowed values: 'bool'",
    attr("type", 'allowed_values { list { s: "b" } }'): "not of the kind list(type)",
    attr("int", "allowed_values { list { i: 1 } }"): "has allowed values, which",
    attr("float", "has_minimum: true"): "has a minimum, which",
    attr(
        "int", "has_minimum: true minimum: 2 default_value { i: 1 }"
    ): "is below its minimum of 2",
    attr(
        "list(int)", "has_minimum: true minimum: 1 default_value { list { } }"
    ): "is below its minimum of 1",
    attr("shape", "default_value { shape { dim { size: -2 } } }"): "a size below -1",
    attr("string", f'default_value {{ s: "{"x" * 10_001}" }}'): "the limit is 10,000",
    arg('type_attr: "T"'): "input 'x' names the attr 'T', which the op lacks",
    arg('type: DT_FLOAT number_attr: "N"'): "names the attr 'N', which the op lacks",
    arg('type_attr: "a"') + attr("int"): "needs the attr 'a' to be type, not int",
    arg(""): "input 'x' must have exactly one of type, type_attr and type_list_attr",
    arg('type: DT_FLOAT type_attr: "a"') + attr("type"): "must have exactly one of",
    arg('type_list_attr: "a" number_attr: "a"'): "has both a number_attr and a",
    arg("type: 77"): "has the dtype number 77, which this opsmith does not know",
    'output_arg { name: "a b" type: DT_FLOAT }': "output name 'a b' does not match",
    'output_arg { name: "a\\n" type: DT_FLOAT }': "name 'a\\n' does not match",
    f'attr {{ name: "{"a" * 201}" type: "int" }}': "201 characters; the limit is 200",
}


@pytest.mark.parametrize("body", FAULTS, ids=[text[:40] for text in FAULTS.values()])
def test_an_invalid_op_def_is_refused(tmp_path, body):
    with pytest.raises(FileError) as error:
        generate(catalog_of(tmp_path, f'op {{ name: "Bad" {body} }}'), tmp_path / "out")
    assert str(error.value).startswith(f"{tmp_path / 'ops.pb'}: op 'Bad': ")
    assert FAULTS[body] in str(error.value)
    assert [path.name for path in tmp_path.iterdir()] == ["ops.pb"]


@pytest.mark.parametrize("name", ["lower", "A.B", "../Up", "A\\nB", "Ünicode"])
def test_an_op_name_must_be_one_that_tensorflow_takes(tmp_path, name):
    (tmp_path / "ops.txt").write_text(f'op {{ name: "{name}" }}', encoding="utf-8")
    options = "--registry", tmp_path / "ops.txt", "--out", tmp_path / "out"
    assert "ops.txt" in opsmith("generate", *options, exit_code=2).stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "body, cause",
    [
        ('attr { name: "a" rename_to: "x=1" }', "the new name 'x=1' does not match"),
        ('endpoint { name: "../A" }', "the endpoint '../A' does not match"),
        (
            'attr { name: "a" default_value { b: true } }',
            "attr 'a' has a new default that is not of the kind int",
        ),
    ],
)
def test_an_invalid_api_def_is_refused(tmp_path, body, cause):
    ops = f'op {{ name: "Bad" {attr("int")} }}'
    catalog = catalog_of(tmp_path, ops, f'op {{ graph_op_name: "Bad" {body} }}')
    with pytest.raises(FileError) as error:
        generate(catalog, tmp_path / "out")
    assert f"api_def.pbtxt: op 'Bad': {cause}" in str(error.value)


def test_an_invalid_op_can_be_excluded(tmp_path):
    ops = f'op {{ name: "Bad" {attr("integer")} }} op {{ name: "Good" }}'
    report = generate(catalog_of(tmp_path, ops), tmp_path / "out", exclude=["Bad"])
    assert report.classes == 1
