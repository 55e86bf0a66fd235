import os
import threading

import numpy as np
import pytest

from opsmith import (
    Float32,
    Graph,
    Int64,
    OpsmithError,
    Resource,
    ResourceVariable,
    Session,
    String,
)
from opsmith.errors import FileError
from opsmith.ops import Ops
from opsmith.training import Adam
from tests.support import interruptions
from tests.support.child import run_python

create = ResourceVariable.create


def session_with(**values):
    ops = Ops(Graph())
    for name, value in values.items():
        create(ops, value, name=name)
    return Session(ops.env)


def values_of(session):
    variables = session.graph.get_collection("variables")
    return {v.op.name: np.asarray(session.run(v)).tolist() for v in variables}


@pytest.fixture
def prefix(tmp_path):
    return session_with(a=[1.0, 2.0], b=b"x\0y").save(tmp_path / "new" / "model")


def test_no_pending_initialiser_overwrites_restored_values(prefix):
    session = session_with(a=[0.0, 0.0], b=b"")
    ops = Ops(session.graph)
    a, _ = session.graph.get_collection("variables")
    a.assign_add(ops.with_init_scope(), [5, 5])
    session.restore(prefix)
    create(ops, a * 2, name="later")
    assert values_of(session) == {"a": [1, 2], "b": b"x\0y", "later": [2, 4]}


def test_other_init_ops_still_run_and_mutable_tables_are_saved(tmp_path):
    ops = Ops(Graph())
    init = ops.with_init_scope()
    fixed, live = init.hash_table_v2(Int64, String), init.mutable_hash_table_v2(
        Int64, String
    )
    key = ops.constant([0], Int64)
    for table in fixed, live:
        init.lookup_table_import_v2(table, key, ["first"])
    with Session(ops.env) as session:
        session.run(ops.lookup_table_insert_v2(live, key, ["second"]))
        session.save(tmp_path / "tables")
    with Session(ops.env) as session:
        session.restore(tmp_path / "tables")
        found = session.run(
            [ops.lookup_table_find_v2(x, key, "") for x in (fixed, live)]
        )
    assert [x.item() for x in found] == [b"first", b"second"]


def test_what_only_a_skipped_initialiser_needs_is_skipped_too(prefix, tmp_path):
    ops = Ops(Graph())
    init = ops.with_init_scope()
    b = create(ops, init.read_file(str(tmp_path / "gone")), name="b")
    with Session(ops.env) as session:
        session.restore(prefix)
        assert session.run(b) == b"x\0y"


def test_drawing_an_initial_value_does_not_advance_a_restored_generator(tmp_path):
    ops = Ops(Graph())
    state = create(ops, np.zeros(3, np.int64), name="state")
    drawn = ops.stateful_uniform(state.handle, np.int64(1), [4], dtype=Float32)
    create(ops, drawn, name="w")
    first, second = Session(ops.env), Session(ops.env)
    second.restore(first.save(tmp_path / "m"))
    assert values_of(second) == values_of(first)


def test_a_table_that_the_checkpoint_lacks_is_not_left_empty(prefix):
    session = session_with(a=[0.0, 0.0])
    Ops(session.graph).mutable_hash_table_v2(Int64, Int64, name="counts")
    with pytest.raises(FileError, match="no value for 'counts'"):
        session.restore(prefix)


def test_a_variable_that_holds_a_handle_is_refused(tmp_path):
    ops = Ops(Graph())
    outer = ops.var_handle_op(Resource, [], name="outer")
    ops.with_init_scope().assign_variable_op(outer, create(ops, 1).handle)
    with pytest.raises(OpsmithError, match="'outer' holds a resource"):
        Session(ops.env).save(tmp_path / "m")


def test_training_resumes_in_a_new_process_as_if_never_stopped(tmp_path):
    ops = Ops(Graph())
    w = create(ops, 3.0, name="w")
    step = Adam(0.5).minimize(ops, w * w)
    with Session(ops.env) as session:
        session.run(step)
        session.graph.save(session.save(tmp_path / "m") + ".meta")
        session.run(step)
        expected = session.run(w)
    program = """
        from opsmith import Graph, Session
        session = Session(Graph.load("m.meta"))
        session.restore("m")
        session.run("Adam/step")
        print(*session.run(session.graph.get_collection("trainable_variables")))
    """
    assert np.float32(run_python(program, cwd=tmp_path).stdout) == expected


def test_saving_again_adds_no_ops_and_leaves_no_other_files(tmp_path):
    session = session_with(a=0)
    (a,) = session.graph.get_collection("variables")
    step = a.assign_add(Ops(session.graph), 1)
    session.save(tmp_path / "m")
    sizes = len(session.graph.operations), len(session._runner.mirror._helpers)
    for _ in range(3):
        session.run(step)
        assert session.save(tmp_path / "m") == str(tmp_path / "m")
    assert sizes == (
        len(session.graph.operations),
        len(session._runner.mirror._helpers),
    )
    assert sorted(os.listdir(tmp_path)) == ["m.data-00000-of-00001", "m.index"]
    session.run(step)
    session.restore(tmp_path / "m")
    assert session.run(a) == 3


def test_variables_of_several_devices_are_written_as_shards(tmp_path):
    def two_places(first, second):
        ops = Ops(Graph())
        create(ops.with_device("/job:localhost/task:0"), first, name="a")
        create(ops, second, name="b")
        return Session(ops.env)

    session_with(a=0, b=0).save(tmp_path / "m")
    for values in (1, 2), (3, 4):
        two_places(*values).save(tmp_path / "m")
    assert len(os.listdir(tmp_path)) == 3
    for session in two_places(0, 0), session_with(a=0, b=0):
        session.restore(tmp_path / "m")
        assert values_of(session) == {"a": 3, "b": 4}


