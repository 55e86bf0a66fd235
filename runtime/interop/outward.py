"""`to_tensorflow`."""

import inspect
from collections.abc import Callable
from typing import Any, Concatenate

import numpy as np
import tensorflow as tf

from opsmith.core.locations import Subject, hide_package
from opsmith.core.operands import Operand
from opsmith.errors import OpsmithTypeError
from opsmith.functions.tracing import function_name
from opsmith.interop.replaying import replay_trace
from opsmith.interop.staging import Stage, unwrapped
from opsmith.ops import Ops
from opsmith.values.foreign import is_foreign_tensor

hide_package("tensorflow")


def to_tensorflow(fn: Callable[Concatenate[Ops, ...], object]) -> Callable[..., Any]:
    """Turns `fn(ops, *operands)` into a function on `tf.Tensor`s and `tf.Variable`s.

    A tensor or an array arrives as an operand, a variable as a `ResourceVariable`, and
    any other argument as it is. As with `tf.function`, eager calls trace `fn` once for
    each set of dtypes, shapes, variables and other arguments.
    """
    if not callable(fn):
        raise OpsmithTypeError(f"to_tensorflow takes a callable, not {fn!r:.60}")
    subject = Subject("to_tensorflow", function_name(fn, "function"))
    signature = _without_ops(fn)

    def build(*args: Any, **kwargs: Any) -> Any:
        stage = Stage(subject)

        def operand(value: Any) -> Any:
            return stage.operand(value) if is_foreign_tensor(type(value)) else value

        args, kwargs = tf.nest.map_structure(operand, (args, kwargs))
        trace = stage.trace(lambda ops: fn(ops, *args, **kwargs))
        return trace.layout.pack(replay_trace(stage, trace), None)

    build.__name__ = build.__qualname__ = subject.name
    traced = tf.function(build, autograph=False)

    def converted(*args: Any, **kwargs: Any) -> Any:
        with subject.blamed():
            _check_call(signature, args, kwargs)
            args, kwargs = tf.nest.map_structure(_argument, (args, kwargs))
        if tf.inside_function():
            return build(*args, **kwargs)
        if tf.config.functions_run_eagerly():
            return traced.get_concrete_function(*args, **kwargs)(*args, **kwargs)
        return traced(*args, **kwargs)

    result: Any = tf.autograph.experimental.do_not_convert(converted)
    result.__name__ = result.__qualname__ = subject.name
    result.__doc__, result.__signature__ = fn.__doc__, signature
    return result  # type: ignore[no-any-return]


def _without_ops(fn: Callable[..., object]) -> inspect.Signature:
    """Keras and `tf.function` read it, for the names of inputs and for `training`."""
    parameters = list(inspect.signature(fn).parameters.values())
    if parameters and parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL:
        del parameters[0]
    return inspect.Signature([x.replace(annotation=x.empty) for x in parameters])


def _check_call(signature: inspect.Signature, args: Any, kwargs: Any) -> None:
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise OpsmithTypeError(
            f"it must take `ops` and then the arguments of this call: {error}"
        ) from None


def _argument(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return tf.convert_to_tensor(value)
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
    return value
