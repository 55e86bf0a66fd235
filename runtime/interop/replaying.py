"""Builds traced ops again in the graph that TensorFlow is tracing.

They become TensorFlow's own ops, branches and loops, so all that works on those works
on these: gradients of any order, XLA and SavedModels.
"""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, cast

import tensorflow as tf

from opsmith.autodiff.paths import is_differentiable
from opsmith.autodiff.rule import Rule
from opsmith.autodiff.rules.control_loops import has_limit
from opsmith.core.operands import Output
from opsmith.core.operation import (
    Operation,
    attr_of,
    form_of,
    label_of,
    location_of,
    schema_of,
)
from opsmith.engine.op_libraries import load_libraries_of
from opsmith.errors import NoGradientError, OpsmithValueError
from opsmith.functions.signatures import bind_attrs
from opsmith.functions.tracing import Trace
from opsmith.functions.unrolling import MAX_DEPTH
from opsmith.functions.xla import JIT_ATTR
from opsmith.graphs.backend import backend_of
from opsmith.graphs.function_defs import FunctionOps, ops_that_run, read_function
from opsmith.graphs.walking import before_identities, build_order
from opsmith.interop.backward import Backward, body_backward, op_backward, refusal
from opsmith.interop.rule_choice import rule_in_tensorflow
from opsmith.interop.staging import Stage, Tensors, static_sizes
from opsmith.locations import Location, line_of
from opsmith.protos.function_names import functions_in
from opsmith.protos.op_kinds import CALLS, COLOCATION_ATTR, FLOW_OPS
from opsmith.values.attrs import FunctionRef
from opsmith.values.dtypes import Resource
from opsmith.values.shapes import Shape

_ANY_SHAPE = tf.TensorShape(cast(Any, None))

RULE_SCOPE = "opsmith_rule"
"""The name scope of the `IdentityN` that gives an op one of opsmith's rules."""


def replay_trace(
    stage: Stage, trace: Trace, done: Mapping[Operation, Tensors] | None = None
) -> Tensors:
    """The results of a trace. `done` has the outputs of ops that TensorFlow has already."""
    body, done = trace.body, done or {}
    body.close()
    known = {inner: stage.tensor(outer) for outer, inner in body.captures.items()}
    for op, tensors in done.items():
        known.update(zip(op.outputs, tensors, strict=True))
    ops = build_order(body.ops, {*done, *(x.op for x in known)})
    function = FunctionOps(ops, list(known), trace.results)
    return _replay(function, *known.values(), depth=0)


def _replay(function: FunctionOps, *arguments: Any, depth: int) -> Tensors:
    makes_arrays = any(op.type == "TensorArrayV3" for op in function.ops)
    ends = function.arguments, function.results
    if makes_arrays and all(any(map(is_differentiable, each)) for each in ends):
        return _with_arrays(function, list(arguments), depth)
    tensors = _replay_ops(function, arguments, depth)
    return [tensors[x] for x in function.results]


def _replay_ops(
    function: FunctionOps, arguments: Sequence[Any], depth: int
) -> dict[Output[Any], Any]:
    tensors = dict(zip(function.arguments, arguments, strict=True))
    built: dict[Operation, Tensors] = {}
    for op in function.ops:
        inputs = [tensors[x] for x in op.inputs]
        controls = [x for each in op.control_inputs for x in built.get(each, ())]
        device = tf.device(op.device) if op.device else contextlib.nullcontext()
        with tf.control_dependencies(controls), device:
            outputs, built[op] = _build(op, inputs, depth)
        tensors.update(zip(op.outputs, outputs, strict=True))
    return tensors


def _build(op: Operation, inputs: Tensors, depth: int) -> tuple[Tensors, Tensors]:
    """An op's outputs, and what to wait for in its place."""
    if op.type in FLOW_OPS or op.type == "Placeholder":
        raise OpsmithValueError(
            f"{label_of(op)}: it needs a Graph, and cannot be part of a tf.function"
        )
    if op.type == "DisableCopyOnRead" and tf.__internal__.get_enclosing_xla_context():
        return [], [tf.no_op(op.name)]  # XLA cannot take this hint, and needs none.
    kind = op.type.removeprefix("Stateless")
    is_flow = kind in ("If", "Case", "While")
    if is_flow and any(x.op.type == "TensorArrayV3" for x in op.inputs):
        # `_with_arrays` gives this gradient. A tape that watched would take the array
        # for a variable, and fail.
        inputs = list(map(tf.stop_gradient, inputs))
    if op.type in CALLS or backend_of(op.env).library.find(op.type):
        outputs = _call(op, inputs, depth)
    elif kind in ("If", "Case"):
        outputs = _branch(op, inputs, depth)
    elif kind == "While":
        outputs = _loop(op, inputs, depth)
    elif rule := rule_in_tensorflow(op):
        outputs = _with_rule(op, inputs, rule, depth)
    else:
        node = _create(op, inputs, depth)
        return list(node.outputs), [node]
    return outputs, [x for x in outputs if tf.is_symbolic_tensor(x)]


