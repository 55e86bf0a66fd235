"""Each error about models, variables and training that says what to do is right."""

import os

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf.wrappers_pb2 import StringValue

from opsmith import (
    Eager,
    Float32,
    Function,
    GradientTape,
    Graph,
    OpsmithError,
    ResourceVariable,
    SavedModel,
    Session,
    gradients,
    register_gradient,
    register_proto_function,
    while_loop,
)
from opsmith.autodiff import registry
from opsmith.graphs import collections
from opsmith.ops import Neg, Ops, Unique
from opsmith.training import Adam

v1 = tf.compat.v1
create = ResourceVariable.create


def refused(advice):
    return pytest.raises(OpsmithError, match=advice)


def export(path, session, y, **options):
    SavedModel.export(path, session, {"f": ({}, {"y": y})}, **options)
    return SavedModel.load(path).signatures["f"]()["y"]


def test_use_graph_load(ops, graph, tmp_path):
    ops.constant(1, name="one")
    graph.save(path := tmp_path / "g.pb")
    with refused("use Graph.load"):
        SavedModel.load(path)
    assert Session(Graph.load(path)).run("one") == 1


def test_split_an_init_op_in_two(tmp_path):
    def exported(groups):
        ops = Ops(Graph())
        w, local = create(ops, 1), create(ops, 0)
        ops.env.add_to_collection("local_variables", local)
        for group in groups(w, local):

            def set_all(inner, group=group):
                for variable in group:
                    variable.assign(inner, 5)

            Function.trace(lambda inner: set_all(inner), scope=ops)(
                ops.with_init_scope()
            )
        with Session(ops.env) as session:
            session.run(w.assign(ops, 3))
            return export(tmp_path, session, w * local)

    with refused("split it in two"):
        exported(lambda w, local: [[w, local]])
    assert exported(lambda w, local: [[w], [local]]) == 15


def test_give_an_init_op_and_a_signature_their_own_reader(tmp_path):
    (tmp_path / "note").write_text("hello")

    def exported(is_shared):
        ops = Ops(Graph())
        init, path = ops.with_init_scope(), ops.constant(str(tmp_path / "note"))
        text = ops.read_file(path)
        local = create(ops, b"")
        ops.env.add_to_collection("local_variables", local)
        local.assign(init, text if is_shared else ops.read_file(path))
        return export(tmp_path / "m", Session(ops.env), text + local, assets=[path])

    with refused("give each an op of its own"):
        exported(is_shared=True)
    assert exported(is_shared=False) == b"hellohello"


def test_export_to_a_folder_of_its_own_or_from_outside(ops, tmp_path, monkeypatch):
    session, one = Session(ops.env), ops.constant(1)
    export(tmp_path / "m", session, one)
    monkeypatch.chdir(tmp_path / "m")
    with refused("a folder of its own, or from outside it"):
        export(".", session, one)
    assert export("own", session, one) == 1
    monkeypatch.chdir(tmp_path)
    assert export("m", session, one) == 1


def test_give_each_input_by_name(ops, tmp_path):
    x = ops.placeholder(Float32)
    SavedModel.export(tmp_path, Session(ops.env), {"f": ({"x": x}, {"y": -x})})
    call = SavedModel.load(tmp_path).signatures["f"]
    with refused("give each input by name; it takes x"):
        call(1.0)
    assert call(x=1.0)["y"] == -1


def test_the_prefixes_that_errors_offer(ops, tmp_path):
    create(ops, 1)
    session = Session(ops.env)
    with refused("as in") as error:
        session.save(f"{tmp_path}/")
    prefix = session.save(str(error.value).rpartition("as in ")[2])
    with refused(f"the prefixes in {tmp_path} are: 'model'"):
        session.restore(tmp_path)
    session.restore(tmp_path / "model")
    # These take every count of shards that a safe replacement could use.
    for count in range(2, 128):
        open(f"{prefix}.data-00000-of-{count:05}", "x").close()
    with refused("save under a new prefix"):
        session.save(prefix)
    assert os.path.exists(session.save(f"{prefix}2") + ".index")


