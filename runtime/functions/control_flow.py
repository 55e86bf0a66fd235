"""Branches from Python callables."""

# A tuple of literals is also one literal tensor. The first overload that matches is right.
# mypy: disable-error-code="overload-overlap"
# pyright: reportOverlappingOverload=false

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, overload

from typing_extensions import TypeVar

from opsmith.core.operands import OperandLike, Output
from opsmith.core.operation import Operation
from opsmith.core.scope import Scope
from opsmith.errors import OpsmithTypeError
from opsmith.functions.branching import build_branches
from opsmith.functions.constructs import (
    A,
    B,
    C,
    FlatList,
    Many,
    Named,
    One,
    Three,
    Two,
    no_op,
    selector_of,
    start,
)
from opsmith.functions.results import AnyNested, Nothing, as_outputs, pack, unpack
from opsmith.functions.tracing import (
    call,
    ops_for,
)
from opsmith.graphs.backend import backend_of, transaction
from opsmith.locations import Subject
from opsmith.ops import Ops
from opsmith.values.dtypes import Bool, Int32
from opsmith.values.structures import AnyRecord

_T = TypeVar("_T")
_Branch: TypeAlias = Callable[[Ops], _T]


@overload
def cond(
    scope: Scope,
    pred: OperandLike[Bool],
    then: _Branch[Nothing],
    otherwise: _Branch[Nothing],
    *,
    name: str | None = None,
) -> Operation: ...
@overload
def cond(
    scope: Scope,
    pred: OperandLike[Bool],
    then: _Branch[One[A]],
    otherwise: _Branch[One[A]],
    *,
    name: str | None = None,
) -> Output[A]: ...
@overload
def cond(
    scope: Scope,
    pred: OperandLike[Bool],
    then: _Branch[AnyRecord],
    otherwise: _Branch[AnyRecord],
    *,
    name: str | None = None,
) -> AnyRecord: ...
@overload
def cond(
    scope: Scope,
    pred: OperandLike[Bool],
    then: _Branch[Two[A, B]],
    otherwise: _Branch[Two[A, B]],
    *,
    name: str | None = None,
) -> tuple[Output[A], Output[B]]: ...
@overload
def cond(
    scope: Scope,
    pred: OperandLike[Bool],
    then: _Branch[Three[A, B, C]],
    otherwise: _Branch[Three[A, B, C]],
    *,
    name: str | None = None,
) -> tuple[Output[A], Output[B], Output[C]]: ...
@overload
def cond(
    scope: Scope,
    pred: OperandLike[Bool],
    then: _Branch[Many],
    otherwise: _Branch[Many],
    *,
    name: str | None = None,
) -> tuple[Output[Any], ...]: ...
@overload
def cond(
    scope: Scope,
    pred: OperandLike[Bool],
    then: _Branch[Named],
    otherwise: _Branch[Named],
    *,
    name: str | None = None,
) -> dict[str, Output[Any]]: ...
@overload
def cond(
    scope: Scope,
    pred: OperandLike[Bool],
    then: _Branch[AnyNested],
    otherwise: _Branch[AnyNested],
    *,
    name: str | None = None,
) -> AnyNested: ...
@overload
def cond(
    scope: Scope,
    pred: OperandLike[Bool],
    then: _Branch[FlatList],
    otherwise: _Branch[FlatList],
    *,
    name: str | None = None,
) -> tuple[Output[Any], ...]: ...
def cond(
    scope: Scope,
    pred: OperandLike[Bool],
    then: _Branch[Any],
    otherwise: _Branch[Any],
    *,
    name: str | None = None,
) -> Any:
    """The results of `then(ops)` if the scalar `pred` is true, else of `otherwise(ops)`.

    Only the chosen branch runs. If they return nothing, this gives the op to run.
    """
    scope, subject = start(scope, "cond", name)
    branches = {"`then`": then, "`otherwise`": otherwise}
    with transaction(scope):
        flag = selector_of(scope, subject, "pred", pred, Bool)
        if backend_of(scope.env).is_eager:
            return _run_branch(scope, subject, branches, 0 if flag else 1)
        return build_branches(scope, subject, "If", flag, branches)


