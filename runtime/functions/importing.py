"""Takes in a FunctionDef from elsewhere, and finds out what its signature leaves unsaid."""

from collections import ChainMap
from collections.abc import Iterable, Mapping
from typing import cast

from google.protobuf.message import Message

from opsmith.core.forms import OpForm
from opsmith.core.registry import Registry, bundled_registry
from opsmith.datasets.elements import spec_of
from opsmith.datasets.specs import Specs, TensorSpec
from opsmith.errors import OpsmithError
from opsmith.functions.body import FunctionBody
from opsmith.functions.inlining import fill_body
from opsmith.functions.tracing import check_results
from opsmith.functions.validation import check_function_def
from opsmith.graphs.backend import Backend
from opsmith.graphs.library import Definition, link
from opsmith.graphs.walking import walk
from opsmith.protos.function_names import names_used
from opsmith.protos.messages import FunctionDef, FunctionDefLibrary
from opsmith.protos.parsing import as_message, copy_of
from opsmith.wording import expect

FunctionDefs = Message | bytes | Mapping[str, FunctionDef] | Iterable[Message | bytes]


def import_definition(
    function_def: Message | bytes, library: FunctionDefs
) -> Definition:
    root = as_message(function_def, FunctionDef)
    given = cast(dict[str, FunctionDef], _by_name(library))
    available = ChainMap({root.signature.name: root}, given)
    protos: dict[str, FunctionDef] = {}

    def callees(name: str) -> list[str]:
        protos[name] = copy_of(as_message(available[name], FunctionDef))
        return [each for each in names_used(protos[name].node_def) if each in available]

    names = walk([root.signature.name], callees)
    signatures = {name: proto.signature for name, proto in protos.items()}
    for name in names:
        check_function_def(
            protos[name], ChainMap(signatures, bundled_registry().op_defs)
        )
    return link(protos.values())[root.signature.name]


def _by_name(library: FunctionDefs) -> Mapping[str, FunctionDef]:
    if isinstance(library, Mapping):
        return library
    if isinstance(library, Message | bytes):
        library = as_message(library, FunctionDefLibrary).function
    expect(library, Iterable, "expected a library of functions")
    functions = [as_message(each, FunctionDef) for each in library]
    return {each.signature.name: each for each in functions}


def outside_names(definition: Definition) -> set[str]:
    """The ops and functions that it needs and does not bring along."""
    closure = definition.closure()
    used = {name for each in closure for name in names_used(each.proto.node_def)}
    return used - {each.name for each in closure}


def has_effects(definition: Definition, registry: Registry) -> bool:
    """Writers other than TensorFlow's Python often leave `is_stateful` unset."""
    return any(
        proto.signature.is_stateful
        or proto.control_ret
        or any(
            registry.knows(node.op) and registry[node.op].op_def.is_stateful
            for node in proto.node_def
        )
        for proto in (each.proto for each in definition.closure())
    )


def result_specs(definition: Definition, form: OpForm, backend: Backend) -> Specs:
    """Infers shapes by building the function's nodes once, in a body of no further use."""
    body = FunctionBody("shapes", backend)
    body.checks_shapes = False
    try:
        specs = tuple(map(spec_of, fill_body(body, definition, form)[1].outputs))
    except OpsmithError:
        # TensorFlow may take what we cannot build, such as an attr of a later release.
        return tuple(map(TensorSpec, form.output_dtypes))
    finally:
        body.close()
    check_results("its body", specs, form.output_dtypes)
    return specs
