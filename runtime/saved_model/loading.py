"""Starts a loaded model: finds its files, restores its weights and runs its init op."""

import os
from typing import cast

from google.protobuf.message import Message

from opsmith.api.graph import Graph
from opsmith.api.session import Session, runner_of
from opsmith.errors import FileError
from opsmith.graphs.graph import OpGraph
from opsmith.protos.messages import ConfigProto, MetaGraphDef
from opsmith.protos.parsing import as_message, copy_of
from opsmith.protos.tensor_names import parse_input
from opsmith.saved_model import assets, layout
from opsmith.state.checkpoints import files, running
from opsmith.state.file_savers import restored_by_file
from opsmith.state.holders import holders_of
from opsmith.state.variable_defs import Variable, variable_definitions, wrap_variable
from opsmith.wording import listing


def variables_of(graph: OpGraph) -> dict[str, Variable]:
    # Reading the collection makes its variables' objects, with the file's `trainable`.
    graph.collections.get("variables")
    return {
        holder.op.name: wrap_variable(holder.op, False)
        for holder in holders_of(graph)
        if not (holder.is_optional or holder.is_table)
    }


class Start:
    """Checks a model's files at once. Only `new_session` needs TensorFlow."""

    def __init__(
        self,
        folder: str,
        meta_graph: MetaGraphDef,
        graph: OpGraph,
        config: Message | bytes | None,
    ) -> None:
        self.folder = folder
        self._graph = graph
        self._config = config
        self._init_ops = tuple(graph.init_ops)
        self._loader_ops = layout.init_ops_of(graph)
        self._assets = assets.find_in_model(graph, meta_graph, folder)
        self._saver = copy_of(meta_graph.saver_def)
        self._checkpoint = os.path.join(folder, layout.CHECKPOINT)
        self._has_state = bool(
            restored_by_file(graph) or variable_definitions(graph, "variables")
        )
        if self._has_state:
            if not os.path.exists(f"{self._checkpoint}.index"):
                raise FileError(
                    f"{self._checkpoint}.index is missing, so the model has no "
                    f"weights; its folder has {listing(_files_in(folder))}"
                )
            files.open_checkpoint(self._checkpoint)

    def new_session(self) -> Session:
        config = ConfigProto(allow_soft_placement=True)
        if self._config is not None:
            config = as_message(self._config, ConfigProto)
        paths = {x.tensor.name: os.fsencode(x.source) for x in self._assets}
        session = Session(cast(Graph, self._graph.env), config=config)
        runner = runner_of(session)
        try:
            # The session skips these, since the model's init op runs the needed ones.
            runner.initializer.mark_done(self._init_ops)
            with running.as_file_errors(f"{self.folder}: cannot restore the weights"):
                if self._has_state and self._saver.restore_op_name:
                    with files.literal_prefix(self._checkpoint) as prefix:
                        name = parse_input(self._saver.restore_op_name).source
                        feeds = {self._saver.filename_tensor_name: os.fsencode(prefix)}
                        runner.run(
                            self._graph.operation(name), paths | feeds, initialize=False
                        )
                elif self._has_state:
                    session.restore(self._checkpoint)
            if self._loader_ops:
                with running.as_file_errors(f"{self.folder}: its init op failed"):
                    runner.run(self._loader_ops, paths, initialize=False)
        except BaseException:
            session.close()
            raise
        return session


def _files_in(folder: str) -> list[str]:
    return [
        os.path.relpath(os.path.join(parent, name), folder)
        for parent, _, names in os.walk(folder)
        for name in names
    ]
