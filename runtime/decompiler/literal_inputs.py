"""Finds constants that can be written as a literal among another op's arguments.

The builder names such a constant `op/argument`, gives it the op's scope, and infers
its dtype. All three must come out as the model has them.
"""

from collections.abc import Mapping

from opsmith.core.inputs import literal_dtype
from opsmith.core.operation import Operation, attr_of, schema_of
from opsmith.decompiler.values import Inline, read_tensor
from opsmith.errors import OpsmithError
from opsmith.graphs.backend import backend_of
from opsmith.graphs.function_defs import FunctionOps
from opsmith.graphs.walking import back_edges, consumers, sources_of
from opsmith.protos.name_table import NameTable
from opsmith.values.arguments import ArgSpec

_MAX_NAME = 1000  # The name table tracks the sub-scopes of names up to here.


def find_literals(
    body: FunctionOps, contexts: Mapping[Operation, object]
) -> dict[Operation, Inline]:
    """`contexts` has each op's device, controls and so on, which its literals share."""
    users, results = consumers(body.ops, sources_of), {x.op for x in body.results}
    prefixes = NameTable()
    for op in body.ops:
        prefixes.reserve(op.name.rpartition("/")[0])
    literals: dict[Operation, Inline] = {}
    for op in body.ops:
        # The builder would give other names to the literals of an op that runs functions.
        if back_edges(op) or backend_of(op.env).runs_functions(schema_of(op)):
            continue
        for arg in (arg for arg in schema_of(op).inputs if not arg.is_list):
            source = op.input_list(arg.name)[0].op
            if (
                source.type == "Const"
                and source.name == f"{op.name}/{arg.name}"
                and len(source.name) < _MAX_NAME
                and arg.name[0].isalpha()
                and source.name not in prefixes
                and len(users[source]) == 1
                and source not in results
                and contexts[source] == contexts[op]
            ):
                tensor = read_tensor(attr_of(source, "value").tensor)
                if (
                    isinstance(tensor, Inline)
                    and attr_of(source, "dtype").type == tensor.dtype.number
                    and _keeps_dtype(op, arg, tensor, literals)
                ):
                    literals[source] = tensor
    return literals


def _keeps_dtype(
    op: Operation, arg: ArgSpec, tensor: Inline, literals: Mapping[Operation, Inline]
) -> bool:
    """Whether the builder would give the literal the dtype that the constant has."""
    if arg.dtype is not None:
        return True
    schema = schema_of(op)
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
        inferred = literal_dtype(schema.attrs[arg.type_attr], [tensor.value])
    except OpsmithError:
        return False
    return inferred is tensor.dtype
