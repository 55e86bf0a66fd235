"""`Session.restore`."""

import contextlib
import functools
import os
import warnings
from collections.abc import Mapping, Sequence

from opsmith.core.builder import build_op
from opsmith.core.operands import Operand
from opsmith.core.operation import Operation
from opsmith.core.registry import bundled_registry
from opsmith.core.scope import Scope
from opsmith.engine.runner import Runner
from opsmith.errors import FileError, OpsmithError, OpsmithValueError
from opsmith.files.reading import StrPath, local_path
from opsmith.graphs.backend import HigherLayers
from opsmith.graphs.graph import OpGraph
from opsmith.protos.messages import TrackableObjectGraph
from opsmith.protos.parsing import as_message
from opsmith.state.assigning import instead_of_init_ops
from opsmith.state.checkpoints import files, running
from opsmith.state.checkpoints.matching import OBJECT_GRAPH, Matcher
from opsmith.state.file_savers import file_savers
from opsmith.state.holders import Holder, holders_of
from opsmith.values.dtypes import String
from opsmith.wording import expect, listing


def restore(
    runner: Runner, prefix: StrPath, under: str, keys: object, partial: bool
) -> None:
    source, graph = local_path(prefix), runner.graph
    expect(under, str, "under is the prefix of an import")
    expect(partial, bool, "partial is a bool")
    if not (everything := holders_of(graph)):
        raise OpsmithValueError(f"{prefix}: the graph has no variables to restore")
    under = under and f"{under.removesuffix('/')}/"
    if not (holders := [x for x in everything if x.op.name.startswith(under)]):
        raise OpsmithValueError(
            f"{prefix}: the graph has no variables under {under!r:.200}; it has "
            f"{listing(x.op.name for x in everything)}"
        )
    chosen = keys_by_op(keys, holders, "the session's variables and tables to restore")
    matcher = Matcher(holders, file_savers(graph), under, chosen)
    holders = found_in(prefix, matcher, graph.layers, partial)
    with (
        instead_of_init_ops(runner, {holder.op for holder in holders}),
        running.as_file_errors(f"{prefix}: cannot restore"),
    ):
        running.read(runner, holders, source)


def found_in(
    prefix: StrPath, matcher: Matcher, layers: HigherLayers, partial: bool
) -> list[Holder]:
    """The holders to read from this checkpoint, under its keys."""
    source = local_path(prefix)
    if (index := files.open_checkpoint(source)) is not None:
        objects = functools.partial(_read_objects, source, layers)
        try:
            found = matcher.match(index.entries, objects, partial)
        except OpsmithError as error:
            raise FileError(f"{prefix}: cannot restore: {error}") from None
        if unmet := matcher.unmet(index.entries):  # They may be misspelt.
            message = f"{prefix}: keys= names {listing(unmet)}, which it does not have"
            warnings.warn(message, stacklevel=4)
        return found
    if partial:
        raise FileError(
            f"{prefix}: cannot restore a part of it: the keys of TensorFlow's old "
            "formats cannot be listed"
        )
    return matcher.unlisted()


def keys_by_op(
    keys: object, holders: Sequence[Holder], among: str
) -> dict[Operation, str]:
    expect(keys, Mapping | None, "keys is a dict of variable: key")
    ops, found = {holder.op for holder in holders}, {}
    for variable, key in keys.items() if isinstance(keys, Mapping) else ():
        expect(variable, Operand, "keys maps variables and tables to strings")
        expect(key, str, "a checkpoint's key is a str")
        if variable.op not in ops:
            raise OpsmithValueError(
                f"keys: {variable!r:.200} is not among {among}, which are "
                f"{listing(op.name for op in ops)}"
            )
        found[variable.op] = key
    return found


def _read_objects(prefix: str, layers: HigherLayers) -> TrackableObjectGraph:
    graph = OpGraph(bundled_registry(), layers)
    with (
        files.literal_prefix(prefix) as path,
        contextlib.closing(Runner(graph)) as runner,
    ):
        inputs = os.fsencode(path), [OBJECT_GRAPH], [""]
        op = build_op(
            Scope(graph.env), "RestoreV2", "objects", inputs, {"dtypes": [String]}
        )
        return as_message(runner.run(op.outputs[0]), TrackableObjectGraph)
