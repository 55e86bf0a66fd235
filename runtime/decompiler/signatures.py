"""Writes a signature's network as one typed function."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opsmith.core.operands import Output
from opsmith.core.operation import Operation
from opsmith.decompiler import reading
from opsmith.decompiler.module import Decompiled, Writer
from opsmith.decompiler.names import Namespace, variable
from opsmith.decompiler.packages import Packages
from opsmith.decompiler.statements import Statements
from opsmith.decompiler.values import quote, spell_list
from opsmith.generator.formatting import Progress
from opsmith.graphs.function_defs import FunctionOps
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.walking import ancestors, build_order, in_graph_order
from opsmith.protos.function_names import all_nodes
from opsmith.protos.messages import MetaGraphDef, TensorInfo
from opsmith.protos.op_kinds import SHAPES_ATTR
from opsmith.protos.parsing import copy_of
from opsmith.protos.tensor_names import parse_input
from opsmith.state.file_savers import Source

_MEMBERS_OF_TUPLES = ("count", "index")


@dataclass(frozen=True)
class Weights:
    """Where a model keeps the values that are not in its graph."""

    folder: str
    """The model's folder, as seen from the module's."""
    checkpoint: str
    sources: Mapping[str, Sequence[Source]]
    """The checkpoint's entries, by the name of the variable or table that they fill."""
    assets: Mapping[str, str]
    """The files, by the name of the op that gives each one's path."""


def decompile_signature(
    network: MetaGraphDef,
    weights: Weights,
    packages: Packages,
    progress: Progress = lambda done, total: None,
) -> Decompiled:
    ((name, signature),) = network.signature_def.items()
    graph_def = copy_of(network.graph_def)
    for _, node in all_nodes(graph_def):  # A caller's operands may have other shapes.
        node.attr.pop(SHAPES_ATTR, None)
    graph = reading.load_graph(graph_def, packages.registry)
    writer = Writer(graph, packages, reserved=["MODEL", "Outputs"])
    function, imports = writer.module.namespace.claim(variable(name)), writer.imports
    functions = [writer.function(each) for each in graph.library.definitions.values()]

    keys = {graph.output(x.name).op: key for key, x in sorted(signature.inputs.items())}
    ends = {key: _end(graph, x) for key, x in sorted(signature.outputs.items())}
    results = [x for x in ends.values() if isinstance(x, Output)]
    restored = [op for op in graph.ops if op.name in weights.sources]
    ops = _in_order(graph, restored, keys)
    statements = Statements(
        FunctionOps(ops, [op.outputs[0] for op in keys], results),
        writer.module,
        argument_names=keys,
        paths={
            graph.operation(op): f"MODEL / {quote(path)}"
            for op, path in weights.assets.items()
        },
    )
    lines = statements.lines
    if restored:
        entries = spell_list(
            _entry(statements.tensor(op.outputs[0]), weights.sources[op.name])
            for op in restored
        )
        call = f"(scope, MODEL / {quote(weights.checkpoint)}, {entries})"
        after = max(statements.line_of[op] for op in restored) + 1
        gap = [""] * bool(lines[after : after + 1] != [""])
        lines[after:after] = [imports["load_weights"] + call, *gap]
    own_scope = f"scope.with_name_as_sub_scope({quote(_scope_name(name))})"
    lines[:0] = writer.opening(graph_def, own_scope)

    members, fields, values = Namespace(_MEMBERS_OF_TUPLES), {}, []
    for key, x in ends.items():
        member = members.claim(variable(key))
        if isinstance(x, Output):
            fields[member] = writer.annotation(x.dtype)
            values.append(f"{member}={statements.tensor(x)}")
        else:
            fields[member] = imports["Operation"]
            values.append(f"{member}={statements.operation(x)}")
    lines.append(f"return Outputs({', '.join(values)})")
    parameters = ["scope: Scope"] + [
        f"{statements.variables[op]}: {writer.annotation(op.outputs[0].dtype)}"
        for op in keys
    ]
    has_files = bool(restored or weights.assets)
    imports.add("NamedTuple", *["Path"] * has_files)
    return writer.finish(
        "decompiled_signature.py",
        functions,
        progress,
        name=function,
        parameters=parameters,
        fields=fields,
        lines=lines,
        folder=quote(weights.folder) if has_files else "",
    )


def _end(graph: OpGraph, info: TensorInfo) -> Output[Any] | Operation:
    op = graph.operation(parse_input(info.name).source)
    return graph.output(info.name) if op.outputs else op


def _in_order(
    graph: OpGraph, restored: list[Operation], inputs: Mapping[Operation, str]
) -> list[Operation]:
    """The restored ops come first, since init ops run in the order of their building.

    All that the init ops need becomes one too, so that it is built outside any function
    that is being traced.
    """
    setup = ancestors([*restored, *in_graph_order(graph.init_ops)], inputs)
    for op in setup:
        if not op.is_init:
            graph.mark_init(op)
    reading.graph_body(graph)
    return build_order([*restored, *in_graph_order(setup), *graph.ops], inputs)


def _entry(handle: str, sources: Sequence[Source]) -> str:
    spelt = [
        f"({quote(key)}, {quote(part)})" if part else quote(key)
        for key, part in sources
    ]
    return f"({', '.join([handle, *spelt])})"


def _scope_name(signature: str) -> str:
    return variable(signature).rstrip("_")
