"""Takes in a FunctionDef from elsewhere, and finds out what its signature leaves unsaid."""

from collections.abc import Iterable, Mapping

from google.protobuf.message import Message

from opsmith.core.environment import Environment
from opsmith.core.forms import OpForm
from opsmith.core.registry import bundled_registry
from opsmith.core.scope import Scope
from opsmith.datasets.elements import spec_of
from opsmith.datasets.specs import Specs, TensorSpec
from opsmith.errors import OpsmithError, OpsmithTypeError
from opsmith.functions.body import FunctionBody, tracing
from opsmith.functions.definitions import Definition, link
from opsmith.functions.inlining import inline
from opsmith.functions.signatures import flat_dtypes
from opsmith.functions.tracing import check_results
from opsmith.functions.validation import check_function_def
from opsmith.protos.function_names import names_used
from opsmith.protos.messages import FunctionDef, FunctionDefLibrary, OpDef
from opsmith.protos.op_kinds import SHAPES_ATTR
from opsmith.protos.parsing import as_message, copy_of
from opsmith.values.dtypes import Resource, dtype_of_number
from opsmith.values.shapes import shape_from_proto

Library = Message | bytes | Mapping[str, FunctionDef] | Iterable[Message | bytes]


def import_definition(function_def: Message | bytes, library: Library) -> Definition:
    proto = copy_of(as_message(function_def, FunctionDef))
    functions = _by_name(library)
    definition = link(proto, functions)
    protos = {each.signature.name: each for each in definition.closure({})}
    registry = bundled_registry()

    def find_op(name: str) -> OpDef | None:
        return protos[name].signature if name in protos else registry.op_defs.get(name)

    for each in protos.values():
        check_function_def(each, find_op)
    return definition


def _by_name(library: Library) -> Mapping[str, FunctionDef]:
    if isinstance(library, Mapping):
        return library
    if isinstance(library, Message | bytes):
        library = as_message(library, FunctionDefLibrary).function
    if not isinstance(library, Iterable):
        raise OpsmithTypeError(f"expected a library of functions, not {library!r:.60}")
    functions = [as_message(each, FunctionDef) for each in library]
    return {each.signature.name: each for each in functions}


def outside_names(definition: Definition) -> set[str]:
    """The ops and functions that it needs and does not bring along."""
    protos = definition.closure({})
    used = {name for proto in protos for name in names_used(proto.node_def)}
    return used - {proto.signature.name for proto in protos}


def has_effects(definition: Definition, env: Environment) -> bool:
    """Writers other than TensorFlow's Python often leave `is_stateful` unset."""
    registry = env.registry
    return any(
        proto.signature.is_stateful
        or proto.control_ret
        or any(
            registry.knows(node.op) and registry[node.op].op_def.is_stateful
            for node in proto.node_def
        )
        for proto in definition.closure({})
    )


def argument_specs(proto: FunctionDef, form: OpForm) -> Specs:
    specs = []
    for index, arg in enumerate(form.schema.inputs):
        noted = proto.arg_attr.get(index)
        value = None if noted is None else noted.attr.get(SHAPES_ATTR)
        shapes = [] if value is None or arg.is_list else value.list.shape
        shape = shape_from_proto(shapes[0]) if len(shapes) == 1 else None
        for dtype in flat_dtypes(form, [arg]):
            specs.append(TensorSpec(dtype, shape))
        handles = proto.signature.input_arg[index].handle_data
        if len(handles) == 1 and arg.dtype is Resource and not arg.is_list:
            value_dtype = dtype_of_number(handles[0].dtype)
            specs[-1]._variable = TensorSpec(
                value_dtype, shape_from_proto(handles[0].shape)
            )
    return tuple(specs)


def result_specs(
    definition: Definition, form: OpForm, arguments: Specs, env: Environment
) -> Specs:
    """Infers shapes by building the function's nodes once, in a body of no further use."""
    body = FunctionBody("shapes", env)
    body._check_shapes = False
    try:
        stand_ins = [body.add_stand_in("argument", spec) for spec in arguments]
        attrs = dict(form.node.attr.items())
        with tracing(None):
            outputs = inline(Scope(body), definition, stand_ins, attrs).outputs
        specs = tuple(map(spec_of, outputs))
    except OpsmithError:
        # TensorFlow may take what we cannot build, such as an attr of a later release.
        return tuple(map(TensorSpec, form.output_dtypes))
    finally:
        body.close()
    check_results("its body", specs, form.output_dtypes)
    return specs
