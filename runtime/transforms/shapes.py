"""`set_shapes`, and the notes of shapes that a new one makes stale."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from opsmith.api.graph import Graph
from opsmith.core.operands import Operand, Output
from opsmith.core.operation import Operation, form_of, label_of
from opsmith.datasets.elements import ELEMENTS_ATTR
from opsmith.errors import OpsmithError, OpsmithLookupError, OpsmithValueError
from opsmith.graphs.backend import graph_of
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.known_values import (
    declared_shape,
    evident_shape,
    infers_shapes,
    known_shape,
    stated_shape,
)
from opsmith.graphs.meta_graphs import file_header
from opsmith.graphs.walking import consumers, walk
from opsmith.protos.messages import FunctionDef, MetaGraphDef, NodeDef, TensorInfo
from opsmith.protos.op_kinds import CALLS, INPUTS, SHAPES_ATTR, VARIABLES
from opsmith.protos.tensor_names import components, parse_input
from opsmith.transforms import belongings
from opsmith.transforms.editing import copy_graph, edit_ops
from opsmith.transforms.inlining import inline
from opsmith.transforms.pruning import resolve
from opsmith.transforms.rewriting import public, source_of
from opsmith.values.attrs import attr_to_proto
from opsmith.values.dtypes import Resource
from opsmith.values.shapes import (
    UNKNOWN_RANK,
    Shape,
    ShapeLike,
    as_shape,
    shape_from_proto,
    shape_to_proto,
)
from opsmith.wording import expect, labelled

Key = TypeVar("Key", bound=Operand[Any] | Operation | str)


def set_shapes(graph: Graph, shapes: Mapping[Key, ShapeLike | None]) -> Graph:
    """A copy in which these placeholders, given as operands or names, have new shapes.

    The notes of shapes that may no longer hold go, in functions and signatures too.
    A size that the graph holds as a constant, as for a `Reshape`, stays.
    """
    source = source_of(graph)
    given = _checked(source, shapes)
    # What was true of a shape is still true of a narrower one.
    changed = [
        op for op, new in given.items() if not fits(new, declared_shape(form_of(op)))
    ]
    stale = _affected_by(changed, source)
    functions = set(belongings.functions_used(source, stale))
    target = copy_graph(
        source, lambda x: _forget_in(x) if x.signature.name in functions else None
    )
    edit_ops([target.operation(op.name) for op in stale], _forget)
    for op, shape in given.items():
        edit_ops([target.operation(op.name)], partial(_declare, shape))
    affected = [target.operation(op.name) for op in _affected_by(given, source)]
    _restate(target, affected, {op.name for op in (*stale, *given)})
    return public(source, target)


def _checked(graph: OpGraph, shapes: Mapping[Key, Any]) -> dict[Operation, Shape]:
    expect(shapes, Mapping, "shapes are a dict of placeholder: shape")
    given: dict[Operation, Shape] = {}
    for item, value in zip(resolve(graph, [*shapes]), shapes.values(), strict=True):
        op = item if isinstance(item, Operation) else item.op
        with labelled(label_of(op)):
            if op.type not in INPUTS:
                raise OpsmithValueError(
                    "only a placeholder's shape can be set; to make this tensor one, "
                    "give it to prune as an input"
                )
            shape = as_shape(value)
            if given.setdefault(op, shape) != shape:
                raise OpsmithValueError(f"it is given both {given[op]} and {shape}")
            for default in map(evident_shape, op.inputs):
                if not shape.is_compatible_with(default):
                    raise OpsmithValueError(
                        f"its default has the shape {default}, which is not {shape}"
                    )
    return given


def fits(shape: Shape, wider: Shape) -> bool:
    return wider.rank is None or (
        shape.rank == wider.rank
        and all(b in (a, None) for a, b in zip(shape, wider, strict=True))
    )


def _affected_by(starts: Iterable[Operation], graph: OpGraph) -> list[Operation]:
    """A value may also pass through a resource, such as an iterator or a queue."""
    users = consumers(graph.ops, lambda op: [x.op for x in op.inputs])

    def reached(op: Operation) -> list[Operation]:
        resources = [x.op for x in op.inputs if x.dtype is Resource]
        return [*users.get(op, ()), *[x for x in resources if x.type not in VARIABLES]]

    return walk(starts, reached)


def _forget(node: NodeDef) -> None:
    node.attr.pop(SHAPES_ATTR, None)
    node.attr.pop(ELEMENTS_ATTR, None)
    # With no list at all, a While would claim that its outputs are like its inputs.
    if "output_shapes" in node.attr:
        for shape in node.attr["output_shapes"].list.shape:
            shape.CopyFrom(shape_to_proto(None))


def _forget_in(function: FunctionDef) -> None:
    function.attr.pop("_input_shapes", None)
    for index, argument in enumerate(function.signature.input_arg):
        if argument.type != Resource.number:
            argument.ClearField("handle_data")
            if index in function.arg_attr:
                function.arg_attr[index].attr.pop(SHAPES_ATTR, None)
    for node in function.node_def:
        _forget(node)


def _declare(shape: Shape, node: NodeDef) -> None:
    node.attr.pop(SHAPES_ATTR, None)
    node.attr["shape"].CopyFrom(attr_to_proto(shape, "shape"))


def _note(shapes: Sequence[Shape], node: NodeDef) -> None:
    node.attr[SHAPES_ATTR].CopyFrom(attr_to_proto(shapes, "list(shape)"))


def _restate(graph: OpGraph, affected: list[Operation], stale: set[str]) -> None:
    """Works out the shapes that signatures state, and those of calls' results.

    Nothing else tells TensorFlow what a call gives, so they come from an inlined copy.
    """
    header, names = file_header(graph), {op.name for op in affected}
    infos = [x for x in _tensors_in(header) if parse_input(x.name).source in names]
    calls = [op for op in affected if op.type in CALLS or op.type in graph.library]
    flat = graph
    if calls and infers_shapes():
        fetched, graph.fetched_names = graph.fetched_names, {op.name for op in calls}
        # A function may hold a custom op whose library is not loaded.
        with contextlib.suppress(OpsmithLookupError):
            flat = graph_of(inline(public(graph, graph)))
        graph.fetched_names = fetched

    def inferred(x: Output[Any]) -> Shape:
        return known_shape(flat.output(x.name))

    for info in infos:
        tensor = graph.output(info.name)
        with labelled(f"with the new shapes, a signature cannot give {tensor.name!r}"):
            shape = inferred(tensor)
        if tensor.op.type in INPUTS:
            shape = declared_shape(form_of(tensor.op))
        elif tensor.op.name not in stale and info.HasField("tensor_shape"):
            shape = _narrower(shape, shape_from_proto(info.tensor_shape))
        info.tensor_shape.CopyFrom(shape_to_proto(shape))
    if infos:
        graph.meta_header = header.SerializeToString()
    for op in calls if flat is not graph else ():
        # A call that no longer works may be one that the user is going to prune.
        with contextlib.suppress(OpsmithError):
            found = [_narrower(inferred(x), stated_shape(x)) for x in op.outputs]
            if any(shape is not UNKNOWN_RANK for shape in found):
                edit_ops([op], partial(_note, found))
    graph.drop_mirror()


def _narrower(shape: Shape, other: Shape) -> Shape:
    """All that either says of one tensor. Where they disagree, the first is right."""
    if shape.rank is None or shape.rank != other.rank:
        return other if shape.rank is None else shape
    return Shape(b if a is None else a for a, b in zip(shape, other, strict=True))


def _tensors_in(header: MetaGraphDef) -> list[TensorInfo]:
    return [
        info
        for signature in header.signature_def.values()
        for _, info in components(
            [*signature.inputs.items(), *signature.outputs.items()]
        )
        if ":" in info.name
    ]
