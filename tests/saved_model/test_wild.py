import numpy as np
import pytest

from opsmith import Graph, SavedModel, Session
from opsmith.ops import Ops
from opsmith.protos.model_files import read_model
from tests.support.wild import wild_files
from tests.support.wild_runs import array_of, assert_expected, check_graph, check_runs


@pytest.mark.parametrize(("path", "facts"), wild_files("MetaGraphDef", "SavedModel"))
def test_a_meta_graph_round_trips_and_gives_its_values(path, facts, tmp_path):
    (original,) = read_model(path).meta_graphs
    graph = Graph.load(path)
    sizes = {key: len(graph.get_collection(key)) for key in graph.collection_keys}
    assert sizes == {key: size for key, (_, size) in facts["collections"].items()}
    graph.save(tmp_path / "copy.meta")
    assert Graph.load(tmp_path / "copy.meta").to_meta_graph_def() == original
    check_graph(graph, facts)

    twice = Graph()
    for _ in range(2):
        twice.import_meta_graph_def(original, prefix="in")
    assert all(len(twice.get_collection(key)) == 2 * sizes[key] for key in sizes)


@pytest.mark.parametrize(("path", "facts"), wild_files("MetaGraphDef"))
def test_a_checkpoint_beside_a_meta_graph_restores(path, facts):
    stored = facts.get("checkpoint_variables", {})
    assert bool(stored) == path.with_suffix(".index").exists()
    if stored:
        with Session(Graph.load(path)) as session:
            session.restore(path.with_suffix(""))
            check_runs(session, facts)


@pytest.mark.parametrize(("path", "facts"), wild_files("SavedModel"))
@pytest.mark.parametrize("prune", [False, True])
def test_a_saved_model_gives_its_values_before_and_after_export(
    path, facts, prune, tmp_path
):
    with SavedModel.load(path) as model:
        assert model.graph.to_meta_graph_def() == read_model(path).select()
        SavedModel.export(
            tmp_path, model.session, model.signatures, tags=model.tags, prune=prune
        )
    for folder in path, tmp_path:
        with SavedModel.load(folder, tags=facts["tags"]) as model:
            assert {*model.signatures} == {*facts["signatures"]} - {
                "__saved_model_init_op"
            }
            for name, value in facts["checkpoint_variables"].items():
                if prune and folder == tmp_path and name not in model.variables:
                    continue
                np.testing.assert_equal(
                    model.session.run(model.variables[name]), array_of(value)
                )
            for run in facts["runs"]:
                signature = model.signatures[run["signature"]]
                inputs = {
                    k: array_of(run["feeds"][x.name])
                    for k, x in signature.inputs.items()
                }
                (key,) = (
                    k for k, x in signature.outputs.items() if x.name == run["fetch"]
                )
                assert_expected(signature(**inputs)[key], run)


@pytest.mark.parametrize(("path", "facts"), wild_files("SavedModel"))
def test_applied_signatures_give_their_values_and_are_exported(path, facts, tmp_path):
    ops, applied = Ops(Graph()), {}
    with SavedModel.load(path) as model:
        for name, signature in model.signatures.items():
            inputs = {k: ops.placeholder(x.dtype) for k, x in signature.inputs.items()}
            applied[name] = inputs, signature.apply(ops, **inputs)
    with Session(ops.env) as session:
        SavedModel.export(tmp_path, session, applied, prune=True)
        with SavedModel.load(tmp_path) as again:
            for run in facts["runs"]:
                signature = model.signatures[name := run["signature"]]
                arrays = {
                    k: array_of(run["feeds"][x.name])
                    for k, x in signature.inputs.items()
                }
                (key,) = (
                    k for k, x in signature.outputs.items() if x.name == run["fetch"]
                )
                inputs, outputs = applied[name]
                feeds = {inputs[k]: x for k, x in arrays.items()}
                assert_expected(session.run(outputs[key], feeds), run)
                assert_expected(again.signatures[name](**arrays)[key], run)
