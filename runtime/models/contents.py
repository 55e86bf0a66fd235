"""The values that a model holds, under names that are alike in two of its versions."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsmith.api.session import runner_of
from opsmith.core.operation import Operation
from opsmith.graphs.backend import graph_of
from opsmith.graphs.known_values import evident_shape
from opsmith.graphs.walking import ancestors, walk
from opsmith.models.opening import Model
from opsmith.models.samples import as_array
from opsmith.protos.function_names import names_used
from opsmith.protos.messages import NodeDef, TensorProto
from opsmith.state.holders import STATIC_TABLES, holders_of
from opsmith.state.variable_defs import wrap_variable
from opsmith.transforms.held_values import table_entries
from opsmith.values.dtypes import dtype_of_number, kind_of
from opsmith.values.tensors import tensor_from_proto

Values = dict[str, NDArray[Any]]


def weights_of(model: Model) -> Values:
    """The variables, and the constants that a frozen model has in their place."""
    graph = graph_of(model.graph)
    holders = [x for x in holders_of(graph) if not (x.is_table or x.is_optional)]
    variables = {x.op.name: wrap_variable(x.op, False) for x in holders}
    values = model.session().run(variables) if variables else {}
    # A variable may hold an asset's path, which differs between two copies of a model.
    digests = {os.fsencode(path): digest for path, _, digest in graph.assets.values()}
    for name, value in values.items():
        if isinstance(value, bytes):
            values[name] = digests.get(value, value)
    for op in graph.ops:
        is_float = op.type == "Const" and kind_of(op.outputs[0].dtype) == "float"
        if is_float and not op.is_init and evident_shape(op.outputs[0]).rank:
            values[op.name] = op.get_attr("value")
    return {name: as_array(value) for name, value in values.items()}


def tables_of(model: Model) -> dict[str, Operation]:
    graph = graph_of(model.graph)
    tables = [op for op in graph.ops if op.type in STATIC_TABLES]
    tables += [x.op for x in holders_of(graph) if x.is_table]
    return {op.name: op for op in tables}


def entries_of(model: Model, tables: Sequence[Operation]) -> Values:
    """The keys and the values of each table, in the order of the keys."""
    if not tables:
        return {}
    (session := model.session()).run([])  # This runs the init ops that are pending.
    found: Values = {}
    for op, (keys, values) in table_entries(runner_of(session), tables).items():
        rows = keys.reshape(len(keys), -1)
        order = np.lexsort(rows.T)
        # A dense table gives all its buckets. Its inputs are the keys of unused ones.
        for unused in session.run(op.inputs):
            order = order[(rows[order] != as_array(unused).ravel()).any(axis=1)]
        found[f"{op.name} (keys)"] = keys[order]
        found[f"{op.name} (values)"] = values[order]
    return found


def settings_of(model: Model) -> Values:
    """The constants that the signatures compute with, such as a ReLU's limit or an axis.

    One in a function is named after the calls that lead to it, since the function's own
    name differs from one export to the next.
    """
    library = graph_of(model.graph).library
    outputs = [x for ends in model.signatures.values() for x in ends.outputs.values()]
    places: dict[str, str] = {}
    found: Values = {}

    def visit(place: str, nodes: Iterable[NodeDef]) -> list[str]:
        """Notes the constants among these nodes, and gives the functions that they call."""
        called = []
        for node in nodes:
            if node.op == "Const" and _has_array(tensor := node.attr["value"].tensor):
                found[place + node.name] = as_array(tensor_from_proto(tensor))
            names = [name for name in names_used([node]) if name in library]
            for number, name in enumerate(names):
                branch = f"{number}/" if len(names) > 1 else ""
                places.setdefault(name, f"{place}{node.name}/{branch}")
            called += names
        return called

    paths = {x.op for x in graph_of(model.graph).assets}
    ops = ancestors([model.graph.output(x).op for x in outputs], paths)
    walk(
        visit("", (op.node_def for op in ops)),
        lambda name: visit(places[name], library[name].node_def),
    )
    return found


def _has_array(tensor: TensorProto) -> bool:
    return bool(tensor.dtype) and kind_of(dtype_of_number(tensor.dtype)) != "handle"
