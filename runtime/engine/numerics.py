"""Finds the first op that gives a NaN or an infinity.

Each float tensor passes through a `CheckNumerics` node on its way to what uses it. So
nothing that follows a bad value runs, and the check that fails is at the value's source.
"""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opsmith.core.operands import Output
from opsmith.core.operation import Operation, form_of, is_ref, label_of, location_of
from opsmith.engine.helper_nodes import new_node
from opsmith.errors import InvalidArgumentError
from opsmith.graphs.backend import Backend
from opsmith.graphs.function_defs import read_function, write_function
from opsmith.graphs.library import Definition
from opsmith.locations import origin_of
from opsmith.protos.function_names import names_used, rename_functions
from opsmith.protos.messages import NodeDef
from opsmith.protos.op_kinds import FLOW_OPS, UNSPECIFIED_VALUES
from opsmith.protos.parsing import copy_of, without_fields
from opsmith.values.dtypes import BFloat16, Float16, Float32, Float64

CHECKED_DTYPES = {Float16, BFloat16, Float32, Float64}
_FAILURE = re.compile(r"opsmith check (\d+) : Tensor had (Inf and NaN|Inf|NaN)")
_FOUND = {"NaN": "a NaN", "Inf": "an infinity", "Inf and NaN": "a NaN and an infinity"}


def is_checked(output: Output[Any]) -> bool:
    """TensorFlow 1's control flow only hands tensors on, and its edges must stay."""
    return (
        output.dtype in CHECKED_DTYPES
        and output.op.type not in FLOW_OPS
        and not is_ref(output)
        and not UNSPECIFIED_VALUES(f"{output.op.type}:{_argument_of(output)}")
    )


def check_value(output: Output[Any], op: Callable[[], Operation]) -> None:
    """For an eager output. `op` gives its op, with the user's line."""
    if is_checked(output) and not np.isfinite(array := output.numpy()).all():
        tests = {"Inf": np.isinf, "NaN": np.isnan}
        found = " and ".join(name for name in tests if tests[name](array).any())
        raise _failure(op().outputs[output.index], found)


class Checks:
    """Makes the checks of one session or one `Eager`, and knows what each stands for."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._tensors: list[Output[Any]] = []
        self._functions: dict[Definition, Definition] = {}
        # Sessions share TensorFlow's copy of a graph, and so its names of functions.
        self._suffix = f"_checked_{os.urandom(8).hex()}"

    def new_check(self, name: str, tensor: Output[Any], source: str) -> NodeDef:
        """A node that checks `tensor`, which is called `source` where the node goes."""
        message = f"opsmith check {len(self._tensors)}"
        self._tensors.append(tensor)
        return new_node(name, "CheckNumerics", source, T=tensor.dtype, message=message)

    def redirect(self, node: NodeDef) -> list[Definition]:
        """Makes the node run checked copies of its functions, and gives those copies."""
        direct = filter(None, map(self._backend.library.find, names_used([node])))
        originals = [each for callee in direct for each in callee.closure()]
        names = {each.name: each.name + self._suffix for each in originals}
        copies: dict[str, Definition] = {}
        for original in originals:
            if original not in self._functions:
                self._functions[original] = self._checked(original, names, copies)
            copies[names[original.name]] = self._functions[original]
        rename_functions([], names, [node])
        return list(copies.values())

    def explain(self, error: InvalidArgumentError) -> InvalidArgumentError:
        found = _FAILURE.search(str(error))
        return _failure(self._tensors[int(found[1])], found[2]) if found else error

    def _checked(
        self, original: Definition, names: dict[str, str], linked: dict[str, Definition]
    ) -> Definition:
        if original.proto.signature.attr:  # Its dtypes are open until it is called.
            proto = copy_of(original.proto)
        else:
            proto = without_fields(original.proto, "node_def", "ret")
            body = read_function(original, self._backend)
            write_function(proto, body)
            arguments, checks = set(body.arguments), dict[Output[Any], str]()

            def through_check(tensor: Output[Any], source: str) -> str:
                if tensor in arguments or not is_checked(tensor):
                    return source
                if tensor not in checks:
                    checks[tensor] = name = f"check{len(checks)}{self._suffix}"
                    proto.node_def.append(self.new_check(name, tensor, source))
                return f"{checks[tensor]}:output:0"

            for op, node in zip(body.ops, list(proto.node_def), strict=True):
                reroute(node, op.inputs, through_check)
            for arg, result in zip(
                proto.signature.output_arg, body.results, strict=True
            ):
                proto.ret[arg.name] = through_check(result, proto.ret[arg.name])
        rename_functions([proto], names)
        return Definition(proto, linked, original.locations)


def reroute(
    node: NodeDef,
    inputs: Sequence[Output[Any]],
    through_check: Callable[[Output[Any], str], str],
) -> None:
    for place, tensor in enumerate(inputs):
        node.input[place] = through_check(tensor, node.input[place])


def _failure(tensor: Output[Any], found: str) -> InvalidArgumentError:
    op = tensor.op
    output = f"output {_argument_of(tensor)!r}" if len(op.outputs) > 1 else "result"
    return InvalidArgumentError(
        f"{label_of(op)}: its {output} has {_FOUND[found]}{origin_of(location_of(op))}"
    )


def _argument_of(output: Output[Any]) -> str:
    spans = form_of(output.op).output_spans
    return next(name for name in spans if output.index < spans[name].stop)
