"""What `rewrite`, `inline`, `prune` and `consumers` promise, one case each."""

import shutil
import sys

import numpy as np
import pytest

from opsmith import (
    Float32,
    Function,
    Graph,
    Int32,
    OpsmithError,
    ResourceVariable,
    SavedModel,
    Session,
    TensorSpec,
    cond,
    gradients,
    while_loop,
)
from opsmith.ops import (
    AddV2,
    Identity,
    Mul,
    Neg,
    Ops,
    Placeholder,
    Relu,
    TopKV2,
)
from opsmith.transforms import consumers, inline, prune, rewrite
from tests.support import hard_models
from tests.support.models import RICH_INPUTS, RICH_OUTPUTS, as_lists, export_rich_model
from tests.support.running import run
from tests.support.transforming import op_types

SCALAR = TensorSpec(Float32, ())


def names(graph):
    return [op.name for op in graph.operations]


def without_double_negation(ops, op):
    match op:
        case Neg(Neg(x)):
            return x


def softer(ops, op):
    match op:
        case Relu(x):
            return ops.leaky_relu(x, alpha=0.5)


@pytest.fixture
def x(ops):
    return ops.placeholder(Float32, shape=(), name="x")


def test_a_replacement_takes_the_name_device_and_line(graph, ops, x):
    ops.neg(ops.with_device("/cpu:0").with_sub_scope("layer").relu(x), name="y")
    new = rewrite(graph, softer)
    assert type(new) is Graph and names(new) == names(graph)
    op = new.operation("layer/Relu")
    assert (op.type, op.device) == ("LeakyRelu", "/device:CPU:0")
    assert new.operation("y").location == graph.operation("y").location
    assert run(new, "y", {"x": -4}) == 2 and run(graph, "y", {"x": -4}) == 0


def test_what_only_replaced_ops_used_is_dropped(graph, ops, x):
    shared = ops.neg(x, name="shared")
    ops.add_v2(ops.neg(ops.neg(x)), ops.neg(shared), name="y")
    ops.abs(shared, name="other")
    new = rewrite(graph, without_double_negation)
    assert names(new) == ["x", "shared", "y", "other"]
    assert run(new, "y", {"x": 3}) == 6


def test_an_output_stays_reachable_by_its_name(graph, ops, x):
    middle = ops.neg(ops.neg(x), name="middle")
    ops.neg(ops.neg(middle), name="y")
    assert names(rewrite(graph, without_double_negation)) == ["x", "y"]
    new = rewrite(prune(graph, ["middle", "y"]), without_double_negation)
    assert run(new, ["middle", "y"], {"x": 3}) == [3, 3]
    graph.add_to_collection("features", middle)
    (kept,) = rewrite(graph, without_double_negation).get_collection("features")
    assert kept.name == "middle:0" and kept.op.type == "Identity"


def test_a_rule_may_wrap_the_op_itself(graph, ops, x):
    ops.relu(x, name="y")
    new = rewrite(graph, lambda ops, op: op + 1)
    assert run(new, "y", {"x": 1}) == 3
    assert new.operation("x").type == "Placeholder"
    assert names(rewrite(graph, lambda ops, op: op)) == names(graph)


def test_literals_and_several_outputs(graph, ops):
    values, indices = ops.top_k_v2([1.0, 3.0], 1, name="top")
    ops.neg(values, name="y")

    def rule(result):
        return lambda ops, op: result if isinstance(op, TopKV2) else None

    new = rewrite(graph, rule(([5], np.array([7]))))
    assert [x.tolist() for x in run(new, ["y", "top:1"])] == [[-5], [7]]
    assert op_types(rewrite(graph, rule(([5], None)))) == {"Const", "Neg"}
    with pytest.raises(ValueError, match="None for output 0, which is in use"):
        rewrite(graph, rule((None, [7])))


