"""`typed`, which gives any op as an object of its generated class."""

from types import ModuleType

from opsmith.core.op_classes import ListOp, NestedTupleOp, NoOutputOp, Op, OperandOp
from opsmith.core.operation import Operation, schema_of
from opsmith.core.packages import class_of, imported, wrap
from opsmith.core.scope import HasOperation
from opsmith.errors import OpsmithTypeError


def typed(operation: Operation | HasOperation, package: ModuleType | None = None) -> Op:
    """The op as its class, for a `match` statement or to read its inputs and attrs.

    A class of the generated `package` comes before that of `opsmith.ops`, for the op's
    inputs too. An op that has no class gives an object with only its outputs.
    """
    op, name = getattr(operation, "op", operation), getattr(package, "__name__", None)
    if not isinstance(op, Operation):
        raise OpsmithTypeError(f"expected an op or an operand, not {operation!r:.60}")
    if package is not None and name not in imported:
        raise OpsmithTypeError(f"expected a generated package, not {package!r:.60}")
    return wrap(class_of(op, name) or _base_for(op), op, name)


def _base_for(op: Operation) -> type[Op]:
    outputs = schema_of(op).outputs
    if len(outputs) == 1:
        return ListOp if outputs[0].is_list else OperandOp
    return NestedTupleOp if outputs else NoOutputOp
