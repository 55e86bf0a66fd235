"""The ops of a graph, and every way in which they change."""

import contextlib
import weakref
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from opsmith.core.environment import Environment, Mark
from opsmith.core.forms import OpForm
from opsmith.core.operands import Output
from opsmith.core.operation import (
    Operation,
    OpFields,
    attr_of,
    form_of,
    label_of,
    own_bytes_of,
    position_of,
    set_form,
    set_place,
)
from opsmith.core.registry import Registry
from opsmith.errors import OpsmithLookupError, OpsmithValueError
from opsmith.graphs.backend import Backend, HigherLayers
from opsmith.graphs.library import Library
from opsmith.protos.messages import FunctionDefLibrary, GraphDef, VersionDef
from opsmith.protos.name_table import NameTable
from opsmith.protos.op_kinds import COLOCATION_ATTR
from opsmith.protos.parsing import copy_of
from opsmith.protos.tensor_names import parse_input
from opsmith.values.shapes import Shape
from opsmith.wording import did_you_mean, expect

if TYPE_CHECKING:
    from opsmith.graphs.collections import Collections


class Mirror(Protocol):
    """TensorFlow's copy of a graph, which infers its shapes."""

    def shape_of(self, output: Output[Any]) -> Shape: ...

    def hand_over(self, ops: Sequence[Operation]) -> None:
        """Raises if TensorFlow refuses one of these ops, or one that they need."""

    def forget(self, ops: Sequence[Operation]) -> None:
        """The newest ops have left the graph. Their names are never used again."""

    def rewire(self, op: Operation) -> None:
        """The op's inputs or attrs have changed."""


class _Editable(NamedTuple):
    form: OpForm
    own_bytes: bytes
    inputs: tuple[Output[Any], ...]
    control_inputs: tuple[Operation, ...]
    outputs: tuple[Output[Any], ...]


