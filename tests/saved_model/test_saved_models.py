import os
import shutil

import numpy as np
import pytest

from opsmith import (
    Float32,
    Function,
    Graph,
    Int64,
    OpsmithError,
    ResourceVariable,
    SavedModel,
    Session,
    String,
)
from opsmith.errors import FileError
from opsmith.files import drafts
from opsmith.ops import Ops
from opsmith.protos import messages
from tests.support import interruptions
from tests.support.child import run_python
from tests.support.models import RICH_INPUTS, RICH_OUTPUTS, as_lists, export_rich_model


def export_scale(path, factor, **options):
    ops = Ops(Graph())
    x = ops.placeholder(Float32, shape=[None], name="x")
    w = ResourceVariable.create(ops, 0.0, name="w")
    with Session(ops.env) as session:
        session.run(w.assign(ops, factor))
        SavedModel.export(path, session, {"scale": ({"x": x}, {"y": x * w})}, **options)
    return path


def factor_of(path):
    with SavedModel.load(path) as model:
        return model.signatures["scale"](x=[1])["y"].item()


def test_a_loaded_model_has_the_trained_weights_not_the_initial_ones(tmp_path):
    assert factor_of(export_scale(tmp_path / "model [1]", 7)) == 7


def test_a_table_is_filled_in_the_loaded_model(tmp_path):
    ops = Ops(Graph())
    init, key = ops.with_init_scope(), ops.placeholder(Int64)
    table = init.hash_table_v2(Int64, String)
    init.lookup_table_import_v2(table, np.array([0, 1]), ["r", "g"])
    colour = ops.lookup_table_find_v2(table, key, "?")
    SavedModel.export(tmp_path, Session(ops.env), {"f": ({"key": key}, {"c": colour})})
    found = SavedModel.load(tmp_path).signatures["f"](key=0)["c"]
    assert (type(found), found.shape, found.item()) == (np.ndarray, (), b"r")


def test_a_model_moves_with_its_assets_and_is_exported_over_itself(tmp_path):
    path = export_rich_model(tmp_path)
    for _ in range(3):
        with SavedModel.load(path) as model:
            assert (
                as_lists(model.signatures["serving_default"](**RICH_INPUTS))
                == RICH_OUTPUTS
            )
            size = len(model.graph.operations)
            SavedModel.export(path, model.session, model.signatures)
            assert len(model.graph.operations) == size
    assert sorted(os.listdir(path / "assets")) == ["words.txt", "words_1.txt"]
    assert os.listdir(tmp_path) == [path.name]


def test_an_init_op_that_waits_for_an_initialiser_does_not_rerun_it(tmp_path):
    ops = Ops(Graph())
    init, w = ops.with_init_scope(), ResourceVariable.create(ops, 1)
    table = init.hash_table_v2(Int64, Int64)
    after = init.with_control_dependencies([w.assign(init, 2)])
    after.lookup_table_import_v2(table, np.array([0]), np.array([5]))
    found = ops.lookup_table_find_v2(table, np.array(0), np.array(0))
    with Session(ops.env) as session:
        session.run(w.assign(ops, 3))
        SavedModel.export(tmp_path, session, {"f": ({}, {"w": w, "found": found})})
    assert SavedModel.load(tmp_path).signatures["f"]() == {"w": 3, "found": 5}


def test_an_init_op_that_sets_a_variable_and_fills_a_local_one(tmp_path):
    ops = Ops(Graph())
    w, local = ResourceVariable.create(ops, 1), ResourceVariable.create(ops, 0)
    ops.env.add_to_collection("local_variables", local)

    def both(inner):
        w.assign(inner, 2)
        local.assign(inner, 5)

    Function.trace(both, scope=ops)(ops.with_init_scope())
    with Session(ops.env) as session:
        session.run(w.assign(ops, 3))
        session.save(tmp_path / "weights")
        with pytest.raises(OpsmithError, match="split it in two"):
            SavedModel.export(tmp_path / "m", session, {"f": ({}, {"w": w})})
    with Session(ops.env) as session:
        session.restore(tmp_path / "weights")
        assert session.run([w, local]) == [3, 5]


