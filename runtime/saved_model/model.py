"""The public face of SavedModels."""

import contextlib
import os
import threading
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any, Self, TypeVar

from google.protobuf.message import Message

from opsmith.api.graph import Graph
from opsmith.api.session import Session
from opsmith.core.operands import Operand
from opsmith.core.registry import Registry
from opsmith.errors import (
    FileError,
    OpsmithError,
    OpsmithLookupError,
    OpsmithValueError,
    TensorFlowMissingError,
)
from opsmith.files.reading import StrPath, local_path
from opsmith.graphs import meta_graphs
from opsmith.graphs.backend import graph_of
from opsmith.protos.messages import MetaGraphDef
from opsmith.protos.model_files import read_model
from opsmith.protos.parsing import copy_of
from opsmith.saved_model import exporting, layout, loading
from opsmith.saved_model.applied_state import Origin
from opsmith.saved_model.signature_defs import SignatureLike
from opsmith.saved_model.signatures import Signature
from opsmith.values.dtypes import String
from opsmith.wording import listing

V = TypeVar("V")


class _NoSuchName(OpsmithLookupError, KeyError):
    __str__ = Exception.__str__  # KeyError would put quotes around the message.


class _ByName(dict[str, V]):
    """A dict whose error for a missing name lists the names that it has."""

    def __init__(self, noun: str, items: Mapping[str, V]) -> None:
        super().__init__(items)
        self._noun = noun

    def __missing__(self, name: str) -> V:
        raise _NoSuchName(
            f"the model has no {self._noun} {name!r:.200}; it has {listing(self)}"
        )


class SavedModel:
    """A model that `load` has opened. Its graph can be extended, run and exported."""

    graph: Graph
    tags: frozenset[str]
    signatures: Mapping[str, Signature]
    variables: Mapping[str, Any]
    """The variables that the file has values for, by the names of their ops."""

    def __init__(
        self,
        folder: str,
        meta_graph: MetaGraphDef,
        graph: Graph,
        config: Message | bytes | None,
    ) -> None:
        """Not for users: call `load`."""
        self.graph, op_graph = graph, graph_of(graph)
        self.tags = frozenset(meta_graph.meta_info_def.tags)
        definitions = {
            name: copy_of(definition)
            for name, definition in sorted(meta_graph.signature_def.items())
            if name not in layout.RESERVED_SIGNATURES
        }
        origin = Origin(op_graph, list(definitions.values()), self._open_session)
        self.signatures = _ByName(
            "signature",
            {name: Signature(name, x, origin) for name, x in definitions.items()},
        )
        self.variables = _ByName("variable", loading.variables_of(op_graph))
        self._start = loading.Start(folder, meta_graph, op_graph, config)
        self._session: Session | None = None
        self._is_closed = False
        self._lock = threading.Lock()

    @classmethod
    def load(
        cls,
        path: StrPath,
        *,
        tags: Iterable[str] | None = None,
        config: Message | bytes | None = None,
        registry: Registry | ModuleType | StrPath | None = None,
    ) -> Self:
        """Opens a SavedModel's folder, restores its weights and runs its init op.

        `tags` choose among several graphs. `config` is the session's `ConfigProto`,
        and `registry` is the graph's. Without TensorFlow, all works but running.
        """
        local_path(path)
        file = read_model(path)
        if file.kind != "SavedModel":
            raise FileError(
                f"{path}: this is a {file.kind}, not a SavedModel; use Graph.load"
            )
        meta_graph = file.select(None if tags is None else layout.tag_list(tags))
        folder = os.path.realpath(os.path.dirname(local_path(file.path)))
        layout.fit_for_session(meta_graph)
        graph = Graph(registry=registry)
        try:
            meta_graphs.load_meta_graph(graph_of(graph), meta_graph)
            model = cls(folder, meta_graph, graph, config)
        except FileError:
            raise
        except OpsmithError as error:
            raise FileError(f"{file.path}: {error}") from None
        with contextlib.suppress(TensorFlowMissingError):
            model._open_session()
        return model

    @staticmethod
    def export(
        path: StrPath,
        session: Session,
        signatures: Mapping[str, SignatureLike],
        *,
        tags: Iterable[str] = ("serve",),
        assets: Iterable[Operand[String]] = (),
        prune: bool | None = None,
    ) -> None:
        """Writes the session's graph, variables and tables as the folder `path`.

        Each signature is a pair of dicts of operands, `(inputs, outputs)`, or one of a
        loaded model. `assets` are constants that name files to copy into the model;
        the files of tables are found without it. An earlier model at `path` is
        replaced in one step.

        `prune=True` writes only what the signatures need, and `False` the whole graph.
        The default is the whole graph, with a warning if that ships more than it should.
        """
        exporting.export(path, session, signatures, tags, assets, prune)

    @property
    def session(self) -> Session:
        """The session that holds the model's weights."""
        return self._open_session()

    def close(self) -> None:
        """Closes the session."""
        with self._lock:
            self._is_closed = True
            if self._session is not None:
                self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<SavedModel {self._start.folder!r}: {listing(self.signatures)}>"

    def _open_session(self) -> Session:
        with self._lock:
            if self._session is None:
                if self._is_closed:
                    raise OpsmithValueError("the model is closed")
                self._session = self._start.new_session()
            return self._session
