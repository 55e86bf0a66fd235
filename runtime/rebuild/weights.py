"""Gives a decompiled signature's variables and tables the values of a checkpoint."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opsmith.core.builder import build_op
from opsmith.core.operands import Operand
from opsmith.core.scope import Scope
from opsmith.errors import FileError
from opsmith.files.reading import StrPath, local_path
from opsmith.protos.op_kinds import VARIABLES
from opsmith.state.checkpoints.files import open_checkpoint
from opsmith.state.holders import table_holder
from opsmith.state.variable_defs import declared_value

_Entry = str | tuple[str, str]
"""A checkpoint's key or, for a part of a partitioned variable, the key and the slice."""


def load_weights(
    scope: Scope,
    checkpoint: StrPath,
    entries: Sequence[
        tuple[Operand[Any], _Entry] | tuple[Operand[Any], _Entry, _Entry]
    ],
) -> None:
    """Adds the init ops that read each variable, or a table's keys and values.

    The values stay out of the graph: each session reads them when it starts.
    """
    prefix = os.path.abspath(local_path(checkpoint))
    index = open_checkpoint(prefix)
    if "[" in prefix or "\\" in prefix:
        raise FileError(
            f"{prefix}: TensorFlow takes `[` and `\\` for a pattern; move it"
        )
    init = Scope(scope).with_init_scope().with_sub_scope("load_weights")
    for handle, *given in entries:
        op = handle.op
        keys, parts = zip(
            *[(x, "") if isinstance(x, str) else x for x in given], strict=True
        )
        for key in keys:
            if index is not None and key not in index.entries:
                raise FileError(
                    f"{prefix}: it has no {key!r:.200}, for {op.name!r:.200}"
                )
        attrs: Mapping[str, object] = {}
        if op.type not in VARIABLES:
            table = table_holder(op)
            assign, dtypes = table.table_op("Import"), [x.dtype for x in table.tensors]
        else:
            assign, dtypes = "AssignVariableOp", [declared_value(op)[0]]
            if op.type != "VarHandleOp":
                assign, attrs = "Assign", {"validate_shape": False}
        inputs = os.fsencode(prefix), np.array(keys, object), np.array(parts, object)
        name = init.make_op_name("RestoreV2")
        values = build_op(init, "RestoreV2", name, inputs, {"dtypes": dtypes}).outputs
        build_op(init, assign, init.make_op_name(assign), [handle, *values], attrs)
