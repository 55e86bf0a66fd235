"""Copies of functions that take the values of variables, and not their handles."""

from collections.abc import Mapping

from opsmith.core.operation import form_of, schema_of
from opsmith.errors import OpsmithTypeError
from opsmith.functions.signatures import bind_attrs
from opsmith.functions.specializing import specialize
from opsmith.graphs.function_defs import (
    FunctionGraph,
    FunctionOps,
    argument_def,
    read_function,
    write_function,
)
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.library import Definition
from opsmith.graphs.walking import ancestors
from opsmith.protos.function_names import names_used
from opsmith.protos.messages import AttrValue, FunctionDef
from opsmith.protos.op_kinds import SHAPES_ATTR
from opsmith.protos.parsing import copy_of, without_fields
from opsmith.protos.tensor_names import free_name
from opsmith.transforms.dereferencing import HANDLE_ATTRS, Dereferencer, Kinds, Values
from opsmith.transforms.tidying import Tidier
from opsmith.values.shapes import shape_to_proto
from opsmith.wording import labelled


class FrozenFunctions:
    """Adds to a graph one copy of a function for each way in which it gets variables."""

    def __init__(self, target: OpGraph, values: Values) -> None:
        self._target, self._values = target, values
        self._made: dict[object, tuple[Definition, Kinds]] = {}
        self._names = set(target.library)

    def __call__(
        self, definition: Definition, attrs: Mapping[str, AttrValue], last: Kinds
    ) -> tuple[Definition, Kinds]:
        library = self._target.library
        if definition.schema.attrs:
            definition = specialize(definition, bind_attrs(definition.schema, attrs))
            library.add(definition)
        key = definition.name, *[x and (x.dtype, x.shape) for x in last]
        if key not in self._made:
            body = "node_def", "ret", "control_ret"
            proto = copy_of(without_fields(definition.proto, *body))
            signature, stem = proto.signature, f"{definition.name}_frozen"
            signature.name = free_name(stem, self._names)
            self._names.add(signature.name)
            kinds = [*[None] * (len(signature.input_arg) - len(last)), *last]
            with labelled(f"function {definition.name!r:.200}"):
                if len(kinds) != len(signature.input_arg):
                    raise OpsmithTypeError(f"it does not take {len(last)} arguments")
                _retype_arguments(proto, kinds)
                # A function that calls itself finds this, before it has a body.
                self._made[key] = Definition(proto, []), ()
                results = self._fill(proto, definition, kinds)
            copy = Definition(proto, library.definitions, definition.locations)
            library.add_all([copy])
            self._made[key] = copy, results
        return self._made[key]

    def _fill(self, proto: FunctionDef, definition: Definition, kinds: Kinds) -> Kinds:
        old = read_function(definition, self._target)
        body = FunctionGraph(self._target, definition.callees)
        copier = Dereferencer(body, self._values, self)
        for x, held in zip(old.arguments, kinds, strict=True):
            body.names.reserve(x.op.name)
            new = body.new_argument(x.op.name, held.dtype if held else x.dtype)
            copier.note([x], [new], [held])
        copier.copy_all(old.ops)

        tidier = Tidier(body, copier.reads)
        results = [tidier.tensor(copier.tensors[x]) for x in old.results]
        listed = map(
            body.ops_by_name.get, sorted(definition.proto.control_ret.values())
        )
        effects = tidier.waits_for(filter(None, listed))
        stateful = [op for op in body.ops if schema_of(op).op_def.is_stateful]
        body.retain(set(ancestors([*[x.op for x in results], *effects, *stateful])), {})

        arguments = [copier.tensors[x] for x in old.arguments]
        write_function(proto, FunctionOps(body.ops, arguments, results))
        signature = proto.signature
        signature.control_output[:] = [op.name for op in effects]
        proto.control_ret.update({op.name: op.name for op in effects})
        used = names_used(form.node for form in set(map(form_of, body.ops)))
        signature.is_stateful = bool(stateful) or any(
            x.proto.signature.is_stateful
            for x in filter(None, map(body.library.find, used))
        )
        for arg, x in zip(signature.output_arg, results, strict=True):
            if arg.type != x.dtype.number:
                arg.CopyFrom(argument_def(arg.name, x.dtype))
        return [copier.held.get(x) for x in old.results]


def _retype_arguments(proto: FunctionDef, kinds: Kinds) -> None:
    shapes = proto.attr.get("_input_shapes", AttrValue()).list.shape
    for index, (arg, held) in enumerate(
        zip(proto.signature.input_arg, kinds, strict=True)
    ):
        if held:
            arg.CopyFrom(argument_def(arg.name, held.dtype))
            proto.resource_arg_unique_id.pop(index, None)
            noted, shape = proto.arg_attr[index].attr, shape_to_proto(held.shape)
            for name in (*HANDLE_ATTRS, SHAPES_ATTR):
                noted.pop(name, None)
            noted[SHAPES_ATTR].list.shape.append(shape)
            if index < len(shapes):
                shapes[index].CopyFrom(shape)
