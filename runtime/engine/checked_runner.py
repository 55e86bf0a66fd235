"""The runner of a session that has `check_numerics`."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from opsmith.core.operands import Output
from opsmith.core.operation import Operation, form_of, schema_of
from opsmith.engine.helper_nodes import new_node
from opsmith.engine.native_session import Program
from opsmith.engine.numerics import Checks, is_checked, reroute
from opsmith.engine.runner import Runner
from opsmith.errors import InvalidArgumentError
from opsmith.graphs.walking import consumers, walk
from opsmith.protos.messages import NodeDef


class CheckedRunner(Runner):
    """Runs copies of the ops, with checks between them, and leaves the graph as it is."""

    @functools.cached_property
    def _checks(self) -> Checks:
        return Checks(self.graph)

    def run(
        self,
        fetches: object,
        feeds: Mapping[Any, object] | None = None,
        timeout: float | None = None,
        initialize: bool = True,
    ) -> Any:
        try:
            return super().run(fetches, feeds, timeout, initialize)
        except InvalidArgumentError as error:
            raise self._checks.explain(error) from None

    def _prepare(
        self,
        ops: list[Operation],
        fed: list[Output[Any]],
        outputs: list[Output[Any]],
        targets: list[Operation],
    ) -> Program:
        mirror, copied = self.mirror, self._to_copy(ops, set(fed))
        prefix = mirror.add_helpers(
            (self._checks, tuple(fed), tuple(outputs), tuple(targets)),
            lambda prefix: self._nodes(prefix, copied, set(fed), outputs),
        )
        return self.native.prepare(
            ops,
            [(mirror.endpoint(output), output.dtype) for output in fed],
            [((f"{prefix}fetch{i}", 0), x.dtype) for i, x in enumerate(outputs)],
            [_copy(prefix, op) if op in copied else mirror.name(op) for op in targets],
        )

    def _to_copy(
        self, ops: list[Operation], fed: set[Output[Any]]
    ) -> dict[Operation, None]:
        """The ops of the run that take a check's output, and all that follow those.

        The others stay as they are, and so do the variables and tables that they own.
        """

        def needs(op: Operation) -> list[Operation]:
            return [*[x.op for x in op.inputs if x not in fed], *op.control_inputs]

        def runs_functions(op: Operation) -> bool:
            schema = schema_of(op)
            return (
                self.graph.runs_functions(schema) and "shared_name" not in schema.attrs
            )

        running = walk(ops, needs)
        first = [
            x for x in running if any(map(is_checked, x.inputs)) or runs_functions(x)
        ]
        return dict.fromkeys(walk(first, consumers(running, needs).__getitem__))

    def _nodes(
        self,
        prefix: str,
        copied: Mapping[Operation, None],
        fed: set[Output[Any]],
        outputs: Sequence[Output[Any]],
    ) -> list[NodeDef]:
        mirror, nodes = self.mirror, []
        names = {op: _copy(prefix, op) for op in copied}
        checks: dict[Output[Any], str] = {}

        def name_of(op: Operation) -> str:
            return names.get(op) or mirror.name(op)

        def through_check(tensor: Output[Any], _: str = "") -> str:
            producer = mirror.name(tensor.op) if tensor in fed else name_of(tensor.op)
            source = f"{producer}:{tensor.index}"
            if tensor not in checks and is_checked(tensor):
                checks[tensor] = f"{prefix}check{len(checks)}"
                nodes.append(self._checks.new_check(checks[tensor], tensor, source))
            return checks.get(tensor, source)

        for op in copied:
            node = mirror.renamed(op, names, map(name_of, op.control_inputs))
            reroute(node, op.inputs, through_check)
            if self.graph.runs_functions(form_of(op).schema):
                for function in self._checks.redirect(node):
                    mirror.add_function(function.proto)
            nodes.append(node)
        for place, output in enumerate(outputs):
            name, source = f"{prefix}fetch{place}", through_check(output)
            nodes.append(new_node(name, "Identity", source, T=output.dtype))
        return nodes


def _copy(prefix: str, op: Operation) -> str:
    return f"{prefix}copy/{op.name}"
