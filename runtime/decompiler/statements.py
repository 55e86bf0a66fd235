"""Writes the statements that build one graph or one function's body."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opsmith.core.operands import Output
from opsmith.core.operation import Operation, attr_of, form_of, schema_of
from opsmith.core.registry import bundled_registry
from opsmith.decompiler.literal_inputs import find_literals
from opsmith.decompiler.names import Namespace, variable
from opsmith.decompiler.packages import STOCK, Packages
from opsmith.decompiler.scopes import ScopeCall, ScopePlan, split_name
from opsmith.decompiler.values import (
    Filled,
    Inline,
    Speller,
    Stored,
    quote,
    read_tensor,
    shortest,
    spell_dict,
    spell_list,
)
from opsmith.generator.model import Arg, OpModel
from opsmith.graphs.checking import inferred_attrs
from opsmith.graphs.function_defs import FunctionOps
from opsmith.graphs.walking import back_edges, first_inputs
from opsmith.protos.messages import AttrValue
from opsmith.protos.op_kinds import COLOCATION_ATTR, INIT_ATTR, SHAPES_ATTR
from opsmith.values import dtypes
from opsmith.values.dtypes import kind_of
from opsmith.values.literals import natural_dtype

# Type checkers infer these from a literal, as the builder does.
_EVIDENT_DTYPES = (dtypes.Float32, dtypes.Int32, dtypes.Bool, dtypes.String)


@dataclass
class Module:
    """What the bodies of one module share."""

    packages: Packages
    namespace: Namespace
    speller: Speller
    builder_packages: set[str] = field(default_factory=set)
    """The packages whose ops `op_builder` must find by name, as no class builds them."""
    has_removed_ops: bool = False


class Statements:
    def __init__(
        self,
        body: FunctionOps,
        module: Module,
        argument_names: Mapping[Operation, str] | None = None,
        paths: Mapping[Operation, str] | None = None,
    ) -> None:
        """`paths` has an expression for each op that gives the path of an asset."""
        self.lines: list[str] = []
        self.line_of: dict[Operation, int] = {}
        self._paths = paths or {}
        self.output_shapes: dict[str, str] = {}
        self._module, self._speller = module, module.speller
        arguments = [x.op for x in body.arguments]
        self._models: dict[Operation, OpModel] = {}
        self._operands = set(arguments)
        """The ops whose Python variable holds their only output, and not an op object."""

        attr_steps = {op: self._attr_steps(op) for op in body.ops}
        contexts = {
            op: (op.is_init, op.device, op.control_inputs, steps, op in self._paths)
            for op, steps in attr_steps.items()
        }
        self._literals = find_literals(body, contexts)
        ops = [op for op in body.ops if op not in self._literals]
        namespace = Namespace(module.namespace)
        self.variables: dict[Operation, str] = {}
        for op, name in (argument_names or {}).items():
            self.variables[op] = namespace.claim(variable(name))
        for group in [op for op in arguments if op not in self.variables], ops:
            names = namespace.claim_all([op.name for op in group])
            self.variables.update(zip(group, names, strict=True))
        plan = ScopePlan(namespace, self.lines)
        places = [plan.add(self._steps(op, attr_steps[op])) for op in ops]

        closings = _loop_closings(ops)
        # A blank line precedes each outermost scope. The op `W` goes with `W/read`.
        scopes = {op.name.partition("/")[0] for op in ops if "/" in op.name}
        section = None
        for op, place in zip(ops, places, strict=True):
            top = op.name.partition("/")[0]
            if top in scopes and top != section:
                self.lines += [""] if self.lines else []
                section = top
            call = self._call(op, plan.spell(place), split_name(op.name)[1])
            self.line_of[op] = len(self.lines)
            self.lines.append(f"{self.variables[op]} = {call}")
            for merge, index in closings.get(op, ()):
                edge = self.variables[merge], index, self.tensor(merge.inputs[index])
                self.lines.append("scope.close_loop({}, {}, {})".format(*edge))

    def tensor(self, output: Output[Any]) -> str:
        op = output.op
        if op in self._literals:
            return self._speller.value(self._literals[op].value)
        name = self.variables[op]
        if op in self._operands:
            return name
        if op not in self._models:
            return f"{name}.outputs[{output.index}]"
        arg, start = self._output_arg(output)
        return self._output(op, arg) + f"[{output.index - start}]" * arg.is_list

    def operation(self, op: Operation) -> str:
        return self.variables[op] + ".op" * (op in self._models or op in self._operands)

    def _output_arg(self, output: Output[Any]) -> tuple[Arg, int]:
        """The argument that has this output, and where it starts."""
        spans = form_of(output.op).output_spans
        args = self._models[output.op].outputs
        arg = next(arg for arg in args if output.index < spans[arg.name].stop)
        return arg, spans[arg.name].start

    def _output(self, op: Operation, arg: Arg) -> str:
        name = self.variables[op]
        is_only = len(self._models[op].outputs) == 1
        return name if is_only else f"{name}.{arg.python_name}"

    def _inputs(self, op: Operation) -> dict[str, str]:
        """The expression for each argument."""
        given = form_of(op).by_argument(first_inputs(op))
        return {
            arg.name: self._list(x) if isinstance(x, tuple) else self.tensor(x)
            for arg, x in zip(schema_of(op).inputs, given, strict=True)
        }

    def _list(self, group: tuple[Output[Any], ...]) -> str:
        if len(group) > 1 and (source := group[0].op) in self._models:
            arg, _ = self._output_arg(group[0])
            span = form_of(source).output_spans[arg.name]
            if span.stop - span.start == len(group) and source.outputs[span] == group:
                return self._output(source, arg)
        return spell_list(map(self.tensor, group))

    def _steps(self, op: Operation, attr_steps: Sequence[ScopeCall]) -> list[ScopeCall]:
        steps = [ScopeCall("with_init_scope", "", "init")] if op.is_init else []
        if op.device:
            device = op.device.rpartition("/")[2].removeprefix("device:")
            steps.append(ScopeCall("with_device", quote(op.device), device))
        steps += [*split_name(op.name)[0], *attr_steps]
        if controls := [self.variables[each] for each in op.control_inputs]:
            hint = f"after_{controls[0]}"
            steps.append(
                ScopeCall("with_control_dependencies", spell_list(controls), hint)
            )
        return steps

    def _attr_steps(self, op: Operation) -> list[ScopeCall]:
        """The scope calls that give the op the attrs that its OpDef does not declare."""
        steps, attrs, speller = [], {}, self._speller
        for name, value in sorted(form_of(op).node.attr.items()):
            if name in schema_of(op).attrs or (name == INIT_ATTR and op.is_init):
                continue
            if name == SHAPES_ATTR and value.HasField("list"):
                if shapes := speller.attr(value, "list(shape)"):
                    self.output_shapes[op.name] = shapes
                    continue
            elif name == COLOCATION_ATTR and (group := _colocation(value)):
                names = ", ".join(map(quote, group))
                steps.append(ScopeCall("with_colocation", names, f"near_{group[0]}"))
                continue
            attrs[name] = speller.any_attr(value)
        if attrs:
            steps.append(ScopeCall("with_attrs", spell_dict(attrs), "annotated"))
        return steps

    def _call(self, op: Operation, scope: str, name: str) -> str:
        """Builds the op through its class if possible, or else through a builder."""
        if op in self._paths:
            self._operands.add(op)
            arguments = f"{scope}, str({self._paths[op]}), name={quote(name)}"
            return f"{self._speller.imports['Constant']}.create({arguments})"
        if op.type not in self._speller.functions:
            spell = self._constant if op.type == "Const" else self._create
            if schema_of(op).removed_in <= bundled_registry().producer:
                self._module.has_removed_ops = True
            elif call := spell(op, scope, name):
                return call
        return self._builder(op, scope, name)

    def _constant(self, op: Operation, scope: str, name: str) -> str | None:
        named = [] if name == op.type else [f"name={quote(name)}"]
        speller, tensor = self._speller, read_tensor(attr_of(op, "value").tensor)
        if tensor is None or tensor.dtype.number != attr_of(op, "dtype").type:
            return None
        self._operands.add(op)
        if isinstance(tensor, Inline):
            tensor = shortest(tensor)
        if isinstance(tensor, Filled):
            values = map(speller.value, (tensor.shape, tensor.value, tensor.dtype))
            return f"{scope}.filled({', '.join([*values, *named])})"
        arguments = [scope, speller.array(tensor, op.name)]
        if not _is_evident(tensor):
            arguments.append(speller.value(tensor.dtype))
        return f"{speller.imports['Constant']}.create({', '.join(arguments + named)})"

    def _create(self, op: Operation, scope: str, name: str) -> str | None:
        """Gives None if the op has no class, or has attrs that its class cannot take."""
        if op.type not in self._module.packages.classes:
            return None
        package, model = self._module.packages.classes[op.type]
        inferred = inferred_attrs(op)
        attrs = []
        for attr in model.attrs:
            if attr.name in inferred or attr_of(op, attr.name) == attr.default:
                continue
            if not attr.python_name or (spelt := self._attr(op, attr.name)) is None:
                return None
            attrs.append(f"{attr.python_name}={spelt}")
        inputs = self._inputs(op)
        arguments = [inputs[x.name] for x in model.positional if isinstance(x, Arg)]
        if name != op.type or ">" in name:
            attrs.append(f"name={quote(name)}")
        self._models[op] = model
        class_name = self._speller.imports.op_class(package, model.class_name)
        return f"{class_name}.create({', '.join([scope, *arguments, *attrs])})"

    def _attr(self, op: Operation, name: str) -> str | None:
        """Spells an attr for a parameter of `create`, or gives None if it cannot."""
        speller, specs = self._speller, schema_of(op).attrs
        value, kind = attr_of(op, name), specs[name].kind
        if value.placeholder:
            spelt = speller.attr(value, kind)
            return spelt and f"{spelt}.{'dtype' if kind == 'type' else 'value'}"
        if kind != "tensor":
            return speller.attr(value, kind)
        tensor = read_tensor(value.tensor)
        if not isinstance(tensor, Inline | Stored):
            return None
        # The builder converts a tensor attr to the attr `dtype`, if there is one.
        differs = "dtype" in specs and attr_of(op, "dtype").type != tensor.dtype.number
        if differs or kind_of(tensor.dtype) == "quantized":
            return None
        if isinstance(tensor, Inline) and not _is_evident(tensor):
            tensor = Stored(op.get_attr(name), tensor.dtype)
        return speller.array(tensor, op.name)

    def _builder(self, op: Operation, scope: str, name: str) -> str:
        speller, schema = self._speller, schema_of(op)
        home = self._module.packages.homes.get(op.type, STOCK)
        if home != STOCK and op.type not in speller.functions:
            self._module.builder_packages.add(home)
        calls = [f"op_builder({speller.function_name(op.type)}, {quote(name)})"]
        for arg, spelt in zip(schema.inputs, self._inputs(op).values(), strict=True):
            calls.append(f"add_input{'_list' * arg.is_list}({spelt})")
        for attr, spec in schema.attrs.items():
            if attr not in inferred_attrs(op) and attr_of(op, attr) != spec.default:
                spelt = speller.any_attr(attr_of(op, attr), spec.kind)
                calls.append(f"set_attr({quote(attr)}, {spelt})")
        return ".".join([scope, *calls, "build()"])


def _loop_closings(
    ops: Sequence[Operation],
) -> dict[Operation, list[tuple[Operation, int]]]:
    """The back edges to add after each op, which is once both of their ends exist."""
    positions = {op: position for position, op in enumerate(ops)}
    closings: dict[Operation, list[tuple[Operation, int]]] = {}
    for op in ops:
        for index in sorted(back_edges(op)):
            later = max(op, op.inputs[index].op, key=positions.__getitem__)
            closings.setdefault(later, []).append((op, index))
    return closings


def _is_evident(tensor: Inline | Stored) -> bool:
    """Whether the tensor's literal implies its dtype, which then need not be spelt."""
    if isinstance(tensor, Stored) or tensor.dtype not in _EVIDENT_DTYPES:
        return False
    return natural_dtype([tensor.value]) is tensor.dtype


def _colocation(value: AttrValue) -> list[str]:
    """The ops that a `_class` attr names, if that is all it does."""
    groups = value.list.s
    is_plain = value == AttrValue(list=AttrValue.ListValue(s=groups))
    with contextlib.suppress(UnicodeDecodeError):
        if is_plain and all(group.startswith(b"loc:@") for group in groups):
            return [group.decode().removeprefix("loc:@") for group in groups]
    return []
