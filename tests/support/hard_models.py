"""GraphDefs with what typed classes and Python literals cannot plainly say."""

from pathlib import Path

import numpy as np
import tensorflow as tf

import opsmith
import opsmith.ops
from opsmith import Constant, Graph, Int32, Scope
from opsmith.ops import Ops
from opsmith.protos.data_types import DATA_TYPES
from opsmith.protos.messages import GraphDef
from tests.support.op_calls import build_each
from tests.support.rebuilding import graph_def_of

v1 = tf.compat.v1
HOSTILE = "\"\"\"'''\n\\N{\r\0é‮{0} # type: ignore\nraise SystemExit(3)"


def const(name, dtype, tensor, more=""):
    return f"""node {{ name: "{name}" op: "Const" {more}
        attr {{ key: "dtype" value {{ type: {dtype} }} }}
        attr {{ key: "value" value {{ tensor {{ dtype: {dtype} {tensor} }} }} }} }}"""


def shape(*sizes):
    return f"tensor_shape {{ {' '.join(f'dim {{ size: {n} }}' for n in sizes)} }}"


def _ours(graph):
    return GraphDef.FromString(graph.as_graph_def().SerializeToString())


def v1_loops():
    """`total:0` is 0 + 1 + 3 + 6, and `slope:0` that of x**4 at 2."""
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:

            def outer(i, total):
                inner = v1.while_loop(
                    lambda j, t: j <= i, lambda j, t: (j + 1, t + j), (0, total)
                )
                return i + 1, v1.cond(i < 9, lambda: inner[1], lambda: total)

            tf.identity(v1.while_loop(lambda i, _: i < 4, outer, (0, 0))[1], "total")
            x = tf.constant(2.0)
            _, y = v1.while_loop(
                lambda i, _: i < 3, lambda i, y: (i + 1, y * x), (0, x)
            )
            tf.identity(tf.gradients(y, x)[0], "slope")
    finally:
        v1.enable_control_flow_v2()
    return _ours(graph)


def traced_functions():
    """`result:0` is 6."""

    @tf.function
    def step(x):
        return tf.switch_case(x % 2, [lambda: x + 1, lambda: x + 3])

    with tf.Graph().as_default() as graph:
        (count,) = tf.while_loop(lambda x: x < 4, lambda x: (step(x),), (0,))
        numbers = tf.data.Dataset.range(3).map(lambda x: tf.cast(x, tf.int32))
        tf.identity(
            numbers.reduce(count, lambda a, b: tf.maximum(a, b * 2)) + 2, "result"
        )
    return _ours(graph)


def every_dtype():
    scope = Scope(Graph())
    for _, name in DATA_TYPES.values():
        dtype = getattr(opsmith, name)
        if name not in ("Resource", "Variant", "String"):
            for size in (), (0,), (0, 3), (3,), (4, 5):
                values = np.arange(np.prod(size, dtype=int)).reshape(size) % 2
                Constant.create(scope, values, dtype, name=name)
            Constant.create(scope, np.ones((2, 3), int), dtype, name=name)
    graph_def = scope.env.to_graph_def()
    text = [
        const("half", "DT_HALF", shape(40) + " half_val: 15361"),
        const("brain", "DT_BFLOAT16", shape(40) + " half_val: 16257"),
        const("pair", "DT_COMPLEX64", shape(40) + " scomplex_val: [1.5, -0.0]"),
        const("infinite", "DT_COMPLEX128", "dcomplex_val: [inf, nan]"),
        const("words", "DT_STRING", shape(40) + r' string_val: "\377"'),
        const("empties", "DT_STRING", shape(40)),
        const("no_words", "DT_STRING", shape(0, 2)),
        const("long_word", "DT_STRING", f'string_val: "{"x" * 2000}\\000"'),
        const("zeros", "DT_FLOAT", shape(3, 3)),
        const("huge", "DT_FLOAT", shape(10**6, 10**6) + " float_val: 0.5"),
        const("short", "DT_INT32", shape(5) + " int_val: [1, 2]"),
        const("huge_short", "DT_INT32", shape(10**9) + " int_val: [1, 2]"),
        const("biggest", "DT_UINT64", f"uint64_val: {2**64 - 1}"),
        const("small", "DT_INT64", "int64_val: 1"),
        const("floats", "DT_FLOAT", shape(4) + " float_val: [-0.0, -inf, nan, 1e20]"),
        const("payload", "DT_FLOAT", r'tensor_content: "\001\000\200\377"'),
        const("boxed", "DT_VARIANT", 'variant_val { type_name: "x" metadata: "y" }'),
        const("host", "DT_INT64", "int64_val: 3").replace('"Const"', '"HostConst"'),
        const("host_1", "DT_INT32", "int_val: 3").replace('"Const"', '"HostConst"'),
    ]
    graph_def.MergeFrom(graph_def_of("\n".join(text)))
    return graph_def


def hostile_text():
    ops = Ops(Graph())
    ops.regex_replace(ops.constant(HOSTILE), HOSTILE, b"\xff" + HOSTILE.encode())
    ops.placeholder(Int32, shape=(), name="x")
    graph_def = ops.env.to_graph_def()
    names = [HOSTILE, f"{HOSTILE}/{HOSTILE}", "/", "a//b", "a/", "a", "_a/_b", "a>b"]
    names += ["None", "import", "scope", "np", "1", "-", "x" * 300, "y/" * 500 + "z"]
    for name in names:
        node = graph_def.node.add(name=name, op="NoOp", device=HOSTILE, input=["^x"])
        node.attr[f"_{HOSTILE}"].s = HOSTILE.encode()
        node.attr["_class"].list.s.append(f"loc:@{HOSTILE}".encode())
    function = graph_def.library.function.add()
    function.signature.name = function.signature.description = HOSTILE
    function.signature.input_arg.add(name=HOSTILE, type=1)
    graph_def.node.add(name="last", op="NoOp", input=[f"^{n}" for n in names * 2])
    return graph_def


