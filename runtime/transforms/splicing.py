"""Copies the ops of a graph or a function, and splices in what a rule puts in their place.

Each op is copied before the rule sees it, so that patterns nest. `finish` then removes
the copies that were replaced, and all that only they used.
"""

import itertools
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

from opsmith.api.reading import typed
from opsmith.core.builder import build_op
from opsmith.core.operands import Output
from opsmith.core.operation import Operation, is_ref, label_of, position_of, schema_of
from opsmith.core.operators import preferred_scope
from opsmith.core.scope import Scope, altered
from opsmith.errors import OpsmithError, OpsmithValueError
from opsmith.graphs.copying import exact_copy
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.walking import (
    ancestors,
    back_edges,
    consumers,
    first_inputs,
    sources_of,
    walk,
)
from opsmith.ops import Ops
from opsmith.protos.op_kinds import (
    FLOW_OPS,
    INPUTS,
    NEXT_ITERATIONS,
    SWITCHES,
    VARIABLES,
)
from opsmith.transforms.replacements import Replacement, Rule, as_replacement, blamed
from opsmith.transforms.uses import being_written


class Splicer:
    def __init__(
        self,
        target: OpGraph,
        ops: Sequence[Operation],
        given: Mapping[Output[Any], Output[Any]],
        init_ops: Container[Operation] = (),
    ) -> None:
        """`ops` are in `build_order`. `given` stand for tensors from outside them.

        The copies of `init_ops` become init ops, as those of init ops do.
        """
        self.tensors: dict[Output[Any], Output[Any] | None] = dict(given)
        self.replaced: dict[Operation, Replacement] = {}
        self._target, self._ops, self._init_ops = target, ops, init_ops
        self._users = consumers(ops, lambda op: op.inputs)
        self._awaited = {x for op in ops for x in op.control_inputs}
        self._origins = {new: [old] for old, new in given.items()}
        self._copies: dict[Operation, Operation] = {}
        self._made: dict[Operation, range] = {}
        """For each replaced op, the positions of the ops that were built for it."""
        self._waits = {old.op: [new.op] for old, new in given.items()}
        self._constrained: set[Operation] = set()
        """The new ops with a control input or a flow op among their ancestors."""
        for op in ops:
            target.names.reserve(op.name)

    def run(self, rule: Rule | None) -> None:
        being_written[self._target.env] = self._source_users
        token = preferred_scope.set(None)
        try:
            for op in self._ops:
                self._splice(op, rule)
        finally:
            preferred_scope.reset(token)
            del being_written[self._target.env]
        for op in self._ops:
            for index in back_edges(op):
                source = self.tensor(op.inputs[index])
                self._target.close_loop(self._copies[op], index, source)

    def tensor(self, old: Output[Any]) -> Output[Any]:
        if (new := self.tensors[old]) is None:
            raise OpsmithValueError(
                f"{label_of(old.op)}: the rule gave None for output {old.index}, which "
                "is in use"
            )
        return new

    def waits_for(self, ops: Iterable[Operation]) -> tuple[Operation, ...]:
        """What stands for these control inputs. One that was not copied is left out."""
        return tuple(dict.fromkeys(x for op in ops for x in self._waits.get(op, ())))

    def stand_in_for(self, op: Operation) -> Operation | None:
        """The one op to run in place of `op`, if anything is left to run."""
        waits = self.waits_for([op])
        if len(waits) > 1:
            return _alias(Scope(self._target.env), (), waits)
        return waits[0] if waits else None

    def finish(
        self, roots: Iterable[Operation], named: Container[str] | None = None
    ) -> None:
        """Keeps the new `roots`, and every op that was there for its own sake.

        A replaced op's name goes to its replacement. Where that has a name already, an
        `Identity` gets it, if the name is in `named` or nothing used one of its tensors.
        """
        target, copies = self._target, self._copies
        heirs = {op: self._heir(op, named) for op in self.replaced}
        spare = set(ancestors(self.replaced))
        kept = [*roots, *target.variables]
        old = set(copies.values())
        kept += [op for op in target.init_ops if op not in old and _writes(op)]
        for op in self._ops:
            heir, is_needed = heirs.get(op, (copies[op], op not in spare))
            if is_needed or (
                op not in heirs and (op.is_init or op.name in (named or ()))
            ):
                kept += [heir] if heir else self.replaced[op].waits
        alive = set(ancestors(kept))
        names = {}
        for op, (heir, is_needed) in heirs.items():
            copy = copies[op]
            if heir in alive and (
                copy not in alive or is_needed and op.type not in INPUTS
            ):
                names[heir], names[copy] = op.name, target.names.claim("", "replaced")
        target.retain(alive, names)

    def _splice(self, op: Operation, rule: Rule | None) -> None:
        target = self._target
        inputs = [self.tensor(x) for x in first_inputs(op)]
        controls = self.waits_for(op.control_inputs) if op.control_inputs else ()
        copy = self._copies[op] = exact_copy(target, op, inputs, controls)
        if op.is_init or op in self._init_ops:
            target.mark_init(copy)
        self._note_constraints([copy])
        for old, new in zip(op.outputs, copy.outputs, strict=True):
            self.tensors.setdefault(old, new)
            self._origins[new] = [old]
        # A NoOp that has lost all that it waited for has nothing left to do.
        is_spent = op.control_inputs and _does_nothing(copy)
        self._waits[op] = [] if is_spent else [copy]
        if rule is not None and (replacement := self._ask(rule, op, copy)):
            replacement = self.replaced[op] = self._keep_order(copy, replacement)
            self._made[op] = range(position_of(copy) + 1, len(target.ops))
            self._waits[op] = self._waits_after(copy, replacement)
            for old, given in zip(op.outputs, replacement.outputs, strict=True):
                self.tensors[old] = given
                if given is not None:
                    self._origins.setdefault(given, []).append(old)
        self._note_constraints(target.ops[position_of(copy) + 1 :])

    def _ask(self, rule: Rule, op: Operation, copy: Operation) -> Replacement | None:
        scope = self._scope_of(copy, copy.control_inputs)
        preferred_scope.set(scope)
        result = rule(scope, typed(copy))
        if result is None:
            return None
        try:
            replacement = as_replacement(result, copy, scope)
            if set(replacement.waits) == {copy} and all(
                a is b for a, b in zip(replacement.outputs, copy.outputs, strict=True)
            ):
                return None
            self._check_users(op, replacement)
        except OpsmithError as error:
            raise blamed(error, rule, copy, result) from None
        return replacement

    def _check_users(self, op: Operation, given: Replacement) -> None:
        """Refuses a tensor of the right dtype that the op's users could still not take."""
        for old, new in zip(op.outputs, given.outputs, strict=True):
            is_other = new is not None and new.op.type != op.type
            if back_edges(op) or (op.type in NEXT_ITERATIONS and is_other):
                raise OpsmithValueError("the op closes a loop, so it must stay")
            for user in self._users.get(old, ()) if is_ref(old) else ():
                if schema_of(user).takes_refs and new is not None and not is_ref(new):
                    raise OpsmithValueError(
                        f"{user.type} {user.name!r} needs a reference, and "
                        f"{new.name!r} is none"
                    )

    def _scope_of(self, copy: Operation, controls: Sequence[Operation]) -> Ops:
        scope = Ops(self._target.env)
        return altered(
            scope.with_init_scope() if copy.is_init else scope,
            prefix=copy.name[: copy.name.rfind("/") + 1],
            device=copy.device,
            controls=tuple(controls),
        )

    def _note_constraints(self, ops: Iterable[Operation]) -> None:
        constrained = self._constrained
        for op in ops:
            if (
                op.control_inputs
                or op.type in FLOW_OPS
                or (constrained and any(x.op in constrained for x in op.inputs))
            ):
                constrained.add(op)

    def _keep_order(self, copy: Operation, given: Replacement) -> Replacement:
        """Makes a replacement wait for all that the ops it stands for waited for."""
        if copy not in self._constrained:
            return given
        start, scope = position_of(copy) + 1, self._scope_of(copy, ())
        ends = [*given.waits, *[x.op for x in given.outputs if x is not None]]
        new = walk(ends, lambda op: sources_of(op) if position_of(op) >= start else ())
        used = {x for op in new if position_of(op) >= start for x in op.inputs}
        used.update(x for x in given.outputs if x is not None)
        lost = self._lost_controls(copy, used, scope)
        for op in new:
            is_first = all(position_of(x.op) < start for x in op.inputs)
            if position_of(op) >= start and is_first and op.is_init == copy.is_init:
                controls = tuple(dict.fromkeys([*op.control_inputs, *lost]))
                if controls != op.control_inputs:
                    self._target.edit(op, control_inputs=controls)
        outputs = [
            (
                _alias(scope, [x], lost).outputs[0]
                if lost and x is not None and position_of(x.op) < start
                else x
            )
            for x in given.outputs
        ]
        is_covered = any(position_of(op) >= start for op in given.waits)
        return Replacement(outputs, [*given.waits, *([] if is_covered else lost)])

    def _waits_after(self, copy: Operation, given: Replacement) -> list[Operation]:
        """What the ops that waited for a replaced one wait for now."""
        waits = [op for op in given.waits if not _does_nothing(op)]
        for x in given.outputs if copy.type not in SWITCHES else ():
            # To wait for these is less than to use their output. A Switch runs for both
            # branches, and TensorFlow may skip the effects of a branch that nothing uses.
            if x is None or x.op not in waits or position_of(x.op) >= position_of(copy):
                continue
            if x.op.type in SWITCHES or self._target.runs_functions(schema_of(x.op)):
                waits[waits.index(x.op)] = _alias(self._scope_of(copy, ()), [x], ())
        return waits

    def _lost_controls(
        self, copy: Operation, used: set[Output[Any]], scope: Scope
    ) -> list[Operation]:
        """The controls of the ops between the tensors that are still `used` and `copy`."""
        if not used.isdisjoint(copy.outputs):
            return []
        lost: list[Operation] = []

        def skipped(op: Operation) -> list[Operation]:
            lost.extend(op.control_inputs)
            inputs = [
                x for x in op.inputs if x not in used and x.op in self._constrained
            ]
            # To wait for a Switch says nothing of which of its outputs was taken.
            gates = [x for x in inputs if x.op.type in FLOW_OPS]
            lost.extend(_alias(scope, [x], ()) for x in gates)
            return [x.op for x in inputs if x.op.type not in FLOW_OPS]

        walk([copy], skipped)
        return list(dict.fromkeys(lost))

    def _heir(
        self, op: Operation, named: Container[str] | None
    ) -> tuple[Operation | None, bool]:
        """The new op that can take a replaced one's name, and whether one must."""
        outputs, waits = self.replaced[op]
        given = list(itertools.takewhile(lambda x: x is not None, outputs))
        tensors = [self.tensor(x) for x in op.outputs[: len(given)]]
        unused = (not self._users.get(x) for x in op.outputs[: len(given)])
        is_needed = named is not None and (
            op.name in named
            or (op not in self._awaited and (any(unused) or not op.outputs))
        )
        later = zip(op.outputs[len(given) :], outputs[len(given) :], strict=True)
        for old, new in later if named is not None else ():
            if new is not None and (
                op.name in (named or ()) or not self._users.get(old)
            ):
                raise OpsmithValueError(
                    f"{label_of(op)}: {old.name!r} must keep its name, so the rule must "
                    f"also give output {len(given)}"
                )
        if op.outputs and not tensors:
            return None, False
        first = tensors[0].op if tensors else next(iter(waits), None)
        if (
            first is not None
            and position_of(first) in self._made[op]
            and list(first.outputs[: len(tensors)]) == tensors
            and (tensors or len(waits) == 1)
            and first.type not in VARIABLES
            # TensorFlow aborts if it inlines a call under a name that has sub-scopes.
            and not self._target.runs_functions(schema_of(first))
        ):
            return first, is_needed
        if not is_needed:
            return None, False
        scope = self._scope_of(self._copies[op], ())
        return _alias(scope, tensors, () if tensors else waits), True

    def _source_users(self, tensor: Output[Any]) -> list[Operation]:
        """An op that merely passed the tensor on counts as the ops that used it."""
        origins = self._origins.get(tensor, ())
        bypassed = {x.op for x in origins}
        users = (op for x in origins for op in self._users.get(x, ()))
        return [op for op in users if op not in bypassed]


def _writes(op: Operation) -> bool:
    return bool(op.inputs) and schema_of(op).op_def.is_stateful


def _does_nothing(op: Operation) -> bool:
    return op.type in ("Const", "NoOp") and not op.control_inputs


def _alias(
    scope: Scope, tensors: Sequence[Output[Any]], controls: Iterable[Operation]
) -> Operation:
    """An op that gives these tensors once the controls have run."""
    op_type = ("NoOp", "Identity", "IdentityN")[min(len(tensors), 2)]
    inputs = [tensors] if len(tensors) > 1 else tensors
    return build_op(scope, op_type, scope.make_op_name(op_type), inputs, None, controls)
