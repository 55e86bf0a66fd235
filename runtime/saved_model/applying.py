"""Copies the ops of a signature into a scope."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from opsmith.api.function import Function
from opsmith.api.graph import Graph
from opsmith.api.session import runner_of
from opsmith.core.builder import build_op
from opsmith.core.operands import Output
from opsmith.core.operation import Operation, form_of, is_ref, label_of, schema_of
from opsmith.core.scope import Scope, altered, beside
from opsmith.errors import OpsmithValueError
from opsmith.functions.results import as_output
from opsmith.graphs.backend import backend_of, graph_of
from opsmith.graphs.copying import Copier
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.importing import run_at_version
from opsmith.graphs.walking import (
    build_order,
    consumers,
    in_graph_order,
    sources_of,
    walk,
)
from opsmith.protos.messages import SignatureDef
from opsmith.protos.op_kinds import ENTERS, PLACEHOLDERS
from opsmith.protos.tensor_names import components, parse_input
from opsmith.protos.versions import merge_versions
from opsmith.saved_model import parts
from opsmith.saved_model.applied_state import Origin, lasting_ops
from opsmith.saved_model.staging import Stager
from opsmith.transforms.devices import clear_devices
from opsmith.values.dtypes import Resource

Tensors = dict[Output[Any], Output[Any]]


class Applier:
    """Prunes the model's graph to one signature, once for all its applications."""

    def __init__(self, origin: Origin, definition: SignatureDef) -> None:
        self._origin = origin
        serving = parts.ops_run_by(definition, origin.graph)
        runner = runner_of(origin.session())
        part = parts.pruned(runner, {"": definition}, serving)
        # The model's session places softly, and the one that runs the copy may not.
        graph = graph_of(clear_devices(cast(Graph, part.graph.env)))
        self._part = part._replace(graph=graph)
        self._stager = Stager(graph)
        definition = part.renamed(definition)
        self._inputs = dict(components(definition.inputs.items()))
        self._outputs = dict(components(sorted(definition.outputs.items())))

    def apply(
        self, scope: Scope, inner: Scope, inputs: Mapping[str, Output[Any]]
    ) -> dict[str, Output[Any]]:
        """The state goes under `scope`, and the other ops in its sub-scope `inner`."""
        scope = beside(scope)
        if backend_of(scope.env).is_recording():
            return self._apply_in_function(scope, inner, inputs)
        init = scope.with_init_scope()
        home, state = backend_of(init.env), self._origin.state_in(init)
        staged = self._stager.copy_for(home, state.shared_prefix)
        home.library.add_all(staged.library.definitions.values())
        if home.graph and _has_removed_ops(staged, home.graph.producer):
            run_at_version(home.graph, staged.producer)
            merge_versions(home.graph.header.versions, staged.header.versions)
        if home is not self._origin.graph:
            self._origin.complete(state, init, self._part, staged)

        tensors = {staged.output(self._inputs[k].name): x for k, x in inputs.items()}
        ends = {
            key: staged.operation(parse_input(info.name).source)
            for key, info in self._outputs.items()
        }
        lasting = lasting_ops(staged, self._part)
        given = [*tensors, *[x for op in lasting for x in op.outputs]]
        ops = parts.ops_between(ends.values(), given)
        used = {x for op in ops for x in sources_of(op)}.union(ends.values())
        tensors = state.tensors_for(filter(used.__contains__, lasting), scope) | tensors
        order = build_order(in_graph_order(ops), set(staged.ops) - ops)
        copies = _copy(inner, order, tensors)
        effects = [copies[op.name] for op in ends.values() if not op.outputs]
        results = {}
        for key in (key for key, op in ends.items() if op.outputs):
            x = results[key] = tensors[staged.output(self._outputs[key].name)]
            # Only an op of this application waits for the scope's controls.
            if effects or is_ref(x) or ends[key] not in ops:
                name = inner.make_op_name("output")
                op = build_op(inner, "Identity", name, [x], None, effects)
                results[key] = op.outputs[0]
        if home.graph:
            home.graph.add_gradient_functions(staged.header.library)
        return results

    def _apply_in_function(
        self, scope: Scope, inner: Scope, inputs: Mapping[str, Output[Any]]
    ) -> dict[str, Output[Any]]:
        """A tape can follow the model's calls only inside a function of ours."""

        def signature(body: Scope) -> dict[str, Output[Any]]:
            tensors = {key: as_output(body, x) for key, x in inputs.items()}
            return self.apply(body, body.with_sub_scope("signature"), tensors)

        return dict(Function.trace(signature, scope=scope)(inner))


def _has_removed_ops(staged: OpGraph, producer: int) -> bool:
    """Whether the model has ops that its own GraphDef version allows, and this does not."""
    registry = staged.registry
    return staged.producer < producer and any(
        staged.producer < registry[name].removed_in <= producer
        for name in staged.library.op_types(map(form_of, staged.ops))
        if registry.knows(name)
    )


def _copy(
    scope: Scope, ops: Sequence[Operation], tensors: Tensors
) -> dict[str, Operation]:
    """Adds the copies' outputs to `tensors`, and gives the copies by their old names."""
    is_function = backend_of(scope.env).is_function
    for op in ops:
        if op.type in PLACEHOLDERS:
            raise OpsmithValueError(
                f"it needs {label_of(op)}, which is not among its inputs"
            )
        if is_function and schema_of(op).takes_refs:
            raise OpsmithValueError(
                f"{label_of(op)} takes one of TensorFlow 1's references, which no "
                "function can; apply it outside functions, branches and loops"
            )
    # No edge may lead into a TensorFlow 1 loop, so its Enter ops wait for all of it.
    users = consumers(ops, sources_of)
    entered = [x for op in ops if op.type in ENTERS for x in users[op]]
    looping = set(walk(entered, users.__getitem__))
    copies: dict[str, Operation] = {}

    def copy(scope: Scope, some: Sequence[Operation]) -> None:
        copier = Copier(scope, ())
        copier.tensors, copier.ops = tensors, copies
        copier.copy_all(some)

    outside = [op for op in ops if op not in looping]
    for device, group in itertools.groupby(outside, _devices(scope, tensors)):
        copy(altered(scope, device=device), list(group))
    copy(altered(scope, controls=()), [op for op in ops if op in looping])
    return copies


def _devices(scope: Scope, tensors: Tensors) -> Callable[[Operation], str]:
    """An op on a resource runs where an earlier application put that resource."""
    homes = {
        old: new.op.device
        for old, new in tensors.items()
        if old.dtype is Resource or is_ref(old)
    }

    def device_of(op: Operation) -> str:
        found = [] if schema_of(op).function_attrs else op.inputs
        return next((homes[x] for x in found if x in homes), scope.device_string)

    return device_of
