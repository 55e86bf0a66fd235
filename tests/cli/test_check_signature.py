"""`check --signature` judges only what one signature and the init op need."""

import pytest
import tensorflow as tf

from opsmith.protos.function_names import all_nodes
from opsmith.protos.messages import SavedModel
from tests.support.cli import opsmith, opsmith_json
from tests.support.wild import wild_files


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    module, spec = tf.Module(), tf.TensorSpec((), name="x")
    module.w = tf.Variable(1.0)
    pairs = tf.lookup.KeyValueTensorInitializer(["a"], [2.0])
    module.table = tf.lookup.StaticHashTable(pairs, 0.0)
    functions = {"sine": lambda x: tf.sin(x) * module.w, "cosine": lambda x: tf.cos(x)}
    signatures = {
        name: tf.function(f, autograph=False).get_concrete_function(spec)
        for name, f in functions.items()
    }
    tf.saved_model.save(module, str(path := tmp_path_factory.mktemp("m")), signatures)
    return (path / "saved_model.pb").read_bytes()


def damaged(saved, folder, op_type, damage):
    """Writes the model with the nodes of one type changed, and gives their places."""
    model, places = SavedModel.FromString(saved), set()
    for function, node in all_nodes(model.meta_graphs[0].graph_def):
        if node.op == op_type:
            places.add((function, node.name))
            damage(node)
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())
    return places


def unknown(node):
    node.op = "Odd"


@pytest.mark.parametrize(
    ("op_type", "damage", "failing"),
    [
        ("Sin", unknown, ["sine"]),
        ("Cos", lambda node: node.input.append("absent"), ["cosine"]),
        ("VarHandleOp", lambda node: node.attr.pop("dtype"), ["sine"]),
        ("LookupTableImportV2", unknown, ["sine", "cosine"]),
        ("SaveV2", unknown, []),
    ],
)
def test_a_problem_counts_where_it_is_needed(saved, tmp_path, op_type, damage, failing):
    places = damaged(saved, tmp_path, op_type, damage)
    everything = opsmith_json("check", tmp_path, exit_code=1)["problems"]
    for name in "sine", "cosine":
        options = "check", tmp_path, "--signature", name
        problems = opsmith_json(*options, exit_code=int(name in failing))["problems"]
        assert all(problem in everything for problem in problems)
        assert {(x["function"], x["node"]) for x in problems} <= places


def test_a_wrong_name_gets_the_right_ones(saved, tmp_path):
    (tmp_path / "saved_model.pb").write_bytes(saved)
    error = opsmith("check", tmp_path, "--signature", "sin", exit_code=2).stderr
    assert "there is no signature 'sin'; the model has 'cosine', 'sine'" in error


def test_a_signature_that_names_no_node(saved, tmp_path):
    damaged(saved, tmp_path, "Placeholder", lambda x: setattr(x, "name", x.name + "2"))
    error = opsmith("check", tmp_path, "--signature", "sine", exit_code=2).stderr
    assert "signature 'sine' needs 'sine_x:0', which is not in the graph" in error


@pytest.mark.parametrize(("path", "facts"), wild_files("SavedModel"))
def test_an_outside_model(path, facts):
    for name in set(facts["signatures"]) - {"__saved_model_init_op"}:
        assert opsmith_json("check", path, "--signature", name)["ok"]
