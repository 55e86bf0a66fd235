"""Copies ops with each variable's value wherever its handle went.

The value is one constant, which loops, branches and calls take as they took the handle.
So no weight is stored twice, and a function serves every variable of one dtype and shape.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from opsmith.core.builder import build_op
from opsmith.core.forms import OpForm
from opsmith.core.operands import Output
from opsmith.core.operation import Operation, form_of, label_of, location_of, schema_of
from opsmith.core.schema import OpSchema
from opsmith.core.scope import Scope, altered
from opsmith.errors import OpsmithError, OpsmithValueError
from opsmith.graphs.backend import graph_of
from opsmith.graphs.copying import exact_copy
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.library import Definition
from opsmith.graphs.traits import Trait
from opsmith.graphs.walking import back_edges, first_inputs
from opsmith.protos.function_names import names_used
from opsmith.protos.messages import AttrValue, NameAttrList, NodeDef
from opsmith.protos.op_kinds import FLOW_OPS, MERGES, SHAPES_ATTR, SWITCHES, VARIABLES
from opsmith.protos.op_rules import FunctionRule, op_rules
from opsmith.protos.parsing import copy_of
from opsmith.state.writes import written_by
from opsmith.values.dtypes import Bool, DType, Int32, Resource
from opsmith.values.shapes import UNKNOWN_RANK, Shape, shape_to_proto

_PASSING = {"Identity", "RefIdentity", "IdentityN", *FLOW_OPS}
_WITHOUT_STATE = {
    "Case": "StatelessCase",
    "If": "StatelessIf",
    "StatefulPartitionedCall": "PartitionedCall",
    "While": "StatelessWhile",
}
HANDLE_ATTRS = ("_read_only_resource_inputs", "_handle_dtypes", "_handle_shapes")

_makes_variables = Trait(lambda node: node.op in VARIABLES)


class Held(NamedTuple):
    """What a tensor that was a variable's handle holds now."""

    dtype: type[DType]
    shape: Shape
    name: str


Kinds: TypeAlias = Sequence[Held | None]
Tensors: TypeAlias = Sequence[Output[Any]]
Values: TypeAlias = Callable[[Sequence[Operation]], Sequence[NDArray[Any]]]
Callees: TypeAlias = Callable[
    [Definition, Mapping[str, AttrValue], Kinds], tuple[Definition, Kinds]
]
"""Gives a function's copy for these attrs and last arguments, and what it returns."""


