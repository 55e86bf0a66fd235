"""Gives an op that runs functions more results, in place."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from opsmith.core.forms import OpForm
from opsmith.core.graph import Graph
from opsmith.core.importing import ImportedOperation
from opsmith.core.operands import Output
from opsmith.core.operation import Operation
from opsmith.datasets.elements import ELEMENTS_ATTR
from opsmith.functions.xla import JIT_ATTR
from opsmith.protos.messages import NodeDef
from opsmith.protos.op_kinds import INIT_ATTR, SHAPES_ATTR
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
    graph = op.env
    assert isinstance(graph, Graph)
    node = op.node_def
    node.ClearField("experimental_type")
    for name, value in attrs.items():
        node.attr[name].CopyFrom(attr_to_proto(value))
    if op_type is None:
        types = node.attr[op._schema.outputs[0].type_list_attr].list.type
        types.extend(dtype.number for dtype in dtypes)
    else:
        node.op = op_type
        for name in op._schema.attrs.keys() & node.attr.keys():
            del node.attr[name]
    if drops_jit and JIT_ATTR in node.attr:
        del node.attr[JIT_ATTR]
    _describe_more(node, len(dtypes))
    count = len(op.inputs)
    node.input[:] = [
        *node.input[:count],
        *(x.name for x in inputs),
        *node.input[count:],
    ]

    kept = {name: value for name, value in node.attr.items() if name != INIT_ATTR}
    outputs = [Output(op, i, dtype) for i, dtype in enumerate(dtypes, len(op.outputs))]
    fields: dict[str, object] = {
        "_form": OpForm(graph._schema(node.op), NodeDef(op=node.op, attr=kept)),
        "inputs": (*op.inputs, *inputs),
        "outputs": (*op.outputs, *outputs),
    }
    if isinstance(op, ImportedOperation):
        fields["_node"] = node.SerializeToString()
    graph._edit(op, fields)
    return outputs


def _describe_more(node: NodeDef, count: int) -> None:
    """Lengthens the attrs that have an item for each output."""
    for name in ("output_shapes", SHAPES_ATTR):
        if name in node.attr and node.attr[name].list.shape:
            for _ in range(count):
                node.attr[name].list.shape.add(unknown_rank=True)
    if ELEMENTS_ATTR in node.attr:
        notes = json.loads(node.attr[ELEMENTS_ATTR].s) + [None] * count
        node.attr[ELEMENTS_ATTR].s = json.dumps(notes).encode()
