"""Writes a traced body as a FunctionDef."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from opsmith.core.operands import Output
from opsmith.core.operation import Operation, form_of, label_of, location_of
from opsmith.datasets.specs import value_spec
from opsmith.errors import OpsmithValueError
from opsmith.functions.body import FunctionBody
from opsmith.functions.effects import Order
from opsmith.graphs.function_defs import FunctionOps, argument_def, write_function
from opsmith.graphs.library import Definition, name_by_content
from opsmith.graphs.walking import ancestors
from opsmith.protos.messages import FunctionDef
from opsmith.protos.op_kinds import ROWS_ATTR, SHAPES_ATTR
from opsmith.values.attrs import attr_to_proto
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
    for name, kind in {**body.attr_kinds, **body.inherited_attrs}.items():
        signature.attr.add(name=name, type=kind)
    for name, value in attrs.items():
        proto.attr[name].CopyFrom(attr_to_proto(value))
    for index, argument in enumerate(arguments):
        spec = body.stand_ins[argument]
        signature.input_arg.append(argument_def(argument.op.name, spec.dtype))
        shapes = proto.arg_attr[index].attr[SHAPES_ATTR].list.shape
        shapes.append(shape_to_proto(spec.shape))
        if (held := value_spec(spec)) is not spec:
            handles = signature.input_arg[index].handle_data
            handles.add(dtype=held.dtype.number, shape=shape_to_proto(held.shape))
    outputs = [*results, *passed_on]
    for index, output in enumerate(outputs):
        name = body.names.claim("", f"output_{index}")
        signature.output_arg.append(argument_def(name, output.dtype))
    controls, order = _ordered_ops(body, outputs)
    write_function(proto, FunctionOps([*controls], arguments, outputs), controls)
    signature.is_stateful = bool(order.effects)
    for op in order.effects:
        signature.control_output.append(op.name)
        proto.control_ret[op.name] = op.name
    # TensorFlow may inline a call, and then drops the effects that no result waits for.
    for arg, output in zip(signature.output_arg, results, strict=False):
        node = proto.node_def.add(name=body.names.claim("", "Identity"), op="Identity")
        node.input[:] = [proto.ret[arg.name], *(f"^{op.name}" for op in order.last)]
        node.attr["T"].CopyFrom(attr_to_proto(output.dtype))
        proto.ret[arg.name] = f"{node.name}:output:0"
    name_by_content(proto, body.name)
    locations = {op.name: location_of(op) for op in controls}
    return Definition(proto, list(body.library.definitions.values()), locations)


def _ordered_ops(
    body: FunctionBody, outputs: Sequence[Output[Any]]
) -> tuple[dict[Operation, Iterable[Operation]], Order]:
    """The controls of each op that is written, and the order that they include."""
    stand_ins = {output.op for output in body.stand_ins}
    skipped = stand_ins | _unused_dense_gradients(body, outputs)
    ops = [op for op in body.ops if op not in skipped]
    order = Order(body, ops)
    controls: dict[Operation, Iterable[Operation]] = {}
    for op in ops:
        if op.type == "Placeholder":
            raise OpsmithValueError(
                f"{label_of(op)}: nothing can feed a placeholder inside a function; make "
                "it outside, or make it an argument"
            )
        own = [each for each in op.control_inputs if each not in stand_ins]
        controls[op] = dict.fromkeys([*own, *order.waits_for.get(op, ())])
    return controls, order


def _unused_dense_gradients(
    body: FunctionBody, outputs: Sequence[Output[Any]]
) -> set[Operation]:
    """Those that a sparse update has bypassed. In a loop, even unused ops would run."""
    dense = {op for op in body.ops if ROWS_ATTR in form_of(op).attrs}
    if not dense:
        return dense
    # Their lengths go too. An unused Shape could hold a read of the variable during the
    # update, which would then have to copy it.
    lengths = [op.inputs[2].op for op in dense if op.type == "UnsortedSegmentSum"]
    for op in (x for x in lengths if x.type == "StridedSlice"):
        dense |= {op, *(x.op for x in op.inputs if x.op.type in ("Shape", "Const"))}
    others = [op for op in body.ops if op not in dense or op in body.must_run]
    return dense.difference(ancestors([*others, *(x.op for x in outputs)]))
