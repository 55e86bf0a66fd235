"""Opens a SavedModel, a MetaGraphDef or a GraphDef as a graph, weights and signatures."""

import functools
import os
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from opsmith.api.graph import Graph
from opsmith.api.session import Session
from opsmith.core.operands import Output
from opsmith.core.operation import schema_of
from opsmith.errors import FileError, OpsmithLookupError
from opsmith.graphs.backend import graph_of
from opsmith.graphs.known_values import known_shape
from opsmith.graphs.meta_graphs import file_header
from opsmith.graphs.walking import consumers, in_graph_order, sources_of, walk
from opsmith.protos.messages import ConfigProto, MetaGraphDef, SignatureDef
from opsmith.protos.model_files import ModelFile
from opsmith.protos.op_kinds import INPUTS, PLACEHOLDERS
from opsmith.protos.tensor_names import components
from opsmith.saved_model import layout
from opsmith.saved_model.model import SavedModel
from opsmith.saved_model.parts import ops_between
from opsmith.state.holders import holders_of
from opsmith.state.writes import written_by
from opsmith.values.dtypes import kind_of
from opsmith.values.tensors import tensor_from_proto
from opsmith.wording import did_you_mean, labelled, listing

DEFAULT_SIGNATURE = "serving_default"
_SOFT = ConfigProto(allow_soft_placement=True)
_FILE_OPS = ("Save", "Restore", "MergeV2Checkpoints", "ShardedFilename")


class Ends(NamedTuple):
    """A signature, as the names of its tensors. A transform keeps those."""

    inputs: Mapping[str, str]
    outputs: Mapping[str, str]


class Model:
    def __init__(
        self,
        graph: Graph,
        signatures: Mapping[str, Ends],
        open_session: Callable[[], Session],
        tags: Sequence[str] = (),
    ) -> None:
        self.graph = graph
        self.signatures = dict(signatures)
        self.tags = tags
        self.session: Callable[[], Session] = functools.cache(open_session)
        """Gives the session that has the weights. Only this needs TensorFlow."""

    def signature(self, name: str | None) -> str:
        """`name` if the model has it, or for None the only or the default one."""
        names = self.signatures
        if name is None and (len(names) == 1 or DEFAULT_SIGNATURE in names):
            return DEFAULT_SIGNATURE if DEFAULT_SIGNATURE in names else min(names)
        if name is None or name not in names:
            problem = f"there is no signature {name!r}" if name else "give --signature"
            hint = (
                did_you_mean(name or "", names) or f"; the model has {listing(names)}"
            )
            raise OpsmithLookupError(problem + hint)
        return name

    def tensors(self, names: Mapping[str, str]) -> dict[str, Output[Any]]:
        return {key: self.graph.output(name) for key, name in names.items()}

    def defaults(self, ends: Ends) -> dict[str, NDArray[Any]]:
        """The values that the file's signatures have for inputs that are left out."""
        stated = {
            definition.inputs[key].name: value
            for definition in file_header(graph_of(self.graph)).signature_def.values()
            for key, value in definition.defaults.items()
        }
        names = ends.inputs.items()
        return {key: tensor_from_proto(stated[x]) for key, x in names if x in stated}

    def definition(self, name: str) -> SignatureDef | None:
        """The file's own message for a signature, unless the signature has been cut."""
        header = file_header(graph_of(self.graph))
        is_same = (
            _stated_signatures(header, self.graph).get(name) == self.signatures[name]
        )
        return header.signature_def[name] if is_same else None

    def run(self, ends: Ends, inputs: Mapping[str, NDArray[Any]]) -> dict[str, Any]:
        feeds = {ends.inputs[key]: array for key, array in inputs.items()}
        return dict(self.session().run(self.tensors(ends.outputs), feeds))

    def with_graph(self, graph: Graph, signatures: Mapping[str, Ends]) -> "Model":
        """A transform of this model, whose variables and tables get this one's values."""

        def open_session() -> Session:
            session = Session(graph, config=_SOFT)
            if holders_of(graph_of(graph)):
                with tempfile.TemporaryDirectory() as folder:
                    session.restore(
                        self.session().save(os.path.join(folder, "weights"))
                    )
            return session

        return Model(graph, signatures, open_session, self.tags)