def odd_attrs():
    return graph_def_of(const("c", "DT_FLOAT", "float_val: 1") + r"""
        node { name: "x" op: "Placeholder"
               attr { key: "dtype" value { type: DT_FLOAT_REF } } }
        node { name: "named" op: "Placeholder"
               attr { key: "dtype" value { type: DT_FLOAT } }
               attr { key: "shape" value { shape { dim { size: 2 name: "batch" } } } } }
        node { name: "any" op: "Identity" input: "c:0"
               attr { key: "T" value { type: DT_FLOAT } }
               attr { key: "from_the_future" value { list { f: [0.1, inf] } } }
               attr { key: "_nothing" value { } }
               attr { key: "_class" value { list { s: "other" } } }
               attr { key: "_output_shapes" value { i: 1 } }
               attr { key: "_shapes" value { list { shape { unknown_rank: true } } } }
               attr { key: "_tensor" value { tensor { dtype: DT_INT32 int_val: 1 } } }
               attr { key: "_f" value { func { name: "Neg"
                      attr { key: "T" value { type: DT_FLOAT } } } } } }
        node { name: "_send" op: "_Retval" input: "any"
               attr { key: "T" value { type: DT_FLOAT } }
               attr { key: "index" value { i: 0 } } }
        node { name: "leaky" op: "LeakyRelu" input: "c"
               attr { key: "alpha" value { f: nan } } }
        node { name: "setup" op: "NoOp" attr { key: "_opsmith_init" value { b: true } } }
        node { name: "after" op: "NoOp" input: "^setup" }
        versions { producer: 2000 }""")


def old_version():
    """Has an op that was removed, and an input `x` of any rank."""
    return graph_def_of("""
        node { name: "x" op: "Placeholder"
               attr { key: "dtype" value { type: DT_FLOAT } }
               attr { key: "shape" value { shape { } } } }
        node { name: "y" op: "Identity" input: "x"
               attr { key: "T" value { type: DT_FLOAT } } }
        node { name: "diagonal" op: "BatchMatrixDiag" input: "y"
               attr { key: "T" value { type: DT_FLOAT } } }
        versions { producer: 6 }""")


def written_functions():
    """`call:0` is -4. Has attrs, recursion, a list argument and gradients."""
    return graph_def_of(const("c", "DT_FLOAT", "float_val: 2") + """
        node { name: "call" op: "Twice" input: "c"
               attr { key: "T" value { type: DT_FLOAT } } }
        library {
          function {
            signature { name: "Twice" attr { name: "T" type: "type" }
                        input_arg { name: "x" type_attr: "T" }
                        output_arg { name: "y" type_attr: "T" } }
            node_def { name: "neg" op: "Neg" input: "sum:z:0" input: "^x"
                       attr { key: "T" value { placeholder: "T" } } }
            node_def { name: "sum" op: "AddV2" input: "x" input: "cast:y:0"
                       attr { key: "T" value { placeholder: "T" } } }
            node_def { name: "cast" op: "Cast" input: "x"
                       attr { key: "SrcT" value { placeholder: "T" } }
                       attr { key: "DstT" value { placeholder: "T" } } }
            ret { key: "y" value: "neg:y:0" } }
          function {
            signature { name: "Endless" control_output: "effect"
                        attr { name: "slope" type: "float" }
                        input_arg { name: "a" type: DT_RESOURCE }
                        input_arg { name: "b" type: DT_FLOAT }
                        output_arg { name: "p" type: DT_RESOURCE }
                        output_arg { name: "q" type: DT_FLOAT } }
            node_def { name: "again" op: "Endless" input: "a" input: "b"
                       attr { key: "slope" value { placeholder: "slope" } } }
            node_def { name: "b_1" op: "LeakyRelu" input: "again:q:0"
                       attr { key: "alpha" value { placeholder: "slope" } } }
            ret { key: "p" value: "a" } ret { key: "q" value: "b_1:activations:0" }
            control_ret { key: "effect" value: "again" }
            resource_arg_unique_id { key: 0 value: 0 } }
          function {
            signature { name: "Total" attr { name: "N" type: "int" }
                        input_arg { name: "xs" type: DT_FLOAT number_attr: "N" }
                        output_arg { name: "y" type: DT_FLOAT } }
            node_def { name: "sum" op: "AddN" input: "xs"
                       attr { key: "N" value { placeholder: "N" } }
                       attr { key: "T" value { type: DT_FLOAT } } }
            ret { key: "y" value: "sum:sum:0" } }
          gradient { function_name: "Total" gradient_func: "Twice" }
          registered_gradients { gradient_func: "Twice" registered_op_type: "Custom" } }
        versions { producer: 2000 }""")


def every_op():
    built = build_each(opsmith.ops, Path(opsmith.ops.__file__).parent)
    return built[0][1].op.env.to_graph_def()


def empty():
    return graph_def_of("versions { producer: 2000 }")


ALL = [
    v1_loops,
    traced_functions,
    every_dtype,
    hostile_text,
    odd_attrs,
    old_version,
    written_functions,
    every_op,
    empty,
]