class OpGraph(Backend):
    """The backend of a `Graph`. Read its lists; change them only through its methods."""

    has_references = True
    can_infer_shapes = True

    def __init__(
        self,
        registry: Registry,
        layers: HigherLayers,
        library: Library | None = None,
        env: Environment | None = None,
    ) -> None:
        """`env` is the `Graph` that this is for. With none, it gets a new one."""
        library = Library() if library is None else library
        super().__init__(registry, layers, NameTable(), library)
        self.env = layers.public_graph(self) if env is None else env
        self.graph = self
        self.ops: list[Operation] = []
        self.ops_by_name: dict[str, Operation] = {}
        self.init_ops: list[Operation] = []
        self.header = GraphDef(versions=VersionDef(producer=self.producer))
        """All of the GraphDef but its nodes and functions. After an import, its version
        may be older than `producer`, at which ops are built and run."""
        self.sessions: weakref.WeakSet[object] = weakref.WeakSet()
        """Those that are open on it."""
        self.meta_header = b""
        """All of a loaded MetaGraphDef but its graph and collections."""
        self.variables: dict[Operation, Any] = {}
        """The one object for each variable, by the op that holds it."""
        self.assets: dict[Output[Any], tuple[str, str, bytes]] = {}
        """For a loaded model, the path, name and digest of each asset's file."""
        self.loader_ops: Sequence[Operation] = ()
        """For a loaded model, the ops that ran once its weights were restored."""
        self.fetched_names: set[str] = set()
        """The ops that a transform was asked for, whose names later ones must keep."""
        self.users: tuple[object, Mapping[Output[Any], list[Operation]]] | None = None
        """An index of each tensor's consumers, with the state that it was made in."""
        self._edits: list[tuple[Operation, _Editable]] = []
        self._mirror: Mirror | None = None
        self._collections: Collections | None = None

    @property
    def mirror(self) -> Mirror:
        if self._mirror is None:
            self._mirror = self.layers.new_mirror(self)
        return self._mirror

    def drop_mirror(self) -> None:
        self._mirror = None

    @property
    def collections(self) -> "Collections":
        if self._collections is None:
            from opsmith.graphs.collections import Collections

            self._collections = Collections(self)
        return self._collections

    def operation(self, name: str) -> Operation:
        expect(name, str, "an op's name is a str")
        if name not in self.ops_by_name:
            hint = did_you_mean(name, list(self.ops_by_name)[-5000:])
            raise OpsmithLookupError(f"the graph has no op {name!r:.200}{hint}")
        return self.ops_by_name[name]

    def output(self, name: str) -> Output[Any]:
        expect(name, str, "a tensor's name is a str")
        source, _, index, is_control = parse_input(name)
        return output_at(self.operation(name if is_control else source), index or 0)

    def holds(self, op: Operation) -> bool:
        return self.ops_by_name.get(op.name) is op

    def shape_of(self, output: Output[Any]) -> Shape:
        return self.mirror.shape_of(output)

    def add_op(self, fields: OpFields) -> Operation:
        op = Operation(self.env, fields, len(self.ops))
        if self.ops_by_name.setdefault(op.name, op) is not op:
            raise OpsmithValueError(f"{label_of(op)}: the graph has an op of this name")
        self.ops.append(op)
        if self.checks_shapes:
            try:
                self.mirror.hand_over([op])
            except BaseException:
                self.roll_back((position_of(op), *self.mark()[1:]))
                raise
        return op

    def add_loaded(self, ops: Iterable[Operation]) -> None:
        """Takes ops that were made for the next positions, under names that are free."""
        for op in ops:
            self.ops.append(op)
            self.ops_by_name[op.name] = op
            self.names.reserve(op.name)
            # A variable built later takes its op's name as its shared_name, so no later
            # op may have the shared_name of this one.
            if op.type == "VarHandleOp":
                shared_name = attr_of(op, "shared_name").s
                self.names.reserve(shared_name.decode(errors="replace"))
            if op.is_init:
                self.init_ops.append(op)

    def add_gradient_functions(self, source: FunctionDefLibrary) -> None:
        """Takes over which function gives the gradient of which function or op."""
        for field in ("gradient", "registered_gradients"):
            for entry in getattr(source, field):
                if entry not in getattr(self.header.library, field):
                    getattr(self.header.library, field).append(entry)

    def mark_init(self, op: Operation) -> None:
        op.is_init = True
        self.init_ops.append(op)

    def edit(
        self,
        op: Operation,
        *,
        form: tuple[OpForm, bytes] | None = None,
        inputs: Sequence[Output[Any]] | None = None,
        control_inputs: Sequence[Operation] | None = None,
    ) -> None:
        """Changes an op in place, in a way that a roll-back undoes.

        A new form comes with the op's own bytes. It may add outputs after the others,
        which stay the objects that they were.
        """
        own = form_of(op), own_bytes_of(op)
        self._edits.append(
            (op, _Editable(*own, op.inputs, op.control_inputs, op.outputs))
        )
        form = form or own
        added = list(enumerate(form[0].output_dtypes))[len(op.outputs) :]
        changed = _Editable(
            *form,
            op.inputs if inputs is None else tuple(inputs),
            op.control_inputs if control_inputs is None else tuple(control_inputs),
            (*op.outputs, *[Output(op, index, dtype) for index, dtype in added]),
        )
        self._apply(op, changed)

    def retain(self, ops: Container[Operation], names: Mapping[Operation, str]) -> None:
        """Drops all other ops and renames some, for good. No session may have the graph."""
        from opsmith.graphs.renaming import move_colocation

        self.drop_mirror()
        self._edits.clear()
        self.ops[:] = [op for op in self.ops if op in ops]
        self.init_ops[:] = [op for op in self.init_ops if op in ops]
        for position, op in enumerate(self.ops):
            set_place(op, names.get(op, op.name), position)
        self.ops_by_name = {op.name: op for op in self.ops}
        for op in self.ops:
            if COLOCATION_ATTR in (form := form_of(op)).attrs:
                node = copy_of(form.node)
                move_colocation(node, lambda x: x if x in self.ops_by_name else None)
                if node != form.node:
                    if not node.attr[COLOCATION_ATTR].list.s:
                        del node.attr[COLOCATION_ATTR]
                    set_form(
                        op, OpForm(form.schema, node, form.is_loaded), own_bytes_of(op)
                    )

    def close_loop(self, merge: Operation, index: int, output: Output[Any]) -> None:
        """Makes the cycle of a TensorFlow 1 loop, which no order of building can."""
        inputs = list(merge.inputs)
        if output.op.env is not self.env or output.dtype is not inputs[index].dtype:
            raise OpsmithValueError(
                f"{label_of(merge)}: {output!r} cannot be input {index}"
            )
        inputs[index] = output
        self.edit(merge, inputs=inputs)

    def _apply(self, op: Operation, state: _Editable) -> None:
        form, own_bytes, op.inputs, op.control_inputs, op.outputs = state
        set_form(op, form, own_bytes)
        if self._mirror is not None:
            self._mirror.rewire(op)

    @contextlib.contextmanager
    def checking_at_the_end(self) -> Iterator[None]:
        """If this graph checks shapes, checks the block's ops only once it has ended."""
        checks, start = self.checks_shapes, len(self.ops)
        self.checks_shapes = False
        try:
            yield
        finally:
            self.checks_shapes = checks and self.can_infer_shapes
        for op in self.ops[start:] if self.checks_shapes else ():
            self.mirror.hand_over([op])

    def mark(self) -> Mark:
        return len(self.ops), len(self.library), len(self._edits)

    def roll_back(self, mark: Mark) -> None:
        op_count, function_count, edit_count = mark
        while len(self._edits) > edit_count:
            self._apply(*self._edits.pop())
        removed = self.ops[op_count:]
        del self.ops[op_count:]
        for op in removed:
            del self.ops_by_name[op.name]
            self.variables.pop(op, None)
        self.init_ops[:] = filter(self.holds, self.init_ops)
        self.library.truncate(function_count)
        if self._collections is not None:
            self._collections.forget_removed_ops()
        if removed and self._mirror is not None:
            self._mirror.forget(removed)

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle leaves out TensorFlow's objects, and makes its own later."""
        return vars(self) | {"_mirror": None, "sessions": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, sessions=weakref.WeakSet())

    def __repr__(self) -> str:
        env = self.env
        return f"<{type(env).__name__} of {len(self.ops)} ops at {id(env):#x}>"


def output_at(op: Operation, index: int) -> Output[Any]:
    if index >= len(op.outputs):
        raise OpsmithLookupError(
            f"{op.type} {op.name!r} has {len(op.outputs)} outputs, so none at {index}"
        )
    return op.outputs[index]