def open_model(file: ModelFile, meta_graph: MetaGraphDef) -> Model:
    """A MetaGraphDef's weights are in the checkpoint that has its name, less `.meta`."""
    tags, path = list(meta_graph.meta_info_def.tags), os.fspath(file.path)
    if file.kind == "SavedModel":
        saved = SavedModel.load(path, tags=tags)
        graph, open_session = saved.graph, lambda: saved.session
    else:
        with labelled(path):
            graph = Graph.load(meta_graph)
        open_session = functools.partial(_session_from_files, graph, path)
    with labelled(path):
        signatures = _stated_signatures(meta_graph, graph)
    return Model(graph, signatures or _implied_signature(graph), open_session, tags)


def _session_from_files(graph: Graph, path: str) -> Session:
    session = Session(graph, config=_SOFT)
    prefix = path.removesuffix(".pbtxt").removesuffix(".meta")
    has_checkpoint = prefix != path and os.path.exists(f"{prefix}.index")
    unset = [
        holder.op.name
        for holder in holders_of(graph_of(graph))
        if not (holder.is_table or holder.is_optional or holder.op.is_init)
    ]
    if has_checkpoint:
        session.restore(prefix)
    elif unset:
        raise FileError(
            f"{path}: it has no values for the variables {listing(unset)}; use a "
            "SavedModel, a frozen graph, or a .meta file beside its checkpoint"
        )
    fillers = layout.listed_initializers(graph_of(graph))
    fillers += [op for op in graph.operations if op.name == layout.TABLES_OP]
    session.run([op for op in fillers if not op.is_init])
    return session


def _stated_signatures(meta_graph: MetaGraphDef, graph: Graph) -> dict[str, Ends]:
    def names(infos: Any) -> dict[str, str]:
        """An output that is only an op, run for its effect, is left out."""
        pairs = [(key, info.name) for key, info in components(sorted(infos.items()))]
        return {
            key: graph.output(name).name
            for key, name in pairs
            if ":" in name or graph.operation(name).outputs
        }

    return {
        name: Ends(names(definition.inputs), names(definition.outputs))
        for name, definition in sorted(meta_graph.signature_def.items())
        if name not in layout.RESERVED_SIGNATURES
    }


def _implied_signature(graph: Graph) -> dict[str, Ends]:
    """From the placeholders to the tensors that follow from them, and that no op uses."""
    ops = graph.operations
    users = consumers(ops, sources_of)
    fed = [op for op in ops if op.type in PLACEHOLDERS]
    changes_state = [
        op
        for op in ops
        if op.type.startswith(_FILE_OPS)
        or schema_of(op).takes_refs
        or written_by(op, graph_of(graph))
    ]
    after_change = set(walk(changes_state, users.__getitem__))
    last = [
        op
        for op in (walk(fed, users.__getitem__) if fed else ops)
        if not (users[op] or op.is_init or op in after_change or op.type in INPUTS)
    ]
    outputs = [x for op in last for x in op.outputs if kind_of(x.dtype) != "handle"]
    return {DEFAULT_SIGNATURE: ends_of(outputs)} if outputs else {}


def ends_of(outputs: Sequence[Output[Any]], fed: Collection[Output[Any]] = ()) -> Ends:
    """A signature with these outputs. Its inputs are the placeholders and `fed` they need."""
    fed = set(fed)
    needed = in_graph_order(ops_between([x.op for x in outputs], fed))
    used = [*outputs, *[x for op in needed for x in op.inputs]]
    inputs = [op.outputs[0] for op in needed if op.type in INPUTS]
    inputs += [x for x in used if x in fed]
    return Ends(*[{key_of(x.name): x.name for x in side} for side in (inputs, outputs)])


def key_of(tensor_name: str) -> str:
    return tensor_name.removesuffix(":0")


def describe(tensor: Output[Any]) -> str:
    shape = known_shape(tensor)
    return f"{tensor.dtype.name} {'of unknown rank' if shape.rank is None else shape}"
