"""Writes the values of a function's attrs into a copy of it.

TensorFlow's Python cannot import a function whose dtypes are attrs, and its call ops
take none with list arguments, so a graph's library gets only such copies.
"""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from opsmith.core.forms import OpForm
from opsmith.errors import OpsmithValueError
from opsmith.functions.signatures import bind_attrs
from opsmith.graphs.function_defs import bind_node
from opsmith.graphs.library import Definition
from opsmith.graphs.walking import walk
from opsmith.protos.function_names import functions_in
from opsmith.protos.messages import AttrValue, FunctionDef
from opsmith.protos.parsing import copy_of
from opsmith.protos.tensor_names import parse_input
from opsmith.values.arguments import ArgSpec

MAX_COPIES = 32
"""The most copies of a function for one call. Recursion could ask for endless ones."""


def specialize(definition: Definition, form: OpForm) -> Definition:
    """`definition` must have a name that no other body has."""
    known = {each.name: each for each in definition.closure()}
    generic_names = {name for name, each in known.items() if each.schema.attrs}
    counts = Counter[str]()

    def bound_copy(name: str, attrs: Mapping[str, AttrValue]) -> str:
        generic = known[name]
        form = bind_attrs(generic.schema, attrs)
        name = f"{name}_{hashlib.sha256(form.encoded).hexdigest()[:16]}"
        if name not in known:
            counts[generic.name] += 1
            if counts[generic.name] > MAX_COPIES:
                raise OpsmithValueError(
                    f"{generic.name!r} is called with over {MAX_COPIES} sets of attrs"
                )
            proto = copy_of(generic.proto)
            proto.signature.name = name
            proto.signature.ClearField("attr")
            for node in proto.node_def:
                bind_node(node, form)
            _flatten_signature(proto, form)
            known[name] = Definition(proto, known, generic.locations)
        return name

    def bind_callees(name: str) -> list[str]:
        """Points a copy at copies of the callees that have attrs too, and gives those."""
        copies = []
        for node in known[name].proto.node_def:
            for function in functions_in(node.attr):
                if function.name in generic_names:
                    function.name = bound_copy(function.name, function.attr)
                    function.ClearField("attr")
                    copies.append(function.name)
            # A copy would split a list output into several, but other nodes refer to
            # the list by its one name, so such a call stays as it is.
            schema = known[node.op].schema if node.op in generic_names else None
            if schema and not any(arg.is_list for arg in schema.outputs):
                node.op = bound_copy(node.op, node.attr)
                copies.append(node.op)
                for attr in schema.attrs:
                    node.attr.pop(attr, None)
        return copies

    return known[walk([bound_copy(definition.name, form.attrs)], bind_callees)[-1]]


def _flatten_signature(proto: FunctionDef, form: OpForm) -> None:
    """Gives each argument and result one tensor, of a stated dtype."""
    signature, schema = proto.signature, form.schema

    def flatten(args: Any, specs: Sequence[ArgSpec]) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {spec.name: [] for spec in specs}
        del args[:]
        for spec in specs:
            for index, dtype in enumerate(form.dtypes_of([spec])):
                name = f"{spec.name}_{index}" if spec.is_list else spec.name
                names[spec.name].append(args.add(name=name, type=dtype.number).name)
        return names

    arguments = flatten(signature.input_arg, schema.inputs)
    results = flatten(signature.output_arg, schema.outputs)
    lists = {x.name: arguments[x.name] for x in schema.inputs if x.is_list}

    def expand(text: str) -> list[str]:
        name = parse_input(text, True)
        if name.output is not None or name.source not in lists:
            return [text]
        return ["^" * name.is_control + x for x in name.among(lists[name.source])]

    if lists:  # These go by the arguments' places, which have moved.
        proto.ClearField("arg_attr")
        proto.ClearField("resource_arg_unique_id")
        for node in proto.node_def:
            node.input[:] = [name for text in node.input for name in expand(text)]
    for spec in schema.outputs:
        text = proto.ret.pop(spec.name)
        name, texts = parse_input(text, True), expand(text)
        if spec.is_list and name.output is not None and name.position is None:
            texts = [f"{text}:{index}" for index in range(len(results[spec.name]))]
        proto.ret.update(dict(zip(results[spec.name], texts, strict=False)))
