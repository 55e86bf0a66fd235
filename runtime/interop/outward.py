"""`to_tensorflow`."""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar, cast, overload

import numpy as np
import tensorflow as tf

from opsmith.autodiff.registry import user_rules
from opsmith.core.operands import Operand
from opsmith.errors import OpsmithTypeError
from opsmith.functions.results import pack
from opsmith.functions.tracing import function_name
from opsmith.interop.replaying import replay_trace
from opsmith.interop.staging import Stage, Tensors, unwrapped
from opsmith.locations import Subject, hide_package
from opsmith.ops import Ops
from opsmith.values.foreign import is_foreign_tensor
from opsmith.values.structures import Structure, take_apart

MAX_TRACES = 256
"""How many traces one function keeps for its eager calls."""

K = TypeVar("K")
P = ParamSpec("P")
R = TypeVar("R")
_Code: TypeAlias = Callable[Concatenate[Ops, ...], R]
_Any: TypeAlias = Operand[Any]

hide_package("tensorflow")


def _without_autograph(function: Callable[P, R]) -> Callable[P, R]:
    """Keeps a `tf.function` from rewriting our code, and the user's code that it calls."""
    return cast(Callable[P, R], tf.autograph.experimental.do_not_convert(function))


@overload
def to_tensorflow(fn: _Code[_Any]) -> Callable[..., tf.Tensor]: ...
@overload
def to_tensorflow(
    fn: _Code[tuple[_Any, _Any]],
) -> Callable[..., tuple[tf.Tensor, tf.Tensor]]: ...
@overload
def to_tensorflow(
    fn: _Code[list[_Any]],
) -> Callable[..., tuple[tf.Tensor, ...]]: ...
@overload
def to_tensorflow(fn: _Code[Mapping[K, _Any]]) -> Callable[..., dict[K, tf.Tensor]]: ...
@overload
def to_tensorflow(fn: _Code[object]) -> Callable[..., Any]: ...
@_without_autograph
def to_tensorflow(fn: _Code[object]) -> Callable[..., Any]:
    """Turns `fn(ops, *operands)` into a function on `tf.Tensor`s and `tf.Variable`s.

    A tensor or an array arrives as an operand, a variable as a `ResourceVariable`, and
    any other argument as it is. As with `tf.function`, eager calls trace `fn` once for
    each set of dtypes, shapes and other arguments.
    """
    if not callable(fn):
        raise OpsmithTypeError(f"to_tensorflow takes a callable, not {fn!r:.60}")
    converter = _Converter(fn)

    @_without_autograph
    def converted(*args: Any, **kwargs: Any) -> Any:
        return converter.call(args, kwargs)

    converted.__name__ = converted.__qualname__ = converter.subject.name
    converted.__doc__ = fn.__doc__
    # Keras and `tf.function` read this, for `training` and for the names of inputs.
    cast(Any, converted).__signature__ = converter.signature
    return converted


class _Converter:
    def __init__(self, fn: _Code[object]) -> None:
        self.subject = Subject("to_tensorflow", function_name(fn, "function"))
        parameters = list(inspect.signature(fn).parameters.values())
        if parameters and parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL:
            del parameters[0]
        self.signature = inspect.Signature(
            [each.replace(annotation=each.empty) for each in parameters]
        )
        self._fn = fn
        self._traces: dict[Hashable, tuple[Any, Structure]] = {}
        self._closed_over: set[int] = set()

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        with self.subject.blamed():
            leaves, structure = take_apart((args, kwargs), lambda _: False)
            leaves = list(map(_argument, leaves))
        run = self._build if tf.inside_function() else self._run
        outputs, results = run(leaves, structure)
        return pack(results, outputs, None)

    def _build(
        self, leaves: Sequence[Any], structure: Structure
    ) -> tuple[Tensors, Structure]:
        """Adds the ops to the graph that TensorFlow is tracing."""
        stage = Stage(self.subject)
        args, kwargs = structure.pack(
            stage.operand(x) if _is_live(x) else x for x in leaves
        )
        try:
            self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise OpsmithTypeError(
                f"{self.subject.label()}: it must take `ops` and then the arguments of "
                f"this call: {error}"
            ) from None
        trace = stage.trace(lambda ops: self._fn(ops, *args, **kwargs))
        self._closed_over |= stage.closed_over
        return replay_trace(stage, trace), trace.structure

    def _run(
        self, leaves: Sequence[Any], structure: Structure
    ) -> tuple[Tensors, Structure]:
        """Calls a concrete function. `tf.function` itself would not look into a dataclass."""
        live = list(filter(_is_live, leaves))
        if (found := self._traces.get(self._key(leaves, structure))) is None:
            results: list[Structure] = []

            def flat(*tensors: Any) -> Tensors:
                given = iter(tensors)
                inner = [next(given) if _is_live(x) else x for x in leaves]
                outputs, returned = self._build(inner, structure)
                results.append(returned)
                return outputs

            flat.__name__ = self.subject.name
            concrete = tf.function(flat, autograph=False).get_concrete_function(*live)
            if len(self._traces) >= MAX_TRACES:
                self._traces.clear()
            # Tracing may have changed the key, by showing what `fn` closes over.
            found = self._traces[self._key(leaves, structure)] = concrete, results[-1]
        return found[0](*live), found[1]

    def _key(self, leaves: Sequence[Any], structure: Structure) -> Hashable:
        """All that a trace depends on, but for the Python state that `fn` reads."""
        # A trace cannot tell a variable that is passed from the same one closed over.
        shared = tuple(id(x) if id(x) in self._closed_over else 0 for x in leaves)
        seed, _ = tf.compat.v1.get_seed(0)
        arguments = _structure_key(structure), *_leaf_keys(leaves)
        return arguments, shared, seed, user_rules()


def _argument(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return tf.convert_to_tensor(np.asarray(value))
    if isinstance(value, Operand):
        raise OpsmithTypeError(
            f"it takes TensorFlow's tensors, not {value!r}; on operands, call the "
            "function that you gave to to_tensorflow"
        )
    if is_foreign_tensor(type(value)):
        return unwrapped(value)
    if isinstance(value, tf.__internal__.CompositeTensor):
        raise OpsmithTypeError(
            f"no operand can stand for a {type(value).__name__}; pass its parts"
        )
    if not isinstance(value, Hashable):
        raise OpsmithTypeError(
            f"an argument that is no tensor must be hashable, unlike {value!r:.60}"
        )
    return value


def _is_live(leaf: object) -> bool:
    return is_foreign_tensor(type(leaf))


def _structure_key(structure: Structure) -> Hashable:
    parts = map(_structure_key, structure.parts)
    return structure.container, *(structure.order or structure.keys), *parts


def _leaf_keys(leaves: Sequence[Any]) -> list[object]:
    keys: list[object] = []
    first_places: dict[int, int] = {}
    for place, leaf in enumerate(leaves):
        if isinstance(leaf, tf.Variable):
            first = first_places.setdefault(id(leaf), place)
            keys.append((leaf.dtype, repr(leaf.shape), leaf.trainable, first))
        elif _is_live(leaf):
            keys.append((leaf.dtype, repr(leaf.shape)))
        elif isinstance(leaf, float | complex):
            keys.append((type(leaf), repr(leaf)))  # -0.0 equals 0.0, and NaN nothing.
        else:
            keys.append((type(leaf), leaf))
    return keys
