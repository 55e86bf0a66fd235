"""Library functions, rebuilt node for node.

`Function.trace` would add ops and control edges of its own, and choose the names.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from opsmith.core.operands import Operand, output_of
from opsmith.errors import OpsmithValueError
from opsmith.graphs.backend import backend_of
from opsmith.graphs.function_defs import (
    FunctionGraph,
    FunctionOps,
    argument_def,
    dtype_of_argument,
    write_function,
)
from opsmith.graphs.library import Definition, link
from opsmith.graphs.renaming import prefix_state
from opsmith.protos.messages import FunctionDef, FunctionDefLibrary, OpDef
from opsmith.protos.parsing import copy_of, parse_text
from opsmith.rebuild.scope import ExactScope
from opsmith.values.attrs import FunctionRef, attr_to_proto
from opsmith.values.dtypes import DType

_Body: TypeAlias = Callable[..., Operand[Any] | Sequence[Operand[Any]] | None]
_Args: TypeAlias = Mapping[str, type[DType]]


class LibraryFunction(FunctionRef):
    """A function's name, as the value of an attr. `add_functions` defines it."""

    def __init__(self, header: FunctionDef, body: _Body) -> None:
        super().__init__(header.signature.name)
        self._declaration = header
        self._body = body


def library_function(
    name: str,
    *,
    inputs: _Args | None = None,
    outputs: _Args | None = None,
    control_outputs: Sequence[str] = (),
    is_stateful: bool = False,
    attrs: Mapping[str, object] | None = None,
) -> Callable[[_Body], LibraryFunction]:
    """Decorates a body, which takes an `ExactScope` and the inputs and gives the
    outputs. `control_outputs` names the ops that run even if no output needs them.
    """
    signature = OpDef(
        name=name,
        input_arg=[argument_def(*item) for item in (inputs or {}).items()],
        output_arg=[argument_def(*item) for item in (outputs or {}).items()],
        control_output=control_outputs,
        is_stateful=is_stateful,
    )
    header = FunctionDef(
        signature=signature,
        control_ret={op_name: op_name for op_name in control_outputs},
        attr={key: attr_to_proto(value) for key, value in (attrs or {}).items()},
    )
    return lambda body: LibraryFunction(header, body)


def add_functions(
    scope: ExactScope,
    functions: Iterable[LibraryFunction],
    *,
    details: Mapping[str, Sequence[str]] | None = None,
    gradients: Mapping[str, str] | None = None,
    registered_gradients: Mapping[str, str] | None = None,
) -> None:
    """Builds each body, and adds the functions to the library of the scope's graph.

    `details` has the rest of each FunctionDef in text form. The last two name the
    gradient function of a function, and of an op type.
    """
    backend, functions = backend_of(scope.env), list(functions)
    # Bodies call each other in any order, and need only signatures for that.
    definitions = link(
        _with_details(each._declaration, (details or {}).get(each.name, ()))
        for each in functions
    )
    signatures = FunctionGraph(
        backend, [Definition(x.proto, []) for x in definitions.values()]
    )
    for each in functions:
        proto = definitions[each.name].proto
        _fill(proto, each, scope, FunctionGraph(signatures, ()))
        for node in proto.node_def if scope._model.root else ():
            prefix_state(node, scope._model.root)
    backend.library.add_all(definitions.values())
    if backend.graph:
        library = FunctionDefLibrary()
        for name, gradient in (gradients or {}).items():
            library.gradient.add(function_name=name, gradient_func=gradient)
        for op_type, gradient in (registered_gradients or {}).items():
            library.registered_gradients.add(
                registered_op_type=op_type, gradient_func=gradient
            )
        backend.graph.add_gradient_functions(library)


def _with_details(header: FunctionDef, details: Sequence[str]) -> FunctionDef:
    definition = copy_of(header)
    signature = definition.signature
    for text in details:
        definition.MergeFrom(parse_text(text, FunctionDef, header.signature.name))
    for args, declared in (
        (signature.input_arg, len(header.signature.input_arg)),
        (signature.output_arg, len(header.signature.output_arg)),
    ):
        if declared:  # The merge appended the details of these same arguments.
            by_name = {arg.name: arg for arg in args[:declared]}
            for arg in args[declared:]:
                if arg.name in by_name:
                    by_name[arg.name].MergeFrom(arg)
            del args[declared:]
    return definition


def _fill(
    proto: FunctionDef,
    function: LibraryFunction,
    outer: ExactScope,
    body: FunctionGraph,
) -> None:
    signature = function._declaration.signature
    arguments = [
        body.new_argument(x.name, dtype_of_argument(x)) for x in signature.input_arg
    ]
    returned = function._body(outer._in_function(function.name, body.env), *arguments)
    results = [returned] if isinstance(returned, Operand) else returned or []
    if len(results) != len(signature.output_arg):
        raise OpsmithValueError(
            f"function {function.name!r} declares {len(signature.output_arg)} outputs, "
            f"but its body gives {len(results)}"
        )
    if body.ops or results:  # A function that was kept as text is all in its details.
        outputs = list(map(output_of, results))
        write_function(proto, FunctionOps(body.ops, arguments, outputs))
