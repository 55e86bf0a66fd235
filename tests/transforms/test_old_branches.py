"""A TensorFlow 1 branch holds its constants by control edges, which a rule must not lose."""

from opsmith import Bool, Graph, Session
from opsmith.ops import Identity, Ops
from opsmith.transforms import rewrite


def test_a_rule_that_bypasses_the_identity_after_a_switch():
    ops = Ops(graph := Graph())
    flag = ops.placeholder(Bool, name="flag")
    sides = [
        ops.with_control_dependencies([ops.identity(taken)]).constant(number)
        for number, taken in enumerate(ops.switch(flag, flag).op.outputs)
    ]
    ops.merge(sides, name="y")
    new = rewrite(graph, lambda _, op: op.input if isinstance(op, Identity) else None)
    with Session(new) as session:
        assert [session.run("y:0", {"flag": x}) for x in (False, True)] == [0, 1]
