"""Finds what is wrong with a function's signature and body, and with a library of them."""

from collections.abc import Iterable, Iterator, Mapping

from opsmith.compat.arguments import ANY_TENSOR, ANY_TENSORS, Arguments, Tensors
from opsmith.compat.nodes import why_refused
from opsmith.compat.problems import Problem, Target, filled
from opsmith.compat.wiring import Wiring
from opsmith.protos.attr_kinds import is_kind
from opsmith.protos.data_types import REF_OFFSET, dtype_name
from opsmith.protos.function_names import values_in
from opsmith.protos.messages import FunctionDef, FunctionDefLibrary, NodeDef, OpDef
from opsmith.protos.tensor_names import TensorName, parse_input


def library_problems(
    library: FunctionDefLibrary, op_defs: Mapping[str, OpDef], target: Target
) -> Iterator[Problem]:
    """`op_defs` has the target's ops and the signatures of these functions."""
    functions: dict[str, FunctionDef] = {}
    for function in library.function:
        signature, name = function.signature, function.signature.name
        if name in target.ops:
            yield _malformed(name, "an op has the same name")
        if functions.setdefault(name, function) != function:
            yield _malformed(name, "an earlier function has the same name")
        for arg in (*signature.input_arg, *signature.output_arg):
            number = arg.type - REF_OFFSET * (arg.type > REF_OFFSET)
            if number and (cause := why_refused(number, target.dtypes)):
                message = f"{arg.name!r:.200} is {dtype_name(number)}, {cause}"
                yield Problem("disallowed_dtype", message, function=name)
        yield from FunctionWiring(function, op_defs).check()
    yield from _gradient_problems(library, functions)


def _gradient_problems(
    library: FunctionDefLibrary, functions: Mapping[str, FunctionDef]
) -> Iterator[Problem]:
    gradients: dict[str, str] = {}
    for entry in library.gradient:
        name, gradient = entry.function_name, entry.gradient_func
        if name not in functions:
            yield _malformed(name, "it has a gradient, but is not in the library")
        if gradient not in functions:
            yield _malformed(name, "its gradient {} is not in the library", gradient)
        if gradients.setdefault(name, gradient) != gradient:
            yield _malformed(name, "it has a second gradient, {}", gradient)
    # One function that is, in the end, its own gradient does no harm among others.
    if functions and functions.keys() <= gradients.keys():
        yield _malformed(
            next(iter(functions)), "every function has another as its gradient"
        )


def _malformed(function: str, pattern: str, name: str = "") -> Problem:
    message = filled(pattern, name)
    return Problem("malformed_function", message, function=function, pattern=pattern)


class FunctionWiring(Wiring):
    """What depends on the values of the function's own attrs is passed over."""

    malformed = "malformed_function"

    def __init__(self, proto: FunctionDef, op_defs: Mapping[str, OpDef]) -> None:
        super().__init__(proto.node_def, op_defs)
        self.function = proto.signature.name
        self._proto = proto
        self._kinds = {attr.name: attr.type for attr in proto.signature.attr}
        self._arguments = Arguments(proto.signature.input_arg, {}).by_name

    def check(self) -> list[Problem]:
        proto, signature = self._proto, self._proto.signature
        self._check_signature(signature)
        names = [*self._arguments, *(node.name for node in proto.node_def)]
        self._require_unique(names, "arguments and nodes")
        super().check()
        for arg in signature.output_arg:
            if self.require(
                arg.name in proto.ret, "`ret` lacks the result {}", arg.name
            ):
                self._check_result(arg, parse_input(proto.ret[arg.name], True))
        for name in signature.control_output:
            self.require(name in proto.control_ret, "`control_ret` lacks {}", name)
        for name in sorted(proto.control_ret.values()):
            self.require(name in self.nodes, "`control_ret` names no node in {}", name)
        return self.problems

    def check_node(self, node: NodeDef) -> None:
        self.require(node.op, "it has no op")
        for name in filter(None, (value.placeholder for value in values_in(node.attr))):
            self.require(name in self._kinds, "no attr is named {}", name)

    def check_control(self, name: TensorName) -> None:
        text = str(name)[1:]
        is_known = text in self.nodes or text in self._arguments
        self.require(is_known, "its control input {} is not in the function", text)

    def find(self, name: TensorName) -> Tensors:
        tensors, position = self._named(name), name.position
        if position is None:
            return tensors
        pattern = f"{{}} has no tensor {position}"
        is_there = tensors.size is None or position < tensors.size
        if self.require(is_there, pattern, name.source):
            return tensors.at(position)
        return ANY_TENSOR

    def miscount(self, node: NodeDef, given: int, wanted: int) -> str:
        return f"{node.op!r:.200} takes {wanted} inputs, not {given}"

    def _named(self, name: TensorName) -> Tensors:
        """All the tensors of the argument or the output that a name picks from."""
        source, output = name.source, name.output
        if (
            name.is_control
            or not source
            or not (output is None or output.isidentifier())
        ):
            self.require(False, "{} is not the name of a tensor", str(name))
        elif output is None:
            if self.require(
                source in self._arguments, "no argument is named {}", source
            ):
                return self._arguments[source]
        elif self.require(source in self.nodes, "no node is named {}", source):
            outputs = self.outputs_of(source)
            pattern, text = "there is no output {}", f"{source}:{output}"
            if outputs and self.require(output in outputs.by_name, pattern, text):
                return outputs.by_name[output]
        return ANY_TENSORS

    def _check_result(self, arg: OpDef.ArgDef, name: TensorName) -> None:
        source, wanted = self.find(name), Arguments([arg], {})
        if None not in (source.size, wanted.size):
            pattern = "`ret` gives no single tensor for the result {}"
            if self.require(source.size == wanted.size, pattern, arg.name):
                self.check_edges("result", [source], wanted)

    def _check_signature(self, signature: OpDef) -> None:
        self.require(signature.name, "it has no name")
        self._require_unique((attr.name for attr in signature.attr), "attrs")
        self._require_unique((arg.name for arg in signature.input_arg), "arguments")
        self._require_unique((arg.name for arg in signature.output_arg), "results")
        for attr in signature.attr:
            self.require(is_kind(attr.type), "attr {} is of no known kind", attr.name)
        for arg in (*signature.input_arg, *signature.output_arg):
            ways = sum(map(bool, [arg.type, arg.type_attr, arg.type_list_attr]))
            self.require(ways == 1, "{} must have just one dtype", arg.name)
            for name, kind in (
                (arg.type_attr, "type"),
                (arg.type_list_attr, "list(type)"),
                (arg.number_attr, "int"),
            ):
                is_declared = not name or self._kinds.get(name) == kind
                self.require(is_declared, f"no {kind} attr is {{}}", name)

    def _require_unique(self, names: Iterable[str], what: str) -> None:
        seen = set()
        for name in names:
            self.require(name, f"one of its {what} has no name")
            self.require(name not in seen, f"two of its {what} are named {{}}", name)
            seen.add(name)
