"""A function's signature with its attrs bound, and the arguments that fit it."""

from collections.abc import Mapping, Sequence

from opsmith.core.forms import OpForm
from opsmith.core.operands import Operand
from opsmith.core.schema import OpSchema
from opsmith.datasets.specs import HandleSpec, Specs, TensorSpec
from opsmith.errors import OpsmithTypeError
from opsmith.protos.messages import FunctionDef, NodeDef
from opsmith.protos.op_kinds import SHAPES_ATTR
from opsmith.values.attr_specs import handle_hint
from opsmith.values.dtypes import DType, Resource, dtype_of_number
from opsmith.values.shapes import shape_from_proto


def encode_attrs(schema: OpSchema, attrs: Mapping[str, object]) -> NodeDef:
    """Checks each value against the attr of its name."""
    entries = [schema.attr(name).encode(value) for name, value in attrs.items()]
    return NodeDef.FromString(b"".join(entries))


def bind_attrs(schema: OpSchema, attrs: Mapping[str, object]) -> OpForm:
    """Gives every attr its value, or else its default."""
    # TensorFlow hands a function the attrs of its caller too.
    node = encode_attrs(schema, {n: v for n, v in attrs.items() if n in schema.attrs})
    unbound = []
    for name, spec in schema.attrs.items():
        if name not in node.attr and spec.default is None:
            unbound.append(spec)
        elif name not in node.attr and spec.default is not None:
            node.attr[name].CopyFrom(spec.default)
    if unbound:
        raise OpsmithTypeError(
            f"attr {unbound[0].name!r} ({unbound[0].kind}) is not bound; call "
            f"instantiate({', '.join(f'{x.name}=...' for x in unbound)}) first"
        )
    return OpForm(schema, node)


def check_count(given: int, wanted: int) -> None:
    if given != wanted:
        raise OpsmithTypeError(f"it takes {wanted} arguments, but got {given}")


def check_arguments(
    given: Sequence[object], dtypes: Sequence[type[DType]], names: Sequence[str] = ()
) -> None:
    """Without `names`, messages number the arguments."""
    check_count(len(given), len(dtypes))
    for index, (value, dtype) in enumerate(zip(given, dtypes, strict=True)):
        found = value.dtype if isinstance(value, Operand) else dtype
        if found is not dtype:
            raise OpsmithTypeError(
                f"argument {names[index] if names else index} is {found.name}, but "
                f"must be {dtype.name}" + handle_hint(found)
            )


def argument_specs(proto: FunctionDef, form: OpForm) -> Specs:
    specs: list[TensorSpec] = []
    for index, arg in enumerate(form.schema.inputs):
        noted = proto.arg_attr.get(index)
        value = None if noted is None else noted.attr.get(SHAPES_ATTR)
        shapes = [] if value is None or arg.is_list else value.list.shape
        shape = shape_from_proto(shapes[0]) if len(shapes) == 1 else None
        for dtype in form.dtypes_of([arg]):
            specs.append(TensorSpec(dtype, shape))
        handles = proto.signature.input_arg[index].handle_data
        if len(handles) == 1 and arg.dtype is Resource and not arg.is_list:
            held = dtype_of_number(handles[0].dtype), shape_from_proto(handles[0].shape)
            specs[-1] = HandleSpec(shape, TensorSpec(*held))
    return tuple(specs)
