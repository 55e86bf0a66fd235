"""Library functions, rebuilt node for node.

`Function.trace` would add ops and control edges of its own, and choose the names.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from opsmith.core.forms import OpForm
from opsmith.core.graph import Graph
from opsmith.core.operands import Operand, Output
from opsmith.core.operation import Operation
from opsmith.core.registry import Registry
from opsmith.core.renaming import _prefix_state
from opsmith.errors import OpsmithValueError
from opsmith.protos.messages import FunctionDef, NodeDef, OpDef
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
        self._header = header
        self._body = body


class BodyGraph(Graph):
    """The ops of one function."""

    def __init__(
        self, registry: Registry, producer: int, functions: dict[str, FunctionDef]
    ) -> None:
        super().__init__(registry=registry)
        self._producer, self._functions = producer, functions

    def _check_placeholders(self, attr_names: frozenset[str]) -> None:
        pass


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
        input_arg=[arg_def(*item) for item in (inputs or {}).items()],
        output_arg=[arg_def(*item) for item in (outputs or {}).items()],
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
    env, functions = scope.env, list(functions)
    # Bodies call each other in any order, and need only signatures for that.
    definitions = {
        each.name: _with_details(each._header, (details or {}).get(each.name, ()))
        for each in functions
    }
    for each in functions:
        body = BodyGraph(env.registry, env._producer, definitions)
        _fill(definitions[each.name], each, scope._in_function(each.name, body), body)
        for node in definitions[each.name].node_def if scope._model.root else ():
            _prefix_state(node, scope._model.root.encode())
    env._add_functions(definitions.values())
    if isinstance(env, Graph):
        library = env._header.library
        pairs = {(each.function_name, each.gradient_func) for each in library.gradient}
        for name, gradient in (gradients or {}).items():
            if (name, gradient) not in pairs:
                library.gradient.add(function_name=name, gradient_func=gradient)
        present = {each.registered_op_type for each in library.registered_gradients}
        for op_type, gradient in (registered_gradients or {}).items():
            if op_type not in present:
                library.registered_gradients.add(
                    registered_op_type=op_type, gradient_func=gradient
                )


def arg_def(name: str, dtype: type[DType]) -> OpDef.ArgDef:
    if dtype.number:
        return OpDef.ArgDef(name=name, type=dtype.number)
    return OpDef.ArgDef(name=name, type_attr=dtype.name)


def argument_node(name: str, arg: OpDef.ArgDef) -> NodeDef:
    """What stands for an input inside the body."""
    node = NodeDef(name=name, op="Placeholder")
    if arg.type_attr:
        node.attr["dtype"].placeholder = arg.type_attr
    else:
        node.attr["dtype"].type = arg.type
    return node


def _with_details(header: FunctionDef, details: Sequence[str]) -> FunctionDef:
    definition = copy_of(header)
    signature = definition.signature
    for text in details:
        definition.MergeFrom(parse_text(text, FunctionDef, header.signature.name))
    for args, declared in (
        (signature.input_arg, len(header.signature.input_arg)),
        (signature.output_arg, len(header.signature.output_arg)),
    ):
        if declared:  # Then what follows says more about the same arguments.
            by_name = {arg.name: arg for arg in args[:declared]}
            for arg in args[declared:]:
                if arg.name in by_name:
                    by_name[arg.name].MergeFrom(arg)
            del args[declared:]
    return definition


def _fill(
    definition: FunctionDef,
    function: LibraryFunction,
    scope: ExactScope,
    body: BodyGraph,
) -> None:
    signature = function._header.signature
    names: dict[Output[Any], str] = {}
    for arg in signature.input_arg:
        form = OpForm(body.registry["Placeholder"], argument_node("", arg))
        op = Operation(body, form, arg.name, (), (), "", b"", None, None)
        names[op.outputs[0]] = arg.name
    returned = function._body(scope, *names)
    results = [returned] if isinstance(returned, Operand) else returned or []
    if len(results) != len(signature.output_arg):
        raise OpsmithValueError(
            f"function {function.name!r} declares {len(signature.output_arg)} outputs, "
            f"but its body gives {len(results)}"
        )
    for op in body._ops:
        for spec in op._schema.outputs:
            for index, output in enumerate(op.output_list(spec.name)):
                names[output] = f"{op.name}:{spec.name}:{index}"
    for op in body._ops:
        node = op.node_def
        node.input[: len(op.inputs)] = [names[output] for output in op.inputs]
        definition.node_def.append(node)
    for arg, result in zip(signature.output_arg, results, strict=True):
        definition.ret[arg.name] = names[result._output]
