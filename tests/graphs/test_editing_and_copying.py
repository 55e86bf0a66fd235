import numpy as np
import pytest
from google.protobuf import text_format

from opsmith import Eager, Float32, Function, Graph, Scope, Session, TensorSpec, cond
from opsmith.core.operation import form_of
from opsmith.graphs.backend import graph_of
from opsmith.graphs.copying import Copier
from opsmith.graphs.function_defs import read_function, write_function
from opsmith.graphs.walking import build_order
from opsmith.ops import Ops
from opsmith.protos.messages import FunctionDef, GraphDef

FILE = """
node { name: "y" op: "AddV2" input: "x:0" input: "c" input: "^c" input: "^c"
       device: "/cpu:0" attr { key: "T" value { type: DT_FLOAT } }
       attr { key: "from_a_later_release" value { placeholder: "p" } }
       attr { key: "_class" value { list { s: "loc:@c" } } }
       experimental_debug_info { original_node_names: "was" } }
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "_opsmith_init" value { b: false } } }
node { name: "c" op: "Const" attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "value" value { tensor { dtype: DT_FLOAT float_val: 2 } } }
       attr { key: "_opsmith_init" value { b: true } } }
versions { producer: 100 }
"""
UNKNOWN_FIELD = b"\xf8\x07\x2a"


@pytest.fixture
def file():
    graph_def = text_format.Parse(FILE, GraphDef())
    for node in graph_def.node:
        node.MergeFromString(UNKNOWN_FIELD)
    return graph_def


def test_a_loaded_op_is_encoded_from_its_fields_and_loses_nothing(file):
    graph = Graph.load(file)
    assert graph.to_graph_def() == file
    y, x, c = graph.operations
    assert graph.init_ops == (c,) and c.get_attr("_opsmith_init") is True
    graph_of(graph).edit(y, inputs=[c.outputs[0], x.outputs[0]], control_inputs=[])
    file.node[0].input[:] = ["c:0", "x"]
    assert graph.to_graph_def() == file


def test_an_edit_reaches_an_open_session_and_a_failure_undoes_it(ops, graph):
    a, b = ops.constant(5.0), ops.constant(3.0)
    y = -(a - b)
    before, backend = graph.to_graph_def(), graph_of(graph)
    with Session(graph) as session:
        assert session.run(y) == -2
        with pytest.raises(KeyError), backend.transaction():
            backend.edit(y.op.inputs[0].op, inputs=[b.output, ops.constant(9.0).output])
            assert session.run(y) == 6
            raise KeyError
        assert graph.to_graph_def() == before and session.run(y) == -2


def test_a_copy_keeps_what_it_does_not_know_and_moves_colocation(file):
    file.node[0].attr["from_a_later_release"].i = 1
    source, target = Graph.load(file), Graph()
    Copier(Scope(target).with_sub_scope("m"), ()).copy_all(
        build_order(source.operations)
    )
    node = target.operation("m/y").node_def
    assert node.attr["from_a_later_release"].i == 1
    assert node.attr["_class"].list.s == [b"loc:@m/c"]
    assert node.experimental_debug_info.original_node_names == ["was"]
    assert UNKNOWN_FIELD in node.SerializeToString()


@pytest.mark.parametrize("new_env", [Graph, Eager])
def test_a_rule_replaces_ops_and_the_rest_bring_their_functions(ops, graph, new_env):
    inner = Function.trace(lambda ops, x: x * 10, TensorSpec(Float32))
    x = ops.placeholder(Float32)
    negated = -x
    y = cond(ops, True, lambda ops: inner(ops, negated), lambda ops: negated)
    new = Ops(new_env())
    copier = Copier(new, [(x.output, new.constant(-3.0, name="x").output)])
    copier.copy_all(
        build_order([y.op], {x.op}),
        lambda op, inputs: [new.square(*inputs).y] if op.type == "Neg" else None,
    )
    result = copier.tensors[y]
    assert (result.numpy() if new_env is Eager else Session(new.env).run(result)) == 90
    if new_env is Graph:
        assert result.op.location == y.op.location
        assert form_of(result.op) is form_of(y.op)


def test_tensorflows_functions_are_written_as_they_were_read():
    import tensorflow as tf

    @tf.function(input_signature=[tf.TensorSpec([4])])
    def model(x):
        a, b = tf.split(x, 2)
        return tf.while_loop(lambda i, v: i < 3, lambda i, v: (i + 1, v * b), (0, a))[1]

    with tf.Graph().as_default() as theirs:
        model(np.ones(4, np.float32))
    graph = graph_of(Graph.load(theirs.as_graph_def()))
    assert len(graph.library) == 3
    for definition in graph.library.definitions.values():
        original = definition.proto
        written = FunctionDef(signature=original.signature)
        write_function(written, read_function(definition, graph))
        assert dict(written.ret) == dict(original.ret)
        assert {x.name: x for x in written.node_def} == {
            x.name: x for x in original.node_def
        }