def test_a_wrong_result_is_an_error_at_the_rules_line(graph, ops, x):
    ops.relu(x, name="y")
    line = sys._getframe().f_lineno

    def wrong_dtype(ops, op):
        if isinstance(op, Relu):
            return ops.cast(op.features, Int32)

    def wrong_count(ops, op):
        return [op, op]

    for rule, offset, cause in [
        (wrong_dtype, 4, "Relu 'y': output 0 is float32, but the rule gave int32"),
        (wrong_count, 6, "Placeholder 'x': the op has 1 outputs, but the rule gave 2"),
    ]:
        with pytest.raises(OpsmithError) as caught:
            rewrite(graph, rule)
        start = f"test_rewrite.py:{line + offset}: in place of {cause}"
        assert str(caught.value).startswith(start)
    with pytest.raises(ValueError, match="'x:0', which is in another graph"):
        rewrite(graph, lambda ops, op: x)
    with pytest.raises(TypeError, match="a rule is a function"):
        rewrite(graph, None)
    with pytest.raises(TypeError, match="expected a Graph"):
        rewrite(ops, softer)


@pytest.mark.parametrize("where", ["inner", "outer", "waiter"])
def test_control_edges_survive_the_ops_that_had_them(graph, ops, x, where):
    count = ResourceVariable.create(ops, 0, name="count")
    after = ops.with_control_dependencies([count.assign_add(ops, 1)])
    inner = (ops if where == "outer" else after).neg(x)
    y = (after if where == "outer" else ops).neg(inner)
    if where == "waiter":
        ops.with_control_dependencies([y]).identity(x, name="y")
    else:
        ops.abs(y, name="y")
    new = rewrite(graph, without_double_negation)
    assert "Neg" not in op_types(new)
    with Session(new) as session:
        assert session.run("y", {"x": 2}) == 2
        assert session.run(new.get_collection("variables")) == [1]


def test_an_op_with_no_outputs_can_be_replaced_or_removed(graph, ops, x):
    check = ops.assert_(x > 0, ["negative"], name="check")
    ops.with_control_dependencies([check]).identity(x, name="y")

    def rule(build):
        return lambda ops, op: build(ops, op) if op.op.type == "Assert" else None

    assert names(rewrite(graph, rule(lambda ops, op: ()))) == ["x", "y"]
    new = rewrite(graph, rule(lambda ops, op: ops.assert_(~op.condition, ["positive"])))
    assert run(new, "y", {"x": -1}) == -1
    with pytest.raises(OpsmithError, match="positive"):
        run(new, "y", {"x": 1})


def test_a_constant_stays_in_its_tensorflow_1_branch(graph, ops, x):
    no, yes = ops.switch(x, x > 0)
    ops.merge([ops.mul(no, 0.0), ops.neg(yes)], name="y")
    new = rewrite(graph, lambda ops, op: 0 if isinstance(op, Mul) else None)
    assert [run(new, "y:0", {"x": value}) for value in (2, -2)] == [-2, 0]
    assert [run(new, "y:1", {"x": value}) for value in (2, -2)] == [1, 0]


def test_tensorflow_1_loops():
    graph = Graph.load(hard_models.v1_loops())
    fetches = ["total", "slope"]

    def swap(ops, op):
        return ops.add_v2(op.y, op.x) if isinstance(op, AddV2) else None

    assert run(rewrite(graph, swap), fetches) == run(graph, fetches)
    with pytest.raises(ValueError, match="closes a loop"):
        rewrite(
            graph, lambda ops, op: ops.identity_n(op) if op.op.type == "Merge" else None
        )


def test_bodies_are_rewritten_and_stay_differentiable(graph, ops, x):
    function = Function.trace(lambda ops, x: ops.relu(x), SCALAR)

    def step(ops, i, value):
        return i + 1, cond(
            ops, i > 0, lambda ops: function(ops, value), lambda _: value
        )

    ops.identity(while_loop(ops, lambda _, i, x: i < 3, step, (0, x))[1], name="y")
    new = rewrite(graph, softer)
    assert "Relu" not in op_types(new) and "Relu" in op_types(graph)
    (slope,) = gradients(Ops(new), new.output("y"), new.output("x"))
    assert run(new, ["y", slope], {"x": -8}) == [-2, 0.25]


