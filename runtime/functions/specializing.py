"""Writes the values of a function's attrs into a copy of it.

TensorFlow's Python cannot import a function whose dtypes are attrs, and its call ops
take none with list arguments, so a graph's library gets only such copies.
"""

import hashlib
from collections import Counter
from collections.abc import Mapping

from opsmith.core.forms import OpForm
from opsmith.errors import OpsmithValueError
from opsmith.functions.definitions import Definition
from opsmith.functions.lines import copy_lines
from opsmith.functions.signatures import bind_attrs, flat_dtypes
from opsmith.functions.wiring import Reference
from opsmith.protos.function_names import functions_in, names_used
from opsmith.protos.messages import AttrValue, FunctionDef, NodeDef
from opsmith.protos.op_defs import is_list
from opsmith.protos.parsing import copy_of

MAX_COPIES = 32
"""Of one function, for one call. A function that calls itself could ask for no end."""


def substitute(node: NodeDef, form: OpForm) -> None:
    """Replaces a node's placeholders with the values in `form`."""
    for attrs in (node.attr, *[each.attr for each in functions_in(node.attr)]):
        for value in attrs.values():
            if value.placeholder:
                value.CopyFrom(form.attr(value.placeholder))


def specialize(definition: Definition, form: OpForm) -> Definition:
    """`definition` must have a name that no other body has."""
    copier = _Copier()
    root = copier.copy(definition, form)
    while copier.pending:
        copier.link(*copier.pending.pop())
    return root


class _Copier:
    def __init__(self) -> None:
        self.copies: dict[str, Definition] = {}
        self.counts: Counter[str] = Counter()
        self.pending: list[tuple[Definition, Definition]] = []

    def copy(self, generic: Definition, form: OpForm) -> Definition:
        name = f"{generic.name}_{hashlib.sha256(form.encoded).hexdigest()[:16]}"
        if name not in self.copies:
            self.counts[generic.name] += 1
            if self.counts[generic.name] > MAX_COPIES:
                raise OpsmithValueError(
                    f"{generic.name!r} is called with over {MAX_COPIES} sets of attrs"
                )
            proto = copy_of(generic.proto)
            proto.signature.name = name
            proto.signature.ClearField("attr")
            for node in proto.node_def:
                substitute(node, form)
            _flatten_signature(proto, form)
            copy_lines(generic.name, name)
            self.copies[name] = Definition(proto)
            self.pending.append((self.copies[name], generic))
        return self.copies[name]

    def link(self, copy: Definition, generic: Definition) -> None:
        """Points the copy at copies of the callees that have attrs too."""
        callees = {callee.name: callee for callee in generic.callees}

        def bound(name: str, attrs: Mapping[str, AttrValue]) -> str:
            callee = callees[name]
            form = bind_attrs(callee.proto.signature, attrs)
            callee = self.copy(callee, form)
            return callees.setdefault(callee.name, callee).name

        generic_names = {n for n, each in callees.items() if each.proto.signature.attr}
        for node in copy.proto.node_def:
            for function in functions_in(node.attr):
                if function.name in generic_names:
                    function.name = bound(function.name, function.attr)
                    function.ClearField("attr")
            if node.op in generic_names:
                signature = callees[node.op].proto.signature
                # Other nodes name a list of outputs as a whole, so that must stay one.
                if not any(map(is_list, signature.output_arg)):
                    node.op = bound(node.op, node.attr)
                    for attr in signature.attr:
                        node.attr.pop(attr.name, None)
        used = dict.fromkeys(names_used(copy.proto.node_def))
        copy.callees = [callees[name] for name in used if name in callees]


def _flatten_signature(proto: FunctionDef, form: OpForm) -> None:
    """Gives each argument and result one tensor, of a stated dtype."""
    signature, schema = proto.signature, form.schema
    flat: dict[str, list[str]] = {}
    for args, specs in (
        (signature.output_arg, schema.outputs),
        (signature.input_arg, schema.inputs),
    ):
        del args[:]
        for spec in specs:
            for index, dtype in enumerate(flat_dtypes(form, [spec])):
                name = f"{spec.name}_{index}" if spec.is_list else spec.name
                args.add(name=name, type=dtype.number)
    for spec in schema.inputs:
        if spec.is_list:
            flat[spec.name] = [f"{spec.name}_{i}" for i in range(form.count_of(spec))]
    if flat:  # These go by the arguments' places, which have moved.
        proto.ClearField("arg_attr")
        proto.ClearField("resource_arg_unique_id")

    def expand(text: str) -> list[str]:
        source, output, position = Reference.parse(text.removeprefix("^"))
        if output is not None or source not in flat:
            return [text]
        names = flat[source] if position is None else flat[source][position:][:1]
        return ["^" * text.startswith("^") + name for name in names]

    for node in proto.node_def if flat else ():
        node.input[:] = [name for text in node.input for name in expand(text)]
    for spec in schema.outputs:
        text = proto.ret.pop(spec.name)
        _, output, position = Reference.parse(text)
        texts = expand(text)
        if spec.is_list and output is not None and position is None:
            texts = [f"{text}:{index}" for index in range(form.count_of(spec))]
        for index, each in enumerate(texts):
            proto.ret[f"{spec.name}_{index}" if spec.is_list else spec.name] = each
