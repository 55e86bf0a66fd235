"""Arrays to run a model on, from files or from a seed, and how far two results are apart."""

import math
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsmith.core.operands import Output
from opsmith.errors import (
    FileError,
    OpsmithError,
    OpsmithLookupError,
    OpsmithValueError,
)
from opsmith.graphs.known_values import known_shape
from opsmith.values.dtypes import kind_of
from opsmith.values.literals import to_array
from opsmith.wording import listing, relabelled

Arrays = dict[str, NDArray[Any]]

_BATCH = 2
_OTHER_SIZE = 32
"""Stands for an unknown size after the first. Most image models take that much."""
_MAX_SEEDED = 2**28
_WORDS = np.array([b"the", b"a", b"one", b"b", b"2"], object)


def read_inputs(options: Sequence[str], tensors: Mapping[str, Output[Any]]) -> Arrays:
    """Each option is `NAME=FILE.npy`, a `FILE.npz` of named arrays, or one bare `.npy`."""
    return read_samples(options, {"": tensors})[""]


def read_samples(
    options: Sequence[str], signatures: Mapping[str, Mapping[str, Output[Any]]]
) -> dict[str, Arrays]:
    """Gives each signature the arrays that fit its inputs. Each must fit some signature."""
    keys = sorted({key for tensors in signatures.values() for key in tensors})
    found: dict[str, Arrays] = {name: {} for name in signatures}
    for option in options:
        named, _, path = option.partition("=") if "=" in option else ("", "", option)
        for key, array in _read_arrays(path, named, keys).items():
            if any(key in arrays for arrays in found.values()):
                raise OpsmithValueError(f"{path}: input {key!r} is given twice")
            problem: OpsmithError = OpsmithLookupError(
                f"the model has no input {key!r}; it has {listing(keys)}"
            )
            for name, tensors in signatures.items():
                try:
                    if key in tensors:
                        found[name][key] = _fitted(array, tensors[key])
                except OpsmithError as error:
                    problem = relabelled(error, f"input {key!r}")
            if not any(key in arrays for arrays in found.values()):
                raise relabelled(problem, path)
    return found


def _fitted(array: NDArray[Any], tensor: Output[Any]) -> NDArray[Any]:
    if not (shape := known_shape(tensor)).is_compatible_with(array.shape):
        raise OpsmithValueError(f"it has shape {array.shape}, but must have {shape}")
    return to_array(array, tensor.dtype)


def _read_arrays(path: str, key: str, keys: Sequence[str]) -> Arrays:
    try:
        with open(path, "rb") as file:
            loaded = np.load(file)
            found = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise FileError(f"{path}: cannot read it: {error.strerror or error}") from None
    except (
        ValueError,
        EOFError,
        MemoryError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ):
        raise FileError(
            f"{path}: it is no .npy or .npz file of numbers or strings; write one with "
            "numpy.save, from an array whose dtype is not object"
        ) from None
    if key and len(found) != 1 and key not in found:
        raise FileError(f"{path}: it has no array {key!r}; it has {listing(found)}")
    if key or "" in found:
        if not key and len(keys) != 1:
            raise OpsmithValueError(
                f"{path}: say which input it is, as NAME={path}; the inputs are "
                + listing(keys)
            )
        return {key or keys[0]: found[key] if key in found else found.popitem()[1]}
    return found


def seeded_inputs(tensors: Mapping[str, Output[Any]]) -> Arrays:
    """Floats in [0, 1), and integers that are 0 or 1, since those are valid indices.

    An input that has a default is left to it.
    """
    random, arrays = np.random.default_rng(0), {}
    # Inputs mostly share their batch size, so one that states it speaks for the rest.
    stated = {x[0] for x in map(known_shape, tensors.values()) if (x.rank or 0) > 1}
    batch = max((x for x in stated if x and x <= _OTHER_SIZE), default=_BATCH)
    for key, tensor in sorted(tensors.items()):
        if tensor.op.type == "PlaceholderWithDefault":
            continue
        shape = known_shape(tensor)
        sizes = [
            (_OTHER_SIZE if axis else batch) if size is None else size
            for axis, size in enumerate([None] if shape.rank is None else shape)
        ]
        if math.prod(sizes) > _MAX_SEEDED:
            raise OpsmithValueError(
                f"input {key!r} of shape {shape} is too large to make up; give it with "
                "--sample, or skip the check with --no-verify"
            )
        if kind_of(tensor.dtype) == "string":
            arrays[key] = np.asarray(random.choice(_WORDS, sizes), object)
        elif kind_of(tensor.dtype) in ("float", "complex"):
            arrays[key] = to_array(np.asarray(random.random(sizes)), tensor.dtype)
        else:
            arrays[key] = to_array(
                np.asarray(random.integers(0, 2, sizes)), tensor.dtype
            )
    return arrays


def as_array(value: object) -> NDArray[Any]:
    """A session gives a scalar string as bytes, whose last zeros NumPy would drop."""
    return np.asarray(value, object if isinstance(value, bytes) else None)


def difference(one: object, other: object) -> float:
    """The largest between two elements. It is infinite if they cannot be subtracted."""
    a, b = as_array(one), as_array(other)
    if a.shape != b.shape or (a.dtype == object) != (b.dtype == object):
        return math.inf
    if a.dtype == object:
        return 0.0 if a.tolist() == b.tolist() else math.inf
    differs = (a != b) & ((a == a) | (b == b))  # Two NaNs are the same result.
    if not differs.any():
        return 0.0
    # Python's integers are exact where a float64 would round.
    wide = object if a.dtype.kind in "iub" and b.dtype.kind in "iub" else complex
    with np.errstate(all="ignore"):
        largest = float(abs(a[differs].astype(wide) - b[differs].astype(wide)).max())
    return math.inf if math.isnan(largest) else largest
