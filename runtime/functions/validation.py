"""Checks a FunctionDef that came from elsewhere, as far as its ops are known."""

from collections.abc import Callable, Iterable, Mapping

from opsmith.core.schema import AttrSpec
from opsmith.errors import OpsmithValueError
from opsmith.functions.wiring import Reference, build_order, control_inputs, data_inputs
from opsmith.protos.attr_kinds import is_kind
from opsmith.protos.function_names import functions_in
from opsmith.protos.messages import AttrValue, FunctionDef, NodeDef, OpDef
from opsmith.values.dtypes import dtype_of_number
from opsmith.wording import labelled

FindOp = Callable[[str], OpDef | None]


def check_function_def(proto: FunctionDef, find_op: FindOp) -> None:
    with labelled(f"function {proto.signature.name!r:.200}"):
        _check_signature(proto.signature)
        _Body(proto, find_op).check()
        build_order(proto)


def _require(condition: object, complaint: str, name: object = "") -> None:
    if not condition:
        raise OpsmithValueError(complaint.format(repr(name)[:200]))


def _require_unique(names: Iterable[str], what: str) -> None:
    seen = set()
    for name in names:
        _require(name, f"one of its {what} has no name")
        _require(name not in seen, f"two of its {what} are named {{}}", name)
        seen.add(name)


def _check_signature(signature: OpDef) -> None:
    _require(signature.name, "it has no name")
    _require_unique((attr.name for attr in signature.attr), "attrs")
    _require_unique((arg.name for arg in signature.input_arg), "arguments")
    _require_unique((arg.name for arg in signature.output_arg), "results")
    kinds = {attr.name: attr.type for attr in signature.attr}
    for attr in signature.attr:
        _require(is_kind(attr.type), "attr {} is of no known kind", attr.name)
        _require(
            not attr.allowed_values.list.tensor
            and attr.allowed_values.WhichOneof("value") in (None, "list"),
            "the allowed values of attr {} are not a plain list",
            attr.name,
        )
        spec = AttrSpec(attr)
        if spec.default is not None:
            spec.encode(spec.default)
    for arg in (*signature.input_arg, *signature.output_arg):
        ways = [arg.type, arg.type_attr, arg.type_list_attr]
        _require(sum(map(bool, ways)) == 1, "{} must have just one dtype", arg.name)
        if arg.type:
            dtype_of_number(arg.type)
        for name, kind in (
            (arg.type_attr, "type"),
            (arg.type_list_attr, "list(type)"),
            (arg.number_attr, "int"),
        ):
            _require(
                not name or kinds.get(name) == kind, f"no {kind} attr is {{}}", name
            )


class _Body:
    def __init__(self, proto: FunctionDef, find_op: FindOp) -> None:
        self.proto = proto
        self.attrs = {attr.name for attr in proto.signature.attr}
        self.arguments = {arg.name: arg for arg in proto.signature.input_arg}
        self.nodes = {node.name: node for node in proto.node_def}
        self.op_defs = {op: find_op(op) for op in {n.op for n in proto.node_def}}
        self.outputs = {
            op: {arg.name: arg for arg in op_def.output_arg}
            for op, op_def in self.op_defs.items()
            if op_def is not None
        }

    def check(self) -> None:
        proto, signature = self.proto, self.proto.signature
        names = [*self.arguments, *(node.name for node in proto.node_def)]
        _require_unique(names, "arguments and nodes")
        for node in proto.node_def:
            with labelled(f"node {node.name!r:.200}"):
                self._check_node(node)
        for arg in signature.output_arg:
            _require(arg.name in proto.ret, "`ret` lacks the result {}", arg.name)
            self._count(Reference.parse(proto.ret[arg.name]))
        for name in signature.control_output:
            _require(name in proto.control_ret, "`control_ret` lacks {}", name)
        for name in proto.control_ret.values():
            _require(name in self.nodes, "`control_ret` names no node in {}", name)
        for index in (*proto.arg_attr, *proto.resource_arg_unique_id):
            _require(index < len(self.arguments), "it has no argument {}", index)

    def _check_node(self, node: NodeDef) -> None:
        _require(node.op, "it has no op")
        for attrs in (node.attr, *(each.attr for each in functions_in(node.attr))):
            for value in attrs.values():
                name = value.placeholder
                _require(not name or name in self.attrs, "no attr is named {}", name)
        controls = control_inputs(node)
        for name in controls:
            is_known = name in self.nodes or name in self.arguments
            _require(is_known, "its control input {} is not in the function", name)
        for text in node.input[len(node.input) - len(controls) :]:
            _require(text.startswith("^"), "its input {} follows a control input", text)
        found = [self._count(reference) for reference in data_inputs(node)]
        op_def = self.op_defs[node.op]
        wanted = [_size(arg, node.attr) for arg in op_def.input_arg] if op_def else None
        if wanted is not None and None not in (*found, *wanted):
            have, need = sum(filter(None, found)), sum(filter(None, wanted))
            _require(have == need, f"{{}} takes {need} inputs, not {have}", node.op)

    def _count(self, reference: Reference) -> int | None:
        """How many tensors a reference stands for, if that is known. They must exist."""
        source, output, position = reference
        if output is None:
            _require(source in self.arguments, "no argument is named {}", source)
            size = _size(self.arguments[source], {})
        else:
            _require(source in self.nodes, "no node is named {}", source)
            node = self.nodes[source]
            size = None
            if node.op in self.outputs:
                outputs = self.outputs[node.op]
                _require(
                    output in outputs, "there is no output {}", f"{source}:{output}"
                )
                size = _size(outputs[output], node.attr)
        if position is None:
            return size
        _require(
            size is None or position < size, f"{{}} has no tensor {position}", source
        )
        return 1


def _size(arg: OpDef.ArgDef, attrs: Mapping[str, AttrValue]) -> int | None:
    name = arg.number_attr or arg.type_list_attr
    if not name:
        return 1
    if name not in attrs or attrs[name].placeholder:
        return None
    return attrs[name].i if arg.number_attr else len(attrs[name].list.type)
