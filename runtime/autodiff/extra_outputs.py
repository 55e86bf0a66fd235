"""Gives an op that runs functions more results, in place."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from opsmith.core.forms import OpForm
from opsmith.core.operands import Output
from opsmith.core.operation import Operation, form_of, schema_of
from opsmith.datasets.elements import ELEMENTS_ATTR
from opsmith.functions.xla import JIT_ATTR
from opsmith.graphs.backend import graph_of
from opsmith.graphs.loading import split_node
from opsmith.protos.messages import NodeDef
from opsmith.protos.op_kinds import SHAPES_ATTR
from opsmith.values.attrs import attr_to_proto
from opsmith.values.dtypes import DType


def extend_op(
    op: Operation,
    attrs: Mapping[str, object],
    dtypes: Sequence[type[DType]],
    *,
    inputs: Sequence[Output[Any]] = (),
    op_type: str | None = None,
    drops_jit: bool = False,
) -> Sequence[Output[Any]]:
    """Sets `attrs`, appends `inputs`, and gives the new outputs, which have `dtypes`.

    The op's other outputs stay the objects that they were, and a roll-back undoes this.
    """
    graph, node = graph_of(op.env), op.node_def
    node.ClearField("experimental_type")
    for name, value in attrs.items():
        node.attr[name].CopyFrom(attr_to_proto(value))
    if op_type is None:
        types = node.attr[schema_of(op).outputs[0].type_list_attr].list.type
        types.extend(dtype.number for dtype in dtypes)
    else:
        node.op = op_type
        for name in schema_of(op).attrs.keys() & node.attr.keys():
            del node.attr[name]
    if drops_jit and JIT_ATTR in node.attr:
        del node.attr[JIT_ATTR]
    _describe_more(node, len(dtypes))
    schema, count = graph.schema(node.op), len(op.outputs)
    shared, own_bytes = split_node(node, schema)
    form = OpForm(schema, NodeDef(op=node.op, attr=shared), form_of(op).is_loaded)
    graph.edit(op, form=(form, own_bytes), inputs=[*op.inputs, *inputs])
    return op.outputs[count:]


def _describe_more(node: NodeDef, count: int) -> None:
    """Lengthens the attrs that have an item for each output."""
    for name in ("output_shapes", SHAPES_ATTR):
        if name in node.attr and node.attr[name].list.shape:
            for _ in range(count):
                node.attr[name].list.shape.add(unknown_rank=True)
    if ELEMENTS_ATTR in node.attr:
        notes = json.loads(node.attr[ELEMENTS_ATTR].s) + [None] * count
        node.attr[ELEMENTS_ATTR].s = json.dumps(notes).encode()
