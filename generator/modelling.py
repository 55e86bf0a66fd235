"""Builds the model of each op from its OpDef and its ApiDef."""

import keyword
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from opsmith.generator import naming
from opsmith.generator.checks import check_ops
from opsmith.generator.model import Alias, Arg, Attr, OpModel, PackageModel
from opsmith.generator.sources import Catalog, SourceOp
from opsmith.protos.attr_kinds import split_kind
from opsmith.protos.data_types import DATA_TYPES, REF_OFFSET
from opsmith.protos.messages import ApiDef, OpDef
from opsmith.protos.op_defs import parameter_attrs, successor_of
from opsmith.protos.op_rules import op_rules

_RAW_OPS_URL = "https://www.tensorflow.org/api_docs/python/tf/raw_ops/"
_DERIVABLE_ATTRS = ("output_types", "output_shapes")
_NO_API_DEF, _NO_ARG, _NO_ATTR = ApiDef(), ApiDef.Arg(), ApiDef.Attr()

_Entry = TypeVar("_Entry", ApiDef.Arg, ApiDef.Attr)


def build_model(catalog: Catalog, chosen: Sequence[SourceOp]) -> PackageModel:
    """Checks and models the chosen ops, which are some of the catalog's."""
    check_ops(chosen)
    known = {source.op_def.name for source in catalog.ops}
    derivable = op_rules()
    # `A_B` has the first claim on its name, before `A>B`.
    ordered = sorted(chosen, key=lambda source: ">" in source.op_def.name)
    names = [source.op_def.name for source in ordered]
    classes = naming.unique_names(
        [naming.identifier(name) for name in names], naming.RESERVED_CLASSES
    )
    methods = naming.unique_names(
        [naming.snake_case(name) for name in names], naming.RESERVED_METHODS
    )
    taken = {*classes, *methods, *naming.RESERVED_CLASSES, *naming.RESERVED_METHODS}
    ops, notes = [], []
    for source, class_name, method in zip(ordered, classes, methods, strict=True):
        op = _model_op(source, class_name, method, known, derivable)
        if class_name != naming.identifier(op.name):
            notes.append(f"{op.name}: its class is {class_name}, as the name is taken")
        if op.method_name is not None and source.api_def is not None:
            op, refused = _with_aliases(op, source.api_def, taken)
            notes += [
                f"{op.name}: no alias {name}, as the name is taken" for name in refused
            ]
        ops.append(op)
    return PackageModel(tuple(sorted(ops, key=lambda op: op.name)), tuple(notes))


def _model_op(
    source: SourceOp,
    class_name: str,
    method_name: str,
    known: Container[str],
    derivable: Container[str],
) -> OpModel:
    op_def, api_def = source.op_def, source.api_def or _NO_API_DEF
    in_entries, attr_entries = _by_name(api_def.in_arg), _by_name(api_def.attr)
    parameter_names = _parameter_names(op_def, api_def, class_name)
    attrs = {
        attr.name: _model_attr(
            attr,
            attr_entries.get(attr.name, _NO_ATTR),
            parameter_names.get(attr.name, ""),
            op_def.name in derivable,
        )
        for attr in op_def.attr
    }
    inputs = {
        arg.name: _model_arg(
            arg, in_entries.get(arg.name, _NO_ARG), parameter_names[arg.name], attrs
        )
        for arg in op_def.input_arg
    }
    parameters = [attr for attr in attrs.values() if attr.python_name]
    without_default = [attr for attr in parameters if attr.default is None]
    positional: tuple[Arg | Attr, ...] = (
        *(inputs[name] for name in api_def.arg_order or inputs),
        *sorted(without_default, key=lambda attr: attr.is_derivable),
    )
    optional = tuple(attr for attr in parameters if attr.default is not None)
    outputs = _model_outputs(op_def, api_def, class_name, attrs)
    return OpModel(
        name=op_def.name,
        class_name=class_name,
        method_name=None if api_def.visibility == ApiDef.HIDDEN else method_name,
        function_name=method_name,
        aliases=(),
        module=naming.module_name(_endpoint_group(api_def) or source.group),
        inputs=tuple(inputs.values()),
        attrs=tuple(attrs.values()),
        outputs=outputs,
        positional=positional,
        keyword=optional,
        members=_members((*positional, *optional), outputs, class_name),
        is_stateful=op_def.is_stateful,
        deprecation=_deprecation(op_def, api_def, known),
        summary=api_def.summary or op_def.summary,
        description=api_def.description or op_def.description,
        example=source.example,
        url=_RAW_OPS_URL + op_def.name if source.in_raw_ops else None,
    )


def _by_name(entries: Iterable[_Entry]) -> dict[str, _Entry]:
    return {entry.name: entry for entry in entries}


def _parameter_names(op_def: OpDef, api_def: ApiDef, class_name: str) -> dict[str, str]:
    """For each input, and each attr that the inputs do not determine."""
    given = parameter_attrs(op_def)
    names = [arg.name for arg in op_def.input_arg]
    names += [attr.name for attr in op_def.attr if attr.name in given]
    renamed = {entry.name: entry.rename_to for entry in api_def.in_arg}
    renamed |= {entry.name: entry.rename_to for entry in api_def.attr}
    python_names = naming.unique_names(
        [renamed.get(name) or name for name in names],
        naming.RESERVED_PARAMETERS | {class_name},
    )
    return dict(zip(names, python_names, strict=True))


