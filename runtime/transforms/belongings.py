"""What a graph has besides its ops: versions, signatures, collections, assets, functions."""

import os
from collections.abc import Container, Iterable, Sequence
from typing import Any

import numpy as np

from opsmith.core.operands import Output
from opsmith.core.operation import Operation, form_of
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.meta_graphs import file_header, names_in
from opsmith.graphs.renaming import OVERRIDE_ATTR
from opsmith.graphs.walking import walk
from opsmith.protos.function_names import names_used
from opsmith.protos.messages import MetaGraphDef, NodeDef
from opsmith.protos.parsing import copy_of
from opsmith.protos.tensor_names import components, parse_input
from opsmith.values.dtypes import String


def empty_like(source: OpGraph) -> OpGraph:
    target = OpGraph(source.registry, source.layers)
    target.header, target.producer = copy_of(source.header), source.producer
    return target


def copy_lists(source: OpGraph, target: OpGraph) -> None:
    """Gives `target` the signatures, the saver and the collections, which go by name."""
    lists = MetaGraphDef()
    source.collections.write(lists)
    target.meta_header = source.meta_header
    target.collections.merge(lists.collection_def, "")
    target.collections.imported_headers += source.collections.imported_headers
    target.fetched_names = set(source.fetched_names)


def names_in_use(graph: OpGraph) -> set[str]:
    """The ops that something other than an op refers to."""
    meta_graph = file_header(graph)
    graph.collections.write(meta_graph)
    saver = meta_graph.saver_def
    names = [saver.filename_tensor_name, saver.save_tensor_name, saver.restore_op_name]
    names += [asset.tensor_info.name for asset in meta_graph.asset_file_def]
    for signature in meta_graph.signature_def.values():
        sides = [*signature.inputs.items(), *signature.outputs.items()]
        names += [info.name for _, info in components(sides)]
    for key, collection in meta_graph.collection_def.items():
        names += [name for entry in names_in(key, collection) for name in entry]
    return {parse_input(name).source for name in names} | graph.fetched_names


def asset_paths(
    source: OpGraph, target: OpGraph, ops: Sequence[Operation]
) -> dict[Output[Any], Output[Any]]:
    """A constant with its file's path for each asset, which a loader would have fed."""
    paths, copied = {}, set(ops) if source.assets else set()
    for tensor, file in source.assets.items():
        if tensor.op in copied and len(tensor.op.outputs) == 1:
            path = np.array(os.fsencode(file[0]), object)
            target.names.reserve(tensor.op.name)
            paths[tensor] = target.add_constant(path, String, tensor.op.name, None)
            target.assets[paths[tensor]] = file
    return paths


def loader_steps(source: OpGraph) -> set[Operation]:
    """The ops that filled a loaded model's tables. In a copy, they are init ops."""
    return set(walk(source.loader_ops, lambda op: op.control_inputs))


def functions_used(
    graph: OpGraph, ops: Iterable[Operation], more: Iterable[str] = ()
) -> list[str]:
    """The functions that these ops can call or be differentiated by, callees first."""
    library, lists = graph.library, graph.header.library
    gradients = {x.function_name: x.gradient_func for x in lists.gradient}
    gradients |= {
        x.registered_op_type: x.gradient_func for x in lists.registered_gradients
    }

    def needs(nodes: Sequence[NodeDef]) -> list[str]:
        names = list(names_used(nodes))
        overrides = (x.attr.get(OVERRIDE_ATTR) for x in nodes if gradients)
        keys = [*names, *[x.s.decode(errors="replace") for x in overrides if x]]
        names += [gradients[key] for key in keys if key in gradients]
        return [name for name in names if name in library]

    forms = dict.fromkeys(map(form_of, ops)) if library else ()
    roots = [*needs([form.node for form in forms]), *more]
    return walk(roots, lambda name: needs(library[name].node_def))


def drop_orphaned_functions(source: OpGraph, target: OpGraph) -> None:
    """Those that no op of `source` used were there for their own sake, and stay."""
    spare = source.library.keys() - functions_used(source, source.ops)
    keep_functions(
        target, set(functions_used(target, target.ops, sorted(spare))), source
    )


def keep_functions(target: OpGraph, names: Container[str], source: OpGraph) -> None:
    """The functions get the order that they had in `source`."""
    order = dict.fromkeys([*source.library, *target.library])
    target.library.retain([x for x in order if x in names and x in target.library])
    lists = target.header.library
    for entries in lists.gradient, lists.registered_gradients:
        for index in reversed(range(len(entries))):
            if (
                name := entries[index].gradient_func
            ) in source.library and name not in names:
                del entries[index]
