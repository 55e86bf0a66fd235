import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opsmith.errors import FileError
from opsmith.generator.sources import read_sources
from opsmith.generator.sources.api_defs import read_api_defs
from opsmith.protos.messages import ApiDef
from tests.support.wild import wild_files

HEREDOC = """# note: <<NOT a heredoc
op {
  graph_op_name: "MatMul"
  summary: "shift: <<END"
  in_arg {
    name: "a"
    description: <<END
Say "é" \\n \\(x\\) # not a comment
ENDING is no end: <<END

END
  }
}
"""


def merged(folder, *layers, op="MatMul"):
    paths = []
    for number, layer in enumerate(layers):
        paths.append(folder / str(number))
        paths[-1].mkdir()
        text = f'op {{ graph_op_name: "{op}"\n{layer}\n}}'
        (paths[-1] / f"api_def_{op}.pbtxt").write_text(text)
        (paths[-1] / "BUILD").write_text("filegroup()")
    ops = read_sources([], api_defs=paths).ops
    return next(each.api_def for each in ops if each.op_def.name == op)


@pytest.mark.parametrize("start, newline", [(b"", "\n"), (codecs.BOM_UTF8, "\r\n")])
def test_a_heredoc_is_taken_as_it_stands(tmp_path, start, newline):
    path = tmp_path / "a.pbtxt"
    path.write_bytes(start + HEREDOC.replace("\n", newline).encode())
    (api_def,) = read_api_defs(path)
    assert api_def.summary == "shift: <<END"
    assert api_def.in_arg[0].description == (
        'Say "é" \\n \\(x\\) # not a comment\nENDING is no end: <<END\n'
    )


LETTERS = st.characters(codec="utf-8", exclude_categories=["Cc"])


@given(text=st.text(LETTERS | st.sampled_from("\n\t\\\"'u0x#")))
def test_any_text_survives_a_heredoc(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "heredoc.pbtxt"
    content = f'op {{\ngraph_op_name: "A"\nsummary: <<THE_END\n{text}\nTHE_END\n}}'
    path.write_bytes(content.encode())
    assert read_api_defs(path)[0].summary == text


def test_later_folders_override_earlier_ones_field_by_field(tmp_path):
    base = """summary: "One." description: "Body." visibility: HIDDEN
        endpoint { name: "A" } endpoint { name: "B" } arg_order: ["b", "a"]
        in_arg { name: "a" rename_to: "left" description: "Left." }"""
    own = """endpoint { name: "linalg.C" } description_prefix: "Before."
        description_suffix: "After." in_arg { name: "a" rename_to: "x" }"""
    assert merged(tmp_path, base, own) == ApiDef(
        graph_op_name="MatMul",
        summary="One.",
        description="Before.\nBody.\nAfter.",
        visibility=ApiDef.HIDDEN,
        endpoint=[{"name": "linalg.C"}],
        arg_order=["b", "a"],
        in_arg=[{"name": "a", "rename_to": "x", "description": "Left."}],
    )


def test_a_later_list_default_replaces_the_earlier(tmp_path):
    layer = 'attr {{ name: "squeeze_dims" default_value {{ list {{ i: {} }} }} }}'
    api_def = merged(tmp_path, layer.format(1), layer.format(2), op="Squeeze")
    assert api_def.attr[0].default_value.list.i == [2]


@pytest.mark.parametrize(
    "layer, cause",
    [
        (
            'in_arg { name: "c" }',
            "op MatMul: it has no input 'c'; its inputs are: a, b",
        ),
        ('out_arg { name: "a" }', "op MatMul: it has no output 'a'"),
        ('attr { name: "x" }', "op MatMul: it has no attr 'x'"),
        ('arg_order: ["a", "a"]', "op MatMul: arg_order must name each input once"),
        ("summary: <<END\ntext\n  END", "2: the text that <<END opens is never closed"),
        ("summary: <<END\n1\n2\nEND\nsumary: 'x'", "6: not a text ApiDefs"),
        ("} op {", "ApiDef number 2 has no graph_op_name"),
    ],
)
def test_a_bad_api_def_is_named_with_the_cause(tmp_path, layer, cause):
    with pytest.raises(FileError, match=f"api_def_MatMul.pbtxt: ?{cause}"):
        merged(tmp_path, layer)


def test_api_defs_of_absent_ops_are_reported(tmp_path):
    (tmp_path / "a.pbtxt").write_text('op { graph_op_name: "Absent" }')
    assert read_sources([], api_defs=[tmp_path]).unused_api_defs == ("Absent",)


def test_a_folder_with_none_points_to_its_folders(tmp_path):
    (tmp_path / "base").mkdir()
    with pytest.raises(FileError, match="no ApiDef files.*did you mean .*base"):
        read_sources([], api_defs=[tmp_path])


@pytest.mark.parametrize("path, facts", wild_files("ApiDefs"))
def test_outside_api_defs(path, facts):
    (api_def,) = (o.api_def for o in read_sources([], api_defs=[path]).ops if o.api_def)
    parts = [*api_def.in_arg, *api_def.out_arg, *api_def.attr]
    assert api_def.graph_op_name == facts["op"]
    assert api_def.visibility == getattr(ApiDef, facts["visibility"])
    assert [endpoint.name for endpoint in api_def.endpoint] == facts["endpoints"]
    assert {p.name: p.rename_to for p in parts if p.rename_to} == facts["renames"]
    assert api_def.summary == facts["summary"]
    assert len(api_def.description) == facts["description_chars"]
