"""Loads a graph or a function's body, checks that it can be rebuilt, and orders it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from opsmith.core import importing
from opsmith.core.builder import is_ref, usable_controls
from opsmith.core.forms import OpForm, infer_attrs, settle_form
from opsmith.core.graph import Graph
from opsmith.core.operands import Output
from opsmith.core.operation import Operation
from opsmith.core.registry import Registry
from opsmith.core.tensor_attrs import _check_dtype
from opsmith.errors import OpsmithError, OpsmithLookupError, OpsmithValueError
from opsmith.protos.data_types import REF_OFFSET
from opsmith.protos.messages import FunctionDef, GraphDef
from opsmith.protos.op_kinds import (
    LAST_WITHOUT_SCALAR_PLACEHOLDERS,
    MERGES,
    NEXT_ITERATIONS,
)
from opsmith.protos.parsing import copy_of
from opsmith.rebuild.functions import BodyGraph, argument_node
from opsmith.values.attrs import attr_from_proto, attr_to_proto

_ARGUMENT = "\0"  # Starts the name of an argument's stand-in, as no node's does.


@dataclass(frozen=True)
class Body:
    ops: list[Operation]
    """Each comes after all that it needs, but for back edges."""
    inferred: dict[OpForm, frozenset[str]]
    """The attrs that the builder works out from the inputs."""
    arguments: Sequence[Operation] = ()
    results: Sequence[Output[Any]] = ()


def check_ops_known(graph_def: GraphDef, registry: Registry) -> None:
    functions = {each.signature.name: each for each in graph_def.library.function}
    unknown: dict[str, str] = {}
    for place, nodes in [
        ("", graph_def.node),
        *((f" of function {n!r:.100}", f.node_def) for n, f in functions.items()),
    ]:
        for node in nodes:
            if node.op not in registry.op_defs and node.op not in functions:
                unknown.setdefault(node.op, f"node {node.name!r:.100}{place}")
    if unknown:
        listed = ", ".join(f"{op!r:.100} ({at})" for op, at in sorted(unknown.items()))
        raise OpsmithLookupError(
            f"no package has the op{'s' * (len(unknown) > 1)} {listed}; for custom ops, "
            "run `opsmith generate` on their library and pass the result as --package"
        )


def load_graph(graph_def: GraphDef, registry: Registry) -> Graph:
    if graph_def.versions.producer <= LAST_WITHOUT_SCALAR_PLACEHOLDERS:
        graph_def = copy_of(graph_def)
        importing.upgrade_placeholders(graph_def.node)
    graph = Graph(registry=registry)
    importing.load_graph_def(graph, graph_def)
    return graph


def read_graph(graph: Graph) -> Body:
    return Body(_in_order(graph._ops), _check(graph._ops))


def read_function(function: FunctionDef, graph: Graph) -> Body:
    """Raises if the builder cannot make this function, valid though it may be."""
    signature = function.signature
    for args in signature.input_arg, signature.output_arg:
        if len({arg.name for arg in args}) < len(args):
            raise OpsmithValueError("two arguments have one name")
        for arg in args:
            if arg.number_attr or arg.type_list_attr:
                raise OpsmithValueError(f"argument {arg.name!r:.100} is a list")
            if arg.is_ref or arg.type > REF_OFFSET:
                raise OpsmithValueError(f"argument {arg.name!r:.100} is a reference")
    if set(function.ret) != {arg.name for arg in signature.output_arg}:
        raise OpsmithValueError("its results are not those of its signature")
    body = BodyGraph(graph.registry, graph._producer, graph._functions)
    tensors = _tensor_names(function, body)
    controls = {f"^{a.name}": f"^{_ARGUMENT}{a.name}" for a in signature.input_arg}
    for node in function.node_def:
        controls[f"^{node.name}"] = f"^{node.name}"

    def flat(name: str) -> list[str]:
        if name not in tensors and name not in controls:
            raise OpsmithValueError(f"it has no tensor {name!r:.200}")
        return tensors[name] if name in tensors else [controls[name]]

    nodes = GraphDef(
        node=[argument_node(_ARGUMENT + arg.name, arg) for arg in signature.input_arg]
    )
    nodes.versions.producer = graph._producer
    for node in function.node_def:
        nodes.node.append(node)
        nodes.node[-1].input[:] = [each for name in node.input for each in flat(name)]
    importing.import_graph_def(body, nodes, "", {})
    if body._init_ops:
        raise OpsmithValueError("it has init ops")
    results = []
    for arg in signature.output_arg:
        if len(names := tensors.get(function.ret[arg.name], [])) != 1:
            raise OpsmithValueError(f"result {arg.name!r:.100} is not one tensor")
        results.append(body.output(names[0]))
    count = len(signature.input_arg)
    ops = _in_order(body._ops)[count:]
    return Body(ops, _check(ops), body._ops[:count], results)


def _tensor_names(function: FunctionDef, body: Graph) -> dict[str, list[str]]:
    """A function's names for tensors (`op:arg:0`), as a graph would have them."""
    tensors = {}
    for arg in function.signature.input_arg:
        tensors[arg.name] = tensors[f"{arg.name}:0"] = [_ARGUMENT + arg.name]
    forms: dict[tuple[object, ...], OpForm] = {}
    for node in function.node_def:
        form, start = importing.form_of(body, node, forms), 0
        for spec in form.schema.outputs:
            end = start + form.count_of(spec)
            names = [f"{node.name}:{index}" for index in range(start, end)]
            tensors[f"{node.name}:{spec.name}"], start = names, end
            for index, name in enumerate(names):
                tensors[f"{node.name}:{spec.name}:{index}"] = [name]
        if len(tensors) > importing.MAX_UNUSED_OUTPUTS + 10 * len(function.node_def):
            raise OpsmithValueError("its ops have too many outputs")
    return tensors


