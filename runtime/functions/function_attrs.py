"""Finishes an op that takes functions or yields elements, by its rule in the registry."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from opsmith.core.builder import Draft
from opsmith.core.inputs import InputList, type_inputs
from opsmith.core.operands import Operand
from opsmith.core.scope import Scope
from opsmith.datasets.elements import (
    Ingredients,
    UnknownElements,
    elements_attr,
    spec_of,
)
from opsmith.datasets.specs import (
    Specs,
    common_specs,
    dataset_spec,
    describe,
    dtypes_of,
)
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.functions.function import BaseFunction, add_nested_functions, with_attrs
from opsmith.functions.tracing import Trace, check_results, finish_together
from opsmith.functions.widening import trace_loop
from opsmith.functions.xla import without_lowering
from opsmith.graphs.backend import backend_of
from opsmith.graphs.private_state import CALLERS
from opsmith.locations import Subject
from opsmith.protos.op_kinds import CALLS
from opsmith.protos.op_rules import FunctionRule, OpRule, op_rules
from opsmith.values.attrs import FunctionRef


def complete(draft: Draft) -> None:
    """Traces callables in function attrs, passes captures, and infers dataset attrs."""
    _Completion(draft).run()


class _Slot(NamedTuple):
    """A function attr, or one item of a list of functions."""

    attr: str
    position: int | None
    value: Any
    rule: FunctionRule | None

    @property
    def role(self) -> str:
        place = "" if self.position is None else f"[{self.position}]"
        return f"`{self.attr}{place}`"


class _Completion:
    def __init__(self, draft: Draft) -> None:
        self.draft, self.schema, self.attrs = draft, draft.schema, draft.attrs
        self.backend = backend_of(draft.env)
        self.scope = draft.scope or Scope(draft.env)
        self.subject = Subject(self.schema.name, draft.name)
        self.rule = op_rules().get(self.schema.name, OpRule())
        self.owner = draft.name if self.schema.name in CALLERS else None
        with self.subject.blamed():
            self.ingredients = self._gather_ingredients()

    def run(self) -> None:
        # Functions that take the same list input all get the captures of each.
        groups: dict[str, list[_Slot]] = {}
        for slot in self._slots():
            extra = slot.rule and slot.rule.extra
            groups.setdefault(extra or slot.attr, []).append(slot)
        for slots in groups.values():
            self._complete_group(slots)
        with self.subject.blamed():
            self._infer_elements()
        if self.attrs.get("use_inter_op_parallelism") is False:
            self._keep_control_flow_whole()
        if self.schema.function_attrs:
            add_nested_functions(self.backend, self.attrs.values())

    def _keep_control_flow_whole(self) -> None:
        """TensorFlow's one-thread executor cannot run a lowered branch or loop."""
        library = self.backend.library
        for slot in self._slots():
            is_named = isinstance(slot.value, FunctionRef)
            if is_named and (definition := library.find(slot.value.name)):
                library.add(whole := without_lowering(definition))
                self._set(slot, FunctionRef(whole.name, slot.value.attrs))

    def _gather_ingredients(self) -> Ingredients:
        schema, inputs = self.schema, self.draft.inputs
        first = inputs[0] if inputs else None
        if self.rule.like_elements and isinstance(first, Operand):
            elements = spec_of(first).elements
            if elements is not None:
                self.attrs.setdefault(self.rule.like_elements, dtypes_of(elements))
        typed = type_inputs(schema, inputs, self.attrs)
        names = [arg.name for arg in schema.inputs]
        return Ingredients(dict(zip(names, typed, strict=True)), self.attrs)

    def _slots(self) -> list[_Slot]:
        slots = []
        for attr in dict.fromkeys([*self.rule.functions, *self.schema.function_attrs]):
            value, rule = self.attrs.get(attr), self.rule.functions.get(attr)
            if isinstance(value, list | tuple):
                self.attrs[attr] = list(value)
                slots += [_Slot(attr, i, each, rule) for i, each in enumerate(value)]
            elif value is not None:
                slots.append(_Slot(attr, None, value, rule))
        return slots

    def _complete_group(self, slots: Sequence[_Slot]) -> None:
        functions = {
            index: slot.value._for(self.backend)
            for index, slot in enumerate(slots)
            if isinstance(slot.value, BaseFunction)
        }
        # Functions that share captures need one signature, so each gets a wrapper.
        rule = slots[0].rule
        is_shared = rule is not None and (len(slots) > 1 or rule.loops)
        if any(_is_python(slot.value) for slot in slots) or (
            is_shared and any(each._captures for each in functions.values())
        ):
            self._trace_group(slots)
            return
        for index, slot in enumerate(slots):
            with self.subject.blamed(slot.role):
                if index in functions:
                    self._use_function(slot, functions[index])
                elif isinstance(slot.value, FunctionRef):
                    self._look_up(slot)

    def _use_function(self, slot: _Slot, function: BaseFunction) -> None:
        instance = function._instance_in(self.backend)
        if slot.rule is not None:
            try:
                given = dtypes_of(self._arguments(slot.rule))
                if given != dtypes_of(instance.arguments):
                    raise OpsmithTypeError(
                        f"it takes {describe(dtypes_of(instance.arguments))}, but the op "
                        f"gives it {describe(given)}"
                    )
                if slot.rule.returns:
                    wanted = dtypes_of(self.ingredients.follow(slot.rule.returns))
                    check_results("it", instance.results, wanted)
            except UnknownElements:
                pass
        self._pass_captures(slot, instance.captures)
        self.draft.controls.extend(instance.controls)
        prefix = self.owner and f"{self.owner}/{slot.attr}{slot.position or ''}/"
        prefix = "" if self.schema.name in CALLS else prefix
        self._set(slot, function._add_to(self.backend, instance, prefix).reference)
        self._note_results(slot, instance.results)

    def _look_up(self, slot: _Slot) -> None:
        """A function that the library has can still tell what the op yields."""
        definition = self.backend.library.find(slot.value.name)
        if definition is not None and self._wanted_attrs():
            function: BaseFunction = BaseFunction(definition)
            instance = with_attrs(function, slot.value.attrs)._instance_in(self.backend)
            self._note_results(slot, instance.results)

    def _trace_group(self, slots: Sequence[_Slot]) -> None:
        # A loop's body is traced first, since it decides the shapes that the condition
        # gets.
        ordered = sorted(slots, key=lambda slot: not (slot.rule and slot.rule.loops))
        traces = [self._trace(slot) for slot in ordered]
        looping = traces[0] if ordered[0].rule and ordered[0].rule.loops else None
        finished = finish_together(traces, self.backend, self.owner, looping)
        for slot, reference in zip(ordered, finished.references, strict=True):
            self._set(slot, reference)
        with self.subject.blamed(slots[0].role):
            self._pass_captures(slots[0], finished.captures)
        self.draft.controls.extend(finished.controls)

    def _trace(self, slot: _Slot) -> Trace:
        rule, ingredients = slot.rule, self.ingredients
        with self.subject.blamed(slot.role):
            if not callable(slot.value):
                raise OpsmithTypeError(
                    "expected a callable or a Function, as the op's other functions are"
                )
            if rule is None:
                raise OpsmithTypeError(
                    "this op does not say what arguments its function takes; trace it "
                    "with Function.trace"
                )
            try:
                specs = self._arguments(rule)
            except UnknownElements as error:
                raise OpsmithValueError(f"{error}; {self._remedy()}") from None
            returns = (
                dtypes_of(ingredients.follow(rule.returns)) if rule.returns else None
            )

        def trace_with(specs: Specs) -> Trace:
            fn = slot.value
            parameters = fn._parameters if isinstance(fn, BaseFunction) else None
            if parameters is not None and parameters.size != len(specs):
                parameters = None
            return Trace(
                fn, specs, self.scope, self.subject, slot.role, parameters=parameters
            )

        if rule.loops and rule.extra:
            start = len(specs) - len(ingredients.inputs[rule.extra])
            trace, results = trace_loop(
                lambda state: trace_with((*specs[:start], *state)), specs[start:]
            )
            ingredients.looped[rule.extra] = results
        elif rule.has_state:
            end = len(ingredients.follow(rule.takes[0]))
            trace, results = trace_loop(
                lambda state: trace_with((*state, *specs[end:])), specs[:end], more=True
            )
        else:
            trace = trace_with(specs)
            results = trace.settle() if returns is None else trace.settle_as(returns)
        with self.subject.blamed(slot.role):
            self._note_results(slot, results)
        return trace

    def _remedy(self) -> str:
        """All that the op needs when the elements of its input are not known."""
        count = sum(_is_python(slot.value) for slot in self._slots())
        advice = f"trace {'each' if count > 1 else 'the'} callable with Function.trace"
        steps = {name for name, *_ in self.rule.yields or ()}
        if (wanted := self._wanted_attrs()) and "elements" in steps:
            advice += f", and give {' and '.join(wanted)}"
        return advice

    def _arguments(self, rule: FunctionRule) -> Specs:
        recipes = [*rule.takes, *([[["tensors", rule.extra]]] if rule.extra else [])]
        return tuple(
            spec for recipe in recipes for spec in self.ingredients.follow(recipe)
        )

    def _pass_captures(self, slot: _Slot, captures: Sequence[Operand[Any]]) -> None:
        if not captures:
            return
        if slot.rule is None or slot.rule.extra is None:
            # An init op goes to the outer graph, wherever it is built.
            inits = [x for x in captures if x.op.is_init]
            raise OpsmithValueError(
                f"it uses the outer operand {(inits or captures)[0].name!r}, but this "
                "op can pass it none"
                + (
                    ", so it can use no variable or init op"
                    if inits
                    else "; make that operand inside the function"
                )
            )
        index = [arg.name for arg in self.schema.inputs].index(slot.rule.extra)
        inputs = self.draft.inputs
        inputs[index] = InputList([*inputs[index], *captures])

    def _set(self, slot: _Slot, reference: FunctionRef) -> None:
        if slot.position is None:
            self.attrs[slot.attr] = reference
        else:
            self.attrs[slot.attr][slot.position] = reference

    def _note_results(self, slot: _Slot, results: Specs) -> None:
        known = self.ingredients.results
        known[slot.attr] = common_specs([known.get(slot.attr, results), results])

    def _wanted_attrs(self) -> list[str]:
        inferred = {arg.type_list_attr for arg in self.schema.inputs}
        return [
            name
            for name in sorted(self.schema.element_attrs - inferred)
            if self.attrs.get(name) is None and self.schema.attrs[name].default is None
        ]

    def _infer_elements(self) -> None:
        wanted = self._wanted_attrs()
        if self.rule.yields is None or not wanted:
            return
        try:
            specs = self.ingredients.follow(self.rule.yields)
        except UnknownElements as error:
            raise OpsmithValueError(f"{error}; give {' and '.join(wanted)}") from None
        if not specs:
            raise OpsmithValueError("an element must have at least one tensor")
        shapes = [spec.shape for spec in specs]
        for name in wanted:
            self.attrs[name] = shapes if name == "output_shapes" else dtypes_of(specs)
        if any(spec.elements for spec in specs):
            gives_tensors = bool(self.schema.outputs[0].type_list_attr)
            self.attrs |= elements_attr(
                specs if gives_tensors else [dataset_spec(specs)]
            )


def _is_python(value: object) -> bool:
    return callable(value) and not isinstance(value, FunctionRef)
