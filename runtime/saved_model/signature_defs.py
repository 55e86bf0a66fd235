"""Checks the signatures of an export, and makes their `SignatureDef`s."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from opsmith.core.builder import is_ref
from opsmith.core.graph import Graph
from opsmith.core.operands import Operand, Output
from opsmith.core.operation import Operation
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.protos.data_types import REF_OFFSET
from opsmith.protos.messages import SignatureDef, TensorInfo
from opsmith.protos.op_kinds import PLACEHOLDERS
from opsmith.saved_model import layout
from opsmith.saved_model.signatures import Signature
from opsmith.values.shapes import shape_to_proto
from opsmith.wording import labelled

Operands: TypeAlias = Mapping[str, Operand[Any]]
SignatureLike: TypeAlias = Signature | tuple[Operands, Operands]


def define_all(
    graph: Graph, given: Mapping[str, object]
) -> tuple[dict[str, SignatureDef], set[Operation]]:
    if not isinstance(given, Mapping):
        raise OpsmithTypeError(
            f"signatures are a dict of name: (inputs, outputs), not {given!r:.60}"
        )
    definitions, serving = {}, set()
    for name, signature in given.items():
        is_name = isinstance(name, str) and name and name.isprintable()
        if not is_name or name in layout.RESERVED_SIGNATURES:
            raise OpsmithValueError(f"{name!r:.60} cannot be the name of a signature")
        definitions[name], ops = _define(name, signature, graph)
        serving |= ops
    return definitions, serving


def _define(
    name: str, given: object, graph: Graph
) -> tuple[SignatureDef, set[Operation]]:
    """A checked definition, and the ops that a call of it runs."""
    with labelled(f"signature {name!r}"):
        if isinstance(given, Signature):
            if given._graph is not graph:
                raise OpsmithValueError("it belongs to another model")
            ends = [*[x.op for x in given.outputs.values()], *given._effects]
            return given._definition, _needed_ops(ends, given.inputs.values())
        if not (isinstance(given, tuple | list) and len(given) == 2):
            raise OpsmithTypeError(
                f"expected a pair of dicts, (inputs, outputs), not {given!r:.60}"
            )
        inputs = _tensors("input", given[0], graph)
        outputs = _tensors("output", given[1], graph)
        if not outputs:
            raise OpsmithValueError("it has no outputs")
        if len(set(inputs.values())) < len(inputs):
            raise OpsmithValueError("two of its inputs are the same tensor")
        ops = _needed_ops([x.op for x in outputs.values()], inputs.values())
        check_fed(ops, "is not among its inputs")
        definition = SignatureDef(
            inputs={key: _tensor_info(x) for key, x in inputs.items()},
            outputs={key: _tensor_info(x) for key, x in outputs.items()},
            method_name="tensorflow/serving/predict",
        )
    return definition, ops


def _needed_ops(
    ends: Iterable[Operation], fed: Iterable[Output[Any]]
) -> set[Operation]:
    """The ops that run when these tensors are fed."""
    fed = set(fed)
    found: set[Operation] = set()
    stack = list(ends)
    while stack:
        op = stack.pop()
        if op not in found and not (op.outputs and fed.issuperset(op.outputs)):
            found.add(op)
            stack += [x.op for x in op.inputs if x not in fed]
            stack += op.control_inputs
    return found


def check_fed(ops: Iterable[Operation], complaint: str) -> None:
    unfed = [op for op in ops if op.type in PLACEHOLDERS]
    if unfed:
        first = min(unfed, key=lambda op: op._index)
        raise OpsmithValueError(f"it needs {first._label}, which {complaint}")


def _tensor_info(tensor: Output[Any]) -> TensorInfo:
    number = tensor.dtype.number + REF_OFFSET * is_ref(tensor)
    return TensorInfo(
        name=tensor.name, dtype=number, tensor_shape=shape_to_proto(tensor.shape)
    )


def _tensors(role: str, operands: object, graph: Graph) -> dict[str, Output[Any]]:
    if not isinstance(operands, Mapping):
        raise OpsmithTypeError(f"its {role}s are a dict, not {operands!r:.60}")
    for key, operand in operands.items():
        if not (isinstance(key, str) and key and key.isprintable()):
            raise OpsmithTypeError(f"{key!r:.60} cannot be the name of an {role}")
        if not isinstance(operand, Operand):
            raise OpsmithTypeError(f"{role} {key!r} is not an operand: {operand!r:.60}")
        if operand.op.env is not graph:
            raise OpsmithValueError(f"{role} {key!r} is not in the session's graph")
        if operand.dtype._kind == "handle":
            raise OpsmithTypeError(
                f"{role} {key!r} is a {operand.dtype.name} tensor, which has no value"
            )
        if operand._is_lazy and role == "input":
            raise OpsmithTypeError(f"input {key!r} is a variable, which cannot be fed")
    return {key: operand._output for key, operand in operands.items()}
