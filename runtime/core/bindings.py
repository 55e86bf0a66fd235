"""All that generated code imports of the runtime.

Packages that users generated long ago import these names, so none may go or change
its meaning while `FORMATS` holds their format.
"""

from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import NDArray
from typing_extensions import TypeVar as TypeVar
from typing_extensions import deprecated as deprecated

from opsmith.core.constant import ScopeWithConstant
from opsmith.core.members import Attr as Attr
from opsmith.core.members import Input as Input
from opsmith.core.members import Inputs as Inputs
from opsmith.core.op_classes import ListOp as ListOp
from opsmith.core.op_classes import NestedTupleOp as NestedTupleOp
from opsmith.core.op_classes import NoOutputOp as NoOutputOp
from opsmith.core.op_classes import Op as Op
from opsmith.core.op_classes import OperandOp as OperandOp
from opsmith.core.op_classes import TupleOp as TupleOp
from opsmith.core.operands import Operand as Operand
from opsmith.core.operands import OperandLike as OperandLike
from opsmith.core.operands import Output as Output
from opsmith.core.packages import FORMATS as FORMATS
from opsmith.core.packages import OpIndex as OpIndex
from opsmith.core.packages import hint_for
from opsmith.core.packages import require_format as require_format
from opsmith.core.registry import registry_beside as registry_beside
from opsmith.core.scope import Scope as Scope
from opsmith.errors import OpsmithAttributeError
from opsmith.protos import messages
from opsmith.values.attrs import FunctionRef as FunctionRef
from opsmith.values.attrs import attr_from_proto
from opsmith.values.dtypes import *  # noqa: F403 (every dtype)
from opsmith.values.dtypes import DType as DType
from opsmith.values.literals import TensorLike as TensorLike
from opsmith.values.shapes import Shape as Shape
from opsmith.values.shapes import ShapeLike as ShapeLike

Array: TypeAlias = NDArray[Any]


def output_property(position: int | None = None) -> Any:
    """For an output named `count` or `index`: mypy lets no `@property` hide those."""
    return property(lambda op: tuple(op) if position is None else op[position])


def decode_attr(encoded: bytes) -> Any:
    """An ApiDef's default that has no literal, such as a tensor."""
    return attr_from_proto(messages.AttrValue.FromString(encoded))


class BaseOps(ScopeWithConstant):
    """The base of each generated package's `Ops`."""

    __slots__ = ()

    if not TYPE_CHECKING:  # A checker would take every misspelling for an attribute.

        def __getattr__(self, name):
            hint = hint_for(name, dir(type(self)))
            raise OpsmithAttributeError(f"{type(self).__name__} has no {name!r}{hint}")