def _model_attr(
    attr: OpDef.AttrDef, entry: ApiDef.Attr, python_name: str, op_is_derivable: bool
) -> Attr:
    kind, is_list = split_kind(attr.type)
    default = attr.default_value if attr.HasField("default_value") else None
    is_changed = entry.HasField("default_value") and entry.default_value != default
    # A dtype from a later release has no class here, so no caller can name it.
    dtypes = DATA_TYPES.keys() & attr.allowed_values.list.type
    return Attr(
        name=attr.name,
        python_name=python_name,
        kind=kind,
        is_list=is_list,
        allowed_dtypes=tuple(sorted(dtypes)),
        allowed_strings=tuple(dict.fromkeys(attr.allowed_values.list.s)),
        minimum=attr.minimum if attr.has_minimum else None,
        default=entry.default_value if is_changed and python_name else default,
        own_default=default,
        default_is_changed=is_changed and bool(python_name),
        is_derivable=op_is_derivable
        and attr.name in _DERIVABLE_ATTRS
        and default is None
        and not is_changed,
        doc=entry.description or attr.description,
    )


def _model_arg(
    arg: OpDef.ArgDef, entry: ApiDef.Arg, python_name: str, attrs: dict[str, Attr]
) -> Arg:
    return Arg(
        name=arg.name,
        python_name=python_name,
        dtype=arg.type % REF_OFFSET or None,
        type_attr=attrs.get(arg.type_attr or arg.type_list_attr),
        count_attr=attrs.get(arg.number_attr),
        is_ref=arg.is_ref or arg.type > REF_OFFSET,
        doc=entry.description or arg.description,
    )


def _model_outputs(
    op_def: OpDef, api_def: ApiDef, class_name: str, attrs: dict[str, Attr]
) -> tuple[Arg, ...]:
    entries = _by_name(api_def.out_arg)
    outputs = []
    for arg in op_def.output_arg:
        entry = entries.get(arg.name, _NO_ARG)
        outputs.append(_model_arg(arg, entry, entry.rename_to or arg.name, attrs))
    names = naming.unique_names(
        [output.python_name for output in outputs], _reserved(outputs, class_name)
    )
    return tuple(
        replace(output, python_name=name)
        for output, name in zip(outputs, names, strict=True)
    )


def _reserved(outputs: Sequence[Arg], class_name: str) -> frozenset[str]:
    """The names that a class with these outputs has from its base."""
    is_operand = len(outputs) == 1 and not outputs[0].is_list
    names = naming.RESERVED_OPERAND_OUTPUTS if is_operand else naming.RESERVED_OUTPUTS
    return names | {class_name}


def _members(
    parameters: Sequence[Arg | Attr], outputs: Sequence[Arg], class_name: str
) -> tuple[tuple[str, Arg | Attr], ...]:
    taken = {*_reserved(outputs, class_name), *(x.python_name for x in outputs)}
    if len(outputs) > 1 or any(output.is_list for output in outputs):
        taken |= naming.TUPLE_METHODS
    names = naming.unique_names([each.python_name for each in parameters], taken)
    return tuple(zip(names, parameters, strict=True))


def _deprecation(op_def: OpDef, api_def: ApiDef, known: Container[str]) -> str | None:
    if op_def.HasField("deprecation"):
        successor = successor_of(op_def, known)
        advice = f"; use {successor}" if successor else ""
        return f"Removed in GraphDef version {op_def.deprecation.version}{advice}."
    if api_def.deprecation_message or api_def.deprecation_version:
        since = f"Deprecated since TensorFlow {api_def.deprecation_version}."
        return api_def.deprecation_message.strip() or since
    return None


def _endpoint_group(api_def: ApiDef) -> str:
    """`linalg` for an op whose first current endpoint is `linalg.MatMul`."""
    endpoints = sorted(api_def.endpoint, key=_is_deprecated)
    return endpoints[0].name.rpartition(".")[0] if endpoints else ""


def _is_deprecated(endpoint: ApiDef.Endpoint) -> bool:
    return endpoint.deprecated or endpoint.deprecation_version > 0


def _with_aliases(
    op: OpModel, api_def: ApiDef, taken: set[str]
) -> tuple[OpModel, list[str]]:
    """Adds an alias for each endpoint, claiming its names in `taken`.

    Also gives the names that something else has.
    """
    own = {op.class_name, op.method_name}
    aliases, refused = [], []

    def claim(name: str) -> str | None:
        name += "_" * (keyword.iskeyword(name) or name in naming.RESERVED_METHODS)
        if name in own:
            return None
        own.add(name)
        if name in taken:
            refused.append(name)
            return None
        taken.add(name)
        return name

    for endpoint in sorted(api_def.endpoint, key=_is_deprecated):
        name = naming.identifier(endpoint.name.rpartition(".")[2])
        class_name = claim(name) if name[0].isupper() else None
        method_name = claim(naming.snake_case(name))
        if class_name or method_name:
            aliases.append(Alias(class_name, method_name, _is_deprecated(endpoint)))
    return replace(op, aliases=tuple(aliases)), refused
