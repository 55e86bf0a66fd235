"""What a meta graph holds, as plain values. It takes any op, known or not."""

import contextlib
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from opsmith.protos.data_types import known_dtype, sizes_of
from opsmith.protos.function_names import all_nodes
from opsmith.protos.messages import (
    CollectionDef,
    FunctionDef,
    GraphDef,
    MetaGraphDef,
    NodeDef,
    TensorInfo,
    VariableDef,
)
from opsmith.protos.op_kinds import INPUTS, VARIABLES
from opsmith.protos.saved_objects import trainable_objects
from opsmith.protos.tensor_names import components, parse_input
from opsmith.viewing import declared
from opsmith.viewing.parameters import Parameters, amount_of, count_parameters


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str | None
    shape: list[int | None] | None
    """None for unknown rank."""


@dataclass(frozen=True)
class Variable(Tensor):
    trainable: bool | None
    """None if the file does not say."""


@dataclass(frozen=True)
class Signature:
    method: str
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


@dataclass(frozen=True)
class Collection:
    kind: str | None
    size: int


@dataclass(frozen=True)
class Function:
    inputs: dict[str, str | None]
    outputs: dict[str, str | None]
    nodes: int


@dataclass(frozen=True)
class Versions:
    producer: int
    min_consumer: int
    tensorflow: str | None


@dataclass(frozen=True)
class Summary:
    tags: list[str]
    versions: Versions
    nodes: int
    signatures: dict[str, Signature]
    inputs: list[Tensor]
    variables: list[Variable]
    collections: dict[str, Collection]
    functions: dict[str, Function]
    ops: dict[str, int]
    """How often the graph and its functions use each op type, the commonest first."""
    unknown_ops: list[str]
    parameters: Parameters


def summarize(
    meta_graph: MetaGraphDef,
    known_ops: Container[str],
    whole: MetaGraphDef | None = None,
) -> Summary:
    """If `meta_graph` is the network of one signature, `whole` is what it came from."""
    whole = meta_graph if whole is None else whole
    graph_def, info = meta_graph.graph_def, meta_graph.meta_info_def
    versions, library = graph_def.versions, graph_def.library.function
    functions = {each.signature.name: _function(each) for each in library}
    ops = Counter(node.op for _, node in all_nodes(graph_def))
    variables = _variables(graph_def, whole)
    amounts = {x.name: (amount_of(x.dtype, x.shape), x.trainable) for x in variables}
    return Summary(
        tags=list(info.tags),
        versions=Versions(
            versions.producer, versions.min_consumer, info.tensorflow_version or None
        ),
        nodes=len(graph_def.node),
        signatures={
            name: Signature(
                each.method_name, _tensors(each.inputs), _tensors(each.outputs)
            )
            for name, each in sorted(whole.signature_def.items())
            if name in meta_graph.signature_def
        },
        inputs=[
            _declared(node, versions.producer)
            for node in graph_def.node
            if node.op in INPUTS
        ],
        variables=variables,
        collections={
            key: _collection(each)
            for key, each in sorted(meta_graph.collection_def.items())
        },
        functions=functions,
        ops=dict(sorted(ops.items(), key=lambda item: (-item[1], item[0]))),
        unknown_ops=sorted(x for x in ops if x not in known_ops and x not in functions),
        parameters=count_parameters(meta_graph, amounts),
    )


def _declared(node: NodeDef, producer: int) -> Tensor:
    dtype = known_dtype(node.attr["dtype"].type) if "dtype" in node.attr else None
    return Tensor(node.name, dtype, declared.declared_sizes(node, producer))


def _tensors(infos: Mapping[str, TensorInfo]) -> dict[str, Tensor]:
    return {
        key: Tensor(
            ", ".join(part.name for _, part in components([(key, info)])),
            known_dtype(info.dtype),
            sizes_of(info.tensor_shape),
        )
        for key, info in sorted(infos.items())
    }


def _variables(graph_def: GraphDef, meta_graph: MetaGraphDef) -> list[Variable]:
    # TensorFlow 1 says which are trainable in collections, and 2 in the object graph.
    by_node = {
        name: key == "trainable_variables"
        for key in ("variables", "local_variables", "trainable_variables")
        if key in meta_graph.collection_def
        for name in _variable_nodes(meta_graph.collection_def[key])
    }
    objects = meta_graph.object_graph_def
    trained = trainable_objects(objects)
    by_shared_name: dict[bytes, bool] = {}
    for number, each in enumerate(objects.nodes):
        if each.variable.name:
            by_shared_name.setdefault(each.variable.name.encode(), number in trained)
    variables = []
    for node in graph_def.node:
        if node.op in VARIABLES:
            shared = node.attr["shared_name"].s if "shared_name" in node.attr else b""
            trainable = by_node.get(node.name, by_shared_name.get(shared))
            tensor = _declared(node, graph_def.versions.producer)
            variables.append(Variable(node.name, tensor.dtype, tensor.shape, trainable))
    return variables


def _variable_nodes(collection: CollectionDef) -> Iterable[str]:
    names = list(collection.node_list.value)
    for encoded in collection.bytes_list.value:
        with contextlib.suppress(DecodeError):
            names.append(VariableDef.FromString(encoded).variable_name)
    return (parse_input(name).source for name in names)


def _collection(collection: CollectionDef) -> Collection:
    kind = collection.WhichOneof("kind")
    if kind is None:
        return Collection(None, 0)
    return Collection(kind.removesuffix("_list"), len(getattr(collection, kind).value))


def _function(function: FunctionDef) -> Function:
    inputs, outputs = (
        {arg.name: declared.argument_dtype(arg) for arg in args}
        for args in (function.signature.input_arg, function.signature.output_arg)
    )
    return Function(inputs, outputs, len(function.node_def))
