"""The checker's verdicts, against what TensorFlow itself accepts and refuses."""

import pytest
import tensorflow as tf
from google.protobuf import text_format

from opsmith.compat.check import check_meta_graph
from opsmith.compat.problems import Target
from opsmith.generator.sources import read_sources
from opsmith.protos.messages import MetaGraphDef, OpDef
from opsmith.protos.model_files import read_model
from tests.support.wild import wild_files

CATALOG = read_sources([])
OPS = {op.op_def.name: op.op_def for op in CATALOG.ops}
CURRENT = Target(OPS, CATALOG.graph_def_version, CATALOG.dtypes)


def node(op, *inputs, **attrs):
    text = " ".join(f'attr {{ key: "{k}" value {{ {v} }} }}' for k, v in attrs.items())
    return f'{{ name: "n" op: "{op}" input: {list(inputs)} {text} }}'


def graph(body, versions="producer: 2474", rest=""):
    feeds = "".join(
        f'node {{ name: "{name}" op: "Placeholder" '
        f'attr {{ key: "dtype" value {{ type: {dtype} }} }} }}'
        for name, dtype in [("x", "DT_FLOAT"), ("s", "DT_STRING")]
    )
    text = f"graph_def {{ {feeds} node {body} versions {{ {versions} }} {rest} }}"
    return text_format.Parse(text, MetaGraphDef())


def tensorflow_imports(meta_graph):
    graph_def = tf.compat.v1.GraphDef.FromString(
        meta_graph.graph_def.SerializeToString()
    )
    try:
        with tf.Graph().as_default():
            tf.import_graph_def(graph_def)
    except (ValueError, tf.errors.OpError):
        return False
    return True


def problems(meta_graph, target=CURRENT):
    return check_meta_graph(meta_graph, target, OPS)


F = "type: DT_FLOAT"
TOP_K = node("TopK", "x", T=F, k="i: 1")
CASES = [
    (graph(node("Neg", "x", "^s", T=F, _private="i: 1")), None),
    (graph(node("MatMul", "x", "x", T=F)), None),
    (graph(node("Squeeze", "x", T=F, squeeze_dims="")), None),
    (graph(node("Squeeze", "x", T=F, squeeze_dims="list {}")), None),
    (graph(node("IdentityN", "x", "s", T="list { type: [1, 7] }")), None),
    (graph(TOP_K, "producer: 6"), None),
    (graph(node("NoOp"), "producer: 2600 min_consumer: 2474"), None),
    (graph(node("Negate", "x")), "unknown_op: unknown op 'Negate'"),
    (
        graph(TOP_K, "producer: 7"),
        "removed_op: TopK was removed in GraphDef version 7, and the graph has "
        "version 7; use TopKV2",
    ),
    (graph(node("Neg", "x")), "missing_attr: attr 'T' is missing"),
    (
        graph(node("Relu", "s", T="type: DT_STRING")),
        "disallowed_dtype: attr 'T' is string, not one of float32, float64,",
    ),
    (
        graph(node("Placeholder", dtype="type: DT_FLOAT_REF")),
        "disallowed_dtype: attr 'dtype' is float32_ref",
    ),
    (
        graph(node("Placeholder", dtype="type: DT_INVALID")),
        "disallowed_dtype: attr 'dtype' is dtype 0",
    ),
    (
        graph(node("DecodeWav", "s", desired_channels="f: 1")),
        "disallowed_value: attr 'desired_channels' has a value of type float, not int",
    ),
    (
        graph(node("Neg", "x", T='placeholder: "T"')),
        "disallowed_value: attr 'T' has a value of type placeholder",
    ),
    (
        graph(node("Squeeze", "x", T=F, squeeze_dims="list { s: 'a' }")),
        "disallowed_value: attr 'squeeze_dims' has a value of type list(string)",
    ),
    (
        graph(node("BiasAdd", "x", "x", T=F, data_format='s: "HWNC"')),
        "disallowed_value: attr 'data_format' is 'HWNC', not one of 'NHWC', 'NCHW'",
    ),
    (
        graph(node("AddN", T=F, N="i: 0")),
        "disallowed_value: attr 'N' is 0, below the minimum of 1",
    ),
    (
        graph(node("IdentityN", T="list {}")),
        "disallowed_value: attr 'T' has length 0, below the minimum of 1",
    ),
    (
        graph(node("AddN", "x", T=F, N="i: 2")),
        "input_count: it has 1 input, but takes 2",
    ),
    (graph(node("Neg", "y:0", T=F)), "malformed_graph: its input 'y:0' names no node"),
    (graph(node("Neg", "x:0", T=F)), None),
    (
        graph(node("Neg", "x:1", T=F)),
        "malformed_graph: its input 'x:1' names an output",
    ),
    (graph(node("Neg", "^s", "x", T=F)), "malformed_graph: its input 'x' follows a"),
    (graph(node("NoOp", "^x:0")), "malformed_graph: its input '^x:0' names no node"),
    (graph('{ name: "x" op: "NoOp" }'), "malformed_graph: an earlier node"),
    (graph('{ name: "_x" op: "NoOp" }'), "malformed_graph: TensorFlow imports no"),
    (graph('{ name: "a b" op: "NoOp" }'), "malformed_graph: TensorFlow imports no"),
    (graph('{ name: ".a-b/c>d_" op: "NoOp" }'), None),
    (graph(node("NoOp"), "min_consumer: 2475"), "version: the graph needs"),
    (graph(node("NoOp"), "bad_consumers: 2474"), "version: the graph rules out"),
]