def _create(op: Operation, inputs: Tensors, depth: int) -> Any:
    graph, form = tf.compat.v1.get_default_graph(), form_of(op)
    load_libraries_of([form], [])
    attrs = tf.compat.v1.NodeDef.FromString(op.node_def.SerializeToString()).attr
    attrs.pop(COLOCATION_ATTR, None)  # It names ops, and their names change.
    _seed(op, attrs)
    for value in functions_in(attrs):
        if backend_of(op.env).library.find(value.name):
            _add_function(op, value, depth)
    create = partial(graph.create_op, op.type, inputs, name=op.name, attrs=dict(attrs))
    try:
        node = _call_from(location_of(op), create)
    except ValueError as error:
        raise OpsmithValueError(f"{label_of(op)}: {error}") from None
    if inputs and node.outputs:
        # A tape in a tf.function hears of an op only from whoever builds it.
        pairs = [x for name in form.schema.attrs for x in (name, node.get_attr(name))]
        tf.__internal__.record_gradient(
            op.type, list(node.inputs), tuple(pairs), list(node.outputs)
        )
    return node


def _add_function(op: Operation, value: Any, depth: int) -> None:
    """Makes the value of a function attr, such as a dataset's, name a `tf.function`."""
    function = _function(op, FunctionRef(value.name, value.attr), depth)
    specs = [tf.TensorSpec(_ANY_SHAPE, x.dtype.number) for x in function.arguments]

    def run(*arguments: Any) -> Tensors:
        return _replay(function, *arguments, depth=depth + 1)

    concrete = tf.function(run, autograph=False).get_concrete_function(*specs)
    concrete.add_to_graph()
    value.Clear()
    value.name = concrete.function_def.signature.name


def _seed(op: Operation, attrs: Any) -> None:
    """Makes a random op that has no seed follow `tf.random.set_seed`."""
    names = ("seed", "seed2")
    if all(name in schema_of(op).attrs and not attr_of(op, name).i for name in names):
        for name, seed in zip(names, tf.compat.v1.get_seed(None), strict=True):
            attrs[name].i = seed or 0


def _call_from(location: Location | None, create: Callable[[], Any]) -> Any:
    """Calls from a frame at the user's line, since TensorFlow's errors quote the stack."""
    if location is None:
        return create()
    caller = lambda: create()  # noqa: E731 (Its code must be on one line.)
    caller.__code__ = caller.__code__.replace(
        co_filename=location[0].co_filename,
        co_name=location[0].co_name,
        co_firstlineno=line_of(location),
    )
    return caller()  # type: ignore[no-untyped-call]


def _function(op: Operation, reference: FunctionRef, depth: int) -> FunctionOps:
    """The ops of a function that `op` runs."""
    backend = backend_of(op.env)
    definition = backend.library.find(reference.name)
    if definition is None or depth >= MAX_DEPTH:
        reason = f"is over {MAX_DEPTH} calls deep" if definition else "is no function"
        raise OpsmithValueError(f"{label_of(op)}: {reference.name!r:.200} {reason}")
    binding = bind_attrs(definition.schema, reference.attrs)
    body = read_function(definition, backend, binding)
    return body._replace(ops=ops_that_run(body, definition.proto, op.type))


def _call(op: Operation, inputs: Tensors, depth: int) -> Tensors:
    if op.type in CALLS:
        reference = op.get_attr("f")
    else:
        attrs = {name: attr_of(op, name) for name in schema_of(op).attrs}
        reference = FunctionRef(op.type, attrs)
    function = _function(op, reference, depth)

    def run() -> Tensors:
        return _replay(function, *inputs, depth=depth + 1)

    with tf.name_scope(op.name):
        if JIT_ATTR in form_of(op).attrs and op.get_attr(JIT_ATTR):
            return list(tf.function(run, autograph=False, jit_compile=True)())
        return run()


