import json
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2

from opsmith.errors import FileError
from opsmith.generator.pull import pull_registry
from opsmith.generator.pull.stubs import render_stubs
from opsmith.generator.sources import BUNDLED_REGISTRY, read_sources
from opsmith.protos import messages
from opsmith.protos.op_defs import without_prose
from opsmith.protos.parsing import read_message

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
        assert (tmp_path / name).read_bytes() == (BUNDLED_REGISTRY / name).read_bytes()
    (tmp_path / "groups.json").write_text("{}")
    assert pull_registry(tmp_path)[1] == ["groups.json"]
    assert (tmp_path / "inferred_attrs.json").read_text() == "mine"


@pytest.mark.parametrize("name", [*FILES, "__init__.py"])
def test_a_file_of_the_users_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(FileError, match=str(tmp_path)):
        pull_registry(tmp_path)
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [(name, "{}")]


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
