"""The value of a tensor of rank 0, as one of Python's own."""

from typing import Any

from numpy.typing import NDArray

from opsmith.errors import OpsmithTypeError
from opsmith.values.dtypes import dtype_of_numpy, kind_of

_KINDS = {
    # NumPy tries an object as an index before it tries it as a mask, so bools are out.
    "an index": ("int",),
    "an int": ("bool", "int", "float"),
    "a float": ("bool", "int", "float"),
    "a complex": ("bool", "int", "float", "complex"),
}


def item_of(array: NDArray[Any], wanted: str) -> Any:
    """The one element, if it can become what is wanted, such as "a float"."""
    dtype = dtype_of_numpy(array.dtype)
    if kind_of(dtype) not in _KINDS[wanted]:
        raise OpsmithTypeError(f"a tensor of dtype {dtype.name} cannot be {wanted}")
    return _only_item(array, f"can be {wanted}")


def formatted(array: NDArray[Any], spec: str) -> str:
    item = _only_item(array, f"takes the format {spec!r}")
    is_text = isinstance(item, bytes)
    return format(item.decode(errors="backslashreplace") if is_text else item, spec)


def _only_item(array: NDArray[Any], use: str) -> Any:
    if array.ndim:
        raise OpsmithTypeError(
            f"only a scalar {use}, and this tensor has shape {array.shape}; "
            "index it, reduce it, or use .numpy()"
        )
    return array.item()
