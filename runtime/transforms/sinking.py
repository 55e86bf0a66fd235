"""Moves constants into the loops, branches and calls that have a batch norm to fold.

`freeze` passes weights in as arguments, whose values a rule cannot see.
"""

from collections.abc import Collection, Container, Iterable, Mapping
from typing import Any, TypeVar

from opsmith.api.graph import Graph
from opsmith.core.forms import OpForm
from opsmith.core.op_classes import Op
from opsmith.core.operands import Output
from opsmith.core.operation import attr_of, form_of, location_of
from opsmith.graphs.backend import graph_of
from opsmith.graphs.library import Definition, name_by_content
from opsmith.graphs.traits import Trait
from opsmith.ops import Ops
from opsmith.protos.function_names import functions_in
from opsmith.protos.messages import AttrValue, FunctionDef
from opsmith.protos.op_kinds import CALLS, SHAPES_ATTR
from opsmith.protos.parsing import copy_of
from opsmith.transforms.belongings import names_in_use
from opsmith.transforms.constant_folding import fed_names
from opsmith.transforms.replacements import Replacement
from opsmith.transforms.rewriting import rewrite, source_of
from opsmith.transforms.uses import consumers
from opsmith.values.dtypes import kind_of

T = TypeVar("T")

_LOOPS = ("While", "StatelessWhile")
_BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase")
_DEEPEST = 8

_has_norm = Trait(lambda node: node.op.startswith(("Rsqrt", "Sqrt", "FusedBatchNorm")))


def sink_constants(graph: Graph) -> Graph:
    """Each round takes them one function deeper. None is copied to two places."""
    for _ in range(_DEEPEST):
        source = source_of(graph)
        if not any(map(_has_norm, source.library.definitions.values())):
            break
        sinker = _Sinker(names_in_use(source) | fed_names(source))
        graph = rewrite(graph, sinker)
        if not sinker.has_moved:
            break
    return graph


class _Sinker:
    def __init__(self, named: Container[str]) -> None:
        self._named, self.has_moved = named, False

    def __call__(self, ops: Ops, reader: Op) -> Replacement | None:
        op, graph = reader.op, graph_of(ops.env)
        is_loop, first = op.type in _LOOPS, int(op.type in _BRANCHES)
        if not (is_loop or first or op.type in CALLS):
            return None
        is_fetched = not graph.is_function and (
            op.name in self._named or not any(map(consumers, op.outputs))
        )
        if is_loop and is_fetched:  # It would lose outputs, and so rename the others.
            return None
        node = copy_of(form_of(op).node)
        refs = list(functions_in(node.attr))
        callees = list(filter(None, [graph.library.find(x.name) for x in refs]))
        protos, arguments = [x.proto for x in callees], op.inputs[first:]
        if len(callees) < len(refs) or not any(map(_has_norm, callees)):
            return None
        for signature in (x.signature for x in protos):
            if signature.attr or len(signature.input_arg) != len(arguments):
                return None
        body = graph.library.find(node.attr["body"].func.name) if is_loop else None
        uses = [_used_arguments(x.proto, x is body) for x in callees]
        moved = {
            place: x
            for place, x in enumerate(arguments)
            if x.op.type == "Const" and kind_of(x.dtype) == "float"
            if x.op.name not in self._named and len(consumers(x)) == 1
            if sum(place in used for used in uses) == 1
            if body is None or _gives_back(body.proto, place)
        }
        if not moved:
            return None
        self.has_moved = True

        for ref, callee, used in zip(refs, callees, uses, strict=True):
            proto = _with_constants(callee.proto, moved, used, callee is body)
            graph.library.add(Definition(proto, callee.callees, callee.locations))
            ref.name = proto.signature.name
        _drop(node.attr["T" if is_loop else "Tin"].list.type, moved)
        for name in ("output_shapes", SHAPES_ATTR) if is_loop else ():
            _drop(node.attr.get(name, AttrValue()).list.shape, moved)
        for name in "_read_only_resource_inputs", "_num_original_outputs":
            node.attr.pop(name, None)
        form = OpForm(form_of(op).schema, node, form_of(op).is_loaded)
        inputs = *op.inputs[:first], *_without(arguments, moved)
        edges, name = (inputs, op.control_inputs), ops.make_op_name(op.type)
        new = graph.add_op((form, name, *edges, op.device, b"", None, location_of(op)))
        if op.is_init:
            graph.mark_init(new)
        given, others = moved if is_loop else {}, iter(new.outputs)
        outputs: list[Output[Any] | None] = []
        for x in op.outputs:
            tensor = given[x.index] if x.index in given else next(others)
            # A graph would keep an unused one for its name, and with it a constant.
            is_used = is_fetched or graph.is_function or consumers(x)
            outputs.append(tensor if is_used else None)
        return Replacement(outputs, [new])


def _used_arguments(proto: FunctionDef, is_loop_body: bool) -> set[int]:
    """A loop's body does not use an argument by giving it back in its own place."""
    signature = proto.signature
    names = {name.lstrip("^") for node in proto.node_def for name in node.input}
    for place, arg in enumerate(signature.output_arg):
        if not (is_loop_body and _gives_back(proto, place)):
            names.add(proto.ret.get(arg.name, ""))
    return {place for place, x in enumerate(signature.input_arg) if x.name in names}


def _gives_back(body: FunctionDef, place: int) -> bool:
    inputs, outputs = body.signature.input_arg, body.signature.output_arg
    is_whole = len(inputs) == len(outputs)
    return is_whole and body.ret.get(outputs[place].name) == inputs[place].name


def _with_constants(
    original: FunctionDef,
    moved: Mapping[int, Output[Any]],
    used: Container[int],
    is_loop_body: bool,
) -> FunctionDef:
    proto, tensors = copy_of(original), {}
    signature = proto.signature
    for place, x in moved.items():
        name = signature.input_arg[place].name
        if place in used:
            attrs = {key: attr_of(x.op, key) for key in ("dtype", "value")}
            proto.node_def.add(name=name, op="Const", attr=attrs)
            tensors[name] = f"{name}:output:0"
        if is_loop_body:
            del proto.ret[signature.output_arg[place].name]
    for node in proto.node_def:
        node.input[:] = [tensors.get(name, name) for name in node.input]
    proto.ret.update({key: tensors.get(x, x) for key, x in proto.ret.items()})

    # These go by the arguments' places.
    proto.ClearField("arg_attr")
    proto.ClearField("resource_arg_unique_id")
    for new, old in enumerate(_without(range(len(signature.input_arg)), moved)):
        if old in original.arg_attr:
            proto.arg_attr[new].CopyFrom(original.arg_attr[old])
    _drop(proto.attr.get("_input_shapes", AttrValue()).list.shape, moved)
    _drop(signature.input_arg, moved)
    _drop(signature.output_arg, moved if is_loop_body else ())
    name_by_content(proto, signature.name)
    return proto


def _without(items: Iterable[T], places: Container[int]) -> list[T]:
    return [x for place, x in enumerate(items) if place not in places]


def _drop(field: Any, places: Collection[int]) -> None:
    for place in sorted(places, reverse=True):
        del field[place : place + 1]
