"""Starts a loaded model: finds its files, restores its weights and runs its init op."""

import os
from typing import cast

from google.protobuf.message import Message

from opsmith.api.graph import Graph
from opsmith.api.session import Session, runner_of
from opsmith.core.operation import Operation
from opsmith.errors import FileError
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.meta_graphs import file_header
from opsmith.graphs.walking import ancestors, consumers, sources_of, walk
from opsmith.protos.messages import ConfigProto, MetaGraphDef
from opsmith.protos.op_kinds import PLACEHOLDERS
from opsmith.protos.parsing import as_message, copy_of
from opsmith.protos.tensor_names import parse_input
from opsmith.saved_model import assets, layout
from opsmith.state.checkpoints import files, running
from opsmith.state.checkpoints.matching import with_sources
from opsmith.state.file_savers import FileSaver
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
        self._assets = assets.find_in_model(graph, meta_graph, folder)
        self._loader_ops = layout.init_ops_of(graph) or _needing_no_feed(
            layout.listed_initializers(graph), {x.tensor.op for x in self._assets}
        )
        graph.loader_ops = self._loader_ops
        saver = FileSaver(graph, "", file_header(graph))
        self._saver = copy_of(meta_graph.saver_def)
        # We read the weights ourselves in two cases. A saver that restores Keras 3's
        # copies of them would leave the real variables with no value. And a saver that
        # is a function would spend longer in Grappler than on reading.
        we_read = bool(saver.doubles) or saver.is_plain_function()
        self._read_by_us = [
            with_sources(holder, saver.sources[holder.op])
            for holder in (holders_of(graph) if we_read else ())
            if holder.op in saver.sources
        ]
        self._needs_saver = len(self._read_by_us) < len(saver.resources) or not we_read
        self._checkpoint = os.path.join(folder, layout.CHECKPOINT)
        self._has_state = bool(
            saver.resources or variable_definitions(graph, "variables")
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
                if self._has_state:
                    self._restore(session, paths)
            if self._loader_ops:
                with running.as_file_errors(f"{self.folder}: its init op failed"):
                    runner.run(self._loader_ops, paths, initialize=False)
        except BaseException:
            session.close()
            raise
        return session

    def _restore(self, session: Session, paths: dict[str, bytes]) -> None:
        runner, saver = runner_of(session), self._saver
        if not saver.restore_op_name:
            session.restore(self._checkpoint)
        elif self._needs_saver:
            with files.literal_prefix(self._checkpoint) as prefix:
                op = self._graph.operation(parse_input(saver.restore_op_name).source)
                feeds = paths | {saver.filename_tensor_name: os.fsencode(prefix)}
                runner.run(op, feeds, initialize=False)
        if self._read_by_us:
            running.read(runner, self._read_by_us, self._checkpoint)


def _needing_no_feed(ops: list[Operation], fed: set[Operation]) -> list[Operation]:
    """The others are left to the user, who has the values that they take."""
    needed = ancestors(ops)
    unfed = [op for op in needed if op.type in PLACEHOLDERS and op not in fed]
    blocked = set(walk(unfed, consumers(needed, sources_of).__getitem__))
    return [op for op in ops if op not in blocked]


def _files_in(folder: str) -> list[str]:
    return [
        os.path.relpath(os.path.join(parent, name), folder)
        for parent, _, names in os.walk(folder)
        for name in names
    ]
