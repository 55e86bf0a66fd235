"""Gives a graph, or eager execution, its one copy of a model's variables and tables."""

import dataclasses
import functools
import os
import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from numpy.typing import NDArray

from opsmith.api.session import Session, runner_of
from opsmith.core.builder import build_op, tensor_in
from opsmith.core.environment import Environment
from opsmith.core.operands import Output
from opsmith.core.operation import Operation, form_of, is_ref, schema_of
from opsmith.core.scope import Scope, altered, prefix_of
from opsmith.graphs.backend import backend_of
from opsmith.graphs.copying import Copier
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.walking import ancestors, build_order, in_graph_order
from opsmith.protos.messages import SignatureDef
from opsmith.protos.op_kinds import INPUTS, REFERENCE_VARIABLES, VARIABLES
from opsmith.saved_model.parts import Part, ops_run_by
from opsmith.state.checkpoints.running import values_of
from opsmith.state.holders import Holder
from opsmith.state.reference_variable import start_reference
from opsmith.state.resource_variable import ResourceVariable, create_variable
from opsmith.state.variable_defs import declared_value, wrap_variable
from opsmith.values.dtypes import Resource


@dataclasses.dataclass
class AppliedState:
    """What one environment has of one model, by the names of the model's ops."""

    prefix: str
    shared_prefix: str
    """What keeps the `shared_name`s of these resources apart from all others."""
    ops: dict[str, Operation] = dataclasses.field(default_factory=dict)
    variables: dict[str, ResourceVariable[Any]] = dataclasses.field(
        default_factory=dict
    )

    def tensors_for(
        self, ops: Iterable[Operation], scope: Scope
    ) -> dict[Output[Any], Output[Any]]:
        """What stands in the scope for the outputs of these ops of the model."""
        tensors = {}
        for op in ops:
            new: Sequence[Any] = self.ops[op.name].outputs
            if op.type in REFERENCE_VARIABLES and op.name in self.variables:
                new = [self.variables[op.name]]
            for old, x in zip(op.outputs, new, strict=False):
                tensors[old] = tensor_in(scope.env, x, lambda: scope)
        return tensors


