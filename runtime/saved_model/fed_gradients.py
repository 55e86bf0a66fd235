"""Lets a signature take the gradient of a gather as an input.

An optimizer uses the rows behind such a gradient, and TensorFlow would feed only the
dense tensor. So in the export, the rows are taken from that tensor.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from opsmith.core.operands import Output
from opsmith.engine.helper_nodes import new_node
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.row_marks import feedable_rows, spreading_ops
from opsmith.protos.messages import GraphDef, NodeDef, SignatureDef
from opsmith.protos.tensor_names import components
from opsmith.values.dtypes import Int32


def take_rows_from_inputs(
    graph_def: GraphDef, prefix: str, graph: OpGraph, signatures: Iterable[SignatureDef]
) -> None:
    names = {x.name for each in signatures for _, x in components(each.inputs.items())}
    gradients = filter(feedable_rows, map(graph.output, sorted(names)))
    for number, gradient in enumerate(gradients):
        own, new_inputs = f"{prefix}rows{number}/", dict[str, str]()
        for place, (values, ids) in enumerate(feedable_rows(gradient)):
            new_inputs |= {
                values.name: f"{own}values{place}",
                values.op.name: f"{own}values{place}",
                ids.name: f"{own}ids{place}",
                # Grappler would turn a wait for an Identity into one for the fed op.
                f"^{values.op.name}": f"^{own}shape",
            }
        makers = {op.name for op in spreading_ops(gradient)}
        for node in graph_def.node:
            if node.name not in makers:
                node.input[:] = [new_inputs.get(x, x) for x in node.input]
        graph_def.node.extend(_all_rows(own, gradient))


def _all_rows(own: str, gradient: Output[Any]) -> Iterator[NodeDef]:
    """The first part of a sum gets the gradient, and the others get zeros."""
    dense, dtype = gradient.name, gradient.dtype
    zero, one = f"{own}zero", f"{own}one"
    for name, number in (zero, 0), (one, 1):
        yield new_node(name, "Const", dtype=Int32, value=np.array(number, np.int32))
    shape, length, every = f"{own}shape", f"{own}length", f"{own}every"
    yield new_node(shape, "Shape", dense, T=dtype, out_type=Int32)
    yield new_node(length, "Gather", shape, zero, Tparams=Int32, Tindices=Int32)
    yield new_node(every, "Range", zero, length, one, Tidx=Int32)
    for place, (_, ids) in enumerate(feedable_rows(gradient)):
        yield new_node(f"{own}ids{place}", "Cast", every, SrcT=Int32, DstT=ids.dtype)
        op_type = "ZerosLike" if place else "Identity"
        yield new_node(f"{own}values{place}", op_type, dense, T=dtype)
