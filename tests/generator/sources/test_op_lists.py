import codecs
import json
import shutil

import pytest
from google.protobuf import text_format

from opsmith.errors import FileError
from opsmith.generator.sources import BUNDLED_REGISTRY, read_sources
from opsmith.generator.sources.catalog import MAX_OP_PARTS, MAX_OPS
from opsmith.protos.messages import GraphDef, MetaGraphDef, OpDef, OpList, SavedModel
from opsmith.protos.registry_folder import MAX_REGISTRY_BYTES
from tests.support.wild import wild_files

TEXT = """op {
  name: "Twice"
  input_arg { name: "x" type: DT_FLOAT }
  output_arg { name: "y" type: DT_FLOAT }
}
op { name: "NoOp" }
"""
OPS = text_format.Parse(TEXT, OpList())
GRAPH = text_format.Parse('node { name: "x" op: "NoOp" }', GraphDef())


def write(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def refusal(*paths):
    with pytest.raises(FileError) as caught:
        read_sources(paths)
    return str(caught.value)


def folder_with(folder, groups=None, **manifest):
    write(folder / "registry.json", json.dumps({"format": 1} | manifest))
    write(folder / "ops.pbtxt", TEXT)
    if groups is not None:
        write(folder / "groups.json", json.dumps(groups))
    return folder


def test_the_default_is_the_bundled_registry():
    catalog = read_sources([])
    names = [op.op_def.name for op in catalog.ops]
    assert names == sorted(set(names)) and len(names) == 1800
    assert (catalog.release, catalog.graph_def_version) == ("2.22.0", 2474)
    assert all((op.group is None) == (op.op_def.name[0] == "_") for op in catalog.ops)


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        OPS.SerializeToString(),
        codecs.BOM_UTF8 + TEXT.replace("\n", "\r\n").encode(),
        "# graph_op_name: is for ApiDefs\n\n" + TEXT,
        TEXT + TEXT,
    ],
)
@pytest.mark.parametrize("name", ["ops.pb", "ops.pbtxt", "ops.so"])
def test_content_decides_the_form(tmp_path, name, content):
    catalog = read_sources([write(tmp_path / name, content)])
    assert [op.op_def for op in catalog.ops] == [OPS.op[1], OPS.op[0]]
    assert [op.group for op in catalog.ops] == ["control_flow", None]
    assert catalog.release is None


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"", ": the file is empty"),
        ("# nothing\n", ": it defines no ops"),
        (TEXT[:60], ":3: not a text OpList"),
        (OPS.SerializeToString()[:-3], ": not a binary OpList: it is cut short"),
        ("op { is_stateful: true }", ": op number 1 has no name"),
        (TEXT.encode("utf-16"), ":1: not UTF-8 text"),
        (GRAPH.SerializeToString(), ": this is a GraphDef, not a registry"),
        (str(GRAPH), ": this is a GraphDef"),
        (MetaGraphDef(graph_def=GRAPH).SerializeToString(), ": this is a MetaGraphDef"),
        (str(SavedModel(meta_graphs=[{"graph_def": GRAPH}])), ": this is a SavedModel"),
        ('op { graph_op_name: "A" }', ": this is an ApiDef file"),
        ("version https://git-lfs.github.com/spec/v1\n", ": this is a Git LFS pointer"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, cause):
    path = write(tmp_path / "ops", content)
    assert refusal(path).startswith(f"{path}{cause}")


def test_paths_that_are_no_source(tmp_path):
    assert "No such file" in refusal(tmp_path / "missing")
    assert "has no registry.json" in refusal(tmp_path)
    write(tmp_path / "saved_model.pb", b"x")
    assert "this is a SavedModel" in refusal(tmp_path)


def test_two_different_ops_of_one_name(tmp_path):
    other = TEXT.replace("DT_FLOAT", "DT_INT32", 1)
    first, second = write(tmp_path / "a", TEXT), write(tmp_path / "b", other)
    assert refusal(first, second) == (
        f"{second}: op Twice: {first} already defines a different op of this name "
        "(they differ in input_arg)"
    )
    assert "this file already defines" in refusal(write(first, TEXT + other))


def test_copies_may_differ_in_prose_which_is_kept(tmp_path):
    path = write(tmp_path / "a", 'op { name: "NoOp" summary: "Rests." }')
    catalog = read_sources([BUNDLED_REGISTRY, path])
    (op,) = (op for op in catalog.ops if op.op_def.name == "NoOp")
    assert (op.op_def.summary, op.group) == ("Rests.", "control_flow")
    assert read_sources([path, BUNDLED_REGISTRY]).release == "2.22.0"


def test_limits(tmp_path):
    path = tmp_path / "ops"
    many = OpList(op=[OpDef(name=f"A{i}") for i in range(MAX_OPS + 1)])
    assert "limit of 20,000" in refusal(write(path, many.SerializeToString()))
    wide = OpList(op=[OpDef(name="A", attr=[{"name": "a"}] * (MAX_OP_PARTS + 1))])
    assert "op A: it has more inputs" in refusal(write(path, wide.SerializeToString()))
    with path.open("wb") as file:
        file.truncate(MAX_REGISTRY_BYTES + 1)
    assert "over the limit of 33,554,432 bytes" in refusal(path)


def test_a_folder_gives_versions_groups_and_libraries(tmp_path):
    folder_with(
        tmp_path,
        {"mine": ["Twice"]},
        release="2.0.1",
        graph_def_version=119,
        libraries={"../lib.so": ["Twice"]},
    )
    catalog = read_sources([tmp_path])
    assert (catalog.release, catalog.graph_def_version) == ("2.0.1", 119)
    assert [(op.group, op.library) for op in catalog.ops] == [
        (None, None),
        ("mine", tmp_path.resolve().parent / "lib.so"),
    ]


@pytest.mark.parametrize(
    "contents, cause",
    [
        ({"format": 2}, "reads format 1, not 2; upgrade opsmith"),
        ({"format": None}, 'it has no "format"'),
        ({"release": 2.16}, '"release" must be a string'),
        ({"graph_def_version": "9"}, '"graph_def_version" must be a whole number'),
        ({"libraries": {"a.so": "A"}}, '"libraries" must map'),
        ({"groups": {"../up": []}}, "must be named like a module"),
        ({"groups": {"a": "Twice"}}, "must be a list of op names"),
        ({"groups": {"a": ["X"], "b": ["X"]}}, "op X is in both 'a' and 'b'"),
        ({"groups": []}, "expected a JSON object"),
    ],
)
def test_a_bad_folder(tmp_path, contents, cause):
    assert cause in refusal(folder_with(tmp_path, **contents))


def test_an_edit_to_the_text_outranks_the_binary_copy(tmp_path):
    folder = shutil.copytree(BUNDLED_REGISTRY, tmp_path / "registry")
    write(folder / "ops.pbtxt", TEXT)
    assert [op.op_def.name for op in read_sources([folder]).ops] == ["NoOp", "Twice"]


@pytest.mark.parametrize("path, facts", wild_files("OpList"))
def test_outside_op_lists(path, facts):
    ops = read_sources([path]).ops
    assert len(ops) == facts["ops"]
    assert sum(bool(op.op_def.summary) for op in ops) == facts["with_summary"]
    ungrouped = {op.op_def.name for op in ops if op.group is None}
    assert ungrouped == set(facts["not_in_tf222"])
