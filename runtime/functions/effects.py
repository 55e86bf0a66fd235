"""Puts the stateful ops of a function's body in order."""

from collections.abc import Hashable, Iterable, Sequence

from opsmith.core.operation import Operation, form_of, schema_of
from opsmith.functions.body import FunctionBody
from opsmith.graphs.library import Definition
from opsmith.graphs.traits import Trait
from opsmith.graphs.walking import before_identities, sources_of
from opsmith.protos.function_names import names_used
from opsmith.values.dtypes import Resource

# Each of these ends only once an op on another device has started, and that op may
# come later in the same body. TensorFlow's Python gives the first group no order. The
# second group keeps its order on each device, which NCCL needs.
_MEET_IN_ANY_ORDER = frozenset(
    [
        "CollectiveAssignGroupV2",
        "CollectiveBcastRecv",
        "CollectiveBcastRecvV2",
        "CollectiveBcastSend",
        "CollectiveBcastSendV2",
        "CollectiveGather",
        "CollectiveInitializeCommunicator",
        "CollectiveReduce",
        "NcclAllReduce",
        "Recv",
    ]
)
_MEET_IN_TURN = frozenset(
    [
        "CollectiveAllToAllV2",
        "CollectiveAllToAllV3",
        "CollectiveGatherV2",
        "CollectiveReduceScatterV2",
        "CollectiveReduceV2",
        "CollectiveReduceV3",
    ]
)
MEETING_OPS = _MEET_IN_ANY_ORDER | _MEET_IN_TURN

_has_meeting = Trait(lambda node: node.op in MEETING_OPS)


class Order:
    """Makes each stateful op wait for the one that was built before it.

    That would keep two ops that wait for each other from ever meeting. So, until the
    last such op, whatever follows from one holds up only the users of its resources.
    """

    def __init__(self, body: FunctionBody, ops: Sequence[Operation]) -> None:
        self.effects = [op for op in ops if op in body.must_run or _has_state(op, body)]
        self.waits_for: dict[Operation, list[Operation]] = {}
        self.last: list[Operation] = []
        """Once these have run, so have all the `effects`."""
        meetings = [op for op in self.effects if _meets(op, body)]
        split = ops.index(meetings[-1]) + 1 if len(meetings) > 1 else 0
        if split:
            self._run_side_by_side(ops[:split], set(meetings))
        for op in self.effects[len(self.waits_for) :]:
            self.waits_for[op], self.last = self.last, [op]

    def _run_side_by_side(
        self, ops: Sequence[Operation], meetings: set[Operation]
    ) -> None:
        effects, held_up = set(self.effects), set(meetings)
        latest: dict[Hashable, Operation] = {}
        for op in ops:
            shared = _shared_by(op, op in meetings) if op in effects else []
            earlier = [latest[each] for each in shared if each in latest]
            if earlier or not held_up.isdisjoint(sources_of(op)):
                held_up.add(op)
            if op in effects:
                self.waits_for[op] = [*self.last, *earlier]
                if op in held_up:
                    latest.update(dict.fromkeys(shared, op))
                else:
                    self.last = [op]
        self.last = [*self.last, *(op for op in self.waits_for if op in held_up)]


def _shared_by(op: Operation, is_meeting: bool) -> list[Hashable]:
    """What orders the op among others: its resources or, for one like a print, None."""
    shared: list[Hashable] = [
        before_identities(x) for x in op.inputs if x.dtype is Resource
    ]
    if op.type in _MEET_IN_TURN:
        shared.append(op.device)
    return shared if shared or is_meeting else [None]


def _callees(op: Operation, body: FunctionBody) -> Iterable[Definition]:
    if not body.runs_functions(schema_of(op)):
        return ()
    return filter(None, map(body.library.find, names_used([form_of(op).node])))


def _has_state(op: Operation, body: FunctionBody) -> bool:
    schema = schema_of(op)
    if schema.op_def.is_stateful or schema.takes_refs:
        return True
    return any(each.proto.signature.is_stateful for each in _callees(op, body))


def _meets(op: Operation, body: FunctionBody) -> bool:
    return op.type in MEETING_OPS or any(map(_has_meeting, _callees(op, body)))