def test_a_rule_sees_shapes_and_may_build_functions_and_variables(graph, ops):
    vector = ops.placeholder(Float32, shape=(3,), name="x")
    inner = Function.trace(lambda ops, x: ops.relu(x), TensorSpec(Float32, (3,)))
    ops.neg(inner(ops, vector), name="y")

    def rule(ops, op):
        match op:
            case Relu(x):
                size = op.shape[0]
                return cond(ops, x[0] > 0, lambda _: x * size, lambda _: x)
            case Neg(x):
                return x * ResourceVariable.create(ops, 2.0, name="gain")

    new = rewrite(graph, rule)
    assert run(new, "y", {"x": [1, 2, 3]}).tolist() == [6, 12, 18]
    assert [v.op.name for v in new.get_collection("trainable_variables")] == ["gain"]


def test_a_body_cannot_gain_a_variable(graph, ops, x):
    Function.trace(lambda ops, x: ops.relu(x), SCALAR)(ops, x)

    def rule(ops, op):
        return ResourceVariable.create(ops, 1.0) if isinstance(op, Relu) else None

    with pytest.raises(ValueError, match="outside it|in another graph or function"):
        rewrite(graph, rule)


def test_consumers(graph, ops, x):
    v = ResourceVariable.create(ops, 1.0)
    square = ops.mul(x, x)
    assert consumers(x) == (square.op,) and consumers(square) == ()
    later = ops.neg(ops.identity(x))
    assert len(consumers(x)) == 2
    assert {op.type for op in consumers(v)} == {"AssignVariableOp", "ReadVariableOp"}
    seen = {}

    def rule(ops, op):
        if isinstance(op, Placeholder | Neg):
            seen[op.OP_NAME] = consumers(op if isinstance(op, Placeholder) else op.x)
        return op.input if isinstance(op, Identity) else None

    rewrite(graph, rule)
    assert seen == {"Placeholder": consumers(x), "Neg": (square.op, later.op)}


def test_inlined_ops_are_named_under_their_call(graph, ops, x):
    inner = Function.trace(lambda ops, x: ops.sin(x, name="wave"), SCALAR)
    outer = Function.trace(
        lambda ops, x: (inner(ops.with_name("inner"), x), -x), SCALAR
    )
    outer(ops.with_name("call"), x)
    new = inline(graph)
    assert new.operation("call/inner/wave").type == "Sin" and not new.functions
    assert run(new, ["call:0", "call:1"], {"x": 0}) == [0, 0]
    assert not any(op.control_inputs for op in new.operations)


def test_an_inlined_call_still_follows_the_effect_behind_its_input(graph, ops, x):
    v = ResourceVariable.create(ops, 0.0)
    late = ops.with_control_dependencies([v.assign(ops, x)]).identity(x)
    read = Function.trace(lambda ops, unused: v.read(ops), SCALAR, scope=ops)
    read(ops.with_name("y"), late)
    assert run(inline(graph), "y:0", {"x": 5}) == 5


def test_a_compiled_call_is_not_inlined(graph, ops, x):
    Function.trace(lambda ops, x: -x, SCALAR, jit_compile=True)(ops.with_name("y"), x)
    assert names(inline(graph)) == names(graph)


def test_prune_cuts_at_its_inputs(graph, ops):
    x = ops.placeholder(Float32, shape=(None, 4), name="x")
    early, late = (ResourceVariable.create(ops, 2.0, name=n) for n in ("early", "late"))
    hidden = ops.mul(x, early, name="hidden")
    left, right = ops.split(1, hidden, 2, name="split")
    y = ops.add_v2(left * late, right, name="y")
    Function.trace(lambda ops, x: -x, SCALAR)(ops, 1.0)
    new = prune(graph, {"y": y}, [hidden])
    assert new.output("hidden").shape == (None, 4) and not new.functions
    assert [v.op.name for v in new.get_collection("variables")] == ["late"]
    assert not {"x", "early"} & set(names(new))
    assert run(new, "y", {"hidden": [[1, 2, 3, 4]]}).tolist() == [[5, 8]]
    new = prune(graph, "y", right)
    assert run(new, "y", {"x": [[1] * 4], "split_1": [[0, 1]]}).tolist() == [[4, 5]]
    assert names(prune(graph, hidden, hidden)) == ["hidden"]