def test_a_model_of_only_local_variables_starts_them_anew(tmp_path):
    ops = Ops(Graph())
    local = ResourceVariable.create(ops, 1)
    ops.env.add_to_collection("local_variables", local)
    with Session(ops.env) as session:
        session.run(local.assign(ops, 2))
        SavedModel.export(tmp_path, session, {"f": ({}, {"y": local})})
    assert SavedModel.load(tmp_path).signatures["f"]() == {"y": 1}


@pytest.mark.parametrize("in_function", [False, True])
@pytest.mark.parametrize("source", ["random", "variable", "file"])
def test_a_table_keeps_what_it_was_filled_with(tmp_path, source, in_function):
    ops, words = Ops(Graph()), tmp_path / "words"
    init, w = ops.with_init_scope(), ResourceVariable.create(ops, np.array([1]))
    table = init.hash_table_v2(Int64, Int64)
    words.write_text("7\n")

    def fill(scope):
        if source == "file":
            path = scope.string_join([str(tmp_path), "/words"])
            scope.initialize_table_from_text_file_v2(table, path, -1, 0)
        else:
            drawn = scope.random_uniform_int([1], np.int64(0), np.int64(2**62))
            values = w if source == "variable" else drawn
            scope.lookup_table_import_v2(table, np.array([0]), values)

    (Function.trace(fill, scope=ops) if in_function else fill)(init)
    y = ops.lookup_table_find_v2(table, np.array(0), np.array(-1))
    with Session(ops.env) as session:
        expected, _ = session.run([y, w.assign(ops, [2])])
        SavedModel.export(tmp_path / "m", session, {"f": ({}, {"y": y})})
    words.unlink()
    for _ in range(2):
        with SavedModel.load(tmp_path / "m") as model:
            assert model.signatures["f"]() == {"y": expected}
            SavedModel.export(tmp_path / "m", model.session, model.signatures)


def test_an_asset_that_has_changed_since_the_load_is_not_exported(tmp_path):
    model = SavedModel.load(path := export_rich_model(tmp_path))
    (path / "assets" / "words.txt").write_text("other")
    with pytest.raises(FileError, match="words.txt has changed"):
        SavedModel.export(tmp_path / "copy", model.session, model.signatures)


def test_an_asset_as_an_output_is_the_path_of_the_models_copy(tmp_path):
    (tmp_path / "note").write_text("hello")
    ops = Ops(Graph())
    path = ops.constant(str(tmp_path / "note"))
    signatures = {"f": ({}, {"path": path})}
    SavedModel.export(tmp_path / "m", Session(ops.env), signatures, assets=[path])
    found = SavedModel.load(tmp_path / "m").signatures["f"]()["path"]
    assert found.item() == bytes(tmp_path / "m" / "assets" / "note")


def test_the_tasks_of_a_cluster_are_not_exported(tmp_path):
    ops = Ops(Graph()).with_device("/job:localhost/task:0/cpu:0")
    w = ResourceVariable.create(ops, 1)
    SavedModel.export(tmp_path, Session(ops.env), {"f": ({}, {"w": w})})
    assert SavedModel.load(tmp_path).variables["Variable"].op.device == "/device:CPU:0"


