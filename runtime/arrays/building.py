"""Where a function's ops go, how its errors read, and the checks of its operands."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from opsmith.arrays.type_vars import Device, Tensor
from opsmith.core.inputs import first_operand
from opsmith.core.operands import Operand, Output, is_lazy, output_of, read
from opsmith.core.operators import preferred_scope, scope_for
from opsmith.core.scope import Scope, beside, innermost, pending_name_of
from opsmith.errors import OpsmithAttributeError, OpsmithTypeError, OpsmithValueError
from opsmith.graphs.backend import transaction
from opsmith.locations import format_location, user_location
from opsmith.ops import Ops
from opsmith.protos.familiar_names import ops_known_as
from opsmith.values.dtypes import Bool, DType, Kind, String, as_dtype, kind_of
from opsmith.values.foreign import adopted
from opsmith.wording import did_you_mean, expect

FLOAT: tuple[Kind, ...] = ("float",)
INEXACT: tuple[Kind, ...] = ("float", "complex")
REAL: tuple[Kind, ...] = ("int", "float")
NUMBER: tuple[Kind, ...] = ("int", "float", "complex")


@contextlib.contextmanager
def building(
    function: str,
    x: object,
    *others: object,
    kinds: Sequence[Kind] = (),
    device: Device = None,
) -> Iterator[Ops]:
    """The scope of an operator on these values. Any one of them must be an operand."""
    with blamed(function):
        operands = [
            each for each in map(first_operand, (x, *others)) if each is not None
        ]
        if not operands or not (others or isinstance(x, Operand)):
            raise OpsmithTypeError(
                f"expected an operand, not {x!r:.60}; make one with arrays.asarray"
            )
        check_kind(operands[0].dtype, kinds)
        with _inside(scope_for(operands), device) as ops:
            yield ops


@contextlib.contextmanager
def creating(function: str, scope: Scope, device: Device) -> Iterator[Ops]:
    """`building`, for a function that takes a scope. See `as_named` for its name."""
    with blamed(function):
        expect(scope, Scope, "expected a scope first")
        with _inside(beside(innermost(scope)), device) as ops:
            yield ops


def as_named(scope: Scope, ops: Ops, result: Tensor) -> Output[Any]:
    """The result, under the name that `with_name` gave the scope, if any."""
    name = pending_name_of(scope)
    return tensor(ops, result if name is None else ops.identity(result, name=name))


@contextlib.contextmanager
def _inside(scope: Scope, device: Device) -> Iterator[Ops]:
    """Operators in the block build in the scope too, and a failure adds nothing."""
    ops = Ops(scope if device is None else scope.with_device(device))
    token = preferred_scope.set(ops)
    try:
        with transaction(ops):
            yield ops
    finally:
        preferred_scope.reset(token)


@contextlib.contextmanager
def blamed(function: str) -> Iterator[None]:
    """Names the user's line and the function that it called, and no inner one."""
    try:
        yield
    except (OpsmithTypeError, OpsmithValueError) as error:
        place = format_location(user_location())
        start = f"{place}: " if place else ""
        cause = str(error).removeprefix(start)
        if cause.startswith("arrays."):
            cause = cause.partition(": ")[2]
        label = function if function.endswith("]") else f"arrays.{function}"
        error.args = (f"{start}{label}: {cause}",)
        raise


def no_function(name: str, known: Sequence[str]) -> OpsmithAttributeError:
    """The elementwise functions, which NumPy's users look for here, are ops."""
    methods = [each for each in dir(Ops) if not each.startswith("_")]
    found = [name] if name in methods else ops_known_as(name, methods)
    is_renamed = any(map(name.startswith, known))  # As `concatenate` is.
    if name in methods or (found and not is_renamed):
        hint = f"; use ops.{found[0]}"
    else:
        hint = did_you_mean(name, known, str)
    return OpsmithAttributeError(f"opsmith.arrays has no {name!r}{hint}")


def check_kind(dtype: type[DType], kinds: Sequence[Kind]) -> None:
    if kinds and kind_of(dtype) not in (*kinds, "placeholder"):
        raise OpsmithTypeError(
            f"expected a dtype of kind {' or '.join(kinds)}, not {dtype.name}; "
            "convert with arrays.astype"
        )


def tensor(ops: Ops, value: Any, dtype: type[DType] | None = None) -> Output[Any]:
    """One tensor for a value: a variable is read, a list packed, a literal given `dtype`."""
    if isinstance(value := adopted(value), Operand):
        return read(value, ops) if is_lazy(value) else output_of(value)
    if first_operand(value) is not None:
        return ops.pack(value).output
    return (ops.constant(value) if dtype is None else ops.constant(value, dtype)).output


def alike(ops: Ops, *values: object) -> list[Output[Any]]:
    """Tensors of one dtype, which literals take from the operands among them."""
    found = (x.dtype for x in map(first_operand, values) if x is not None)
    dtype = next(found, None)
    tensors = [tensor(ops, value, dtype) for value in values]
    for each in tensors:
        if each.dtype is not tensors[0].dtype:
            raise OpsmithTypeError(
                f"the dtypes {tensors[0].dtype.name} and {each.dtype.name} differ, and "
                "nothing is promoted; convert one with arrays.astype"
            )
    return tensors


def cast(ops: Ops, x: Tensor, dtype: type[DType] | None) -> Output[Any]:
    """`x` as a tensor of `dtype`. None keeps its own."""
    if dtype is None or (wanted := as_dtype(dtype)) is x.dtype:
        return tensor(ops, x)
    if String in (x.dtype, wanted):
        raise OpsmithTypeError("convert strings with AsString and StringToNumber")
    if kind_of(x.dtype) == "complex":  # The op looks at the real part alone.
        if kind_of(wanted) in REAL:
            raise OpsmithTypeError(
                "this would drop the imaginary part; use Real or abs"
            )
        if wanted is Bool:
            return ops.not_equal(x, 0).z
    return ops.cast(x, wanted).y


def conj(ops: Ops, x: Tensor) -> Output[Any]:
    return ops.conj(x).output if kind_of(x.dtype) == "complex" else tensor(ops, x)
