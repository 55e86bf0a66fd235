"""Brings a loaded model's graph to life: its files, its weights and its init op."""

import os

from google.protobuf.message import Message

from opsmith.checkpoints import files, restoring, running, state
from opsmith.core.graph import Graph
from opsmith.engine.session import Session
from opsmith.errors import FileError
from opsmith.protos.messages import ConfigProto
from opsmith.protos.parsing import as_message
from opsmith.saved_model import assets, layout
from opsmith.variables.definitions import Variable, wrap_variable


def variables_of(graph: Graph) -> dict[str, Variable]:
    """TensorFlow 1 lists variables in collections, TensorFlow 2 among its objects."""
    graph.get_collection("variables")
    objects = state.file_header(graph).object_graph_def.nodes
    trainable = {each.variable.name for each in objects if each.variable.trainable}
    variables = {}
    for holder in state.holders_of(graph):
        if not holder.is_optional:
            op = holder.op
            names = op.name, op._attr("shared_name").s.decode(errors="replace")
            variables[op.name] = wrap_variable(op, not trainable.isdisjoint(names))
    return variables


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
                    session._run(self._init_op, self._assets)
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
