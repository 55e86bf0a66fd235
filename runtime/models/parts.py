"""The nodes of a file that one signature needs, exactly as the file has them.

This reads messages, so it takes unknown ops and damaged nodes, which no graph can hold.
"""

import contextlib
from collections.abc import Iterable, Sequence

from google.protobuf.message import DecodeError

from opsmith.errors import OpsmithLookupError
from opsmith.graphs.walking import consumers, walk
from opsmith.protos.function_names import names_used
from opsmith.protos.messages import (
    FunctionDefLibrary,
    MetaGraphDef,
    NodeDef,
    SignatureDef,
    VariableDef,
)
from opsmith.protos.op_kinds import CALLS, COLOCATION_ATTR, COLOCATION_PREFIX
from opsmith.protos.tensor_names import components, parse_input
from opsmith.saved_model import layout
from opsmith.wording import listing


def signature_names(meta_graph: MetaGraphDef) -> list[str]:
    return sorted(set(meta_graph.signature_def) - set(layout.RESERVED_SIGNATURES))


def having_signature(
    meta_graphs: Sequence[MetaGraphDef], name: str
) -> list[MetaGraphDef]:
    """Those that have it, of which there must be one."""
    if found := [each for each in meta_graphs if name in signature_names(each)]:
        return found
    names = {x for each in meta_graphs for x in signature_names(each)}
    raise OpsmithLookupError(
        f"there is no signature {name!r:.200}; the model has {listing(names)}"
    )


def wrapped_signature(meta_graph: MetaGraphDef) -> str | None:
    """The main signature, if all its work is in a call, as in TensorFlow 2's files."""
    calls = {x.name for x in meta_graph.graph_def.node if x.op in CALLS}
    names = signature_names(meta_graph)
    for name in ["serving_default"] if "serving_default" in names else names[:1]:
        outputs = components(meta_graph.signature_def[name].outputs.items())
        if {parse_input(info.name).source for _, info in outputs} & calls:
            return name
    return None


def signature_part(meta_graph: MetaGraphDef, name: str) -> MetaGraphDef:
    """A meta graph with this one signature, and all that it and the init op need."""
    having_signature([meta_graph], name)
    signature = meta_graph.signature_def[name]
    ends = [*_tensor_names(signature), *init_names(meta_graph)]
    present = {node.name for node in meta_graph.graph_def.node}
    for end in ends:
        if parse_input(end).source not in present:
            raise OpsmithLookupError(
                f"signature {name!r:.200} needs {end!r:.200}, which is not in the graph"
            )
    part = part_for(meta_graph, ends)
    part.signature_def[name].CopyFrom(signature)
    return part


def init_names(meta_graph: MetaGraphDef) -> list[str]:
    """The ops that a loader runs once it has restored the weights."""

    def listed(key: str) -> list[str]:
        return list(collections[key].node_list.value) if key in collections else []

    collections = meta_graph.collection_def
    main, legacy = map(listed, layout.INIT_COLLECTIONS)
    init = meta_graph.signature_def.get(layout.INIT_SIGNATURE, SignatureDef())
    if names := _tensor_names(init) + (main or legacy):
        return names
    names = listed("table_initializer")
    if "local_variables" in collections:
        for encoded in collections["local_variables"].bytes_list.value:
            with contextlib.suppress(DecodeError):
                names.append(VariableDef.FromString(encoded).initializer_name)
    return list(filter(None, names))


def part_for(meta_graph: MetaGraphDef, ends: Iterable[str]) -> MetaGraphDef:
    """The nodes and functions that these tensors or ops need, in the file's order."""
    graph_def = meta_graph.graph_def
    named = consumers(graph_def.node, lambda node: [node.name])
    kept = set(
        walk(
            [parse_input(end).source for end in ends],
            lambda name: [x for node in named[name] for x in _sources(node)],
        )
    )
    part = MetaGraphDef(meta_info_def=meta_graph.meta_info_def)
    part.graph_def.versions.CopyFrom(graph_def.versions)
    part.graph_def.node.extend(x for x in graph_def.node if x.name in kept)
    part.graph_def.library.CopyFrom(called_by(part.graph_def.node, graph_def.library))
    return part


def called_by(
    nodes: Iterable[NodeDef], library: FunctionDefLibrary
) -> FunctionDefLibrary:
    """The functions that running these nodes can reach, with their own gradients."""
    named = consumers(library.function, lambda each: [each.signature.name])
    gradients = consumers(library.gradient, lambda each: [each.function_name])

    def needs(name: str) -> list[str]:
        used = [x for function in named[name] for x in names_used(function.node_def)]
        return used + [x.gradient_func for x in gradients[name]]

    kept = set(walk(names_used(nodes), needs))
    return FunctionDefLibrary(
        function=[x for x in library.function if x.signature.name in kept],
        gradient=[x for x in library.gradient if x.function_name in kept],
    )


def _tensor_names(signature: SignatureDef) -> list[str]:
    sides = [*sorted(signature.inputs.items()), *sorted(signature.outputs.items())]
    return [info.name for _, info in components(sides)]


def _sources(node: NodeDef) -> list[str]:
    """The nodes without which TensorFlow would not import this one."""
    groups = node.attr[COLOCATION_ATTR].list.s if COLOCATION_ATTR in node.attr else ()
    beside = [
        x.decode(errors="replace").removeprefix(COLOCATION_PREFIX) for x in groups
    ]
    return [*[parse_input(text).source for text in node.input], *beside]
