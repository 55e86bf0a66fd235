"""Compares a graph's values with those that expected.json records for its file."""

import numpy as np

from opsmith import Graph, Scope, Session
from opsmith.protos.messages import ConfigProto


def array_of(facts):
    """The array that expected.json gives as dtype, shape and values."""
    if facts["dtype"] in ("string", "object"):
        values = np.array([text.encode() for text in facts["values"]], object)
    else:
        values = np.array(facts["values"], facts["dtype"])
    return values.reshape(facts["shape"])


def assert_expected(value, run):
    """Checks what one of a file's `runs` gave."""
    expected = array_of(run["expected"])
    actual = np.asarray(value, object if isinstance(value, bytes) else None)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "fc":
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)
    else:
        assert actual.tolist() == expected.tolist()


def check_runs(session: Session, facts):
    """Checks a file's runs in a session whose variables already have their values."""
    for run in facts.get("runs", []):
        _check_run(session, run)


def check_graph(graph: Graph, facts):
    """Checks a file's runs, with variables set as each says. Adds ops to the graph."""
    for session, run in sessions_for(graph, facts):
        _check_run(session, run)


def sessions_for(graph: Graph, facts):
    """Each of a file's runs, with a session whose variables are set for it."""
    config = ConfigProto(allow_soft_placement=True)
    for run in facts.get("runs", []):
        with Session(graph, config=config, initialize=False) as session:
            if run["variables"] != "none":
                session.run(_assignments(graph, facts, run["variables"]))
            yield session, run


def _check_run(session, run):
    feeds = {name: array_of(value) for name, value in run["feeds"].items()}
    assert_expected(session.run(run["fetch"], feeds), run)


def _assignments(graph, facts, source):
    scope, stored, ops = Scope(graph), facts.get("checkpoint_variables", {}), []
    for op in graph.operations:
        if op.type not in ("Variable", "VariableV2", "VarHandleOp"):
            continue
        if source == "ramp":
            shape = op.get_attr("shape")
            ramp = 0.1 * np.sin(np.arange(np.prod(shape, dtype=int))).reshape(shape)
            value = np.asarray(ramp).astype(op.get_attr("dtype").numpy_dtype)
        elif op.name in stored:
            value = array_of(stored[op.name])
        else:
            continue
        assign = "AssignVariableOp" if op.type == "VarHandleOp" else "Assign"
        builder = scope.op_builder(assign, "set_from_outside")
        ops.append(builder.add_input(op.outputs[0]).add_input(value).build())
    return ops
