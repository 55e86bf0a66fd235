"""Rewrites TensorFlow's errors to name the user's line, the op and the cause."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from opsmith.core.operation import Operation, form_of, label_of, location_of
from opsmith.engine.kernels import kernel_devices, kernel_dtypes
from opsmith.engine.library import release
from opsmith.errors import EngineError, InvalidArgumentError, ShapeError
from opsmith.graphs.library import Library
from opsmith.locations import op_label, origin_of
from opsmith.protos.data_types import DATA_TYPES
from opsmith.protos.messages import POOL
from opsmith.protos.op_kinds import UNSET

PRIVATE_PREFIX = ".opsmith"
"""Nodes that only TensorFlow's copy of a graph has are named `.opsmith/7/...`."""

_MAX_LINES = 6
_MAX_LINE_LENGTH = 600

_PRIVATE = re.compile(rf"{re.escape(PRIVATE_PREFIX)}/\d+/(copy/)?")
_ONE_OF_MANY = re.compile(
    r"\(\d+\) ([A-Z_]+): (.*?)\n *(?=\(\d+\) |\d+ successful)", re.S
)
# Lines that trace an error outwards, from the node that failed to the graph's own.
_TRAIL = re.compile(
    r"\n\t \[\[(?:\{\{function_node [^}]*\}\})?(?:\{\{node )?([^\s{}\]]+)(?:\}\})?\]\]"
)
_PRIVATE_TRAIL = re.compile(rf"\n\t \[\[{re.escape(PRIVATE_PREFIX)}/\d+/ended/\S*")
_MENTION = re.compile(r"\{\{node ([^}]+)\}\}|\bNode '([^']+)'|\bof node (\S+) was")
_NO_KERNEL = re.compile(
    r"No OpKernel was registered to support Op '(\S+)'.*"
    r"|Could not find device for node: \S+ \S+ = (\S+?)\[.*"
    r"|No registered '(\S+)' OpKernel for '?CPU.*(?:\n.*Requested Attributes.*)?"
)
_NO_OP = re.compile(r"Op type not registered '([^']+)'")
_NO_VARIABLE = re.compile(
    r"Could not find variable (\S+?)\. This could mean"
    r"|Resource [^/\s]+/(\S+)/N10tensorflow3VarE does not exist"
    rf"|Could not find resource: [^/\s]+/({UNSET}\S+)\)"
)
_NO_VARIABLE_TO_APPLY = "Invalid variable reference."
_REWRITES = [
    (re.compile(pattern, re.S), replacement)
    for pattern, replacement in [
        (r"^Converting GraphDef to Graph has failed.*?: '(.*)' The binary .*", r"\1"),
        (r"\{\{function_node [^}]*\}\} ?", ""),
        (r" for '\{\{node [^}]+\}\} = .*' with input shapes: ", "; input shapes: "),
        (r"\s*; NodeDef: .*", ""),
        (r"\s*(Stack trace for op definition|=== Source Location Trace).*", ""),
        (r"\s*(Colocation Debug Info|Additional GRPC error|Op: \w+\nNode attrs).*", ""),
        (r"\s*(Registered kernels|All kernels registered for op \S+):.*", ""),
        (r"^Cannot assign a device for operation \S+: (\{\{node [^}]+\}\})", "it"),
        (r"^(You must feed a value) for placeholder tensor '[^']*'", r"\1"),
        (
            r"^(Input \d+) of node \S+ was passed \S+ from _arg_.*_ref\.",
            r"\1 must be a reference, and so cannot be fed",
        ),
        (r"\{\{\w+ ([^}]+)\}\}", r"'\1'"),
    ]
]


class _InnerNode(NamedTuple):
    """The node of a function that failed."""

    function: str
    label: str
    origin: str


def explain(
    error: EngineError, ops: Sequence[Operation], library: Library
) -> EngineError:
    """`ops` are those that TensorFlow was working on."""
    text = _first_error(str(error))
    names = _TRAIL.findall(text) or ["".join(m) for m in _MENTION.findall(text)[:1]]
    op, inner = _blame(text, names, ops, library)
    message = _cause(_TRAIL.sub("", text))
    if message == _NO_VARIABLE_TO_APPLY and op is not None and inner is None:
        handle = op.inputs[0].op
        if handle.type == "VarHandleOp":
            message = _missing_value(form_of(handle).attr("shared_name").s.decode())
    if op is not None and inner is not None:
        caller = f"in function {inner.function!r}, called at {label_of(op)}"
        message = f"{inner.label}: {message}{inner.origin}\n  {caller}"
    elif op is not None:
        message = f"{label_of(op)}: {message}"
    if op is not None:
        message += origin_of(location_of(op))
    is_shape = type(error) is InvalidArgumentError and "' with input shapes: " in text
    return (ShapeError if is_shape else type(error))(message)


def lacks_a_feed(error: EngineError) -> bool:
    return "You must feed a value for placeholder" in str(error)