class Dereferencer:
    def __init__(self, target: OpGraph, values: Values, callees: Callees) -> None:
        self.tensors: dict[Output[Any], Output[Any]] = {}
        self.held: dict[Output[Any], Held] = {}
        """By the tensors of the source."""
        self.reads: set[Operation] = set()
        """The new ops that had no state but that of the variables."""
        self._target, self._values, self._callees = target, values, callees

    def note(self, old: Tensors, new: Tensors, kinds: Kinds) -> None:
        self.tensors.update(zip(old, new, strict=False))
        self.held.update({x: held for x, held in zip(old, kinds, strict=False) if held})

    def copy_all(self, ops: Sequence[Operation]) -> None:
        """`ops` are in `build_order`. Control edges to any others are left out."""
        target, copies = self._target, dict[Operation, Operation]()
        variables = [op for op in ops if op.type in VARIABLES]
        values = dict(zip(variables, self._values(variables), strict=True))
        for op in ops:
            target.names.reserve(op.name)
        for op in ops:
            new, kinds = self._copy(op, values.pop(op, None))
            if controls := [copies[x] for x in op.control_inputs if x in copies]:
                target.edit(new, control_inputs=[*new.control_inputs, *controls])
            if op.is_init and op.type not in VARIABLES:
                target.mark_init(new)
            copies[op] = new
            self.note(op.outputs, new.outputs, kinds)
        for op in ops:
            for index in back_edges(op):
                _either(op, self._kinds(op, op.inputs))
                target.close_loop(copies[op], index, self.tensors[op.inputs[index]])

    def _copy(
        self, op: Operation, value: NDArray[Any] | None
    ) -> tuple[Operation, Kinds]:
        target = self._target
        if value is not None:
            dtype = op.get_attr("dtype")
            constant = target.add_constant(value, dtype, op.name, self._scope(op))
            return constant.op, [Held(dtype, Shape(value.shape), op.name)]
        inputs = [self.tensors[x] for x in first_inputs(op)]
        kinds = self._kinds(op, first_inputs(op))
        if target.runs_functions(schema_of(op)):
            callees = map(target.library.find, names_used([form_of(op).node]))
            if any(kinds) or any(map(_makes_variables, filter(None, callees))):
                return self._call(op, inputs, kinds)
        if not (held := next(filter(None, kinds), None)):
            return exact_copy(target, op, inputs, ()), ()
        if op.type in _PASSING:
            return self._pass_on(op, inputs, kinds)
        self.reads.add(new := self._read(op, inputs, held))
        return new, ()

    def _kinds(self, op: Operation, inputs: Tensors) -> Kinds:
        """An op that takes no reference gets only the value of a reference variable."""
        form = form_of(op)
        kinds = [self.held.get(x) if x.dtype is Resource else None for x in inputs]
        for arg in form.schema.inputs if form.schema.takes_refs else ():
            if arg.is_ref:
                span = form.input_spans[arg.name]
                kinds[span] = map(self.held.get, inputs[span])
        return kinds

    def _scope(self, op: Operation) -> Scope:
        return altered(Scope(self._target.env), device=op.device)

    def _read(self, op: Operation, inputs: Tensors, held: Held) -> Operation:
        scope, names, attrs = self._scope(op), self._target.names, form_of(op).attrs

        def constant(number: int, dtype: type[DType], name: str) -> Output[Any]:
            # Only a control edge takes a constant into a TensorFlow 1 loop or branch.
            within = build_op(scope, "Identity", names.claim("", "within"), inputs[:1])
            array = np.array(number, dtype.numpy_dtype)
            made = self._target.add_constant(array, dtype, name, scope)
            self._target.edit(made.op, control_inputs=[within])
            return made

        if "dtype" in attrs and attrs["dtype"].type != held.dtype.number:
            raise _refusal(
                op, held, f"takes it for another dtype than {held.dtype.name}"
            )
        match op.type:
            case "ReadVariableOp" | "DisableCopyOnRead":
                return build_op(scope, "Identity", op.name, inputs)
            case "VariableShape":
                given = {"out_type": op.get_attr("out_type")}
                return build_op(scope, "Shape", op.name, inputs, given)
            case "VarIsInitializedOp" | "IsVariableInitialized":
                return constant(True, Bool, op.name).op
            case "ResourceGatherNd":
                policy = attrs.get("bad_indices_policy", AttrValue()).s
                given = {"bad_indices_policy": policy} if policy else {}
                return build_op(scope, "GatherNd", op.name, inputs, given)
            case "ResourceGather":
                count = attrs.get("batch_dims", AttrValue()).i
                axis = constant(count, Int32, names.claim(f"{op.name}/", "axis"))
                given = {"batch_dims": count} if count else {}
                return build_op(scope, "GatherV2", op.name, [*inputs, axis], given)
        writes = schema_of(op).takes_refs or written_by(op, graph_of(op.env))
        raise _refusal(op, held, "writes it" if writes else "needs its handle")

    def _pass_on(
        self, op: Operation, inputs: Tensors, kinds: Kinds
    ) -> tuple[Operation, Kinds]:
        node = copy_of(form_of(op).node)
        node.op = op.type.removeprefix("Ref")
        node.attr.pop(SHAPES_ATTR, None)
        if op.type in SWITCHES:
            kinds = [kinds[0]] * 2
        elif op.type in MERGES:
            kinds = [held := _either(op, kinds)]
            if held and back_edges(op):
                kinds = [held._replace(shape=UNKNOWN_RANK)]
        if op.type == "IdentityN":
            node.attr["T"].list.type[:] = [x.dtype.number for x in inputs]
        else:
            node.attr["T"].type = inputs[0].dtype.number
        return self._add(op, self._target.schema(node.op), node, inputs), kinds

    def _call(
        self, op: Operation, inputs: Tensors, kinds: Kinds
    ) -> tuple[Operation, Kinds]:
        form, target = form_of(op), self._target
        node = copy_of(form.node)
        if definition := target.library.find(op.type):
            definition, results = self._callees(definition, form.attrs, kinds)
            for name in form.schema.attrs:
                node.attr.pop(name, None)
            node.op, schema, callees = definition.name, definition.schema, [definition]
        else:
            callees, results = self._retype_call(op, node, inputs, kinds)
            schema = form.schema
        target.library.add_all(callees)
        has_state = any(x.proto.signature.is_stateful for x in callees)
        calm = _WITHOUT_STATE.get(op.type, "")
        if not has_state and target.registry.knows(calm):
            node.op, schema = calm, target.schema(calm)
        for name in SHAPES_ATTR, "output_shapes":
            shapes = node.attr[name].list.shape if name in node.attr else ()
            for shape, held in zip(shapes, results, strict=False):
                if held:
                    shape.CopyFrom(shape_to_proto(held.shape))
        new = self._add(op, schema, node, inputs)
        if not (has_state or schema.op_def.is_stateful):
            self.reads.add(new)
        return new, results

    def _retype_call(
        self, op: Operation, node: NodeDef, inputs: Tensors, kinds: Kinds
    ) -> tuple[list[Definition], Kinds]:
        """Points `node` at copies of its functions, and mends its lists of dtypes."""
        form, found = form_of(op), op_rules().get(op.type)
        rules = found.functions if found else {}
        spans = {x.extra: form.input_spans[x.extra] for x in rules.values() if x.extra}
        passed = {i for span in spans.values() for i in range(len(inputs))[span]}
        for index, held in enumerate(kinds):
            if held and index not in passed:
                raise _refusal(op, held, "needs its handle")
        for arg in (x for x in form.schema.inputs if x.name in spans):
            dtypes = [x.dtype.number for x in inputs[spans[arg.name]]]
            node.attr[arg.type_list_attr].list.type[:] = dtypes
        given = {name: kinds[span] for name, span in spans.items()}

        def copy(ref: NameAttrList, rule: FunctionRule) -> tuple[Definition, Kinds]:
            if (definition := self._target.library.find(ref.name)) is None:
                raise OpsmithValueError(f"{label_of(op)}: no function is {ref.name!r}")
            return self._callees(definition, ref.attr, given.get(rule.extra or "", ()))

        refs = [(x, rule) for name, rule in rules.items() for x in _refs(node, name)]
        results: Kinds = ()
        for ref, rule in refs:
            # A loop may swap handles, and then a shape holds only if all turns agree.
            while rule.loops and rule.extra and results != given[rule.extra]:
                results = given[rule.extra]
                given[rule.extra] = _each_either(op, [results, copy(ref, rule)[1]])
        copies = [copy(ref, rule) for ref, rule in refs]
        for (ref, _), (definition, _) in zip(refs, copies, strict=True):
            ref.CopyFrom(NameAttrList(name=definition.name))
        if "Tout" in form.schema.attrs and copies:
            results = _each_either(op, [returned for _, returned in copies])
            numbers = node.attr["Tout"].list.type
            for index, held in enumerate(results[: len(numbers)]):
                numbers[index] = held.dtype.number if held else numbers[index]
        elif not results:
            for held in (x for _, returned in copies for x in returned if x):
                raise _refusal(op, held, "needs its handle")
        return [definition for definition, _ in copies], results

    def _add(
        self, op: Operation, schema: OpSchema, node: NodeDef, inputs: Tensors
    ) -> Operation:
        """It lacks the op's own bytes, whose full types would still speak of handles."""
        for name in HANDLE_ATTRS:
            node.attr.pop(name, None)
        form = OpForm(schema, node, form_of(op).is_loaded)
        return self._target.add_op(
            (form, op.name, tuple(inputs), (), op.device, b"", None, location_of(op))
        )


def _refs(node: NodeDef, name: str) -> Iterable[NameAttrList]:
    value = node.attr.get(name, AttrValue())
    return [value.func] if value.HasField("func") else value.list.func


def _either(op: Operation, kinds: Kinds) -> Held | None:
    """What a tensor holds that may be any one of several."""
    if not (held := next(filter(None, kinds), None)):
        return None
    if not all(x and x.dtype is held.dtype for x in kinds):
        raise _refusal(op, held, "chooses between it and another kind of resource")
    is_alike = all(x and x.shape == held.shape for x in kinds)
    return held if is_alike else held._replace(shape=UNKNOWN_RANK)


def _each_either(op: Operation, lists: Sequence[Kinds]) -> Kinds:
    return [_either(op, kinds) for kinds in zip(*lists, strict=False)]


def _refusal(op: Operation, held: Held, reason: str) -> OpsmithError:
    return OpsmithValueError(
        f"{label_of(op)}: cannot freeze the variable {held.name!r}, since this op {reason}"
    )
