"""`prune`: the part of a graph between some inputs and some outputs."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from opsmith.api.graph import Graph
from opsmith.core.builder import build_op
from opsmith.core.operands import Operand, Output, output_of
from opsmith.core.operation import Operation, form_of
from opsmith.core.scope import HasOperation, Scope
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.graphs.collections import VARIABLE_KEYS
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.known_values import known_shape
from opsmith.graphs.library import Definition
from opsmith.graphs.meta_graphs import file_header, names_in
from opsmith.graphs.private_state import CALLERS
from opsmith.graphs.saved_gradients import note_wirings, noted_wiring
from opsmith.graphs.walking import (
    before_identities,
    build_order,
    consumers,
    in_graph_order,
    walk,
)
from opsmith.protos.function_names import names_used
from opsmith.protos.messages import (
    CollectionDef,
    FunctionDefLibrary,
    MetaGraphDef,
    NodeDef,
)
from opsmith.protos.op_kinds import ANONYMOUS, PLACEHOLDERS, READS, VARIABLES
from opsmith.protos.parsing import copy_of
from opsmith.protos.tensor_names import components, parse_input
from opsmith.state.variable_defs import variable_definitions, wrap_variable
from opsmith.state.writes import only_reads, written_by
from opsmith.transforms import belongings
from opsmith.transforms.bodies import rewrite_function
from opsmith.transforms.rewriting import public, source_of, splice
from opsmith.values.dtypes import Resource, kind_of

Target: TypeAlias = Operation | HasOperation | str
Targets: TypeAlias = Target | Iterable[Target] | Mapping[str, Target]

_INIT_KEYS = ("table_initializer", "saved_model_main_op", "legacy_init_op")


def prune(graph: Graph, outputs: Targets, inputs: Targets = ()) -> Graph:
    """A copy of what `outputs` need, in which each of `inputs` is a placeholder.

    Both are operands, ops or names: one, a list, or a dict such as a signature's. The
    variables and tables that remain keep the init ops that fill them.
    """
    return cut(graph, outputs, inputs)[0]


def cut(
    graph: Graph,
    outputs: Targets,
    inputs: Targets,
    restored: Container[Operation] = (),
    *,
    is_partial: bool = False,
) -> tuple[Graph, dict[str, str]]:
    """`prune`, and the name of each new placeholder by that of the tensor it replaces.

    The `restored` variables and tables get their values elsewhere, so lose their init ops.
    `is_partial` says that the outputs are only some of an inlined call's.
    """
    source = source_of(graph)
    ends = [x if isinstance(x, Operation) else x.op for x in resolve(source, outputs)]
    cuts = _cuts(source, inputs)
    if not ends:
        raise OpsmithValueError("prune needs at least one output")
    lists = _lists_of(source)
    kept = needed(source, ends, cuts, restored, lists, is_partial)

    target = belongings.empty_like(source)
    definitions = _with_wirings(source)
    for name in (used := belongings.functions_used(source, kept)):
        definition = definitions[name]
        target.library.add_all([rewrite_function(definition, source, target, None)])
    belongings.keep_functions(target, set(used), source)
    for op in kept:
        target.names.reserve(op.name)
    given = {
        x: _placeholder(target, x, kept) for x in cuts if x.op.type not in PLACEHOLDERS
    }
    others = source.ops_by_name.values()
    splice(
        source,
        target,
        build_order(in_graph_order(kept), {op for op in others if op not in kept}),
        None,
        given,
    )
    copy_what_remains(lists, target)
    _list_variables(source, target, restored)
    target.fetched_names = {op.name for op in ends}
    return public(source, target), {old.name: new.name for old, new in given.items()}


def resolve(graph: OpGraph, targets: Targets) -> list[Output[Any] | Operation]:
    """A name with no index stands for its op."""
    if isinstance(targets, Mapping):
        targets = list(targets.values())
    is_one = hasattr(targets, "op") or isinstance(targets, str)
    found: list[Output[Any] | Operation] = []
    for each in targets if isinstance(targets, Iterable) and not is_one else [targets]:
        item: object
        if isinstance(each, str):
            item = graph.output(each) if ":" in each else graph.operation(each)
        else:
            item = (
                output_of(each)
                if isinstance(each, Operand)
                else getattr(each, "op", each)
            )
        if not isinstance(item, Output | Operation):
            raise OpsmithTypeError(
                f"expected an operand, an op or a name, not {each!r:.60}"
            )
        if (item.op if isinstance(item, Output) else item).env is not graph.env:
            raise OpsmithValueError(f"{item.name!r} is in another graph; give its name")
        found.append(item)
    return found


def _cuts(graph: OpGraph, inputs: Targets) -> list[Output[Any]]:
    items = resolve(graph, inputs)
    tensors = [graph.output(x.name) if isinstance(x, Operation) else x for x in items]
    for x in tensors:
        if kind_of(x.dtype) == "handle":
            raise OpsmithTypeError(
                f"{x.name!r} is a {x.dtype.name}, which cannot be fed"
            )
    return list(dict.fromkeys(tensors))


def _lists_of(graph: OpGraph) -> MetaGraphDef:
    """The signatures and collections."""
    lists = file_header(graph)
    graph.collections.write(lists)
    return lists


def _list_variables(
    source: OpGraph, target: OpGraph, restored: Container[Operation]
) -> None:
    """A TensorFlow 2 model lists its variables among objects, which a copy lacks."""
    for key in VARIABLE_KEYS[:2]:
        if source.collections.stored(key, "node_list"):
            continue
        listed = variable_definitions(source, key)
        for variable in source.collections.get(key):
            name = variable.op.name
            if name in listed or variable.op in restored:
                continue
            if name in target.ops_by_name:
                copy = wrap_variable(target.operation(name), variable.trainable)
                target.collections.add(key, copy)


def _with_wirings(source: OpGraph) -> dict[str, Definition]:
    """The functions. Those for custom gradients note what only saved objects tell."""
    definitions = dict(source.library.definitions)
    if entries := source.header.library.registered_gradients:
        library = FunctionDefLibrary(
            function=source.library.values(), registered_gradients=entries
        )
        note_wirings(library, file_header(source).object_graph_def, source)
        for proto in filter(noted_wiring, library.function):
            definitions[proto.signature.name] = Definition(copy_of(proto), definitions)
    return definitions


def needed(
    graph: OpGraph,
    ends: Sequence[Operation],
    cuts: Sequence[Output[Any]],
    restored: Container[Operation],
    lists: MetaGraphDef | None = None,
    is_partial: bool = False,
) -> set[Operation]:
    """The ops that `cut` keeps."""
    lists = _lists_of(graph) if lists is None else lists
    ends = [*ends, *[x.op for x in cuts if x.op.type in PLACEHOLDERS]]
    fed = {x for x in cuts if x.op.type not in PLACEHOLDERS}
    replaced = {x.op for x in fed if fed.issuperset(x.op.outputs)}
    listed = [
        graph.operation(parse_input(name).source)
        for key in _INIT_KEYS
        for name in graph.collections.stored(key, "node_list")
    ]
    starts = [*graph.loader_ops, *listed]
    steps = walk(starts, lambda op: op.control_inputs if op.type == "NoOp" else ())
    fills = consumers([*graph.init_ops, *steps], lambda op: _filled_by(op, graph))
    for key in VARIABLE_KEYS:
        for own, *others in names_in(
            key, lists.collection_def.get(key, CollectionDef())
        ):
            fills[graph.output(own).op].extend(
                graph.operation(parse_input(x).source) for x in others
            )

    # An inlined call waits for all its reads, which would keep what a cut leaves behind.
    idle: set[Operation] = set()
    for op in walk(
        graph.ops if fed or is_partial else (), lambda op: op.control_inputs
    ):
        is_read = op.type in READS or (op.type in CALLERS and only_reads(op, graph))
        if is_read and idle.issuperset(op.control_inputs):
            idle.add(op)
    spared = {x for op in fills if op in restored for x in fills[op] if x.is_init}

    by_name = consumers([*graph.init_ops, *steps], lambda op: _names_filled(op, graph))

    def reached_by(nodes: Sequence[NodeDef]) -> list[Operation | str]:
        """The functions that these call, and what fills the resources that they name."""
        called = [name for name in names_used(nodes) if name in graph.library]
        return [*called, *[op for x in _shared_names(nodes) for op in by_name[x]]]

    def needs(op: Operation | str) -> Sequence[Operation | str]:
        if isinstance(op, str):
            return reached_by(graph.library[op].node_def)
        sources = [x.op for x in op.inputs if x not in fed]
        controls = (x for x in op.control_inputs if x not in idle)
        sources += [x for x in controls if not (op.is_init and x in spared)]
        if op in restored:
            return sources
        others = reached_by([form_of(op).node]) if by_name else []
        return [*sources, *fills.get(op, ()), *others]

    roots: Sequence[Operation | str] = ends
    kept = {op for op in walk(roots, needs, replaced) if isinstance(op, Operation)}
    for op in steps:  # The ops that group what is left of the steps stay too.
        if op.type == "NoOp" and not kept.isdisjoint(op.control_inputs):
            kept.add(op)
    return kept


def _filled_by(op: Operation, graph: OpGraph) -> list[Operation]:
    """An init op may merely read a variable, but it is there to set up any other resource."""
    resources = [before_identities(x).op for x in op.inputs if x.dtype is Resource]
    return written_by(op, graph) + [x for x in resources if x.type not in VARIABLES]


def _names_filled(op: Operation, graph: OpGraph) -> list[bytes]:
    """Two ops of one `shared_name` are one resource, even if a function has either."""
    nodes = [form_of(x).node for x in _filled_by(op, graph)]
    for function in graph.library.called_by_forms([form_of(op)]):
        nodes += function.node_def
    return _shared_names(nodes)


def _shared_names(nodes: Iterable[NodeDef]) -> list[bytes]:
    names = (x.attr["shared_name"].s for x in nodes if "shared_name" in x.attr)
    return [name for name in names if name not in (b"", ANONYMOUS.encode())]


def _placeholder(target: OpGraph, x: Output[Any], kept: set[Operation]) -> Output[Any]:
    """It has the tensor's name, unless only an op with several outputs can have that."""
    name = x.op.name
    if x.index or x.op in kept:
        scope, _, last = name.rpartition("/")
        name = target.names.claim(
            scope and f"{scope}/", f"{last.replace('>', '_')}_{x.index}"
        )
    attrs = {"dtype": x.dtype, "shape": known_shape(x)}
    return build_op(Scope(target.env), "Placeholder", name, (), attrs).outputs[0]


def copy_what_remains(lists: MetaGraphDef, target: OpGraph) -> None:
    """Keeps the signatures, and the entries of collections, whose ops are all there."""

    def remain(names: Iterable[str]) -> bool:
        return all(parse_input(x).source in target.ops_by_name for x in names)

    header = MetaGraphDef()
    for name, signature in lists.signature_def.items():
        sides = components([*signature.inputs.items(), *signature.outputs.items()])
        if remain(info.name for _, info in sides):
            header.signature_def[name].CopyFrom(signature)
    if header.signature_def:
        header.meta_info_def.tags[:] = lists.meta_info_def.tags
        target.meta_header = header.SerializeToString()
    for key, collection in list(lists.collection_def.items()):
        if entries := names_in(key, collection):
            values = getattr(collection, collection.WhichOneof("kind") or "").value
            for index in reversed(range(len(entries))):
                if not remain(entries[index]):
                    del values[index]
            if not values:
                del lists.collection_def[key]
    target.collections.merge(lists.collection_def, "")