def empty_table(ops):
    return ops.lookup_table_size_v2(ops.hash_table_v2(Int64, Int64, name="t"))


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        (
            lambda o, x: ({}, {"y": x + 1}),
            r"needs test_saved_models.py:\d+: Placeholder 'x'",
        ),
        (lambda o, x: ({"a": x, "b": x}, {"y": x}), "the same tensor"),
        (lambda o, x: ({"x": x}, {}), "no outputs"),
        (lambda o, x: {"x": x}, "a pair of dicts"),
        (lambda o, x: ({"x": x}, {"y": 3}), "not an operand"),
        (
            lambda o, x: ({}, {"y": Ops(Graph()).constant(1)}),
            "not in the session's graph",
        ),
        (
            lambda o, x: ({"v": ResourceVariable.create(o, 1)}, {"y": x}),
            "cannot be fed",
        ),
        (lambda o, x: ({}, {"y": ResourceVariable.create(o, 1).handle}), "resource"),
        (lambda o, x: ({}, {"y": empty_table(o)}), "'t': no init op fills this table"),
    ],
)
def test_a_bad_signature_is_refused_before_anything_is_written(
    tmp_path, signature, message
):
    path, ops = export_scale(tmp_path / "m", 2), Ops(Graph())
    x = ops.placeholder(Float32, name="x")
    with pytest.raises(OpsmithError, match=message):
        SavedModel.export(path, Session(ops.env), {"f": signature(ops, x)})
    assert factor_of(path) == 2 and os.listdir(tmp_path) == ["m"]