def _branch(op: Operation, inputs: Tensors, depth: int) -> Tensors:
    def branch(reference: FunctionRef) -> Callable[[], Tensors]:
        function = _function(op, reference, depth)
        return lambda: _replay(function, *inputs[1:], depth=depth + 1)

    if op.type.endswith("Case"):
        branches = list(map(branch, op.get_attr("branches")))
        outputs = tf.switch_case(inputs[0], branches, name=op.name)
    else:
        then, otherwise = (branch(op.get_attr(f"{x}_branch")) for x in ("then", "else"))
        outputs = tf.cond(inputs[0], then, otherwise, name=op.name)
    return list(tf.nest.flatten(outputs)) if op.outputs else []


def _loop(op: Operation, inputs: Tensors, depth: int) -> Tensors:
    test, step = (_function(op, op.get_attr(x), depth) for x in ("cond", "body"))
    # TensorFlow captures what no turn changes. Only then does a variable get a gradient.
    pairs = enumerate(zip(step.arguments, step.results, strict=True))
    changing = [i for i, (old, new) in pairs if before_identities(new) is not old]
    places = changing or [0]

    def among_inputs(values: Iterable[Any]) -> Tensors:
        found = dict(zip(places, values, strict=True))
        return [found.get(place, x) for place, x in enumerate(inputs)]

    def turn(*values: Any) -> Tensors:
        results = _replay(step, *among_inputs(values), depth=depth + 1)
        return [results[place] for place in places]

    shapes = op.get_attr("output_shapes")
    outputs = tf.while_loop(
        lambda *values: _replay(test, *among_inputs(values), depth=depth + 1)[0],
        turn,
        [inputs[place] for place in places],
        [_invariant(shapes[i], inputs[i]) for i in places] if shapes else None,
        parallel_iterations=op.get_attr("parallel_iterations"),
        # XLA needs this to make room for what the gradient saves of each turn.
        maximum_iterations=inputs[1] if has_limit(op) else None,
        name=op.name,
    )
    return among_inputs(tf.nest.flatten(outputs))


def _invariant(shape: Shape, initial: Any) -> Any:
    """The shape that a loop's value keeps, as far as TensorFlow knows it at the start."""
    stated = _ANY_SHAPE if shape.rank is None else tf.TensorShape(shape)
    return stated.most_specific_compatible_shape(initial.shape)


def _with_rule(op: Operation, inputs: Tensors, rule: Rule, depth: int) -> Tensors:
    return _with_gradient(
        lambda given: list(_create(op, given, depth).outputs),
        partial(op_backward, op, rule),
        inputs,
    )


def _with_arrays(function: FunctionOps, arguments: Tensors, depth: int) -> Tensors:
    tensors: dict[Output[Any], Any] = {}

    def forward(given: Tensors) -> Tensors:
        with tf.name_scope("forward"):
            tensors.update(_replay_ops(function, given, depth))
        return [tensors[x] for x in function.results]

    def backward(given: Tensors, outputs: Tensors, grads: Tensors) -> Backward:
        pairs = zip(function.results, grads, strict=True)
        grads = [None if x.dtype is Resource else grad for x, grad in pairs]
        try:
            return body_backward(function, given, tensors, grads)
        except NoGradientError as error:
            return refusal(str(error), given)

    return _with_gradient(forward, backward, arguments)


def _with_gradient(
    forward: Callable[[Tensors], Tensors],
    backward: Callable[[Tensors, Tensors, Tensors], Backward],
    inputs: Tensors,
) -> Tensors:
    """A SavedModel keeps a custom gradient, and would lose one that was registered."""

    def both(*given: Any) -> tuple[Tensors, Callable[..., Tensors]]:
        def gradients(*grads: Any) -> Tensors:
            # A second derivative must start from `outputs`, since only they have this
            # gradient. The tensors that `forward` gave have TensorFlow's.
            local = list(map(_constant_if_known, given))
            stage, trace, done, places = backward(local, outputs, list(grads))
            found = dict(zip(places, replay_trace(stage, trace, done), strict=True))
            return [found.get(place) for place in range(len(given))]

        return forward(list(given)), gradients

    with tf.name_scope(RULE_SCOPE):
        # In a branch or a loop, the gradient can use only tensors of that same graph.
        local = map(tf.identity, inputs)
        outputs: Tensors = list(tf.custom_gradient(both)(*local))
    return outputs


def _constant_if_known(tensor: Any) -> Any:
    """A gradient is often in another graph, where a captured size has no known value."""
    value = static_sizes(tensor)
    return tensor if value is None else tf.constant(value, tensor.dtype)
