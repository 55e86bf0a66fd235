import codecs
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opsmith.errors import FileError, OpsmithLookupError
from opsmith.protos.messages import GraphDef, MetaGraphDef, OpList, SavedModel
from opsmith.protos.model_files import read_model
from tests.support.wild import wild_files

NODE = {"name": "x", "op": "NoOp"}
LIBRARY = {"function": [{"signature": {"name": "f"}, "node_def": [NODE]}]}
GRAPHS = [
    GraphDef(node=[NODE]),
    GraphDef(node=[NODE], library=LIBRARY, versions={"producer": 27}),
    GraphDef(library=LIBRARY),
    GraphDef(versions={"producer": 2474}),
    GraphDef(library={}, versions={"producer": 2474}),
]
INFOS = [None, {"tags": ["serve"]}, {"stripped_op_list": {"op": [{"name": "NoOp"}]}}]


def every_model():
    for graph in GRAPHS:
        yield graph, graph
    for graph, info in itertools.product(GRAPHS, INFOS):
        meta = MetaGraphDef(graph_def=graph, meta_info_def=info)
        yield meta, graph
        for version in (0, 1):
            model = SavedModel(saved_model_schema_version=version, meta_graphs=[meta])
            yield model, graph


def read(folder, data):
    (folder / "model").write_bytes(data)
    return read_model(folder / "model")


@pytest.mark.parametrize(
    "encode",
    [
        lambda message: message.SerializeToString(),
        lambda message: str(message).encode(),
        lambda message: codecs.BOM_UTF8
        + f"# node\n\n{message}".replace("\n", "\r\n").encode(),
    ],
)
def test_each_kind_is_told_from_the_others(tmp_path, encode):
    for message, graph in every_model():
        model = read(tmp_path, encode(message))
        assert model.kind == type(message).__name__, message
        assert model.select().graph_def == graph


def test_unknown_fields_are_kept(tmp_path):
    data = GRAPHS[0].SerializeToString() + b"\xf8\x07\x01"
    assert read(tmp_path, data).select().graph_def.SerializeToString() == data


def test_a_meta_graph_is_chosen_by_its_tags(tmp_path):
    metas = [
        MetaGraphDef(graph_def=GRAPHS[0], meta_info_def={"tags": tags})
        for tags in (["serve"], ["serve", "gpu"])
    ]
    (tmp_path / "saved_model.pbtxt").write_text(str(SavedModel(meta_graphs=metas)))
    model = read_model(tmp_path)
    assert model.select("serve") == metas[0]
    assert model.select(["gpu", "serve"]) == metas[1]
    choices = r"choose the tags \['serve'\] or \['gpu', 'serve'\]"
    with pytest.raises(OpsmithLookupError, match=f"2 meta graphs; {choices}"):
        model.select(None)
    with pytest.raises(OpsmithLookupError, match=rf"tags \['gpu'\]; {choices}"):
        model.select(["gpu"])


@pytest.mark.parametrize(
    "data, cause",
    [
        (b"", "the file is empty"),
        (GRAPHS[1].SerializeToString()[:-1], "it is cut short"),
        (b'node {\n name: "x"\n opp: "A" }', "model:3: not a text GraphDef"),
        (b'\nnodes { name: "x" }', "model:2: not a text GraphDef"),
        (b'meta_info_def { tags: "a" }', "this MetaGraphDef holds no graph"),
        (b'op { name: "A" }', "this is an OpList"),
        (
            OpList(
                op=[{"name": "A", "input_arg": [{"name": "x"}]}]
            ).SerializeToString(),
            "this is an OpList",
        ),
        (b"\x89HDF\r\n\x1a\n", "this is an HDF5 file"),
        (b"\x1c\0\0\0TFL3", "this is a TensorFlow Lite model"),
    ],
)
def test_what_is_no_model_is_named(tmp_path, data, cause):
    with pytest.raises(FileError, match=cause):
        read(tmp_path, data)


def test_a_folder_of_versions_points_to_the_model(tmp_path):
    (tmp_path / "00123").mkdir()
    (tmp_path / "00123" / "saved_model.pb").touch()
    with pytest.raises(FileError, match="no saved_model.pb; did you mean .*00123"):
        read_model(tmp_path)


@given(cut=st.integers(0, 60), junk=st.binary(max_size=8))
def test_damage_gives_a_model_or_our_error(tmp_path_factory, cut, junk):
    data = MetaGraphDef(graph_def=GRAPHS[1]).SerializeToString()
    folder = tmp_path_factory.getbasetemp()
    try:
        assert read(folder, data[:cut] + junk + data[cut + 1 :]).meta_graphs
    except FileError as error:
        assert str(error).startswith(str(folder / "model"))


@pytest.mark.parametrize(
    "path, facts", wild_files("GraphDef", "MetaGraphDef", "SavedModel")
)
def test_outside_models(path, facts):
    model = read_model(path)
    assert model.kind == facts["kind"]
    assert len(model.meta_graphs[0].graph_def.node) == facts["nodes"]
