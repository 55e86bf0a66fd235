"""Bindings made from an older release's registry, beside the bundled ones."""

import json

from opsmith.generator.sources import read_sources
from opsmith.protos.messages import OpList
from tests.support.child import run_python
from tests.support.cli import opsmith, opsmith_json

PROGRAM = """
    import old_ops, opsmith.ops
    from opsmith import Graph, Session

    for package, path in [(old_ops, "old.pb"), (opsmith.ops, "new.pb")]:
        graph = Graph(registry=package)
        y = package.Ops(graph).gather_nd([[1, 2], [3, 4]], [[1, 0]])
        graph.save(path)
        with Session(graph) as session:
            producer = graph.to_graph_def().versions.producer
            print(producer, sorted(y.op.node_def.attr), session.run(y))
"""


def test_graphs_have_the_attrs_and_the_version_of_their_release(tmp_path):
    ops = {op.op_def.name: op.op_def for op in read_sources([]).ops}
    op_list = OpList(op=[ops["Const"], ops["GatherNd"]])
    assert op_list.op[1].attr.pop().name == "bad_indices_policy"  # new in 2.17
    registry = tmp_path / "tf216"
    registry.mkdir()
    (registry / "ops.pbtxt").write_text(str(op_list))
    manifest = {"format": 1, "release": "2.16.2", "graph_def_version": 1766}
    (registry / "registry.json").write_text(json.dumps(manifest))
    opsmith("generate", "--registry", registry, "--out", tmp_path / "old_ops")

    assert run_python(PROGRAM, cwd=tmp_path).stdout.splitlines() == [
        "1766 ['Tindices', 'Tparams'] [3]",
        "2474 ['Tindices', 'Tparams', 'bad_indices_policy'] [3]",
    ]
    assert opsmith_json("check", tmp_path / "old.pb", "--registry", registry)["ok"]
    new = opsmith_json(
        "check", tmp_path / "new.pb", "--registry", registry, exit_code=1
    )
    assert [each["attr"] for each in new["problems"]] == ["bad_indices_policy"]
