"""Traces opsmith's gradient of ops that TensorFlow has built already."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from opsmith.autodiff.backprop import run_steps
from opsmith.autodiff.differentiate import differentiate
from opsmith.autodiff.paths import Step, graph_producer, is_differentiable
from opsmith.autodiff.rule import Rule
from opsmith.autodiff.shared_work import shared_work
from opsmith.core.operands import Output
from opsmith.core.operation import Operation, form_of, label_of, schema_of
from opsmith.errors import NoGradientError
from opsmith.functions.results import as_output
from opsmith.functions.tracing import Trace
from opsmith.graphs.backend import backend_of
from opsmith.graphs.copying import Copier, copy_op
from opsmith.graphs.function_defs import FunctionOps
from opsmith.interop.staging import Stage, Tensors
from opsmith.locations import Subject
from opsmith.ops import Ops
from opsmith.protos.function_names import names_used
from opsmith.values.dtypes import kind_of

_Outputs = Sequence[Output[Any] | None]


class Backward(NamedTuple):
    stage: Stage
    trace: Trace
    done: Mapping[Operation, Tensors]
    """The copies of forward ops that must not run again, with their outputs."""
    places: Sequence[int]
    """For each result of the trace, the input whose gradient it is."""


def op_backward(
    op: Operation, rule: Rule, inputs: Tensors, outputs: Tensors, grads: Tensors
) -> Backward:
    """Runs a rule on a copy of its op, which stands for the one that has run."""
    done: dict[Operation, Tensors] = {}

    def build(ops: Ops, sources: list[Output[Any]], weights: _Outputs) -> _Outputs:
        copy = copy_op(ops, op, ops.make_op_name(op.type), sources)
        done[copy] = outputs
        seeds = _seeds(copy.outputs, weights)
        step = Step(copy, rule, list(map(is_differentiable, sources)))
        with shared_work():
            return run_steps(ops, [step], seeds, sources)

    return _trace(op.name, build, inputs, grads, done)


def body_backward(
    function: FunctionOps,
    inputs: Tensors,
    tensors: Mapping[Output[Any], Any],
    grads: Tensors,
) -> Backward:
    """Differentiates a whole function that makes tensor arrays.

    TensorFlow's rules for those do not work in a `tf.function`, and an array is gone by
    the time that a tape goes back. So the function runs again, but for its other ops
    with state, whose first outputs are among `tensors`.
    """
    done: dict[Operation, Tensors] = {}

    def build(ops: Ops, sources: list[Output[Any]], weights: _Outputs) -> _Outputs:
        scope = ops.with_name_as_sub_scope("forward")
        copier = Copier(scope, zip(function.arguments, sources, strict=True))
        copier.copy_all(function.ops)
        for op in function.ops:
            if backend_of(op.env).runs_functions(schema_of(op)):
                _check_repeatable(op)
            elif _has_other_state(op, op.type):
                done[copier.ops[op.name]] = [tensors[x] for x in op.outputs]
        seeds = _seeds([copier.tensors[x] for x in function.results], weights)
        ys, incoming = [y for y, _ in seeds], [grad for _, grad in seeds]
        return differentiate(ops, ys, sources, incoming, graph_producer)

    return _trace("a TensorArray", build, inputs, grads, done)


def refusal(message: str, inputs: Tensors) -> Backward:
    """A gradient that fails when it runs.

    `tf.saved_model.save` traces every gradient, so to raise now would also stop those
    who never differentiate.
    """

    def build(ops: Ops, sources: list[Output[Any]], weights: _Outputs) -> _Outputs:
        after = ops.with_control_dependencies([ops.assert_(False, [message])])
        return [
            after.zeros_like(x).y if kind_of(x.dtype) in ("float", "complex") else None
            for x in sources
        ]

    return _trace("a TensorArray", build, inputs, [], {})


def _trace(
    name: str,
    build: Callable[[Ops, list[Output[Any]], _Outputs], _Outputs],
    inputs: Tensors,
    grads: Tensors,
    done: Mapping[Operation, Tensors],
) -> Backward:
    stage = Stage(Subject("the gradient of", name))
    found: dict[int, Output[Any]] = {}

    def backward(ops: Ops) -> tuple[Output[Any], ...]:
        def own(tensor: Any) -> Output[Any]:
            return as_output(ops, stage.operand(tensor))

        weights = [None if grad is None else own(grad) for grad in grads]
        results = enumerate(build(ops, list(map(own, inputs)), weights))
        found.update((place, grad) for place, grad in results if grad is not None)
        return tuple(found.values())

    return Backward(stage, stage.trace(backward), done, list(found))


def _seeds(
    outputs: Sequence[Output[Any]], weights: _Outputs
) -> list[tuple[Output[Any], Output[Any]]]:
    pairs = zip(outputs, weights, strict=True)
    return [(y, grad) for y, grad in pairs if grad is not None and is_differentiable(y)]


def _has_other_state(around: Operation, op_type: str) -> bool:
    """A loop, a branch or a call has no state but that of the ops in it."""
    backend = backend_of(around.env)
    schema = backend.schema(op_type)
    is_harmless = op_type.startswith("TensorArray") or op_type == "Assert"
    is_plain = not (is_harmless or backend.runs_functions(schema))
    return is_plain and schema.op_def.is_stateful


def _check_repeatable(op: Operation) -> None:
    callees = map(backend_of(op.env).library.find, names_used([form_of(op).node]))
    definitions = (x for each in filter(None, callees) for x in each.closure())
    for node in (node for each in definitions for node in each.proto.node_def):
        if _has_other_state(op, node.op):
            raise NoGradientError(
                f"{label_of(op)}: the gradient of a function that makes a TensorArray "
                f"runs this again, so it cannot hold a {node.op}; move that op out of "
                "it, or use a TensorList"
            )
