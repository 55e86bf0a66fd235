"""Traces a loop's step again and again, until the shapes of its values hold."""

from collections import Counter
from collections.abc import Callable, Hashable
from contextvars import ContextVar

from opsmith.datasets.specs import Specs, TensorSpec, common_specs, dtypes_of
from opsmith.functions.tracing import Trace
from opsmith.graphs.known_values import infers_shapes
from opsmith.locations import user_location


class _Loop:
    """What the traces of one loop have found, about it and the loops in its step.

    Without this, each trace of a loop would widen all the inner ones from the start,
    and the number of traces would double with each level of nesting.
    """

    def __init__(self, first: Specs) -> None:
        self.first = self.state = first
        self.met = Counter[Hashable]()
        """How often the current trace has reached each place that makes a loop."""
        self._inner: dict[Hashable, _Loop] = {}

    def inner(self, place: Hashable, first: Specs) -> "_Loop":
        self.met[place] += 1
        key = place, self.met[place]
        loop = self._inner.get(key)
        # A loop that starts no narrower than it did before ends no narrower either.
        if loop is None or common_specs([first, loop.first]) != first:
            loop = self._inner[key] = _Loop(first)
        loop.first, loop.state = first, common_specs([first, loop.state])
        return loop


_enclosing = ContextVar[_Loop | None]("the loop being traced", default=None)


def trace_loop(
    make_trace: Callable[[Specs], Trace], state: Specs, *, more: bool = False
) -> tuple[Trace, Specs]:
    """Traces a step whose first results are its next state.

    Gives the last trace and its results, with the state as every step may find it.
    """
    if not infers_shapes():
        state = tuple(TensorSpec(s.dtype, elements=s.elements) for s in state)
    dtypes, outer = dtypes_of(state), _enclosing.get()
    loop = outer.inner((user_location(), *dtypes), state) if outer else _Loop(state)
    token = _enclosing.set(loop)
    try:
        while True:
            loop.met.clear()
            trace = make_trace(loop.state)
            results = trace.settle_as(dtypes, more=more)
            widened = common_specs([loop.state, results[: len(state)]])
            if widened == loop.state:
                return trace, (*widened, *results[len(state) :])
            trace.body.close()
            loop.state = widened
    finally:
        _enclosing.reset(token)
