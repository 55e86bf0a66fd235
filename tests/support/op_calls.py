"""Calls each class of a generated package with arguments made up from its model."""

from opsmith import Float32, FunctionRef, Graph
from opsmith.generator.embedding import model_of_package
from opsmith.generator.model import Arg
from opsmith.ops import Placeholder, VariableV2
from opsmith.values.dtypes import dtype_of_number

PLAIN_VALUES = {"float": 0.5, "bool": True, "shape": (2, None), "tensor": [1, 2]}


def length(attr):
    return max(attr.minimum or 0, 1)


def item(attr):
    if attr.kind == "type":
        return dtype_of_number((attr.allowed_dtypes or [Float32.number])[0])
    if attr.kind == "string":
        return (attr.allowed_strings or ["text"])[0]
    if attr.kind == "func":
        return FunctionRef("NoOp")
    return length(attr) if attr.kind == "int" else PLAIN_VALUES[attr.kind]


def argument(scope, parameter):
    if not isinstance(parameter, Arg):
        value = item(parameter)
        return [value] * length(parameter) if parameter.is_list else value
    attr = parameter.type_attr
    dtype = item(attr) if attr else dtype_of_number(parameter.dtype)
    if parameter.is_ref:
        operand = VariableV2.create(scope, (), dtype)
    else:
        operand = Placeholder.create(scope, dtype)
    return (
        [operand] * length(parameter.count_attr or attr)
        if parameter.is_list
        else operand
    )


def build_each(package, folder):
    """Builds every op that is not removed. Gives (its model, the op object) for each."""
    scope, built = package.Ops(Graph()), []
    for model in model_of_package(folder).ops:
        create = getattr(package, model.class_name).create
        if not (model.deprecation or "").startswith("Removed"):
            arguments = {p.python_name: argument(scope, p) for p in model.positional}
            op = create(scope, **arguments)
            assert op.op.type == op.OP_NAME == model.name
            for output in model.outputs:
                tensors = op.op.output_list(output.name)
                expected = tensors if output.is_list else tensors[0]
                assert getattr(op, output.python_name) == expected
            built.append((model, op))
    return built
