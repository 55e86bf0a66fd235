"""Checks the signatures of an export, and makes their `SignatureDef`s."""

import contextlib
from collections.abc import Container, Iterable, Mapping
from typing import Any, TypeAlias

from opsmith.core.operands import Operand, Output, is_lazy, output_of
from opsmith.core.operation import Operation, is_ref, label_of, position_of, schema_of
from opsmith.engine.runner import Runner
from opsmith.errors import InvalidArgumentError, OpsmithTypeError, OpsmithValueError
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.walking import ancestors, sources_of
from opsmith.protos.data_types import REF_OFFSET
from opsmith.protos.messages import SignatureDef, TensorInfo
from opsmith.protos.op_kinds import PLACEHOLDERS
from opsmith.protos.parsing import copy_of
from opsmith.protos.tensor_names import components
from opsmith.saved_model import layout
from opsmith.saved_model.parts import ops_between, ops_run_by
from opsmith.saved_model.signatures import Signature
from opsmith.values.dtypes import kind_of
from opsmith.values.literals import to_array
from opsmith.values.shapes import shape_to_proto
from opsmith.values.tensors import tensor_to_proto
from opsmith.wording import expect, labelled

Operands: TypeAlias = Mapping[str, Operand[Any]]
SignatureLike: TypeAlias = Signature | tuple[Operands, Operands]

_MAX_DEFAULT_SIZE = 1_000_000
# These are not stateful, yet they may give another value where the model is loaded.
_READS_FILES = ("ReadFile", "MatchingFiles", "ImmutableConst")


def define_all(
    graph: OpGraph, given: Mapping[str, object]
) -> tuple[dict[str, SignatureDef], set[Operation]]:
    expect(given, Mapping, "signatures are a dict of name: (inputs, outputs)")
    definitions, serving = {}, set()
    for name, signature in given.items():
        if not layout.is_name(name) or name in layout.RESERVED_SIGNATURES:
            raise OpsmithValueError(f"{name!r:.60} cannot be the name of a signature")
        definitions[name], ops = _define(name, signature, graph)
        serving |= ops
    return definitions, serving


def _define(
    name: str, given: object, graph: OpGraph
) -> tuple[SignatureDef, set[Operation]]:
    """A checked definition, and the ops that a call of it runs."""
    with labelled(f"signature {name!r}"):
        if isinstance(given, Signature):
            if given._origin.graph is not graph:
                raise OpsmithValueError("it belongs to another model")
            return copy_of(given._message), ops_run_by(given._message, graph)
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
        ops = ops_between([x.op for x in outputs.values()], inputs.values())
        check_fed(ops, "is not among its inputs")
        definition = SignatureDef(
            inputs={key: _tensor_info(x) for key, x in inputs.items()},
            outputs={key: _tensor_info(x) for key, x in outputs.items()},
            method_name="tensorflow/serving/predict",
        )
    return definition, ops


def add_defaults(
    definition: SignatureDef, runner: Runner, assets: Container[str]
) -> None:
    """States the default of each input that has one, if it is the same in every call."""
    graph = runner.graph
    inputs = {k: graph.output(x.name) for k, x in components(definition.inputs.items())}
    fed = {tensor.op for tensor in inputs.values()}

    def varies(op: Operation) -> bool:
        is_given = op in fed or op.name in assets or op.type in PLACEHOLDERS
        return is_given or op.type in _READS_FILES or schema_of(op).op_def.is_stateful

    for key in definition.inputs.keys() & inputs.keys() - definition.defaults.keys():
        tensor = inputs[key]
        if tensor.op.type != "PlaceholderWithDefault":
            continue
        if not any(map(varies, ancestors(sources_of(tensor.op)))):
            # A default that cannot be computed harms no call that gives the input.
            with contextlib.suppress(InvalidArgumentError):
                value = to_array(runner.run(tensor), tensor.dtype)
                if value.size <= _MAX_DEFAULT_SIZE:
                    proto = tensor_to_proto(value, tensor.dtype)
                    definition.defaults[key].CopyFrom(proto)


def check_fed(ops: Iterable[Operation], complaint: str) -> None:
    unfed = [op for op in ops if op.type in PLACEHOLDERS]
    if unfed:
        first = min(unfed, key=position_of)
        raise OpsmithValueError(f"it needs {label_of(first)}, which {complaint}")


def _tensor_info(tensor: Output[Any]) -> TensorInfo:
    number = tensor.dtype.number + REF_OFFSET * is_ref(tensor)
    return TensorInfo(
        name=tensor.name, dtype=number, tensor_shape=shape_to_proto(tensor.shape)
    )


def _tensors(role: str, operands: Operands, graph: OpGraph) -> dict[str, Output[Any]]:
    expect(operands, Mapping, f"its {role}s are a dict")
    for key, operand in operands.items():
        if not layout.is_name(key):
            raise OpsmithTypeError(f"{key!r:.60} cannot be the name of an {role}")
        if not isinstance(operand, Operand):
            raise OpsmithTypeError(f"{role} {key!r} is not an operand: {operand!r:.60}")
        if operand.op.env is not graph.env:
            raise OpsmithValueError(f"{role} {key!r} is not in the session's graph")
        if kind_of(operand.dtype) == "handle":
            raise OpsmithTypeError(
                f"{role} {key!r} is a {operand.dtype.name} tensor, which has no value"
            )
        if is_lazy(operand) and role == "input":
            raise OpsmithTypeError(f"input {key!r} is a variable, which cannot be fed")
    return {key: output_of(operand) for key, operand in operands.items()}
