"""`fold_constants`: a rule that runs each op whose inputs are all known."""

import contextlib
import functools
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsmith.api.eager import Eager
from opsmith.api.graph import Graph
from opsmith.core.builder import build_op
from opsmith.core.forms import OpForm
from opsmith.core.op_classes import Op
from opsmith.core.operands import Operand, Output
from opsmith.core.operation import Operation, form_of, own_bytes_of, schema_of
from opsmith.core.scope import Scope
from opsmith.errors import OpsmithError
from opsmith.graphs.backend import Backend, backend_of, graph_of
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.known_values import known_shape
from opsmith.graphs.meta_graphs import ASSETS_KEY, file_header, names_in
from opsmith.graphs.walking import consumers as users_by_need
from opsmith.graphs.walking import walk
from opsmith.ops import Ops
from opsmith.protos.messages import CollectionDef, NodeDef
from opsmith.protos.op_kinds import FLOW_OPS, HIDES_STATE, INPUTS
from opsmith.protos.tensor_names import components, parse_input
from opsmith.transforms import belongings
from opsmith.transforms.rewriting import rewrite, source_of
from opsmith.transforms.uses import consumers
from opsmith.values.attr_specs import CACHE_SIZE
from opsmith.values.dtypes import DType, String, kind_of
from opsmith.values.shapes import MAX_RANK, Shape

# These mark a loop or an input, or they tell a converter how to quantize a weight.
_must_stay = re.compile(
    r"LoopCond|PlaceholderWithDefault|FakeQuant|QuantizeAndDequantize"
).match
_SELECTIONS = ("StridedSlice", "Slice", "Gather", "GatherV2")

_NODE_BYTES = 256
"""A result this small takes about as much room as the op that it replaces."""
_VECTOR_BYTES = 16384
"""Up to this size, a result may be as large as an input that others use too."""


def fold_constants(graph: Graph) -> Graph:
    """A copy in which each op that depends on constants alone is a constant.

    Outside functions, so are the sizes that follow from the shapes of placeholders. An
    op stays if it has state, fails, or would make the file larger than a little.
    """
    return rewrite(graph, _Folder(source_of(graph)))


def fed_names(graph: OpGraph) -> set[str]:
    """The ops that a loader or a signature feeds, which may look like constants."""
    lists = file_header(graph)
    graph.collections.write(lists)
    names = [lists.saver_def.filename_tensor_name, *[x.name for x in graph.assets]]
    names += [asset.tensor_info.name for asset in lists.asset_file_def]
    for signature in lists.signature_def.values():
        names += [info.name for _, info in components(signature.inputs.items())]
    for key in ASSETS_KEY, "asset_filepaths":
        entries = names_in(key, lists.collection_def.get(key, CollectionDef()))
        names += [name for entry in entries for name in entry]
    return {parse_input(name).source for name in names}


