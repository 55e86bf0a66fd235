"""Every command that takes `--tag` can choose the meta graph that has no tags."""

import pytest

from opsmith.protos.messages import SavedModel
from tests.support.cli import opsmith


@pytest.mark.parametrize(
    "command, out",
    [("check", None), ("inspect", None), ("draw", "m.dot"), ("decompile", "m.py")],
)
def test_an_empty_tag_chooses_the_graph_with_none(command, out, tmp_path):
    model = SavedModel(saved_model_schema_version=1)
    for tags, op in [(["train"], "Unheard"), ([], "NoOp")]:
        meta_graph = model.meta_graphs.add(meta_info_def={"tags": tags})
        meta_graph.graph_def.node.add(name=op, op=op)
    (tmp_path / "saved_model.pb").write_bytes(model.SerializeToString())
    arguments = [command, tmp_path, *(["--out", tmp_path / out] if out else [])]

    error = opsmith(*arguments, "--tag", "serve", exit_code=2).stderr
    assert """choose the tags ['train'] or []; --tag "" chooses []""" in error
    text = opsmith(*arguments, "--tag", "").stdout
    text = (tmp_path / out).read_text() if out else text
    assert "Unheard" not in text and ("NoOp" in text or "no problems" in text)
