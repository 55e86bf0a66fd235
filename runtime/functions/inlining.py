"""Turns a FunctionDef back into ops."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from opsmith.core.builder import OperationBuilder
from opsmith.core.forms import OpForm
from opsmith.core.graph import Graph
from opsmith.core.operands import OperandLike, Output
from opsmith.core.operation import Operation
from opsmith.core.scope import Scope
from opsmith.errors import OpsmithValueError
from opsmith.functions.body import add_definition, innermost
from opsmith.functions.calls import beside
from opsmith.functions.definitions import Definition
from opsmith.functions.results import as_output
from opsmith.functions.signatures import bind_attrs, check_arguments, flat_dtypes
from opsmith.functions.specializing import substitute
from opsmith.functions.wiring import Reference, build_order, control_inputs, data_inputs
from opsmith.protos.messages import FunctionDef, NodeDef
from opsmith.protos.op_kinds import INIT_ATTR
from opsmith.wording import labelled


class Inlined(NamedTuple):
    outputs: tuple[Output[Any], ...]
    effects: tuple[Operation, ...]
    """The ops of `control_ret`, which a call would always run."""
    ops: dict[str, Operation]
    """By the names of their nodes."""


def inline(
    scope: Scope,
    function: FunctionDef | Definition,
    inputs: Sequence[OperandLike[Any]],
    attrs: Mapping[str, object] | None = None,
) -> Inlined:
    """Builds a function's nodes in a new sub-scope, or raises and adds nothing.

    The functions that it calls stay calls. A `Definition` brings them along; those of a
    bare FunctionDef must be in the library of the scope's graph or of one around it.
    """
    definition = Definition(function) if isinstance(function, FunctionDef) else function
    outer = innermost(scope)
    scope = outer.with_name_as_sub_scope("inlined")
    with scope.env._transaction():
        with labelled(f"function {definition.name!r:.200}"):
            form = bind_attrs(definition.proto.signature, attrs or {})
            for callee in definition.callees:
                add_definition(scope.env, callee)
            dtypes = flat_dtypes(form, form.schema.inputs)
            check_arguments(inputs, dtypes)
            tensors = list(map(partial(as_output, beside(outer)), inputs, dtypes))
            return Inliner(scope, definition.proto, form, tensors).run()


class Inliner:
    def __init__(
        self,
        scope: Scope,
        proto: FunctionDef,
        form: OpForm,
        inputs: Sequence[Output[Any]],
    ) -> None:
        self.scope, self.proto, self.form = scope, proto, form
        check_arguments(inputs, flat_dtypes(form, form.schema.inputs))
        tensors = iter(inputs)
        self.arguments = {
            arg.name: [next(tensors) for _ in range(form.count_of(arg))]
            for arg in form.schema.inputs
        }
        self.ops: dict[str, Operation] = {}
        self.back_edges: list[tuple[str, int, Reference]] = []

    def run(self) -> Inlined:
        for node in build_order(self.proto):
            self.ops[node.name] = self._build(node)
        env = self.scope.env
        for name, index, reference in self.back_edges:
            assert isinstance(env, Graph)  # nothing else takes a Merge
            env._replace_input(self.ops[name], index, self._tensors(reference)[0])
        results = self.proto.ret
        outputs = tuple(
            output
            for arg in self.proto.signature.output_arg
            for output in self._tensors(Reference.parse(results.get(arg.name, "")))
        )
        effects = tuple(map(self._op, sorted(self.proto.control_ret.values())))
        return Inlined(outputs, effects, self.ops)

    def _build(self, node: NodeDef) -> Operation:
        scope = self.scope
        builder = scope.env.op_builder(node.op, scope._prefix + node.name, scope)
        if node.device:
            builder.set_device(node.device)
        self._set_attrs(builder, node)
        self._add_inputs(builder, node)
        for name in control_inputs(node):
            if name in self.arguments:
                for output in self.arguments[name]:
                    builder.add_control_input(output)
            else:
                builder.add_control_input(self._op(name))
        return self._finish(node.name, builder)

    def _finish(self, node: str, builder: OperationBuilder) -> Operation:
        return builder.build()

    def _set_attrs(self, builder: OperationBuilder, node: NodeDef) -> None:
        bound = NodeDef(attr=node.attr)
        if "_class" in node.attr:
            self._move_colocation(bound)
        substitute(bound, self.form)
        if "frame_name" in bound.attr:  # Two copies of a loop must not share a frame.
            frame = bound.attr["frame_name"]
            frame.s = self.scope._prefix.encode() + frame.s
        # The builder infers these, and an empty list has two encodings.
        skipped = {INIT_ATTR, *(arg.type_list_attr for arg in builder._schema.inputs)}
        for name in sorted(bound.attr.keys() - skipped):
            builder.set_attr(name, bound.attr[name])

    def _move_colocation(self, node: NodeDef) -> None:
        """Keeps the groups of nodes that have been built, under their new names."""
        groups = node.attr["_class"].list.s
        names = (g.decode(errors="replace").removeprefix("loc:@") for g in groups)
        groups[:] = [
            f"loc:@{self.ops[n].name}".encode() for n in names if n in self.ops
        ]

    def _add_inputs(self, builder: OperationBuilder, node: NodeDef) -> None:
        tensors: list[Output[Any] | None] = []
        for reference in data_inputs(node):
            if reference.output and reference.source not in self.ops:
                self.back_edges.append((node.name, len(tensors), reference))
                tensors.append(None)
            else:
                tensors += self._tensors(reference)
        # Until the loop is closed, a Merge takes its other input twice.
        known = [tensor for tensor in tensors if tensor is not None]
        if len(known) < len(tensors) and not (known and node.op.endswith("Merge")):
            raise OpsmithValueError(f"an input of {node.name!r:.200} does not exist")
        given = [known[0] if tensor is None else tensor for tensor in tensors]
        counts = self._input_counts(builder, node)
        if sum(counts) != len(given):
            raise OpsmithValueError(
                f"node {node.name!r:.200} takes {sum(counts)} inputs, not {len(given)}"
            )
        start = 0
        for arg, count in zip(builder._schema.inputs, counts, strict=True):
            if arg.is_list:
                builder.add_input_list(given[start : start + count])
            else:
                builder.add_input(given[start])
            start += count

    def _input_counts(self, builder: OperationBuilder, node: NodeDef) -> list[int]:
        counts = []
        for arg in builder._schema.inputs:
            name = arg.number_attr or arg.type_list_attr
            if not name:
                counts.append(1)
                continue
            value = node.attr.get(name) or builder._schema.attrs[name].default
            if value is None:
                raise OpsmithValueError(f"node {node.name!r:.200} lacks attr {name!r}")
            if value.placeholder:
                value = self.form.attr(value.placeholder)
            counts.append(max(value.i, 0) if arg.number_attr else len(value.list.type))
        return counts

    def _op(self, name: str) -> Operation:
        if name not in self.ops:
            raise OpsmithValueError(f"no node is named {name!r:.200}")
        return self.ops[name]

    def _outputs(self, node: str, arg: str) -> Sequence[Output[Any]]:
        return self._op(node).output_list(arg)

    def _tensors(self, reference: Reference) -> Sequence[Output[Any]]:
        source, output, position = reference
        tensors: Sequence[Output[Any]]
        if output is not None:
            tensors = self._outputs(source, output)
        elif source in self.arguments:
            tensors = self.arguments[source]
        else:
            raise OpsmithValueError(f"no argument is named {source!r:.200}")
        if position is None:
            return tensors
        if position >= len(tensors):
            raise OpsmithValueError(f"{source!r:.200} has no tensor {position}")
        return [tensors[position]]
