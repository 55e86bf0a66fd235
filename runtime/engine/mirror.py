"""TensorFlow's copy of a graph. It infers the shapes, and every session runs on it."""

import functools
import itertools
import os
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from opsmith.core.forms import OpForm
from opsmith.core.operands import Output
from opsmith.core.operation import (
    Operation,
    form_of,
    label_of,
    own_bytes_of,
    position_of,
    schema_of,
)
from opsmith.core.registry import library_ops
from opsmith.core.schema import OpSchema
from opsmith.engine.call_checks import check_call_depths, check_calls
from opsmith.engine.diagnosis import PRIVATE_PREFIX, explain
from opsmith.engine.kernels import registered_op
from opsmith.engine.native_graph import CONTROL, Endpoint, NativeGraph
from opsmith.engine.op_libraries import load_libraries_of
from opsmith.engine.pending_ops import PendingOps
from opsmith.errors import EngineError, NotFoundError, OpsmithValueError
from opsmith.graphs.copying import renamed_node
from opsmith.graphs.exporting import encode_nodes
from opsmith.graphs.function_defs import check_constant
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.private_state import has_private_state, name_state
from opsmith.graphs.walking import back_edges, consumers, sources_of, walk
from opsmith.protos.messages import FunctionDef, GraphDef, NodeDef, OpDef
from opsmith.protos.name_table import NameTable
from opsmith.protos.op_kinds import MERGES, SHAPES_ATTR
from opsmith.protos.parsing import copy_of
from opsmith.protos.tensor_names import parse_input
from opsmith.values.shapes import Shape

# An import costs little for each new node, but something for each old one too.
_FEWEST_TO_IMPORT = 8
_OLD_NODES_PER_NEW = 32