@overload
def switch_case(
    scope: Scope,
    index: OperandLike[Int32],
    branches: Sequence[_Branch[Nothing]],
    default: _Branch[Nothing] | None = None,
    *,
    name: str | None = None,
) -> Operation: ...
@overload
def switch_case(
    scope: Scope,
    index: OperandLike[Int32],
    branches: Sequence[_Branch[One[A]]],
    default: _Branch[One[A]] | None = None,
    *,
    name: str | None = None,
) -> Output[A]: ...
@overload
def switch_case(
    scope: Scope,
    index: OperandLike[Int32],
    branches: Sequence[_Branch[AnyRecord]],
    default: _Branch[AnyRecord] | None = None,
    *,
    name: str | None = None,
) -> AnyRecord: ...
@overload
def switch_case(
    scope: Scope,
    index: OperandLike[Int32],
    branches: Sequence[_Branch[Two[A, B]]],
    default: _Branch[Two[A, B]] | None = None,
    *,
    name: str | None = None,
) -> tuple[Output[A], Output[B]]: ...
@overload
def switch_case(
    scope: Scope,
    index: OperandLike[Int32],
    branches: Sequence[_Branch[Three[A, B, C]]],
    default: _Branch[Three[A, B, C]] | None = None,
    *,
    name: str | None = None,
) -> tuple[Output[A], Output[B], Output[C]]: ...
@overload
def switch_case(
    scope: Scope,
    index: OperandLike[Int32],
    branches: Sequence[_Branch[Many]],
    default: _Branch[Many] | None = None,
    *,
    name: str | None = None,
) -> tuple[Output[Any], ...]: ...
@overload
def switch_case(
    scope: Scope,
    index: OperandLike[Int32],
    branches: Sequence[_Branch[Named]],
    default: _Branch[Named] | None = None,
    *,
    name: str | None = None,
) -> dict[str, Output[Any]]: ...
@overload
def switch_case(
    scope: Scope,
    index: OperandLike[Int32],
    branches: Sequence[_Branch[AnyNested]],
    default: _Branch[AnyNested] | None = None,
    *,
    name: str | None = None,
) -> AnyNested: ...
@overload
def switch_case(
    scope: Scope,
    index: OperandLike[Int32],
    branches: Sequence[_Branch[FlatList]],
    default: _Branch[FlatList] | None = None,
    *,
    name: str | None = None,
) -> tuple[Output[Any], ...]: ...
def switch_case(
    scope: Scope,
    index: OperandLike[Int32],
    branches: Sequence[_Branch[Any]],
    default: _Branch[Any] | None = None,
    *,
    name: str | None = None,
) -> Any:
    """The results of `branches[index](ops)`, as for `cond`.

    Any other index, a negative one too, picks `default` or else the last branch.
    """
    scope, subject = start(scope, "switch_case", name)
    with subject.blamed():
        if not isinstance(branches, Sequence) or not branches:
            raise OpsmithTypeError("`branches` must be a list of one callable or more")
    by_role = {f"branch {number}": branch for number, branch in enumerate(branches)}
    if default is not None:
        by_role["`default`"] = default
    with transaction(scope):
        selector = selector_of(scope, subject, "index", index, Int32)
        if backend_of(scope.env).is_eager:
            number = int(selector.numpy())
            chosen = number if 0 <= number < len(by_role) else -1
            return _run_branch(scope, subject, by_role, chosen)
        return build_branches(scope, subject, "Case", selector, by_role)


def _run_branch(
    scope: Scope, subject: Subject, branches: Mapping[str, _Branch[Any]], chosen: int
) -> Any:
    role, branch = list(branches.items())[chosen]
    returned = call(branch, ops_for(scope, scope), (), subject, role)
    with subject.blamed():
        values, structure = unpack(returned)
        outputs = as_outputs(scope, values, structure, role)
    return pack(structure, outputs, None if outputs else no_op(scope))
