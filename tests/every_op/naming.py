"""What each op and argument is called, here and in TensorFlow's Python."""

import functools
import inspect

from opsmith.generator.naming import RESERVED_METHODS, snake_case, unique_names


def method_name(op_name):
    return unique_names([snake_case(op_name)], RESERVED_METHODS)[0]


def parameter_names(op_def):
    """The inputs, the required attrs and the optional ones, as a call orders them."""
    inferred = {
        name
        for arg in op_def.input_arg
        for name in (arg.type_attr, arg.number_attr, arg.type_list_attr)
    }
    attrs = [attr for attr in op_def.attr if attr.name not in inferred]
    attrs.sort(key=lambda attr: attr.HasField("default_value"))
    return [each.name for each in (*op_def.input_arg, *attrs)]


def tensorflow_op_def(op_name):
    from tensorflow.python.framework import op_def_registry

    return op_def_registry.get(op_name)


@functools.cache
def tensorflow_builder(op_name):
    """`tf.raw_ops`'s function, or else the op library, taking the OpDef's names."""
    import tensorflow as tf
    from tensorflow.python.framework import op_def_library

    names = parameter_names(tensorflow_op_def(op_name))
    if not hasattr(tf.raw_ops, op_name):
        apply = functools.partial(op_def_library.apply_op, op_name)
        return functools.partial(apply, **dict.fromkeys(names))
    function = getattr(tf.raw_ops, op_name)
    theirs = [p for p in inspect.signature(function).parameters if p != "name"]
    # A few parameters have other names in Python, such as `axis` for `dim`.
    renamed = dict(
        zip(
            [name for name in names if name not in theirs],
            [name for name in theirs if name not in names],
            strict=True,
        )
    )
    return lambda **given: function(**{renamed.get(n, n): v for n, v in given.items()})