class GraphMirror:
    """Hands each op over once, when it is first needed.

    An op that TensorFlow refuses stays out, so only what needs that op fails.
    """

    def __init__(self, graph: OpGraph) -> None:
        self.graph = graph
        self.versions = copy_of(graph.header.versions)
        self.versions.producer = graph.producer
        self.native = NativeGraph(self.versions)
        self.lock = threading.RLock()
        self.revision = 0
        """Grows whenever a node is replaced, so that sessions make their plans again."""
        self._names: dict[Operation, str] = {}
        self._spent_names: set[str] = set()
        self._rewired: list[Operation] = []
        self._functions: dict[str, FunctionDef] = {}
        self._offered = 0  # how many of the graph's ops `hand_over` has seen
        self._pending = PendingOps(self._names, self._add)
        self._known_types = 0
        self._prefixes = (f"{PRIVATE_PREFIX}/{n}/" for n in itertools.count())
        self._helpers: dict[Hashable, str] = {}
        # A cluster keeps named resources for all its clients, so ours must not clash.
        self._owner = os.urandom(8).hex()

    def shape_of(self, output: Output[Any]) -> Shape:
        with self.lock:
            if self._rewired or output.op not in self._names:
                self.hand_over([output.op])
            return self.native.shape(self.endpoint(output))

    def forget(self, ops: Sequence[Operation]) -> None:
        with self.lock:
            self._offered = min(self._offered, len(self.graph.ops))
            self._retire([op for op in ops if op in self._names])
            for op in ops:
                self._pending.refusals.pop(op, None)

    def rewire(self, op: Operation) -> None:
        with self.lock:
            if op in self._names:
                self._rewired.append(op)
                self.revision += 1
            elif self._pending.refusals:
                self._start_over()

    def name(self, op: Operation) -> str:
        """What TensorFlow calls an op that has been handed over."""
        return self._names[op]

    def endpoint(self, output: Output[Any]) -> Endpoint:
        return self._names[output.op], output.index

    def hand_over(self, ops: Sequence[Operation]) -> None:
        """Gives TensorFlow these ops and all that they need, or raises."""
        with self.lock:
            if self._rewired:
                self._retire_rewired()
            self._note_new_types()
            new = self.graph.ops[self._offered :]
            self._offered += len(new)
            # A loaded op always takes an import, so even a few go best together.
            if self._is_batch(new) or any(form_of(op).is_loaded for op in new):
                self._pending.offer(new)
            else:
                self._pending.advance()
            self._pending.require(ops)

    def add_helpers(
        self, key: Hashable, make: Callable[[str], Sequence[NodeDef]]
    ) -> str:
        """Adds, once for each key, nodes that the user's graph does not have.

        `make` gets a prefix for their names, which this returns.
        """
        with self.lock:
            if key not in self._helpers:
                prefix = next(self._prefixes)
                self._import_messages(make(prefix))
                self._helpers[key] = prefix
            return self._helpers[key]

    def add_function(
        self, function: FunctionDef, gradient: FunctionDef | None = None
    ) -> None:
        name = function.signature.name
        if self._functions.get(name) is not function:
            self.native.add_function(function, gradient)
            self._functions[name] = function

    def renamed(
        self, op: Operation, new_names: Mapping[Operation, str], controls: Iterable[str]
    ) -> NodeDef:
        """The op's node, under TensorFlow's names or else new ones, with these controls."""
        inputs = [
            f"{new_names.get(x.op) or self._names[x.op]}:{x.index}" for x in op.inputs
        ] + [f"^{name}" for name in dict.fromkeys(controls)]
        node = renamed_node(op, new_names[op], inputs)
        if _could_lose_state(op):
            name_state(node, self._owner, op.name)
        return node

    def _note_new_types(self) -> None:
        """A new function or op library may be what a refused op lacked."""
        count = len(self.graph.library) + len(library_ops)
        if count != self._known_types:
            self._known_types = count
            errors = self._pending.refusals.values()
            if any(isinstance(error, NotFoundError) for error in errors):
                self._start_over()

    def _start_over(self) -> None:
        self._pending.clear()
        self._offered = 0

    def _retire_rewired(self) -> None:
        """A session never sees a change to a node, so new nodes replace the old."""
        users = consumers(self._names, sources_of)
        edited = [op for op in self._rewired if op in self._names]
        self._retire(walk(edited, users.__getitem__))
        self._rewired.clear()
        if self._pending.refusals:
            self._start_over()

    def _retire(self, ops: list[Operation]) -> None:
        if ops:
            self._spent_names.update(self._names.pop(op) for op in ops)
            self._helpers.clear()
            self.revision += 1

    def _is_batch(self, ops: Sequence[Operation]) -> bool:
        return len(ops) >= _FEWEST_TO_IMPORT + len(self._names) // _OLD_NODES_PER_NEW

    def _add(self, ops: list[Operation]) -> None:
        """All that `ops` need is among them, or has been handed over."""
        for op in itertools.filterfalse(self.graph.holds, ops):
            raise OpsmithValueError(
                f"{label_of(op)} is not in the graph: the call that made it failed"
            )
        forms = set(map(form_of, ops))
        has_loops = any(form.schema.name in MERGES for form in forms)
        for op in filter(back_edges, ops) if has_loops else ():
            if len(op.inputs) - len(back_edges(op)) > 1:  # TensorFlow would abort.
                raise OpsmithValueError(
                    f"{label_of(op)}: it closes a loop, so it can have only one input "
                    "that is not from a NextIteration"
                )
        try:
            self._add_requirements(ops, forms)
            if self._is_batch(ops) or not all(map(self._can_add_alone, ops)):
                self._import(ops, forms)
            else:
                for op in ops:
                    self._add_alone(op)
        except EngineError as error:
            left = [op for op in ops if op not in self._names]
            raise explain(error, left, self.graph.library) from None
        except BaseException:
            # An interrupt may have come between a node's addition and our note of it.
            self._spent_names.update(
                op.name
                for op in ops
                if op not in self._names and op.name in self.native
            )
            raise

    def _add_requirements(self, ops: list[Operation], forms: set[OpForm]) -> None:
        library = self.graph.library
        functions = library.called_by_forms(forms)
        gradients: dict[str, FunctionDef] = {}
        unchecked = {x for x in forms if x.is_loaded and x.schema.name == "Const"}
        for op in ops if unchecked else ():
            if form_of(op) in unchecked:
                check_constant(op.node_def)
        if functions:
            unseen = [f for f in functions if f.signature.name not in self._functions]
            for node in (node for each in unseen for node in each.node_def):
                check_constant(node)
            samples = _first_of_each_form(ops)
            check_calls(samples, unseen, library)
            check_call_depths(samples, library)
            for entry in self.graph.header.library.gradient:
                if entry.gradient_func in library:
                    gradients[entry.function_name] = library[entry.gradient_func]
            calls = [NodeDef(op=each.signature.name) for each in gradients.values()]
            functions += library.called_by(calls)
        load_libraries_of(forms, functions)
        for function in functions:
            self.add_function(function, gradients.get(function.signature.name))

    def _import(self, ops: list[Operation], forms: set[OpForm]) -> None:
        spent = self._spent_names
        may_rename = spent or any("shared_name" in x.schema.attrs for x in forms)
        try:
            if may_rename and any(x.name in spent or _could_lose_state(x) for x in ops):
                self._import_renamed(ops)
            else:
                self._import_as_named(ops)
        except EngineError:
            # TensorFlow refuses to import `a` once it has `a/b`, and an op's constants
            # may have gone in before the op. Such an op goes in under a new name.
            scopes = NameTable()
            for name in self._names.values():
                scopes.reserve(name)
            clashes = {op.name for op in ops if op.name in scopes} - self._spent_names
            if not clashes:
                raise
            self._spent_names |= clashes
            self._import_renamed(ops)

    def _import_as_named(self, ops: list[Operation]) -> None:
        present: dict[Endpoint, str] = {}
        if names := self._names:
            for op in ops:
                for output in op.inputs:
                    if output.op in names:
                        present[output.op.name, output.index] = names[output.op]
                for control in op.control_inputs:
                    if control in names:
                        present[control.name, CONTROL] = names[control]
        self.native.import_nodes(encode_nodes(ops), present)
        names.update({op: op.name for op in ops})

    def _import_renamed(self, ops: list[Operation]) -> None:
        prefix = next(self._prefixes)
        names = {op: prefix * (op.name in self._spent_names) + op.name for op in ops}
        self._import_messages(
            [
                self.renamed(
                    op,
                    names,
                    [names.get(c) or self._names[c] for c in op.control_inputs],
                )
                for op in ops
            ]
        )
        self._names.update(names)

    def _import_messages(self, nodes: Sequence[NodeDef]) -> None:
        new = {node.name for node in nodes}
        names = (parse_input(text) for node in nodes for text in node.input)
        present = {
            (
                name.source,
                CONTROL if name.is_control else name.position or 0,
            ): name.source
            for name in names
            if name.source not in new
        }
        self.native.import_nodes(GraphDef(node=nodes).SerializeToString(), present)

    def _can_add_alone(self, op: Operation) -> bool:
        """Whether the op may skip the importer, and so TensorFlow's checks.

        Ours must have been the same, since one bad node would break every session.
        """
        return (
            not form_of(op).is_loaded
            and op.name not in self._spent_names
            and not _could_lose_state(op)
            and all(position_of(x.op) < position_of(op) for x in op.inputs)
            and (op.type in self.graph.library or _matches_runtime(schema_of(op)))
        )

    def _add_alone(self, op: Operation) -> None:
        self.native.add_node(
            form_of(op),
            op.name,
            [self.endpoint(output) for output in op.inputs],
            [self._names[control] for control in op.control_inputs],
            op.device,
            own_bytes_of(op),
        )
        if SHAPES_ATTR in form_of(op).node.attr:  # Only an import applies it by itself.
            self._spent_names.add(op.name)
            shapes = op.get_attr(SHAPES_ATTR)
            shapes = shapes if isinstance(shapes, list | tuple) else []
            for output, shape in zip(op.outputs, shapes, strict=False):
                if isinstance(shape, Shape):
                    self.native.narrow_shape((op.name, output.index), shape)
        self._names[op] = op.name


def _could_lose_state(op: Operation) -> bool:
    """Whether the op owns a resource, and gets a new node if an op before it changes."""
    return (
        "shared_name" in schema_of(op).attrs
        and bool(op.inputs or op.control_inputs)
        and has_private_state(form_of(op).node)
    )


@functools.lru_cache(maxsize=4096)
def _matches_runtime(schema: OpSchema) -> bool:
    def rules(op_def: OpDef) -> list[object]:
        return [
            (attr.name, attr.type, attr.allowed_values, attr.has_minimum, attr.minimum)
            for attr in op_def.attr
        ]

    runtime = registered_op(schema.name)
    return runtime is not None and rules(runtime) == rules(schema.op_def)


def _first_of_each_form(ops: Sequence[Operation]) -> list[Operation]:
    first: dict[OpForm, Operation] = {}
    for op in ops:
        first.setdefault(form_of(op), op)
    return list(first.values())
