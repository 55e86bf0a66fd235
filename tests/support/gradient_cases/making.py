"""What gradient cases are written with."""

import collections
import dataclasses
from collections.abc import Callable

import numpy as np

import opsmith.ops

CASES = []
_random = np.random.default_rng(0)
_counts = collections.Counter()


@dataclasses.dataclass
class Fixed:
    """An input that is a constant."""

    array: np.ndarray


@dataclasses.dataclass
class Held:
    """The value of a variable, whose handle or reference is the input."""

    array: np.ndarray
    by_reference: bool = False


@dataclasses.dataclass
class Case:
    op_type: str
    name: str
    build: Callable
    inputs: list
    outputs: list | None = None
    """Which outputs the loss uses, if not all."""
    smooth: bool = True
    """False at a kink or a step, where finite differences say nothing."""
    twice: bool = True
    eager: bool = True
    step: float = 0
    producer: int = 0
    unlike_tensorflow: str = ""
    """Why TensorFlow's gradient is no reference here."""

    def but(self, **changes):
        vars(self).update(changes)
        return self

    def unlike(self, reason):
        return self.but(unlike_tensorflow=reason)


FAILS = "its rule fails"
NO_RULE = "it has no rule"
OMITS = "it leaves out an input or output"
REAL_ONLY = "its rule is right only for real numbers"
REPEATS = "it mishandles repeated indices"


def built(op_type, build, *inputs):
    """A case of `build(ops, *operands)`. A list of arrays is a list input."""
    _counts[op_type] += 1
    name = f"{op_type}-{_counts[op_type]}"
    CASES.append(Case(op_type, name, build, [_as_input(x) for x in inputs]))
    return CASES[-1]


def case(op_type, *inputs, **attrs):
    def build(ops, *operands):
        return getattr(opsmith.ops, op_type).create(ops, *operands, **attrs)

    return built(op_type, build, *inputs)


def by_name(op_type, *inputs, **attrs):
    """For an op that has been removed, whose class warns."""

    def build(ops, *operands):
        builder = ops.op_builder(op_type, op_type)
        for operand in operands:
            builder.add_input(operand)
        for name, value in attrs.items():
            builder.set_attr(name, value)
        return builder.build().outputs

    return built(op_type, build, *inputs)


def _as_input(value):
    if isinstance(value, Fixed | Held):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        return value
    array = np.asarray(value)
    is_int = array.dtype.kind == "i" or not array.size
    return array.astype(np.int32) if is_int else array


def names(text):
    return text.split()


def r(*shape, low=-2.0, high=2.0):
    """Values that keep apart from each other and from the middle of the range."""
    count = int(np.prod(shape))
    slots = count + count % 2
    places = _random.permutation(slots)[:count] + _random.uniform(0.3, 0.7, count)
    return np.asarray((low + (high - low) * places / max(slots, 1)).reshape(shape))


def positive(*shape):
    return r(*shape, low=0.5, high=2.5)


def unit(*shape):
    return r(*shape, low=0.1, high=0.9)


def single(*shape):
    return r(*shape).astype(np.float32)


def z(*shape):
    return np.asarray(r(*shape, low=-1, high=1) + 1j * r(*shape, low=-1, high=1))


def i32(values):
    return np.array(values, np.int32)


def i64(values):
    return np.array(values, np.int64)