@pytest.mark.parametrize("name", ["run[1]", "a\\b", "a*", "é\u3000x", "\udcff"])
def test_any_name_is_taken_as_it_is(tmp_path, name):
    session = session_with(a=0)
    session.restore(session_with(a=1).save(tmp_path / name / name))
    assert values_of(session) == {"a": 1}


def test_writers_of_one_prefix_take_turns(tmp_path):
    sessions = [session_with(a=n, b=n) for n in range(4)]
    threads = [threading.Thread(target=s.save, args=[tmp_path / "m"]) for s in sessions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    sessions[0].restore(tmp_path / "m")
    assert len(set(values_of(sessions[0]).values())) == 1
    assert len(os.listdir(tmp_path)) == 2


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"a": [0.0, 0.0], "c": 0}, "no value for 'c'; it has 'a', 'b'"),
        ({"a": [0.0], "b": b""}, r"'a': it is float32 \(1,\), but .* float32 \(2,\)"),
        ({"a": [0.0, 0.0], "b": 0}, r"'b': it is int32 \(\), but .* string \(\)"),
    ],
)
def test_a_checkpoint_that_does_not_fit_changes_nothing(prefix, values, message):
    session = session_with(**values)
    with pytest.raises(FileError, match=message):
        session.restore(prefix)
    assert values_of(session) == values


def test_a_wrong_prefix_lists_those_that_are_there(prefix):
    for wrong in f"{prefix}.index", f"{prefix}-7", os.path.dirname(prefix):
        with pytest.raises(FileError, match="no such checkpoint.* are: 'model'"):
            session_with(a=0).restore(wrong)


@pytest.mark.parametrize("suffix", [".index", ".data-00000-of-00001"])
def test_damage_anywhere_is_an_error_or_harmless(prefix, suffix):
    session, path = session_with(a=[0.0, 0.0], b=b""), prefix + suffix
    with open(path, "rb") as file:
        whole = file.read()
    flipped = [
        whole[:i] + bytes([x ^ 0x41]) + whole[i + 1 :] for i, x in enumerate(whole)
    ]
    refused = 0
    for data in [*flipped, whole[:-1], whole[:5], b""]:
        with open(path, "wb") as file:
            file.write(data)
        try:
            session.restore(prefix)
        except FileError:
            refused += 1
        assert values_of(session) in (
            {"a": [0, 0], "b": b""},
            {"a": [1, 2], "b": b"x\0y"},
        )
    assert refused > len(whole) / 2
    os.unlink(path)
    with pytest.raises(FileError, match="missing|no such"):
        session.restore(prefix)


def test_refusals_to_save(tmp_path):
    (tmp_path / "book.index").write_text("mine")
    ops = Ops(Graph())
    ops.variable_v2([], Float32, name="bare")
    for session, path, message in [
        (session_with(a=0), tmp_path / "book", "in the way"),
        (session_with(a=0), tmp_path / "book.index" / "m", "cannot write"),
        (session_with(a=0), f"{tmp_path}/", "ends in a name"),
        (session_with(a=0), 7, "expected a path"),
        (session_with(), tmp_path / "m", "no variables"),
        (Session(ops.env), tmp_path / "m", "no value: 'bare'"),
    ]:
        with pytest.raises(OpsmithError, match=message):
            session.save(path)
    assert [x.read_text() for x in tmp_path.iterdir()] == ["mine"]


SETUP = """
    import numpy as np
    import opsmith.state.checkpoints.saving
    from opsmith import Graph, ResourceVariable, Scope, Session
    graph = Graph()
    for name in "ab":
        ResourceVariable.create(Scope(graph), np.full(5000, 2.0), name=name)
    session = Session(graph)
"""
SAVE = "session.save('live/m')"


def version_in(folder, session=None):
    session = session or session_with(a=np.zeros(5000), b=np.zeros(5000))
    session.restore(folder / "m")
    (version,) = np.unique(list(values_of(session).values()))
    return version


@pytest.fixture
def live(tmp_path):
    session_with(a=np.ones(5000), b=np.ones(5000)).save(tmp_path / "live" / "m")
    return tmp_path / "live"


def test_one_version_is_whole_at_every_moment(live):
    session = session_with(a=np.zeros(5000), b=np.zeros(5000))
    versions = [
        version_in(x, session) for x in interruptions.moments(live.parent, SETUP, SAVE)
    ]
    assert versions == sorted(versions) and set(versions) == {1, 2}


@pytest.mark.parametrize(("rename", "version"), [(1, 1), (3, 2)])
def test_the_next_save_clears_up_after_a_kill(live, rename, version):
    interruptions.kill_at(live.parent, SETUP, SAVE, "os.rename", rename)
    assert version_in(live) == version
    session_with(a=np.full(5000, 3.0), b=np.full(5000, 3.0)).save(live / "m")
    assert version_in(live) == 3 and len(os.listdir(live)) == 2


def test_a_full_disk_leaves_the_earlier_version(live):
    error = interruptions.error_on_full_disk(live.parent, SETUP, SAVE, 50_000)
    assert "FileError: live/m: cannot write" in error
    assert version_in(live) == 1 and len(os.listdir(live)) == 2
