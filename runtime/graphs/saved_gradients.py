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
from collections.abc import Mapping
from typing import NamedTuple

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

_Origin = int | tuple[str, str]
"""What a function captured: a saved object, or a function's name and its tensor's."""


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
        self._places = functools.cache(self._places_of_origins)
        self._calls = functools.cache(self._calls_in)
        self._origins: dict[Definition, list[set[_Origin]]] = {}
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

    def _read_function(self, definition: Definition) -> FunctionOps:
        return read_function(definition, self._around)

    def _capture(self, function: str, number: int) -> tuple[str, int]:
        """Where the function has the object `number`. Raises if it does not."""
        captured = self._objects.nodes[number].captured_tensor
        tensor = captured.concrete_function, captured.name
        place = self._places(function).get(tensor if captured.name else number)
        if place is not None:
            return "", place
        op_name, _, index = captured.name.rpartition(":")
        if captured.concrete_function != function or not (
            op_name and index.isdecimal()
        ):
            raise LookupError
        return op_name, int(index[:9])

    def _places_of_origins(self, function: str) -> dict[_Origin, int]:
        """If two arguments have one origin, the later is the capture."""
        definition = self._definitions[function]
        for each in walk([definition], self._callers.__getitem__, self._origins):
            self._origins[each] = self._origins_of_arguments(each)
        found = enumerate(self._origins[definition])
        return {origin: place for place, origins in found for origin in origins}

    def _origins_of_arguments(self, function: Definition) -> list[set[_Origin]]:
        """Captures are the last arguments, and a branch's op has a selector in front.

        So everything here is paired from the end.
        """
        arguments = self._read(function).arguments
        found: list[set[_Origin]] = [{(function.name, x.name)} for x in arguments]
        if saved := self._objects.concrete_functions.get(function.name):
            for origins, number in zip(
                found[::-1], saved.bound_inputs[::-1], strict=False
            ):
                origins.add(number)
        for caller in self._callers[function]:
            body = self._read(caller)
            outer = dict(
                zip(body.arguments, self._origins.get(caller, ()), strict=False)
            )
            for op in self._calls(caller)[function.name]:
                for origins, x in zip(found[::-1], op.inputs[::-1], strict=False):
                    origins |= outer.get(x) or {(caller.name, x.name)}
        return found

    def _calls_in(self, caller: Definition) -> Mapping[str, list[Operation]]:
        def callees(op: Operation) -> list[str]:
            return [op.type, *[x.name for x in functions_in(form_of(op).attrs)]]

        return consumers(self._read(caller).ops, callees)
