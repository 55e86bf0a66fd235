"""Names the tables, queues and other resources that have no `shared_name`.

TensorFlow keeps such a resource in its op's kernel, so a copy of the op starts empty.
Gradients and tapes run copies of ops, and only a name lets those find the same state.
"""

import hashlib
from collections.abc import Iterator

from opsmith.core.registry import bundled_registry
from opsmith.graphs.library import Definition, digest_of
from opsmith.graphs.traits import Trait
from opsmith.protos.function_names import functions_in
from opsmith.protos.messages import NameAttrList, NodeDef
from opsmith.protos.op_kinds import CALLS, REFERENCE_VARIABLES
from opsmith.protos.parsing import copy_of
from opsmith.values.dtypes import Resource

BRANCHES_AND_LOOPS = frozenset(
    prefix + kind for kind in ("If", "Case", "While") for prefix in ("", "Stateless")
)
CALLERS = BRANCHES_AND_LOOPS.union(CALLS)
"""The ops whose functions a gradient passes through."""

# To the ops whose types end like this, the empty name is a name like any other.
_ALWAYS_SHARED = ("HandleOp", "SummaryWriter")


def has_private_state(node: NodeDef) -> bool:
    registry = bundled_registry()
    if not registry.knows(node.op) or node.op.endswith(_ALWAYS_SHARED):
        return False
    schema, name = registry[node.op], node.attr.get("shared_name")
    return (
        "shared_name" in schema.attrs
        and (name is None or not (name.s or name.placeholder))
        and any(arg.is_ref or arg.dtype is Resource for arg in schema.outputs)
    )


def name_state(node: NodeDef, owner: str, path: str) -> None:
    """`path` is the node's full name, and `owner` keeps it apart from all others."""
    by_node = node.attr.get("use_node_name_sharing")
    goes_by_path = node.op in REFERENCE_VARIABLES or (by_node is not None and by_node.b)
    name = path if goes_by_path else f"private/{owner}/{path}"
    node.attr["shared_name"].s = name.encode()


_keeps_private_state = Trait(has_private_state)


def with_named_state(definition: Definition, prefix: str = "") -> Definition:
    """The function, or a copy in which each such resource has a name.

    TensorFlow inlines the calls inside a function, so each of those has resources of
    its own, and here gets a copy of its own. `prefix` does that for the function itself.
    """
    if not _keeps_private_state(definition):
        return definition
    originals = definition.closure()
    owner, known = digest_of(x.proto for x in originals), {x.name: x for x in originals}
    unfinished: list[tuple[Definition, str, frozenset[str]]] = []

    def copy_at(path: str, name: str, callers: frozenset[str]) -> str:
        original = known.get(name)
        if original is None or name in callers or not _keeps_private_state(original):
            return name
        proto = copy_of(original.proto)
        digest = hashlib.sha256(f"{owner}/{path}".encode()).hexdigest()[:16]
        proto.signature.name = f"{name}_{digest}"
        copy = Definition(proto, known, original.locations)
        known[copy.name] = copy
        unfinished.append((copy, path, callers | {name}))
        return copy.name

    root = known[copy_at(prefix, definition.name, frozenset())]
    while unfinished:
        copy, path, callers = unfinished.pop()
        for node in copy.proto.node_def:
            if has_private_state(node):
                name_state(node, owner, path + node.name)
            node.op = copy_at(f"{path}{node.name}/", node.op, callers)
            for step, function in _functions_run(node):
                function.name = copy_at(path + step, function.name, callers)
    return root


def _functions_run(node: NodeDef) -> Iterator[tuple[str, NameAttrList]]:
    """Each with its part of a path. A dataset's functions start anew with each pass."""
    if node.op in CALLERS:
        for number, function in enumerate(functions_in(node.attr)):
            yield f"{node.name}/{f'{number}/' if number else ''}", function
