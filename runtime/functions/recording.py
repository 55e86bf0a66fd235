"""Writes a traced body as a FunctionDef."""

from collections.abc import Mapping, Sequence
from typing import Any

from opsmith.core.names import NameTable
from opsmith.core.operands import Output
from opsmith.core.operation import Operation
from opsmith.errors import OpsmithValueError
from opsmith.functions.body import FunctionBody, find_definition
from opsmith.functions.definitions import Definition, name_by_content
from opsmith.functions.lines import note_lines
from opsmith.protos.function_names import functions_in
from opsmith.protos.messages import FunctionDef, NodeDef, OpDef
from opsmith.protos.op_kinds import SHAPES_ATTR
from opsmith.values.attrs import attr_to_proto
from opsmith.values.dtypes import DType
from opsmith.values.shapes import shape_to_proto


def record(
    body: FunctionBody,
    arguments: Sequence[Output[Any]],
    results: Sequence[Output[Any]],
    passed_on: Sequence[Output[Any]],
    attrs: Mapping[str, object],
) -> Definition:
    """`passed_on` are arguments that a loop returns as they are, after its results."""
    proto = FunctionDef()
    signature = proto.signature
    for name, kind in (body.attr_kinds | body.inherited_attrs).items():
        signature.attr.add(name=name, type=kind)
    for name, value in attrs.items():
        proto.attr[name].CopyFrom(attr_to_proto(value))
    references = _add_arguments(proto, body, arguments)
    effects = _add_nodes(proto, body, references)
    signature.is_stateful = bool(effects)
    for name in effects:
        signature.control_output.append(name)
        proto.control_ret[name] = name
    for index, output in enumerate([*results, *passed_on]):
        name = body._names.claim("", f"output_{index}")
        _set_dtype(signature.output_arg.add(name=name), output.dtype)
        proto.ret[name] = references[output]
        if index < len(results):
            _add_result(proto, name, output.dtype, effects[-1:], body._names)
    name_by_content(proto, body.name)
    note_lines(signature.name, body._ops)
    return Definition(proto, body.definitions())


def _add_arguments(
    proto: FunctionDef, body: FunctionBody, arguments: Sequence[Output[Any]]
) -> dict[Output[Any], str]:
    for index, argument in enumerate(arguments):
        spec = body.stand_ins[argument]
        arg = proto.signature.input_arg.add(name=argument.op.name)
        _set_dtype(arg, spec.dtype)
        shapes = proto.arg_attr[index].attr[SHAPES_ATTR].list.shape
        shapes.append(shape_to_proto(spec.shape))
        if spec._variable:
            shape = shape_to_proto(spec._variable.shape)
            arg.handle_data.add(dtype=spec._variable.dtype.number, shape=shape)
    return {argument: argument.op.name for argument in arguments}


def _add_nodes(
    proto: FunctionDef, body: FunctionBody, references: dict[Output[Any], str]
) -> list[str]:
    """Makes each stateful op wait for the one before it, and gives their names."""
    stand_ins = {output.op for output in body.stand_ins}
    ops = [op for op in body._ops if op not in stand_ins]
    for op in ops:
        outputs = iter(op.outputs)
        for arg in op._schema.outputs:
            for index in range(op._form.count_of(arg)):
                references[next(outputs)] = f"{op.name}:{arg.name}:{index}"
    effects: list[str] = []
    for op in ops:
        if op.type == "Placeholder":
            raise OpsmithValueError(
                f"{op._label}: nothing can feed a placeholder inside a function; make "
                "it outside, or make it an argument"
            )
        controls = [each.name for each in op.control_inputs if each not in stand_ins]
        if op in body.must_run or _is_stateful(op, body):
            controls += effects[-1:]
            effects.append(op.name)
        node = proto.node_def.add()
        node.MergeFromString(op._encode())
        node.input[:] = [
            *(references[output] for output in op.inputs),
            *(f"^{name}" for name in dict.fromkeys(controls)),
        ]
    return effects


def _is_stateful(op: Operation, body: FunctionBody) -> bool:
    schema = op._schema
    if schema.op_def.is_stateful or schema.takes_refs:
        return True
    if not schema.function_attrs:
        return False
    callees = (find_definition(body, f.name) for f in functions_in(op._form.node.attr))
    return any(each and each.proto.signature.is_stateful for each in callees)


def _add_result(
    proto: FunctionDef,
    name: str,
    dtype: type[DType],
    effects: Sequence[str],
    names: NameTable,
) -> None:
    """TensorFlow may inline a call, and then drops effects that no result waits for."""
    node: NodeDef = proto.node_def.add(name=names.claim("", "Identity"), op="Identity")
    node.input[:] = [proto.ret[name], *(f"^{effect}" for effect in effects)]
    node.attr["T"].CopyFrom(attr_to_proto(dtype))
    proto.ret[name] = f"{node.name}:output:0"


def _set_dtype(arg: OpDef.ArgDef, dtype: type[DType]) -> None:
    if dtype.number:
        arg.type = dtype.number
    else:
        arg.type_attr = dtype.name
