"""Works out how to call the functions that a SavedModel keeps for custom gradients.

Such a function takes the gradient of each of its op's outputs, and then tensors that it
captured from the forward function. It leaves out the results that were None. Only the
model's object graph says which those are, and an import or an export leaves that behind.
They note the wiring in the function's description instead, since TensorFlow's loader
refuses a function with an attr that it does not know.
"""

import contextlib
import functools
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from opsmith.core.operands import Output
from opsmith.core.operation import Operation, form_of
from opsmith.errors import OpsmithError
from opsmith.graphs.backend import Backend
from opsmith.graphs.function_defs import FunctionOps, read_function
from opsmith.graphs.library import Definition, link
from opsmith.graphs.renaming import OVERRIDE_ATTR
from opsmith.graphs.walking import consumers, walk
from opsmith.protos.function_names import functions_in
from opsmith.protos.messages import (
    FunctionDef,
    FunctionDefLibrary,
    RegisteredGradient,
    SavedObjectGraph,
)

_NOTE = "opsmith wiring: "

_Slot = tuple[str, Output[Any]]
"""A function's name, and one of its tensors."""


class Wiring(NamedTuple):
    op_name: str
    """The op's name in the forward function."""
    captures: list[tuple[str, int]]
    """Each is an op of that function and an output's index. With no op's name, it is
    the function's argument at that index."""
    results: list[int]
    """For each result, the place of the op's input that it is the gradient of."""


def noted_wiring(function: FunctionDef) -> Wiring | None:
    if (text := function.signature.description).startswith(_NOTE):
        with contextlib.suppress(ValueError, TypeError, OverflowError, RecursionError):
            name, captures, results = json.loads(text.removeprefix(_NOTE))
            pairs = [(str(op), int(index)) for op, index in captures]
            return Wiring(str(name), pairs, list(map(int, results)))
    return None


def note_wirings(
    library: FunctionDefLibrary, objects: SavedObjectGraph, around: Backend
) -> None:
    """Writes into each gradient function what the object graph says of it."""
    if library.registered_gradients and objects.nodes:
        definitions = link(library.function)
        finder = WiringFinder(definitions, objects, around)
        for entry in library.registered_gradients:
            if wiring := finder.find(entry):
                signature = definitions[entry.gradient_func].proto.signature
                signature.description = _NOTE + json.dumps(wiring)


class WiringFinder:
    """Reads only the functions that have a custom gradient, and their callers."""

    def __init__(
        self,
        definitions: Mapping[str, Definition],
        objects: SavedObjectGraph,
        around: Backend,
    ) -> None:
        self._definitions = definitions
        self._objects = objects
        self._around = around
        self._callers = consumers(definitions.values(), lambda x: x.callees)
        self._read = functools.cache(self._read_function)
        self._calls = functools.cache(self._calls_in)
        self._uses: dict[bytes, list[tuple[str, str]]] = {}
        for name, definition in definitions.items():
            for node in definition.proto.node_def:
                if OVERRIDE_ATTR in node.attr:
                    uses = self._uses.setdefault(node.attr[OVERRIDE_ATTR].s, [])
                    uses.append((name, node.name))

    def find(self, entry: RegisteredGradient) -> Wiring | None:
        saved = self._objects.concrete_functions.get(entry.gradient_func)
        if saved is None or entry.gradient_func not in self._definitions:
            return None
        given = saved.output_signature
        items = [*given.list_value.values, *given.tuple_value.values] or [given]
        kinds = [item.WhichOneof("kind") for item in items]
        if not {"none_value", "tensor_spec_value"}.issuperset(kinds):
            return None
        results = [place for place, kind in enumerate(kinds) if kind != "none_value"]
        for function, op_name in self._uses.get(entry.registered_op_type.encode(), ()):
            with contextlib.suppress(OpsmithError, LookupError):
                captures = [self._capture(function, x) for x in saved.bound_inputs]
                return Wiring(op_name, captures, results)
        return None

    def _read_function(self, name: str) -> FunctionOps:
        return read_function(self._definitions[name], self._around)

    def _capture(self, function: str, number: int) -> tuple[str, int]:
        """Where the function has the object `number`. Raises if it does not."""
        captured = self._objects.nodes[number].captured_tensor
        arguments = self._read(function).arguments

        def is_captured(slot: _Slot) -> bool:
            name, tensor = slot
            if captured.name:
                return (captured.concrete_function, captured.name) == (
                    name,
                    tensor.name,
                )
            saved = self._objects.concrete_functions.get(name)
            bound = reversed(saved.bound_inputs if saved else ())
            pairs = zip(reversed(self._read(name).arguments), bound, strict=False)
            return any(x is tensor and each == number for x, each in pairs)

        # A function's captures are its last arguments.
        for place in reversed(range(len(arguments))):
            slots = walk([(function, arguments[place])], lambda x: [*self._passed(x)])
            if any(map(is_captured, slots)):
                return "", place
        if captured.concrete_function != function:
            raise LookupError
        op_name, _, index = captured.name.rpartition(":")
        if not (op_name and index.isdecimal()):
            raise LookupError
        return op_name, int(index[:9])

    def _passed(self, slot: _Slot) -> Iterator[_Slot]:
        """If the tensor is an argument, what each caller passes for it."""
        name, tensor = slot
        arguments = self._read(name).arguments
        if tensor in arguments:
            # A branch's op has its selector in front, so inputs are counted from the end.
            place = arguments.index(tensor) - len(arguments)
            for caller in self._callers[self._definitions[name]]:
                for op in self._calls(caller.name).get(name, ()):
                    yield caller.name, op.inputs[place]

    def _calls_in(self, caller: str) -> Mapping[str, list[Operation]]:
        def callees(op: Operation) -> list[str]:
            return [op.type, *[x.name for x in functions_in(form_of(op).attrs)]]

        return consumers(self._read(caller).ops, callees)
