"""Finds constants that can be written as a literal among another op's arguments.

The builder names such a constant `op/argument`, gives it the op's scope, and infers
its dtype. All three must come out as the model has them.
"""

from collections import Counter
from collections.abc import Mapping

from opsmith.core.inputs import literal_dtype
from opsmith.core.operation import Operation
from opsmith.core.schema import ArgSpec
from opsmith.decompiler.reading import Body, back_edges
from opsmith.decompiler.values import Inline, read_tensor
from opsmith.errors import OpsmithError

_MAX_NAME = 1000  # The name table tracks the sub-scopes of names up to here.


def find_literals(
    body: Body, contexts: Mapping[Operation, object]
) -> dict[Operation, Inline]:
    """`contexts` has all that a scope gives each op, but for its name."""
    uses = Counter(x.op for op in body.ops for x in op.inputs)
    uses.update(each for op in body.ops for each in op.control_inputs)
    uses.update(x.op for x in body.results)
    prefixes: set[str] = set()
    for op in body.ops:
        path = op.name[: _MAX_NAME + 1]
        while (path := path.rpartition("/")[0]) and path not in prefixes:
            prefixes.add(path)
    literals: dict[Operation, Inline] = {}
    for op in body.ops:
        # The builder would give other names to the literals of an op that runs functions.
        takes_literals = not back_edges(op) and not op.env._runs_functions(op._schema)
        for arg in op._schema.inputs if takes_literals else ():
            if arg.is_list:
                continue
            source = op.input_list(arg.name)[0].op
            if (
                source.type == "Const"
                and source.name == f"{op.name}/{arg.name}"
                and len(source.name) < _MAX_NAME
                and arg.name[0].isalpha()
                and source.name not in prefixes
                and uses[source] == 1
                and contexts[source] == contexts[op]
            ):
                tensor = read_tensor(source._attr("value").tensor)
                if (
                    isinstance(tensor, Inline)
                    and source._attr("dtype").type == tensor.dtype.number
                    and _keeps_dtype(op, arg, tensor, literals)
                ):
                    literals[source] = tensor
    return literals


def _keeps_dtype(
    op: Operation, arg: ArgSpec, tensor: Inline, literals: Mapping[Operation, Inline]
) -> bool:
    if arg.dtype is not None:
        return True
    schema = op._schema
    others = [
        operand
        for each in schema.inputs
        if each.type_attr == arg.type_attr and each is not arg
        for operand in op.input_list(each.name)
    ]
    if others:
        return any(operand.op not in literals for operand in others)
    # From a literal alone, a type checker would learn nothing of the output's dtype.
    if any(output.type_attr == arg.type_attr for output in schema.outputs):
        return False
    try:
        return (
            literal_dtype(schema.attrs[arg.type_attr], [tensor.value]) is tensor.dtype
        )
    except OpsmithError:
        return False