def test_restore_or_assign_before_saving(tmp_path):
    with tf.Graph().as_default():
        v1.Variable(3, name="w")
        graph = Graph.load(v1.train.export_meta_graph())
    first, second = Session(graph), Session(graph)
    with refused("first restore them, or run the ops that assign"):
        first.save(tmp_path / "a")
    first.run("w/Assign")
    second.restore(first.save(tmp_path / "a"))
    assert tf.train.load_variable(second.save(tmp_path / "b"), "w") == 3


def test_cast_the_value_and_start_from_zeros(ops):
    x = ops.placeholder(Float32, shape=[2])
    with refused("start from zeros, and assign it"):
        create(ops, x)
    w, ones = create(ops, np.zeros(2, np.float32)), ops.constant([1, 1])
    with refused("cast the value"):
        w.assign_add(ops, ones)
    with Session(ops.env) as session:
        session.run(w.assign(ops, x), {x: [1, 2]})
        session.run(w.assign_add(ops, ops.cast(ones, Float32)))
        assert session.run(w).tolist() == [2, 3]


def test_train_eagerly_by_a_tape_or_by_naming_the_variables():
    ops, adam = Ops(Eager()), Adam(1.0)
    w = create(ops, 5.0)
    with refused("pass a GradientTape's gradients to apply_gradients"):
        adam.minimize(ops, w * 2)
    with GradientTape() as tape:
        loss = w * 2
    adam.apply_gradients(ops, tape.gradient(loss, [w]), [w])

    def step(variables):
        def body(inner):
            adam.minimize(inner, w * 2, variables)

        Function.trace(body, scope=ops)(ops)

    with refused("name the variables"):
        step(None)
    step([w])
    assert w.numpy() == pytest.approx(3, abs=1e-3)


@pytest.mark.parametrize("names_variables", [False, True])
def test_name_the_variables_or_give_the_scope(ops, names_variables):
    w, adam = create(ops, 5.0), Adam(1.0)

    def traced(variables=None, **options):
        def body(inner):
            adam.minimize(inner, w * 2, variables)
            return w.read(inner)

        return Function.trace(body, **options)

    with refused("name the variables, or give Function.trace the graph's scope"):
        traced()
    step = (traced([w]) if names_variables else traced(scope=ops))(ops)
    with Session(ops.env) as session:
        assert [session.run(step), session.run(step)] == pytest.approx([4, 3], abs=1e-3)


def test_call_register_proto_function(graph, monkeypatch):
    monkeypatch.setattr(collections, "_registered", {})
    with refused("call register_proto_function"):
        graph.add_to_collection("sets", {"a"})
    register_proto_function(
        "sets",
        StringValue,
        lambda x: StringValue(value=min(x)),
        lambda m, *_: {m.value},
    )
    graph.add_to_collection("sets", {"a"})
    assert Graph.load(graph.to_meta_graph_def()).get_collection("sets") == [{"a"}]


def test_add_a_rule_or_cut_the_path(ops, monkeypatch):
    monkeypatch.setattr(registry, "_user_rules", {})
    x = ops.constant(2.0)
    odd = ops.unique(ops.pack([x])).y
    with refused("add rules with register_gradient, or cut the path with StopGradient"):
        gradients(ops, odd * x, x)
    slopes = gradients(ops, ops.stop_gradient(odd) * x, x)
    register_gradient(Unique)(lambda ops, op, grads: grads[0])
    slopes += gradients(ops, odd * x, x)
    with refused("pass replace=True"):
        register_gradient(Neg)(lambda ops, op, grad: grad)
    register_gradient(Neg, replace=True)(lambda ops, op, grad: grad)
    assert Session(ops.env).run(slopes + gradients(ops, -x, x)) == [2, 4, 1]


def test_build_an_old_loop_with_while_loop_or_cut_it(ops):
    x = ops.constant(2.0)
    old = ops.exit(ops.enter(x, "frame"))
    with refused(r"build it with while_loop\)\ncut the path with StopGradient"):
        gradients(ops, old, x)
    (new,) = while_loop(ops, lambda _, n: n < 5, lambda _, n: [n * x], [x])
    slopes = gradients(ops, new, x) + gradients(ops, ops.stop_gradient(old) * x, x)
    assert Session(ops.env).run(slopes) == [12, 2]
