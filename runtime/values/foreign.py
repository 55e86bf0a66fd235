"""The values of TensorFlow's Python, known by their members so that nothing imports it."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from opsmith.errors import OpsmithTypeError, OpsmithValueError


class ForeignShape(Protocol):
    """A `tf.TensorShape`."""

    def as_list(self) -> Any: ...


class ForeignTensor(Protocol):
    """A `tf.Tensor` or a `tf.Variable`. An operand does not match, as its shape differs."""

    @property
    def shape(self) -> ForeignShape: ...

    def numpy(self) -> Any: ...


adopter = ContextVar[Callable[[Any], Any] | None]("adopter", default=None)
"""While `to_tensorflow` traces, this turns TensorFlow's values into operands."""


def adopted(value: Any) -> Any:
    """`value`, with an operand for each of TensorFlow's values that has to stay live."""
    adopt = adopter.get()
    return value if adopt is None else adopt(value)


def _remembered(test: Callable[[type], bool]) -> Callable[[type], bool]:
    """Caches a test that every literal goes through, since a failing `hasattr` is slow."""
    return functools.lru_cache(maxsize=256)(test)


@_remembered
def is_foreign_shape(value_type: type) -> bool:
    return hasattr(value_type, "as_list") and hasattr(value_type, "rank")


@_remembered
def is_foreign_tensor(value_type: type) -> bool:
    """Whether it is a kind of tensor or variable, of TensorFlow or of Keras."""
    return hasattr(value_type, "__tf_tensor__") or hasattr(value_type, "sparse_read")


def foreign_array(value: Any) -> NDArray[Any]:
    """The present value of a tensor or a variable."""
    is_variable = hasattr(value, "assign")
    if is_variable and adopter.get():
        raise OpsmithTypeError(
            f"the variable {value.name!r} would be frozen as a constant here; pass it "
            "to the function that to_tensorflow gives, as an argument"
        )
    try:
        found = value.numpy()
    except (AttributeError, NotImplementedError):
        what = "is a variable in a TensorFlow graph" if is_variable else "is symbolic"
        advice = (
            "pass it to the function that to_tensorflow gives, as an argument"
            if adopter.get()
            else "to use opsmith in a tf.function or a Keras model, wrap the code with "
            "opsmith.interop.to_tensorflow"
        )
        raise OpsmithTypeError(
            f"{value!r:.100} {what}, so it has no value; {advice}"
        ) from None
    except Exception as error:  # TensorFlow's own errors share no base that we know.
        raise OpsmithTypeError(f"{value!r:.100} has no value: {error}") from None
    if getattr(value.dtype, "is_quantized", False):
        found = np.asarray(found).view(value.dtype.as_numpy_dtype)
    return np.asarray(found, object if isinstance(found, bytes) else None)


def foreign_sizes(shape: Any) -> list[int]:
    """A `tf.TensorShape` as the items of a tensor."""
    if not shape.is_fully_defined():
        raise OpsmithValueError(f"the shape {shape} is not fully known")
    return list(shape.as_list())


def native(value: Any) -> Any:
    """An operand, an array, a scalar or sizes for a value of TensorFlow's; else `value`."""
    value = adopted(value)
    value_type: type = type(value)
    if is_foreign_tensor(value_type):
        return foreign_array(value)[()]
    return foreign_sizes(value) if is_foreign_shape(value_type) else value


def no_array_error(operand: object) -> OpsmithTypeError:
    """For a graph's operand that NumPy or TensorFlow asks for an array.

    In `tensor + operand`, this error makes TensorFlow leave the operator to the operand.
    """
    return OpsmithTypeError(
        f"{operand!r} has no value until its graph runs, so the functions of NumPy and "
        "TensorFlow cannot take it; use opsmith's ops, with an operator put the operand "
        "on the left, or fetch it with Session.run"
    )
