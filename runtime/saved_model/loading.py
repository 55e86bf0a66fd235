"""Brings a loaded model's graph to life: its files, its weights and its init op."""

import os

from google.protobuf.message import Message

from opsmith.checkpoints import files, restoring, running, state
from opsmith.core.graph import Graph
from opsmith.core.operation import Operation
from opsmith.engine.session import Session
from opsmith.errors import FileError
from opsmith.protos.messages import ConfigProto
from opsmith.protos.parsing import as_message
from opsmith.saved_model import assets, layout
from opsmith.variables.definitions import Variable, wrap_variable


def variables_of(graph: Graph) -> dict[str, Variable]:
    """TensorFlow 1 lists variables in collections, TensorFlow 2 among its objects."""
    graph.get_collection("variables")
    trainable = _trainable_objects(graph)
    return {
        holder.op.name: wrap_variable(holder.op, holder.op in trainable)
        for holder in state.holders_of(graph)
        if not holder.is_optional
    }


def _trainable_objects(graph: Graph) -> set[Operation]:
    """Names of objects may repeat, so each is known by its place in a function's call."""
    objects = state.file_header(graph).object_graph_def
    numbers = {n for n, each in enumerate(objects.nodes) if each.variable.trainable}
    trainable = set()
    for op in graph._ops:
        if op.type == "StatefulPartitionedCall":
            name = op._attr("f").func.name
            if name in objects.concrete_functions:
                captures = objects.concrete_functions[name].bound_inputs
                pairs = zip(reversed(captures), reversed(op.inputs), strict=False)
                trainable |= {x.op for number, x in pairs if number in numbers}
    return trainable


class Start:
    """Checks a model's files at once. Only `new_session` needs TensorFlow."""

    def __init__(
        self, folder: str, graph: Graph, config: Message | bytes | None
    ) -> None:
        self.folder = folder
        self._graph = graph
        self._config = config
        self._init_ops = graph.init_ops
        header = state.file_header(graph)
        self._init_op = layout.init_op_of(graph, header)
        self._assets = assets.find_in_model(graph, folder)
        self._has_saver = bool(header.saver_def.restore_op_name)
        self._checkpoint = os.path.join(folder, layout.CHECKPOINT)
        self._has_state = bool(
            state.restored_by_file(graph)
            or state.variable_definitions(graph, "variables")
        )
        if self._has_state:
            if not os.path.exists(f"{self._checkpoint}.index"):
                raise FileError(
                    f"{self._checkpoint}.index is missing, so the model has no "
                    f"weights; its folder has {files.listing(files_in(folder))}"
                )
            files.open_checkpoint(self._checkpoint)

    def new_session(self) -> Session:
        config = ConfigProto(allow_soft_placement=True)
        if self._config is not None:
            config = as_message(self._config, ConfigProto)
        session = Session(self._graph, config=config)
        try:
            # The model's own init op runs those that are still wanted.
            session._mark_initialized(self._init_ops)
            with running.as_file_errors(f"{self.folder}: cannot restore the weights"):
                if self._has_state and self._has_saver:
                    restoring.run_file_saver(session, self._checkpoint, self._assets)
                elif self._has_state:
                    session.restore(self._checkpoint)
            if self._init_op is not None:
                with running.as_file_errors(f"{self.folder}: its init op failed"):
                    paths = {name: os.fsencode(x) for name, x in self._assets.items()}
                    session._run(self._init_op, paths)
        except BaseException:
            session.close()
            raise
        return session


def files_in(folder: str) -> list[str]:
    return [
        os.path.relpath(os.path.join(parent, name), folder)
        for parent, _, names in os.walk(folder)
        for name in names
    ]
