"""Functions written as FunctionDef text, for tests of the layers below tracing."""

from google.protobuf import text_format

from opsmith import Function, TensorSpec
from opsmith.graphs.library import Definition
from opsmith.protos.messages import FunctionDef
from opsmith.values.dtypes import dtype_of_number


class TextFunction(Function):
    """Unlike `from_function_def`, it checks nothing, and so can hold a faulty body."""

    def __init__(self, text):
        proto = text_format.Parse(text, FunctionDef())
        super().__init__(Definition(proto, []))
        self._specs = tuple(
            tuple(TensorSpec(dtype_of_number(arg.type)) for arg in args)
            for args in (proto.signature.input_arg, proto.signature.output_arg)
        )


def one_op_function(name, op, output, takes="DT_FLOAT", gives=None, inputs=1):
    """`name(x)`, whose one node `inner` takes `x` as each of its inputs."""
    return TextFunction(f"""
        signature {{
          name: "{name}"
          input_arg {{ name: "x" type: {takes} }}
          output_arg {{ name: "y" type: {gives or takes} }}
        }}
        node_def {{
          name: "inner" op: "{op}" input: {["x"] * inputs}
          attr {{ key: "T" value {{ type: {takes} }} }}
        }}
        ret {{ key: "y" value: "inner:{output}:0" }}
    """)


SQUARE_MATRIX = one_op_function("square_matrix", "MatMul", "product", inputs=2)
NEGATE = one_op_function("negate", "Neg", "y")
IS_FINITE = one_op_function("is_finite", "IsFinite", "y", gives="DT_BOOL")