@pytest.mark.parametrize("meta_graph, expected", CASES, ids=[str(c[1]) for c in CASES])
def test_the_verdict_is_tensorflows(meta_graph, expected):
    found = [f"{each.kind}: {each.message}" for each in problems(meta_graph)]
    assert tensorflow_imports(meta_graph) == (expected is None)
    assert [text[: len(expected or "")] for text in found] == [expected] * bool(
        expected
    )


def older_mat_mul():
    op = OpDef()
    op.CopyFrom(OPS["MatMul"])
    del op.attr[-2:]  # grad_a and grad_b
    return op


def test_only_an_unknown_attr_at_its_default_is_strippable():
    mat_mul = node("MatMul", "x", "x", T=F, grad_a="b: false", grad_b="b: true", z="")
    found = problems(graph(mat_mul), Target(OPS | {"MatMul": older_mat_mul()}))
    assert [(each.kind, each.node, each.attr, each.strippable) for each in found] == [
        ("unknown_attr", "n", "grad_a", True),
        ("unknown_attr", "n", "grad_b", False),
        ("unknown_attr", "n", "z", False),
    ]


def test_the_models_own_op_defs_say_what_is_a_default():
    meta_graph = graph(node("NoOp", future="i: 3"))
    assert not problems(meta_graph)[0].strippable
    meta_graph.meta_info_def.stripped_op_list.op.add(
        name="NoOp", attr=[{"name": "future", "type": "int", "default_value": {"i": 3}}]
    )
    assert problems(meta_graph)[0].strippable


def test_a_dtype_that_the_release_lacks():
    meta_graph = graph(node("Placeholder", dtype="type: DT_INT4"))
    assert problems(meta_graph) == []
    (problem,) = problems(meta_graph, Target(OPS, dtypes=range(24)))
    assert problem.message == "attr 'dtype' is int4, which the release does not have"


def test_functions_are_ops_and_may_hold_placeholders():
    library = f"""library {{ function {{
        signature {{ name: "f" input_arg {{ name: "a" type: DT_FLOAT }}
                     attr {{ name: "T" type: "type" }} }}
        node_def {node("Neg", "a", T='placeholder: "T"')} }} }}"""
    meta_graph = graph(node("f", "x", T=F), rest=library)
    assert tensorflow_imports(meta_graph) and problems(meta_graph) == []


def test_a_function_attr_that_names_nothing():
    call = node("PartitionedCall", Tin="list {}", Tout="list {}", f="func {name: 'g'}")
    (problem,) = problems(graph(call))
    assert (problem.kind, problem.attr) == ("unknown_op", "f")


def test_a_saved_model_of_tensorflows_is_searched_to_its_innermost_function(tmp_path):
    module = tf.Module()
    module.f = tf.function(
        lambda x: tf.cond(x > 0, lambda: tf.math.erfinv(x), lambda: x),
        input_signature=[tf.TensorSpec([])],
        autograph=False,
    )
    tf.saved_model.save(module, str(tmp_path))
    meta_graph = read_model(tmp_path).select()
    assert problems(meta_graph) == []
    without = Target({name: op for name, op in OPS.items() if name != "Erfinv"})
    (problem,) = problems(meta_graph, without)
    assert (problem.kind, problem.op) == ("unknown_op", "Erfinv")
    assert "cond_true" in problem.function


@pytest.mark.parametrize(
    "path, facts", wild_files("GraphDef", "MetaGraphDef", "SavedModel")
)
def test_outside_models(path, facts):
    meta_graph = read_model(path).meta_graphs[0]
    assert (problems(meta_graph) == []) == tensorflow_imports(meta_graph)
