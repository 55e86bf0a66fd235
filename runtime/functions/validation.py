"""Checks a FunctionDef that came from elsewhere, as far as its ops are known."""

from collections.abc import Iterable, Mapping
from functools import partial

from opsmith.core.schema import AttrSpec
from opsmith.errors import OpsmithValueError
from opsmith.graphs.walking import walk
from opsmith.protos.attr_kinds import is_kind
from opsmith.protos.function_names import values_in
from opsmith.protos.messages import FunctionDef, NodeDef, OpDef
from opsmith.protos.op_defs import tensor_count, total_count
from opsmith.protos.op_kinds import MERGES, NEXT_ITERATIONS
from opsmith.protos.tensor_names import TensorName, parse_input
from opsmith.values.dtypes import dtype_of_number
from opsmith.wording import labelled


def check_function_def(proto: FunctionDef, op_defs: Mapping[str, OpDef]) -> None:
    with labelled(f"function {proto.signature.name!r:.200}"):
        _check_signature(proto.signature)
        _Body(proto, op_defs).check()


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
    def __init__(self, proto: FunctionDef, op_defs: Mapping[str, OpDef]) -> None:
        self.proto = proto
        self.op_defs = op_defs
        self.attrs = {attr.name for attr in proto.signature.attr}
        self.arguments = {arg.name: arg for arg in proto.signature.input_arg}
        self.nodes = {node.name: node for node in proto.node_def}

    def check(self) -> None:
        proto, signature = self.proto, self.proto.signature
        names = [*self.arguments, *(node.name for node in proto.node_def)]
        _require_unique(names, "arguments and nodes")
        for node in proto.node_def:
            with labelled(f"node {node.name!r:.200}"):
                self._check_node(node)
        walk(
            self.nodes,
            self._needs,
            (),
            partial(_require, False, "node {} depends on itself"),
        )
        for arg in signature.output_arg:
            _require(arg.name in proto.ret, "`ret` lacks the result {}", arg.name)
            self._count(parse_input(proto.ret[arg.name], True))
        for name in signature.control_output:
            _require(name in proto.control_ret, "`control_ret` lacks {}", name)
        for name in proto.control_ret.values():
            _require(name in self.nodes, "`control_ret` names no node in {}", name)
        for index in (*proto.arg_attr, *proto.resource_arg_unique_id):
            _require(index < len(self.arguments), "it has no argument {}", index)

    def _check_node(self, node: NodeDef) -> None:
        _require(node.op, "it has no op")
        for name in (value.placeholder for value in values_in(node.attr)):
            _require(not name or name in self.attrs, "no attr is named {}", name)
        counts, follows_control = [], False
        for text in node.input:
            if (source := parse_input(text, True)).is_control:
                is_known = text[1:] in self.nodes or text[1:] in self.arguments
                _require(
                    is_known, "its control input {} is not in the function", text[1:]
                )
                follows_control = True
            else:
                _require(
                    not follows_control, "its input {} follows a control input", text
                )
                counts.append(self._count(source))
        if op_def := self.op_defs.get(node.op):
            have = total_count(counts)
            need = total_count(tensor_count(arg, node.attr) for arg in op_def.input_arg)
            fits = None in (have, need) or have == need
            _require(fits, f"{{}} takes {need} inputs, not {have}", node.op)

    def _needs(self, name: str) -> list[str]:
        """The nodes that must come first: not those that close a TensorFlow 1 loop."""
        node = self.nodes[name]
        sources = (parse_input(text, True).source for text in node.input)
        later = NEXT_ITERATIONS if node.op in MERGES else ()
        return [x for x in sources if x in self.nodes and self.nodes[x].op not in later]

    def _count(self, name: TensorName) -> int | None:
        """How many tensors a name stands for, if that is known. They must exist."""
        source, output, size = name.source, name.output, None
        is_name = source and (output is None or output.isidentifier())
        _require(is_name, "{} is not the name of a tensor", str(name))
        if output is None:
            _require(source in self.arguments, "no argument is named {}", source)
            size = tensor_count(self.arguments[source], {})
        else:
            _require(source in self.nodes, "no node is named {}", source)
            if op_def := self.op_defs.get(self.nodes[source].op):
                args = [arg for arg in op_def.output_arg if arg.name == output]
                _require(args, "there is no output {}", f"{source}:{output}")
                size = tensor_count(args[0], self.nodes[source].attr)
        if size is None:
            return None if name.position is None else 1
        return len(name.among(range(size)))