def missing_feeds(placeholders: Sequence[Operation]) -> EngineError:
    """TensorFlow names only the first one that it meets."""
    lines = [f"You must feed a value for each of {len(placeholders)} placeholders:"]
    for op in placeholders:
        (x,) = op.outputs
        shape = "" if x.shape.rank is None else f" and shape {x.shape}"
        lines.append(f"  {label_of(op)} with dtype {x.dtype.name}{shape}")
    return InvalidArgumentError("\n".join(lines))


def _first_error(text: str) -> str:
    """Of several errors, the first that is more than the result of another."""
    errors = _ONE_OF_MANY.findall(text) if "root error(s) found" in text else []
    errors.sort(key=lambda error: error[0] == "CANCELLED")
    return _PRIVATE.sub("", _PRIVATE_TRAIL.sub("", errors[0][1] if errors else text))


def _blame(
    text: str, names: list[str], ops: Sequence[Operation], library: Library
) -> tuple[Operation | None, _InnerNode | None]:
    """The op that failed and, if it calls a function, the node in that which did."""
    by_name = {op.name: op for op in ops}
    # An inlined node is named after its caller, as `call/inner`.
    for name in reversed(names):
        outer = name
        while outer and outer not in by_name:
            outer = outer.rpartition("/")[0]
        if outer and _could_be(by_name[outer], name, text):
            op = by_name[outer]
            if names == [outer]:
                return op, None
            inner = _find_inner(op, names[0], library)
            if inner is not None or name == names[0]:
                return op, inner
            if not re.search(r"/_\d+$", name):  # `op/_3` only moves between devices.
                return op, None
    unknown = _NO_OP.search(text)
    for op in ops:
        if names and (inner := _find_inner(op, names[0], library)):
            return op, inner
        if unknown and unknown[1] == op.type:
            return op, None
    return (ops[0] if len(ops) == 1 else None), None


def _could_be(op: Operation, name: str, text: str) -> bool:
    """A node in a function may have the name of an op outside it."""
    stated = re.search(rf"\{{\{{node {re.escape(name)}\}}\}} = (\w+)\[", text)
    return name != op.name or stated is None or stated[1] == op.type


def _find_inner(op: Operation, path: str, library: Library) -> _InnerNode | None:
    matches = [
        (function.signature.name, node)
        for function in library.called_by_forms([form_of(op)])
        for node in function.node_def
        if path == node.name or path.endswith(f"/{node.name}")
    ]
    if not matches:
        return None
    longest = max(len(node.name) for _, node in matches)
    labels, origin = {}, ""
    for function, node in matches:
        if len(node.name) == longest:
            definition = library.find(function)
            location = definition.locations.get(node.name) if definition else None
            labels[function] = op_label(location, node.op, node.name)
            origin = origin or origin_of(location)
    # TensorFlow does not always say which of an op's functions failed.
    either = " or ".join(dict.fromkeys(labels.values()))
    return _InnerNode(next(iter(labels)), either, origin)


def _cause(text: str) -> str:
    if found := _NO_KERNEL.search(text):
        return _missing_kernel("".join(found.groups("")), found[0])
    if found := _NO_OP.search(text):
        return (
            f"TensorFlow {release()} has no op or function {found[1]!r}; if it is a "
            "custom op, call load_op_library"
        )
    if found := _NO_VARIABLE.search(text):
        return _missing_value("".join(found.groups("")))
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    return "\n  ".join(line[:_MAX_LINE_LENGTH] for line in lines[:_MAX_LINES])


def _missing_value(name: str) -> str:
    cure = "`session.assign({variable: array})` or `session.restore(prefix)`"
    if name.startswith(UNSET):
        name = name.split(":")[1]
        cure = "`variable.assign(scope, array)` or `eager.restore(prefix, variables)`"
    return (
        f"the variable {name!r} has no value; initialise or restore it first, as with "
        f"{cure}"
    )


def _missing_kernel(op_type: str, text: str) -> str:
    devices = kernel_devices(op_type)
    if "CPU" not in devices:
        others = f", only for {' and '.join(devices)}" if devices else ""
        return f"TensorFlow {release()} has no CPU kernel for {op_type}{others}"
    numbers = POOL.FindEnumTypeByName("tensorflow.DataType").values_by_name
    given = {
        attr: DATA_TYPES[numbers[name].number][0]
        for attr, name in re.findall(r"(\w+)=(DT_\w+)", text)
        if name in numbers and numbers[name].number in DATA_TYPES
    }
    offered = kernel_dtypes(op_type)
    # If each dtype has a kernel, it is their combination that has none.
    wrong = [a for a in offered if a in given and given[a] not in offered[a]]
    wrong = wrong or list(offered) * (len(offered) > 1)
    if not wrong:
        return "no kernel takes these attrs"
    asked = ", ".join(f"{attr}={given.get(attr, '?')}" for attr in wrong)
    listed = "; ".join(f"{attr} in {', '.join(offered[attr])}" for attr in wrong)
    return f"there is no kernel for {asked}; there are kernels for {listed}"
