"""Turns a FunctionDef back into ops."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from opsmith.core.forms import OpForm
from opsmith.core.operands import OperandLike, Output
from opsmith.core.operation import Operation
from opsmith.core.scope import FixedScope, Scope, beside, innermost
from opsmith.errors import OpsmithValueError
from opsmith.functions.body import FunctionBody
from opsmith.functions.results import as_output
from opsmith.functions.signatures import argument_specs, bind_attrs, check_arguments
from opsmith.graphs.backend import backend_of, transaction
from opsmith.graphs.checking import check_loaded
from opsmith.graphs.copying import Copier
from opsmith.graphs.function_defs import ops_that_run, read_function
from opsmith.graphs.library import Definition
from opsmith.wording import labelled


class Inlined(NamedTuple):
    outputs: tuple[Output[Any], ...]
    effects: tuple[Operation, ...]
    """The ops of `control_ret`, which a call would always run."""
    ops: dict[str, Operation]
    """By the names of their nodes."""


def inline(
    scope: Scope,
    definition: Definition,
    inputs: Sequence[OperandLike[Any]],
    attrs: Mapping[str, object] | None = None,
) -> Inlined:
    """Builds a function's nodes in a new sub-scope, or raises and adds nothing.

    The functions that it calls stay calls.
    """
    outer = innermost(scope)
    scope = outer.with_name_as_sub_scope("inlined")
    with transaction(scope), labelled(f"function {definition.name!r:.200}"):
        form = bind_attrs(definition.schema, attrs or {})
        dtypes = form.dtypes_of(form.schema.inputs)
        check_arguments(inputs, dtypes)
        tensors = list(map(partial(as_output, beside(outer)), inputs, dtypes))
        return copy_body(scope, definition, form, tensors)


def fill_body(
    body: FunctionBody, definition: Definition, binding: OpForm, caller: str = ""
) -> tuple[list[Output[Any]], Inlined]:
    """Builds a function's arguments and nodes in an empty body.

    Given the type of the op that calls it, this leaves out the nodes that never run.
    """
    # Nodes keep their names, since errors and some resources go by those.
    for node in definition.proto.node_def:
        body.names.reserve(node.name)
    specs = argument_specs(definition.proto, binding)
    arguments = [body.add_stand_in("arg", spec) for spec in specs]
    scope = FixedScope(body.env)
    return arguments, copy_body(scope, definition, binding, arguments, caller)


def copy_body(
    scope: Scope,
    definition: Definition,
    binding: OpForm,
    inputs: Sequence[Output[Any]],
    caller: str = "",
) -> Inlined:
    """Builds a function's nodes under their own names, in exactly this scope."""
    body = read_function(definition, backend_of(scope.env), binding)
    copier = Copier(
        scope, zip(body.arguments, inputs, strict=True), check_loaded(body.ops)
    )
    copier.copy_all(
        ops_that_run(body, definition.proto, caller) if caller else body.ops
    )
    names = sorted(definition.proto.control_ret.values())
    if missing := [name for name in names if name not in copier.ops]:
        raise OpsmithValueError(f"no node is named {missing[0]!r:.200}")
    outputs = tuple(copier.tensors[x] for x in body.results)
    return Inlined(outputs, tuple(copier.ops[name] for name in names), copier.ops)