def back_edges(op: Operation) -> set[int]:
    """The inputs that close a TensorFlow 1 loop."""
    if op.type not in MERGES:
        return set()
    edges = {i for i, x in enumerate(op.inputs) if x.op.type in NEXT_ITERATIONS}
    return edges if len(edges) < len(op.inputs) else set()


def _needs(op: Operation) -> Iterator[Operation]:
    later = back_edges(op)
    yield from (x.op for index, x in enumerate(op.inputs) if index not in later)
    yield from op.control_inputs


def _in_order(ops: Sequence[Operation]) -> list[Operation]:
    """The file's order, but that an op which is listed too late moves up."""
    done: dict[Operation, None] = {}
    for first in ops:
        path = [] if first in done else [(first, _needs(first))]
        on_path = {first}
        while path:
            op, needs = path[-1]
            need = next((each for each in needs if each not in done), None)
            if need is None:
                done[path.pop()[0]] = None
            elif need in on_path:
                raise _about(op, "it is in a cycle that is no TensorFlow 1 loop")
            else:
                on_path.add(need)
                path.append((need, _needs(need)))
    return list(done)


def _check(ops: Sequence[Operation]) -> dict[OpForm, frozenset[str]]:
    """Makes the builder's checks now, so that what is written will build."""
    inferred = {}
    checked = set()
    for op in ops:
        try:
            key = (op._form, *[x.dtype for x in op.inputs])
            if key not in checked:
                checked.add(key)
                inferred[op._form] = _check_form(op)
            for name in op._schema.tensor_attrs:
                attr_to_proto(op._attr(name), "tensor")
            if op.type == "Const" and op._schema.tensor_attrs:
                _check_dtype(op._attr("value"), op.outputs[0].dtype)
            for arg in op._schema.inputs:
                if arg.is_ref and not all(map(is_ref, op.input_list(arg.name))):
                    raise OpsmithValueError(f"input {arg.name!r} is no reference")
            if op.is_init:
                usable_controls(op.control_inputs, True)
        except OpsmithError as error:
            raise _about(op, str(error)) from None
    return inferred


def _check_form(op: Operation) -> frozenset[str]:
    form, schema = op._form, op._schema
    groups = [tuple(x.dtype for x in op.input_list(a.name)) for a in schema.inputs]
    dtypes = [
        group if arg.is_list else group[0]
        for arg, group in zip(schema.inputs, groups, strict=True)
    ]
    inferred = frozenset(infer_attrs(schema, dtypes))
    given = [name for name in form.node.attr if name not in inferred]
    entries = [schema.attrs[name].encode(form.attr(name)) for name in given]
    settled = settle_form(schema, dtypes, entries)
    for name in inferred:
        if max([form.attr(name).type, *form.attr(name).list.type]) > REF_OFFSET:
            raise OpsmithValueError(f"attr {name!r} cannot be a reference type")
        stated, actual = (attr_from_proto(f.attr(name)) for f in (form, settled))
        if stated != actual:
            raise OpsmithValueError(
                f"attr {name!r} is {stated}, but the inputs make it {actual}"
            )
    return inferred


def _about(op: Operation, problem: str) -> OpsmithError:
    return OpsmithValueError(f"node {op.name!r:.200} ({op.type:.100}): {problem}")
