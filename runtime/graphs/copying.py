"""Copies ops into a scope: of the same graph, of another, or of eager execution."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from opsmith.core.builder import placed_by, settle_reads, tensor_in
from opsmith.core.forms import OpForm, shared_form
from opsmith.core.operands import Output
from opsmith.core.operation import Operation, form_of, location_of, own_bytes_of
from opsmith.core.scope import Scope, prefix_of
from opsmith.graphs.backend import backend_of, graph_of
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.renaming import move_colocation
from opsmith.graphs.walking import back_edges, first_inputs
from opsmith.protos.function_names import names_used
from opsmith.protos.messages import NodeDef
from opsmith.protos.name_table import check_path
from opsmith.protos.op_kinds import COLOCATION_ATTR
from opsmith.protos.parsing import copy_of

CopyRule: TypeAlias = Callable[
    [Operation, Sequence[Output[Any]]], Sequence[Output[Any]] | None
]
"""Gets an op and its new inputs. Gives what replaces its outputs, or None to copy it."""


def copy_op(
    scope: Scope,
    op: Operation,
    name: str,
    inputs: Iterable[Output[Any]],
    controls: Iterable[Operation] = (),
    form: OpForm | None = None,
) -> Operation:
    """An op like `op`, with the user's line that made it and the functions it calls.

    As for a new op, the scope adds its device and controls, and may make it an init op.
    """
    backend, form = backend_of(scope.env), form or form_of(op)
    source = backend_of(op.env)
    if source.runs_functions(form.schema):
        callees = map(source.library.find, names_used([form.node]))
        for definition in filter(None, callees):
            backend.library.add(definition)
    if form.placeholders:
        backend.check_placeholders(form.placeholders)
    backend.names.reserve(check_path(name))
    tensors = tuple([tensor_in(scope.env, x, lambda: scope) for x in inputs])
    device, waits_for = placed_by(scope, form.schema, name, op.device, controls)
    settle_reads(backend, tensors)
    own = own_bytes_of(op), scope, location_of(op)
    copy = backend.add_op((form, name, tensors, waits_for, device, *own))
    scope.on_op_created(copy)
    return copy


def exact_copy(
    graph: OpGraph,
    op: Operation,
    inputs: Iterable[Output[Any]],
    controls: Iterable[Operation],
) -> Operation:
    """The same node on other edges. No scope has a say, and nothing is checked."""
    edges = tuple(inputs), tuple(controls)
    own = op.device, own_bytes_of(op), None, location_of(op)
    return graph.add_op((form_of(op), op.name, *edges, *own))


def renamed_node(op: Operation, name: str, inputs: Iterable[str]) -> NodeDef:
    """The op as a message, for a place where it and its inputs have these names."""
    node = op.node_def
    node.name, node.input[:] = name, inputs
    return node


class Copier:
    """Copies ops under their own names in a scope, each on the copies of its inputs."""

    def __init__(
        self,
        scope: Scope,
        tensors: Iterable[tuple[Output[Any], Output[Any]]],
        forms: Mapping[OpForm, OpForm] | None = None,
    ) -> None:
        """`tensors` replace the inputs from outside the ops, and `forms` their forms."""
        self.tensors = dict(tensors)
        self.ops: dict[str, Operation] = {}
        """The copies, by the names of their originals."""
        self._scope = scope
        self._forms = forms or {}

    def copy_all(self, ops: Sequence[Operation], rule: CopyRule | None = None) -> None:
        """`ops` are in `build_order`."""
        for op in ops:
            inputs = [self.tensors[x] for x in first_inputs(op)]
            outputs = rule(op, inputs) if rule else None
            if outputs is None:
                outputs = self._copy(op, inputs).outputs
            self.tensors.update(zip(op.outputs, outputs, strict=True))
        for op in ops:
            for index in back_edges(op) if op.name in self.ops else ():
                output = self.tensors[op.inputs[index]]
                graph_of(self._scope.env).close_loop(self.ops[op.name], index, output)

    def _copy(self, op: Operation, inputs: Sequence[Output[Any]]) -> Operation:
        controls = []
        for control in op.control_inputs:
            # To wait for an op that was replaced is to wait for what replaced it.
            replacements = [self.tensors[x].op for x in control.outputs]
            copy = self.ops.get(control.name)
            controls += [copy] if copy else replacements
        prefix = prefix_of(self._scope)
        form = self._forms.get(form_of(op), form_of(op))
        if COLOCATION_ATTR in form.attrs or "frame_name" in form.attrs:
            node = copy_of(form.node)
            move_colocation(node, lambda x: prefix + x if x in self.ops else None)
            # Two copies of a loop must not share a frame.
            if "frame_name" in node.attr:
                node.attr["frame_name"].s = prefix.encode() + node.attr["frame_name"].s
            form = shared_form(OpForm(form.schema, node, form.is_loaded))
        copy = copy_op(self._scope, op, prefix + op.name, inputs, controls, form)
        return self.ops.setdefault(op.name, copy)