class Origin:
    """What the signatures of one loaded model share."""

    def __init__(
        self,
        graph: OpGraph,
        definitions: Collection[SignatureDef],
        session: Callable[[], Session],
    ) -> None:
        self.graph = graph
        self.session = session
        self._definitions = definitions
        self._key = os.urandom(8).hex()
        self._eager = weakref.WeakKeyDictionary[Environment, AppliedState]()

    def state_in(self, init: Scope) -> AppliedState:
        """The model's own graph has all its state, and any other starts with none."""
        graph = backend_of(init.env).graph
        if graph is self.graph:
            return AppliedState("", "", graph.ops_by_name)
        if graph is None:  # Names repeat there, so they keep nothing apart.
            new = AppliedState(f"{prefix_of(init)}model/", f"{self._key}/")
            return self._eager.setdefault(init.env, new)
        state: AppliedState | None = graph.collections.applied.get(self._key)
        if state is not None:  # A failure may have rolled ops back.
            state.ops = {name: op for name, op in state.ops.items() if graph.holds(op)}
        if state is None or not state.ops:
            prefix = prefix_of(init.with_sub_scope("model"))
            state = graph.collections.applied[self._key] = AppliedState(prefix, prefix)
        return state

    def complete(
        self, state: AppliedState, init: Scope, part: Part, staged: OpGraph
    ) -> None:
        """Adds the resources of `staged` that `state` lacks, with what fills them."""
        steps = [
            op
            for op in staged.init_ops
            if schema_of(op).op_def.is_stateful or any(map(_is_handle, op.inputs))
        ]
        wanted = set(ancestors([*lasting_ops(staged, part), *steps]))
        present = {op for op in wanted if op.name in state.ops}
        if present == wanted:
            return
        init = altered(init, prefix=state.prefix)
        holders = [x for x in part.holders if x.op.name not in state.ops]
        values = values_of(runner_of(self.session()), holders)
        # Eager ops cannot be undone, so `state` hears of them only once all have run.
        new = dataclasses.replace(
            state, ops=dict(state.ops), variables=dict(state.variables)
        )
        order = build_order(in_graph_order(wanted), present)
        others = {}
        for holder, arrays in zip(holders, values, strict=True):
            op = holder.op
            if holder.is_table or op in self._written_references:
                others[op.name] = holder, arrays
            else:
                variable = new.variables[op.name] = _new_variable(init, op, arrays[0])
                new.ops[op.name] = variable.op
        present.update(op for op in order if op.name in new.ops)
        order = [op for op in order if op not in present]
        # As for a loader, saved values come before the init ops, which may read them.
        first = set(ancestors(map(staged.operation, others), present))
        used = {x.op for op in order for x in op.inputs}
        used.update(x for op in order for x in op.control_inputs)
        tensors = new.tensors_for(in_graph_order(present & used), init)
        copier = Copier(init.with_sub_scope("init"), tensors.items())
        copier.copy_all([op for op in order if op in first])
        for name, (holder, arrays) in others.items():
            _fill(init, copier.ops[name], holder, arrays)
        copier.copy_all([op for op in order if op not in first])
        if graph := backend_of(init.env).graph:
            for name, op in copier.ops.items():
                if op.type in VARIABLES and name not in others:
                    graph.collections.add("local_variables", wrap_variable(op, False))
            for tensor, file in part.graph.assets.items():
                if copy := copier.ops.get(tensor.op.name):
                    graph.assets[copy.outputs[0]] = file
        state.ops, state.variables = new.ops | copier.ops, new.variables

    @functools.cached_property
    def _written_references(self) -> set[Operation]:
        """TensorFlow 1's variables become resource variables, but for these."""
        ops = set(ancestors(self.graph.loader_ops))
        ops.update(*[ops_run_by(each, self.graph) for each in self._definitions])
        return {
            x.op
            for op in ops
            if schema_of(op).takes_refs
            for arg, span in zip(
                schema_of(op).inputs, form_of(op).input_spans.values(), strict=True
            )
            for x in op.inputs[span]
            if arg.is_ref
        }


def lasting_ops(staged: OpGraph, part: Part) -> list[Operation]:
    """The variables, tables, queues and assets, which all applications share."""
    assets = {tensor.op.name for tensor in part.graph.assets}
    return [
        op
        for op in staged.ops
        if op.name in assets
        or "shared_name" in schema_of(op).attrs
        and any(map(_is_handle, op.outputs))
        and not any(x.type in INPUTS for x in ancestors([op]))
    ]


def _is_handle(tensor: Output[Any]) -> bool:
    return tensor.dtype is Resource or is_ref(tensor)


def _new_variable(
    init: Scope, op: Operation, value: NDArray[Any]
) -> ResourceVariable[Any]:
    dtype, shape = declared_value(op)
    folder, slash, name = op.name.rpartition("/")
    return create_variable(
        altered(init, prefix=prefix_of(init) + folder + slash),
        value,
        dtype,
        # The oldest variables do not declare their shapes truly.
        shape=shape if shape.is_compatible_with(value.shape) else None,
        trainable=wrap_variable(op, False).trainable,
        name=name if Scope.is_valid_op_name(name) else None,
    )


def _fill(
    init: Scope, op: Operation, holder: Holder, arrays: Sequence[NDArray[Any]]
) -> None:
    init = init.with_sub_scope("values")
    add = backend_of(init.env).add_constant
    values = [
        add(array, tensor.dtype, init.make_op_name("Const"), init)
        for array, tensor in zip(arrays, holder.tensors, strict=True)
    ]
    if holder.is_table:
        name, inputs = init.make_op_name("Import"), [op.outputs[0], *values]
        build_op(init, holder.table_op("Import"), name, inputs)
    else:
        start_reference(init, op, values[0], wrap_variable(holder.op, False).trainable)
