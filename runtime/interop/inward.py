"""`from_tensorflow`."""

import re
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from opsmith.api.function import Function
from opsmith.api.graph import LAYERS
from opsmith.core.operands import Operand
from opsmith.core.scope import Scope
from opsmith.datasets.specs import TensorSpec
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.functions.function import trace_into
from opsmith.graphs.backend import transaction
from opsmith.graphs.renaming import OVERRIDE_ATTR
from opsmith.interop.replaying import RULE_SCOPE
from opsmith.locations import Subject
from opsmith.ops import Ops
from opsmith.protos.messages import FunctionDef
from opsmith.state.resource_variable import ResourceVariable
from opsmith.values.dtypes import as_dtype
from opsmith.wording import expect

_RULE_NODE = re.compile(rf"(^|/){RULE_SCOPE}[_\d]*/IdentityN[_\d]*$")


class ConvertedFunction(Function[..., Any]):
    """What `from_tensorflow` gives: a `Function` that lists its variables."""

    variables: tuple[ResourceVariable[Any], ...] = ()
    """The copies of the variables, in the order of the concrete function's own."""


def from_tensorflow(concrete_function: Any, scope: Scope) -> ConvertedFunction:
    """A `Function` that computes what a concrete `tf.function` does.

    The variables and constants that it captures are copied into the scope's
    environment, with the values that they have now.
    """
    concrete = concrete_function
    if not isinstance(concrete, tf.types.experimental.ConcreteFunction):
        raise OpsmithTypeError(
            "from_tensorflow takes a concrete function, such as "
            f"tf.function(f).get_concrete_function(*specs), not {concrete!r:.60}"
        )
    expect(scope, Scope, "from_tensorflow takes a scope after the function")
    return _convert(concrete, scope)


def _convert(concrete: Any, scope: Scope) -> ConvertedFunction:
    name = re.sub(r"^[^A-Za-z]+|\W", "", concrete.graph.name, flags=re.ASCII)
    name = name or "function"
    with transaction(scope):
        with Subject("from_tensorflow", name).blamed():
            library = concrete.graph.as_graph_def().library.function
            inner = Function.from_function_def(
                _function_def(concrete.function_def), map(_function_def, library)
            )
            copies = {id(v.handle): _copy(scope, v) for v in concrete.variables}
            captures = [
                copies[id(x)].handle if id(x) in copies else _constant(scope, x)
                for x in concrete.captured_inputs
            ]
        inputs = concrete.inputs[: len(concrete.inputs) - len(captures)]

        def call(ops: Ops, *args: Any) -> Any:
            called = inner(ops, *tf.nest.flatten(args), *captures)
            return _results(concrete.structured_outputs, called)

        specs = _parameters(concrete, inputs)
        function = trace_into(
            ConvertedFunction, LAYERS, call, specs, name, None, False, scope
        )
    function.variables = tuple(copies.values())
    return function


def _function_def(message: Any) -> FunctionDef:
    """A copy, in which an op that came from `to_tensorflow` has its own rule again."""
    function = FunctionDef.FromString(message.SerializeToString())
    for node in function.node_def:
        if node.op == "IdentityN" and _RULE_NODE.search(node.name):
            node.attr.pop(OVERRIDE_ATTR, None)
    return function


def _copy(scope: Scope, variable: Any) -> ResourceVariable[Any]:
    name = re.sub(r"^[^A-Za-z0-9]+|:\d+$", "", variable.name)
    return ResourceVariable.create(
        scope,
        variable,
        as_dtype(variable.dtype),
        shape=variable.shape,
        trainable=variable.trainable,
        name=re.sub(r"[^\w.]", "_", name, flags=re.ASCII) or None,
    )


def _constant(scope: Scope, tensor: Any) -> Operand[Any]:
    if tensor.dtype in (tf.resource, tf.variant):
        raise OpsmithValueError(
            "it captures a table, a dataset or some other resource that is no variable, "
            "and only variables and constants can be copied; save the model with "
            "tf.saved_model.save, and use a signature's `apply` from SavedModel.load"
        )
    return Ops(scope).constant(tensor, as_dtype(tensor.dtype))


def _parameters(concrete: Any, inputs: Sequence[Any]) -> list[Any]:
    """The specs of each argument that has tensors, in its structure."""
    flat = [TensorSpec(as_dtype(x.dtype), x.shape) for x in inputs]
    args, kwargs = concrete.structured_input_signature or ((), {})
    given = [*args, *(kwargs[name] for name in sorted(kwargs))]
    counts = [
        sum(isinstance(x, tf.TypeSpec) for x in tf.nest.flatten(each, True))
        for each in given
    ]
    if sum(counts) != len(flat):
        return flat
    remaining = iter(flat)
    return [
        _like(each, [next(remaining) for _ in range(count)])
        for each, count in zip(given, counts, strict=True)
        if count
    ]


def _results(structure: Any, called: Any) -> Any:
    """A call with no outputs gives its op."""
    return _like(structure, called) if isinstance(called, tuple) else called


def _like(structure: Any, leaves: Sequence[Any]) -> Any:
    """The leaves in TensorFlow's structure if that has only tensors, or else in a tuple."""
    parts = tf.nest.flatten(structure)
    is_dense = all(isinstance(x, tf.Tensor | tf.TensorSpec) for x in parts)
    if is_dense and len(parts) == len(leaves):
        return tf.nest.pack_sequence_as(structure, leaves)
    return leaves[0] if len(leaves) == 1 else tuple(leaves)