@pytest.mark.parametrize("can_exchange", [True, False])
def test_replacing_a_model_keeps_other_files(tmp_path, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(drafts, "exchange", lambda *_: False)
    path = export_rich_model(tmp_path)
    (path / "assets.extra").mkdir()
    for name in "README", "assets.extra/warm-up", "assets/mine", "fingerprint.pb":
        (path / name).write_text("kept")
    (tmp_path / "latest").symlink_to(path)
    export_scale(tmp_path / "latest", 3)
    assert factor_of(path) == 3 and len(os.listdir(tmp_path)) == 2
    assert sorted(str(x.relative_to(path)) for x in path.rglob("*") if x.is_file()) == [
        "README",
        "assets.extra/warm-up",
        "assets/mine",
        "saved_model.pb",
        "variables/variables.data-00000-of-00001",
        "variables/variables.index",
    ]


def test_copies_of_the_weights_and_what_links_lead_to_stay(tmp_path):
    path = export_scale(tmp_path / "m", 1)
    shutil.copy(path / "variables/variables.index", path / "variables/variables.index~")
    export_scale(path, 2)
    (path / "variables").rename(tmp_path / "weights")
    (path / "variables").symlink_to(tmp_path / "weights")
    assert factor_of(export_scale(path, 3)) == 3
    assert len(os.listdir(tmp_path / "weights")) == 3


def test_the_current_folder_is_not_swapped_away(tmp_path, monkeypatch):
    monkeypatch.chdir(export_scale(tmp_path, 1) / "variables")
    for path in "..", tmp_path:
        with pytest.raises(FileError, match="holds the current folder"):
            export_scale(path, 2)
    assert factor_of("..") == 1


def test_what_is_not_a_model_is_never_replaced(tmp_path):
    (tmp_path / "notes").write_text("mine")
    for path in tmp_path, tmp_path / "notes":
        with pytest.raises(FileError, match="in the way"):
            export_scale(path, 1)
    assert [x.read_text() for x in tmp_path.iterdir()] == ["mine"]


def test_tags(tmp_path):
    export_scale(tmp_path, 1, tags=["serve", "small"])
    assert SavedModel.load(tmp_path, tags=["small", "serve"]).tags == {"serve", "small"}
    with pytest.raises(OpsmithError, match=r"choose the tags \['serve', 'small'\]"):
        SavedModel.load(tmp_path, tags="serve")
    with pytest.raises(OpsmithError, match="one or more names"):
        export_scale(tmp_path, 1, tags=[])
    for tags in 3, [3, "serve"], [["serve"]]:
        with pytest.raises(OpsmithError, match="one or more names"):
            SavedModel.load(tmp_path, tags=tags)


def test_a_wrong_call_says_what_the_model_takes(tmp_path):
    model = SavedModel.load(export_scale(tmp_path, 1))
    scale = model.signatures["scale"]
    for call, message in [
        (lambda: scale(), "no value for 'x'"),
        (lambda: scale([1]), "by name"),
        (lambda: scale(x=[1], z=2), "no input 'z'"),
        (lambda: scale(x=["a"]), "cannot make float32"),
        (lambda: scale(x=[[1]]), r"has shape \(1, 1\)"),
    ]:
        with pytest.raises(
            OpsmithError, match=message + r".*takes x: float32 \(None,\)"
        ):
            call()
    with pytest.raises(KeyError, match="no signature 'other'; it has 'scale'"):
        model.signatures["other"]
    model.close()
    with pytest.raises(OpsmithError, match="closed"):
        scale(x=[1])


def cut(path):
    path.write_bytes(path.read_bytes()[:-3])


def spoil(path):
    path.write_bytes(bytes(len(path.read_bytes())))


def move_asset_outside(path):
    model = messages.SavedModel.FromString(path.read_bytes())
    model.meta_graphs[0].asset_file_def[0].filename = "../saved_model.pb"
    path.write_bytes(model.SerializeToString())


@pytest.mark.parametrize(
    ("name", "harm", "message"),
    [
        ("saved_model.pb", os.unlink, "has no saved_model.pb"),
        ("saved_model.pb", cut, "cut short"),
        ("saved_model.pb", move_asset_outside, "outside the model's folder"),
        ("variables", shutil.rmtree, "index is missing.* has 'assets/words.txt'"),
        ("variables/variables.index", cut, "cut short"),
        ("variables/variables.data-00000-of-00001", os.unlink, "has 'variables.index'"),
        ("variables/variables.data-00000-of-00001", cut, "cut short: it has"),
        (
            "variables/variables.data-00000-of-00001",
            spoil,
            "cannot restore the weights",
        ),
        ("assets/words.txt", os.unlink, "assets are 'words_1.txt'"),
    ],
)
def test_missing_and_damaged_files(tmp_path, name, harm, message):
    path = export_rich_model(tmp_path)
    harm(path / name)
    with pytest.raises(FileError, match=message):
        SavedModel.load(path)


def test_a_model_opens_without_tensorflow(tmp_path):
    program = """
        from opsmith import OpsmithError, SavedModel
        model = SavedModel.load(".")
        print(model.signatures["scale"], *model.variables)
        try:
            model.signatures["scale"](x=[1])
        except OpsmithError as error:
            print(type(error).__name__)
    """
    output = run_python(program, tensorflow=False, cwd=export_scale(tmp_path, 1)).stdout
    assert (
        output
        == "<Signature scale(x: float32 (None,)) -> y> w\nTensorFlowMissingError\n"
    )


SETUP = """
    import numpy as np
    from opsmith import Float32, Graph, ResourceVariable, SavedModel, Session
    from opsmith.ops import Ops
    ops = Ops(Graph())
    x = ops.placeholder(Float32)
    w = ResourceVariable.create(ops, ops.fill([50_000], 2.0), name="wide")
    signatures, session = {"scale": ({"x": x}, {"y": x * w[0]})}, Session(ops.env)
"""
EXPORT = "SavedModel.export('live/m', session, signatures)"


def test_one_version_is_whole_at_every_moment(tmp_path):
    export_scale(tmp_path / "live" / "m", 1)
    factors = [
        factor_of(x / "m") for x in interruptions.moments(tmp_path, SETUP, EXPORT)
    ]
    assert factors == sorted(factors) and set(factors) == {1, 2}


def test_the_next_export_clears_up_after_a_kill(tmp_path):
    path = export_scale(tmp_path / "live" / "m", 1)
    (path / "README").write_text("kept")
    interruptions.kill_at(tmp_path, SETUP, EXPORT, "os.link", 1)
    assert factor_of(path) == 1 and len(os.listdir(path.parent)) == 2
    assert factor_of(export_scale(path, 3)) == 3 and os.listdir(path.parent) == ["m"]


def test_a_full_disk_leaves_the_earlier_version(tmp_path):
    path = export_scale(tmp_path / "live" / "m", 1)
    error = interruptions.error_on_full_disk(tmp_path, SETUP, EXPORT, 100_000)
    assert "FileError: live/m: cannot write" in error
    assert factor_of(path) == 1 and os.listdir(path.parent) == ["m"]
