"""`Eager.save` and `Eager.restore`. Their files are the same as a session's."""

import collections
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from opsmith.core.environment import Environment
from opsmith.core.operands import Operand
from opsmith.core.operation import Operation
from opsmith.errors import FailedPreconditionError, OpsmithTypeError, OpsmithValueError
from opsmith.files.reading import StrPath, local_path
from opsmith.graphs.backend import backend_of
from opsmith.ops import Ops
from opsmith.state.checkpoints import files, restoring, running, saving
from opsmith.state.checkpoints.matching import Matcher
from opsmith.state.holders import Holder, variable_tensor
from opsmith.state.resource_variable import ResourceVariable
from opsmith.wording import expect, listing


def save(env: Environment, prefix: StrPath, given: object, keys: object) -> str:
    saving.check_prefix(prefix)
    ops, variables = _ops(env), _by_op(env, given)
    chosen = restoring.keys_by_op(keys, _holders(variables), "the variables to save")
    names = [chosen.get(op, op.name) for op in variables]
    _check_distinct(names)
    for name in names:
        # TensorFlow keeps these keys for its own entries, and aborts on the empty one.
        if name[:1] in ("", "\0"):
            raise OpsmithValueError(f"keys: {name!r:.60} cannot be a checkpoint's key")
    empty = [
        op.name
        for op, variable in variables.items()
        if not ops.var_is_initialized_op(variable.handle).numpy()
    ]
    if empty:
        raise FailedPreconditionError(
            f"cannot save variables that have no value: {listing(empty)}; first restore "
            "them, or call their assign"
        )
    values = [variable.read(ops) for variable in variables.values()]
    with saving.drafting(prefix) as draft:
        ops.save_v2(os.fsencode(draft), names, [""] * len(names), values)
    return os.fspath(prefix)


def restore(
    env: Environment, prefix: StrPath, given: object, keys: object, partial: bool
) -> None:
    expect(partial, bool, "partial is a bool")
    ops, variables = _ops(env), _by_op(env, given)
    holders = _holders(variables)
    chosen = restoring.keys_by_op(keys, holders, "the variables to restore")
    _check_distinct([op.name for op in variables if op not in chosen])
    matcher = Matcher(holders, (), "", chosen)
    holders = restoring.found_in(prefix, matcher, backend_of(env).layers, partial)
    tensors = [holder.tensors[0] for holder in holders]
    with running.as_file_errors(f"{prefix}: cannot restore"):
        with files.literal_prefix(local_path(prefix)) as path:
            values = ops.restore_v2(
                os.fsencode(path),
                [x.key for x in tensors],
                [x.part for x in tensors],
                [x.dtype for x in tensors],
            )
        for holder, value in zip(holders, values, strict=True):
            variables[holder.op].assign(ops, value)


def _ops(env: Environment) -> Ops:
    """Its ops run at once, even while a function is being traced."""
    return Ops(env).with_init_scope()


def _by_op(env: Environment, given: object) -> dict[Operation, ResourceVariable[Any]]:
    if isinstance(given, Operand | Mapping) or not isinstance(given, Iterable):
        raise OpsmithTypeError(f"variables takes a list, not {given!r:.60}")
    found = {}
    for variable in given:
        expect(variable, ResourceVariable, "expected a ResourceVariable")
        if variable.op.env is not env:
            raise OpsmithValueError(
                f"{variable!r} belongs to {variable.op.env!r}, not to {env!r}"
            )
        found[variable.op] = variable
    if not found:
        raise OpsmithValueError("variables is empty")
    return found


def _holders(ops: Iterable[Operation]) -> list[Holder]:
    return [Holder(op, (variable_tensor(op),), is_optional=False) for op in ops]


def _check_distinct(keys: Sequence[str]) -> None:
    if repeated := [key for key, n in collections.Counter(keys).items() if n > 1]:
        raise OpsmithValueError(
            f"several variables have the key {listing(repeated)}, since eager names may "
            "repeat; give each its own name=, or its own key with keys="
        )