@pytest.mark.parametrize(
    "outputs, inputs, cause",
    [
        ([], (), "at least one output"),
        ("z", (), "no op 'z'"),
        ([1], (), "expected an operand"),
        ("x", ["Variable"], "cannot be fed"),
    ],
)
def test_prune_refuses(graph, ops, x, outputs, inputs, cause):
    ResourceVariable.create(ops, 1.0, name="Variable")
    with pytest.raises(OpsmithError, match=cause):
        prune(graph, outputs, inputs)


@pytest.mark.parametrize("name", ["rewrite", "inline", "prune"])
def test_a_loaded_model_keeps_its_tables_and_assets(tmp_path, name):
    model = SavedModel.load(export_rich_model(tmp_path))
    signature = model.signatures["serving_default"]
    if name == "prune":
        new = prune(model.graph, signature.outputs)
    else:
        new = inline(model.graph) if name == "inline" else rewrite(model.graph, softer)
    inputs, outputs = (
        {key: new.output(x.name) for key, x in side.items()}
        for side in (signature.inputs, signature.outputs)
    )
    with Session(new) as session:
        session.restore(model.session.save(tmp_path / "weights"))
        feeds = {inputs[key]: value for key, value in RICH_INPUTS.items()}
        assert as_lists(session.run(outputs, feeds)) == RICH_OUTPUTS
        SavedModel.export(tmp_path / "again", session, {"main": (inputs, outputs)})
    shutil.rmtree(tmp_path / "model")
    again = SavedModel.load(tmp_path / "again").signatures["main"]
    assert as_lists(again(**RICH_INPUTS)) == RICH_OUTPUTS


def without_identities(ops, op):
    return op.input if isinstance(op, Identity) else None


def test_waiting_for_a_bypassed_result_still_runs_its_branch():
    import tensorflow as tf

    with tf.Graph().as_default() as theirs:
        x = tf.compat.v1.placeholder(tf.float32, (), "x")
        v = tf.Variable(1.0)

        @tf.function
        def count():
            v.assign_add(1.0)
            return tf.constant(0.0)

        with tf.control_dependencies([tf.cond(x > 0, count, lambda: x)]):
            tf.add(v.read_value(), 0.0, "y")
    graph = Graph.load(theirs.as_graph_def().SerializeToString())
    for each in graph, rewrite(graph, without_identities):
        with Session(each) as session:
            session.run(v.initializer.name)
            assert [session.run("y", {"x": 1}) for _ in range(3)] == [2, 3, 4]


def test_a_later_output_never_takes_the_name_of_the_first(graph, ops):
    ops.neg(ops.top_k_v2([1.0, 3.0], 1, name="top").indices, name="y")

    def rule(ops, op):
        return [None, ops.constant([7])] if isinstance(op, TopKV2) else None

    new = rewrite(graph, rule)
    assert run(new, "y").tolist() == [-7] and "top" not in names(new)
    with pytest.raises(ValueError, match="'top:1' must keep its name.*output 0"):
        rewrite(prune(graph, ["top:1", "y"]), rule)


def test_a_reference_and_a_back_edge_cannot_be_wrapped(graph, ops):
    def wrap(op_type):
        return lambda ops, op: ops.identity(op) if op.op.type == op_type else None

    ops.assign(ops.variable_v2((), Float32), 1.0)
    with pytest.raises(ValueError, match="Assign 'Assign' needs a reference"):
        rewrite(graph, wrap("VariableV2"))
    with pytest.raises(ValueError, match="closes a loop"):
        rewrite(Graph.load(hard_models.v1_loops()), wrap("NextIteration"))