class _Folder:
    def __init__(self, source: OpGraph) -> None:
        self._source, self._fed = source, fed_names(source)
        self._eager = Eager(registry=source.registry)
        self._tensor = functools.lru_cache(maxsize=16)(self._load)
        self._user_count = functools.cache(lambda x: len(consumers(x)) or 1)
        # A loop or an assignment may change a shape in a way that inference misses, and
        # an op with state must still run if only its shape is used.
        unsure = [op for op in source.ops if not self._is_pure(op)]
        users = users_by_need(source.ops, lambda op: [x.op for x in op.inputs])
        self._unsure = set(walk(unsure, users.__getitem__))

    def __call__(self, ops: Ops, reader: Op) -> Sequence[Operand[Any]] | None:
        op, target = reader.op, graph_of(ops.env)
        if op.type in INPUTS and not target.is_function:
            # Callers will feed it, even if nothing is left that uses it.
            target.fetched_names.add(op.name)
        if not (op.inputs and op.outputs and self._is_pure(op)):
            return None
        if _must_stay(op.type) or HIDES_STATE(op.type) or op.name in self._fed:
            return None
        if any(kind_of(x.dtype) == "handle" for x in op.outputs):
            return None
        is_known = [
            x.op.type == "Const" and x.op.name not in self._fed for x in op.inputs
        ]
        values = None
        with contextlib.suppress(OpsmithError, MemoryError):
            if not all(is_known):
                values = self._from_shapes(op, all(is_known[1:]))
            elif op.type == "Identity":
                return op.inputs
            else:
                values = self._evaluate(op)
        if values is None:
            return None
        pairs = zip(values, op.outputs, strict=True)
        return [ops.constant(value, x.dtype) for value, x in pairs]

    def _is_pure(self, op: Operation) -> bool:
        schema = schema_of(op)
        return not (
            schema.op_def.is_stateful
            or schema.takes_refs
            or op.type in FLOW_OPS
            or backend_of(op.env).runs_functions(schema)
        )

    def _evaluate(self, op: Operation) -> list[NDArray[Any]] | None:
        inputs = [self._tensor(x) for x in op.inputs]
        room = max(
            _NODE_BYTES,
            min(_VECTOR_BYTES, max(_bytes(x.shape, x.dtype) for x in inputs)),
            sum(len(own_bytes_of(x.op)) / self._user_count(x) for x in set(op.inputs)),
        )
        # A few bytes can ask for more memory than there is, so shapes come first.
        if sum(_bytes(x.shape, x.dtype) for x in self._alone(op).outputs) > room:
            return None
        values = self._run(op, inputs)
        sizes = (
            sum(map(len, x.flat)) if x.dtype == object else x.nbytes for x in values
        )
        return values if sum(sizes) <= room else None

    def _from_shapes(
        self, op: Operation, has_indices: bool
    ) -> list[NDArray[Any]] | None:
        """The values of an op that measures tensors, or picks sizes from their shapes."""
        first, *others = op.inputs
        if op.type in _SELECTIONS and first.op.type == "Shape" and has_indices:
            if not (shapes := self._shapes(first.op)):
                return None
            sizes = np.array([-1 if x is None else x for x in shapes[0]], int)
            tensor = Ops(self._eager).constant(sizes, first.dtype).op.outputs[0]
            if any(len(own_bytes_of(x.op)) > _NODE_BYTES for x in others):
                return None
            values = self._run(op, [tensor, *map(self._tensor, others)])
            return values if (values[0] >= 0).all() else None
        if op.type in ("Shape", "ShapeN", "Size", "Rank") and (
            shapes := self._shapes(op)
        ):
            if op.type == "Rank":
                return [np.array(len(shapes[0]))]
            if all(shape.is_fully_defined for shape in shapes):
                values = [np.array(x, np.int64) for x in shapes]
                values = [x.prod() for x in values] if op.type == "Size" else values
                most = np.iinfo(op.outputs[0].dtype.numpy_dtype).max
                return values if all((x <= most).all() for x in values) else None
        return None

    def _shapes(self, op: Operation) -> list[Shape] | None:
        """Those of the op's inputs, if their ranks are sure.

        A function's arguments have only the shapes that it was traced with.
        """
        original = self._source.ops_by_name.get(op.name)
        if backend_of(op.env).is_function or not original or original in self._unsure:
            return None
        shapes = list(map(known_shape, original.inputs))
        return None if any(x.rank is None for x in shapes) else shapes

    def _load(self, x: Output[Any]) -> Output[Any]:
        return _like(backend_of(self._eager), x.op, ()).outputs[0]

    def _run(self, op: Operation, inputs: Sequence[Output[Any]]) -> list[NDArray[Any]]:
        outputs = _like(backend_of(self._eager), op, inputs).outputs
        return [np.asarray(x.numpy(), x.dtype.numpy_dtype) for x in outputs]

    def _alone(self, op: Operation) -> Operation:
        """The op in a graph of its own, where TensorFlow infers its shapes quickly."""
        graph, inputs = belongings.empty_like(self._source), []
        for x in op.inputs:
            tensor, name = self._tensor(x), graph.names.claim("", "input")
            if _bytes(tensor.shape, x.dtype) <= 16 * MAX_RANK:  # It may hold sizes.
                array = np.asarray(tensor.numpy(), x.dtype.numpy_dtype)
                inputs.append(graph.add_constant(array, x.dtype, name, None))
            else:
                attrs = {"dtype": x.dtype, "shape": tensor.shape}
                inputs += build_op(
                    Scope(graph.env), "Placeholder", name, (), attrs
                ).outputs
        return _like(graph, op, inputs)


def _like(backend: Backend, op: Operation, inputs: Sequence[Output[Any]]) -> Operation:
    """It has none of the op's notes, such as its device or the ops to place it with."""
    form = _without_notes(form_of(op))
    return backend.add_op(
        (form, "op", tuple(inputs), (), "", own_bytes_of(op), None, None)
    )


@functools.lru_cache(maxsize=CACHE_SIZE)
def _without_notes(form: OpForm) -> OpForm:
    attrs = {name: x for name, x in form.attrs.items() if name in form.schema.attrs}
    return OpForm(form.schema, NodeDef(op=form.node.op, attr=attrs), form.is_loaded)


def _bytes(shape: Shape, dtype: type[DType]) -> int:
    """The least that a tensor takes."""
    if shape.rank is None:
        return 0
    size = 1 if dtype is String else dtype.numpy_dtype.itemsize
    return size * math.prod(1 if x is None else x for x in shape)
