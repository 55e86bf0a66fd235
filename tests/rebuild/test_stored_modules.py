"""Modules that users decompiled earlier still build. Add to these; change none."""

import numpy as np
import pytest
import tensorflow as tf

import opsmith.rebuild
from opsmith import (
    BFloat16,
    Float32,
    Graph,
    Int32,
    Int64,
    OpsmithError,
    Scope,
    Session,
    String,
    ops,
)
from opsmith.rebuild import (
    ExactScope,
    add_functions,
    library_function,
    load_weights,
    raw_attr,
    read_arrays,
)


@library_function(
    "Negate",
    inputs={"x": Float32},
    outputs={"y": Float32},
    control_outputs=["Neg"],
    is_stateful=True,
    attrs={"_noinline": True},
)
def negate(scope, x):
    return ops.Neg.create(scope, x)


def test_these_tests_cover_every_name():
    assert set(opsmith.rebuild.__all__) <= set(globals())


def test_scopes_and_functions():
    graph = Graph()
    scope = ExactScope(
        Scope(graph), output_shapes={"": {"w": [(2,)]}}, packages=[ops], producer=30
    )
    add_functions(
        scope,
        [negate],
        details={"Negate": ['signature { summary: "Negates." }']},
        gradients={negate.name: negate.name},
        registered_gradients={"Custom": negate.name},
    )
    w = scope.filled((2,), 3.0, Float32, name="w")
    near = scope.with_colocation("w").with_attrs({"_n": raw_attr(b"\x18\x07")})
    call = near.with_sub_scope("w").op_builder(negate.name, "call").add_input(w).build()
    assert (call.name, call.get_attr("_n")) == ("w/call", 7)
    assert call.node_def.attr["_class"].list.s == [b"loc:@w"]
    assert w.op.get_attr("_output_shapes") == [(2,)]
    graph_def = graph.to_graph_def()
    (function,) = graph_def.library.function
    assert (function.signature.summary, graph_def.versions.producer) == ("Negates.", 30)
    assert len(graph_def.library.gradient) == 1
    assert len(graph_def.library.registered_gradients) == 1
    with Session(graph) as session:
        assert session.run("w/call:0").tolist() == [-3, -3]


def test_loops():
    scope = ExactScope(Scope(Graph()))
    entry = ops.Enter.create(scope, scope.filled((), 0, Int32), frame_name="loop")
    merge = ops.Merge.create(scope, [entry, entry])
    scope.close_loop(merge, 1, ops.NextIteration.create(scope, merge.output))
    assert merge.op.node_def.input == ["Enter", "NextIteration"]


def test_arrays(tmp_path):
    entries = {
        "plain": np.array([1, 2], np.int8),
        "halves": np.array([(0x3FC0,)], [("bfloat16", "u2")]),
        "words": np.array([(2,), (1,)], [("string", np.int64)]),
        "words.bytes": np.frombuffer(b"a\0b", np.uint8),
    }
    np.savez(tmp_path / "m.npz", **entries)
    arrays = read_arrays(tmp_path / "m.npz")
    assert {key: array.tolist() for key, array in arrays.items()} == {
        "plain": [1, 2],
        "halves": [1.5],
        "words": [b"a\0", b"b"],
    }
    assert arrays["halves"].dtype == BFloat16.numpy_dtype


def test_weights(tmp_path):
    prefix = tmp_path / "weights"
    values = [tf.constant(x) for x in ([1.0, 2.0, 3.0], ["a"], np.int64([7]))]
    tf.raw_ops.SaveV2(
        prefix=str(prefix),
        tensor_names=["w", "keys", "values"],
        shape_and_slices=[""] * 3,
        tensors=values,
    )
    scope = ExactScope(Scope(graph := Graph()))
    init = scope.with_init_scope()
    whole = ops.VarHandleOp.create(init, dtype=Float32, shape=(3,), shared_name="w")
    part = ops.VariableV2.create(init, dtype=Float32, shape=(2,))
    table = ops.MutableHashTableV2.create(init, key_dtype=String, value_dtype=Int64)
    entries = [(whole, "w"), (part, ("w", "3 1,2")), (table, "keys", "values")]
    load_weights(scope, prefix, entries)
    read = ops.ReadVariableOp.create(scope, whole, dtype=Float32)
    found = ops.LookupTableFindV2.create(scope, table, "a", np.int64(0))
    with Session(graph) as session:
        results = session.run([read, part, found])
    assert [x.tolist() for x in results] == [[1, 2, 3], [2, 3], 7]
    with pytest.raises(OpsmithError, match="weights: it has no 'v', for 'VarHandleOp'"):
        load_weights(scope, prefix, [(whole, "v")])
