import json
import re
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2

from opsmith.errors import FileError
from opsmith.generator import pull
from opsmith.generator.pull import pull_registry
from opsmith.generator.pull.stubs import render_stubs
from opsmith.generator.sources import BUNDLED_REGISTRY, read_sources
from opsmith.protos import messages
from opsmith.protos.op_defs import without_prose
from opsmith.protos.parsing import read_message
from opsmith.protos.registry_folder import digest_of

FILES = [
    "registry.json",
    "ops.pbtxt",
    "ops.pb",
    "groups.json",
    "raw_ops.json",
    "messages.pb",
]


def test_a_pull_gives_the_committed_bytes_and_touches_nothing_else(tmp_path):
    (tmp_path / "inferred_attrs.json").write_text("mine")
    assert pull_registry(tmp_path)[1] == FILES
    for name in FILES:
        pulled = (tmp_path / name).read_bytes()
        # A patch release has the same ops, so its manifest differs in one number.
        pulled = re.sub(rb'("release": "2\.22)\.\d+"', rb'\1.0"', pulled)
        assert pulled == (BUNDLED_REGISTRY / name).read_bytes()
    (tmp_path / "groups.json").write_text("{}")
    assert pull_registry(tmp_path)[1] == ["groups.json"]
    assert (tmp_path / "inferred_attrs.json").read_text() == "mine"


@pytest.mark.parametrize("name", [*FILES, "__init__.py"])
def test_a_file_of_the_users_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(FileError, match=str(tmp_path)):
        pull_registry(tmp_path)
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [(name, "{}")]


OWN_OPS = b'op { name: "Mine" }\n'


def write_older_pull(folder):
    binary = messages.OpList(op=[{"name": "Mine"}]).SerializeToString()
    manifest = {"format": 1, "digest": digest_of(OWN_OPS, binary)}
    (folder / "registry.json").write_text(json.dumps(manifest))
    (folder / "ops.pbtxt").write_bytes(OWN_OPS)
    (folder / "ops.pb").write_bytes(binary)


@pytest.fixture
def quick_pull(monkeypatch):
    """Skips the wheel, whose files are the bundled ones."""
    files = {name: (BUNDLED_REGISTRY / name).read_bytes() for name in FILES}
    monkeypatch.setattr(pull, "probe_wheel", lambda: None)
    monkeypatch.setattr(pull, "render_registry", lambda wheel: files)
    return files


@pytest.mark.parametrize("was_pulled", [False, True])
def test_ops_written_by_hand_are_never_replaced(tmp_path, quick_pull, was_pulled):
    (tmp_path / "registry.json").write_text('{"format": 1}')
    if was_pulled:
        write_older_pull(tmp_path)
    (tmp_path / "ops.pbtxt").write_bytes(OWN_OPS + b"# edited\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(FileError, match=r"ops\.pbtxt: opsmith did not write this"):
        pull_registry(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("is_new", [False, True])
@pytest.mark.parametrize("last", FILES)
def test_an_interrupted_pull_can_be_repeated(
    tmp_path, monkeypatch, quick_pull, is_new, last
):
    def write(contents):
        ((path, data),) = contents.items()
        path.write_bytes(data)
        if path.name == last:
            raise KeyboardInterrupt

    if not is_new:
        write_older_pull(tmp_path)
    monkeypatch.setattr(pull, "write_atomically", write)
    with pytest.raises(KeyboardInterrupt):
        pull_registry(tmp_path)
    pull_registry(tmp_path)
    assert {p.name: p.read_bytes() for p in tmp_path.iterdir()} == quick_pull


def test_the_text_and_the_binary_form_agree():
    text = read_message(BUNDLED_REGISTRY / "ops.pbtxt", messages.OpList)
    assert text == read_message(BUNDLED_REGISTRY / "ops.pb", messages.OpList)


def test_the_registry_holds_facts_only():
    ops = {op.op_def.name: op.op_def for op in read_sources([]).ops}
    for op in ops.values():
        facts = without_prose(op)
        if successor := op.deprecation.explanation:
            assert successor in ops
            facts.deprecation.explanation = successor
        assert op == facts
    assert ops["TopK"].deprecation.explanation == "TopKV2"


def test_groups_are_tensorflows_own_where_it_has_one():
    groups = json.loads((BUNDLED_REGISTRY / "groups.json").read_text())
    assert "MatMul" in groups["math"] and "Conv2D" in groups["nn"]
    assert "TPUCompile" in groups["tpu"] and groups["misc"] == ["Fact"]


def test_the_descriptors_are_those_of_tensorflows_classes():
    from tensorflow.core.protobuf import config_pb2, saved_model_pb2

    ours = read_message(
        BUNDLED_REGISTRY / "messages.pb", descriptor_pb2.FileDescriptorSet
    )
    for theirs in (config_pb2.DESCRIPTOR, saved_model_pb2.DESCRIPTOR):
        file = descriptor_pb2.FileDescriptorProto.FromString(theirs.serialized_pb)
        assert file in ours.file


def test_raw_ops_are_those_of_tensorflow():
    import tensorflow as tf

    ops = read_sources([]).ops
    assert all(op.in_raw_ops == hasattr(tf.raw_ops, op.op_def.name) for op in ops)


def test_the_stubs_are_current():
    assert Path(messages.__file__ + "i").read_text() == render_stubs()
