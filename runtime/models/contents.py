"""The values that a model holds, under names that are alike in two of its versions."""

import os
import re
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsmith import transforms
from opsmith.api.session import runner_of
from opsmith.graphs.backend import graph_of
from opsmith.graphs.known_values import evident_shape
from opsmith.models.opening import Model
from opsmith.models.samples import as_array
from opsmith.state.holders import STATIC_TABLES, holders_of
from opsmith.state.variable_defs import wrap_variable
from opsmith.transforms.held_values import table_entries
from opsmith.values.dtypes import dtype_of_number, kind_of
from opsmith.values.tensors import tensor_from_proto

Values = dict[str, NDArray[Any]]

# TensorFlow ends a function's name with a running number, and opsmith with a digest.
_FUNCTION_SUFFIX = re.compile(r"(_[0-9]+)+$|_[0-9a-f]{16}$")


def weights_of(model: Model) -> Values:
    """The variables and tables, and the constants that a frozen model has for them."""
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
    return {name: as_array(value) for name, value in values.items()} | _tables(model)


def _tables(model: Model) -> Values:
    graph = graph_of(model.graph)
    tables = [op for op in graph.ops if op.type in STATIC_TABLES]
    tables += [x.op for x in holders_of(graph) if x.is_table]
    if not tables:
        return {}
    (session := model.session()).run([])  # This runs the init ops that are pending.
    found: Values = {}
    for op, (keys, values) in table_entries(runner_of(session), tables).items():
        order = np.argsort(keys) if keys.ndim == 1 else np.lexsort(keys.T)
        found |= {
            f"{op.name} (keys)": keys[order],
            f"{op.name} (values)": values[order],
        }
    return found


def settings_of(model: Model) -> Values:
    """All the constants that the signatures use, such as a ReLU's limit or an axis."""
    outputs = [x for ends in model.signatures.values() for x in ends.outputs.values()]
    if not outputs:
        return {}
    graph = graph_of(transforms.prune(model.graph, outputs))
    paths = {x.op for x in graph.assets}
    bodies = {"": [op.node_def for op in graph.ops if op not in paths]}
    seen = Counter[str]()
    for name in sorted(graph.library, key=lambda name: (len(name), name)):
        seen[stem := _FUNCTION_SUFFIX.sub("", name)] += 1
        place = stem if seen[stem] == 1 else f"{stem} ({seen[stem]})"
        bodies[f"{place}: "] = list(graph.library[name].node_def)
    return {
        place + node.name: as_array(tensor_from_proto(tensor))
        for place, nodes in bodies.items()
        for node in nodes
        if node.op == "Const"
        and (tensor := node.attr["value"].tensor).dtype
        and kind_of(dtype_of_number(tensor.dtype)) != "handle"
    }
