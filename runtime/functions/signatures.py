"""A function's signature with its attrs bound, and the arguments that fit it."""

from collections.abc import Mapping, Sequence

from opsmith.core.forms import OpForm
from opsmith.core.operands import Operand
from opsmith.core.schema import ArgSpec, OpSchema, handle_hint
from opsmith.errors import OpsmithTypeError
from opsmith.protos.messages import NodeDef, OpDef
from opsmith.values.dtypes import DType


def encode_attrs(schema: OpSchema, attrs: Mapping[str, object]) -> NodeDef:
    """Checks each value against the attr of its name."""
    entries = [schema.attr(name).encode(value) for name, value in attrs.items()]
    return NodeDef.FromString(b"".join(entries))


def bind_attrs(signature: OpDef, attrs: Mapping[str, object]) -> OpForm:
    """Gives every attr its value, or else its default."""
    schema = OpSchema(signature)
    # TensorFlow hands a function the attrs of its caller too.
    node = encode_attrs(schema, {n: v for n, v in attrs.items() if n in schema.attrs})
    for name, spec in schema.attrs.items():
        if name not in node.attr:
            if spec.default is None:
                raise OpsmithTypeError(
                    f"attr {name!r} ({spec.kind}) is not bound; call "
                    f"instantiate({name}=...) first"
                )
            node.attr[name].CopyFrom(spec.default)
    return OpForm(schema, node)


def flat_dtypes(form: OpForm, args: Sequence[ArgSpec]) -> list[type[DType]]:
    return [dtype for arg in args for dtype in form._output_dtypes(arg)]


def check_arguments(given: Sequence[object], dtypes: Sequence[type[DType]]) -> None:
    if len(given) != len(dtypes):
        raise OpsmithTypeError(
            f"it takes {len(dtypes)} arguments, but got {len(given)}"
        )
    for index, (value, dtype) in enumerate(zip(given, dtypes, strict=True)):
        found = value.dtype if isinstance(value, Operand) else dtype
        if found is not dtype:
            raise OpsmithTypeError(
                f"argument {index} is {found.name}, but must be {dtype.name}"
                + handle_hint(found)
            )
