"""Works out every value that the templates place, and renders the Python files."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from opsmith.generator import docstrings
from opsmith.generator.annotations import Annotations, class_variables
from opsmith.generator.attr_values import spell_default, spell_dtype, spell_string
from opsmith.generator.imports import Imports
from opsmith.generator.model import Arg, Attr, OpModel, PackageModel
from opsmith.generator.naming import TUPLE_METHODS, identifier
from opsmith.generator.type_vars import TypeVariable, name_type_variables

PACKAGE_FORMAT = 2
"""Rises when generated code needs something new of `opsmith.core.bindings`."""

# Not resolved: in an editable install the package is a tree of links.
_TEMPLATES = Path(__file__).parents[1] / "templates"

# The names in the body of `create` that a parameter could hide.
_BODY_NAMES = {"REGISTRY", "builder", "decode_attr"}
_AMBIGUOUS_NAMES = {"l", "I", "O"}  # To ruff, that is.


@dataclass(frozen=True)
class _Method:
    name: str
    deprecation: str | None
    parameters: list[str]
    result: str
    doc: str


@dataclass(frozen=True)
class _Property:
    name: str
    annotation: str
    value: str
    doc: str


@dataclass(frozen=True)
class _Call:
    """One of the builder's methods, called always or on a condition."""

    text: str
    condition: str | None = None


@dataclass(frozen=True)
class _Class:
    name: str
    base: str
    doc: str
    has_slots: bool
    op_name: str
    node_name: str
    match_args: str
    members: list[str]
    create: _Method
    calls: list[_Call]
    properties: list[_Property]
    tuple_overrides: list[_Property]
    """Outputs that take the name of one of `tuple`'s methods."""


def render_package(model: PackageModel, release: str | None) -> dict[str, str]:
    """The text of each Python file, by name, before black has seen it."""
    type_vars = name_type_variables(model.ops)
    docs = {op.name: docstrings.quote(docstrings.create_doc(op), 8) for op in model.ops}
    modules: dict[str, list[OpModel]] = {}
    for op in sorted(model.ops, key=lambda op: op.module):
        modules.setdefault(op.module, []).append(op)
    source = describe_release(release)
    doc = docstrings.quote(f"The ops of {source}: a class for each, and `Ops`.")
    return {
        "__init__.py": _render_init(modules, doc),
        "__init__.pyi": _render_stub(model.ops, type_vars, docs, doc),
        "_type_vars.py": _render_type_vars(model.ops, type_vars),
        **{
            f"{name}.py": _render_module(name, ops, type_vars, docs)
            for name, ops in modules.items()
        },
    }


def describe_release(release: str | None) -> str:
    return " ".join(f"TensorFlow {release}".split()) if release else "a registry"


@functools.cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )


def render_template(template: str, **values: object) -> str:
    return _environment().get_template(f"{template}.jinja").render(values)


def _render_init(modules: Mapping[str, list[OpModel]], doc: str) -> str:
    aliases = [(a, op) for ops in modules.values() for op in ops for a in op.aliases]
    return render_template(
        "init.py",
        doc=doc,
        format=PACKAGE_FORMAT,
        modules={
            module: {op.class_name: repr(op.method_name) for op in ops}
            for module, ops in modules.items()
        },
        class_aliases={
            a.class_name: op.class_name for a, op in aliases if a.class_name
        },
        method_aliases={
            a.method_name: op.class_name for a, op in aliases if a.method_name
        },
    )


def _render_stub(
    ops: Sequence[OpModel],
    type_vars: Mapping[TypeVariable, str],
    docs: Mapping[str, str],
    doc: str,
) -> str:
    aliases = [(alias, op) for op in ops for alias in op.aliases]
    class_aliases = {a.class_name: op.class_name for a, op in aliases if a.class_name}
    method_ops = {op.method_name: (op, op.deprecation) for op in ops if op.method_name}
    for alias, op in aliases:
        if alias.method_name:
            advice = f"Use {op.method_name}." if alias.is_deprecated else None
            method_ops[alias.method_name] = op, op.deprecation or advice
    imports = Imports({*(op.class_name for op in ops), *class_aliases, *method_ops})
    for op in ops:
        imports.export(f".{op.module}", op.class_name)
    methods = [
        _method(
            name,
            deprecation,
            Annotations(op, type_vars, imports),
            docs[op.name],
            imports,
        )
        for name, (op, deprecation) in sorted(method_ops.items())
    ]
    return render_template(
        "init.pyi",
        doc=doc,
        waivers=lint_waivers(ops),
        base=imports["BaseOps"],
        methods=methods,
        class_aliases=class_aliases,
        imports=imports.sections(),
    )


def _render_type_vars(
    ops: Sequence[OpModel], type_vars: Mapping[TypeVariable, str]
) -> str:
    variables = {name: variable for variable, name in type_vars.items()}
    for op in ops:
        variables |= dict.fromkeys(
            class_variables(op).values(), TypeVariable("", (), 0)
        )
    imports = Imports()
    definitions = [
        {
            "name": name,
            "factory": imports["TypeVar"],
            "bound": " | ".join(spell_dtype(n, imports) for n in bound)
            or imports["DType"],
            "default": spell_dtype(default, imports) if default else imports["Any"],
        }
        for name, (_, bound, default) in sorted(variables.items())
    ]
    return render_template(
        "type_vars.py", variables=definitions, imports=imports.sections()
    )


def _render_module(
    name: str,
    ops: Sequence[OpModel],
    type_vars: Mapping[TypeVariable, str],
    docs: Mapping[str, str],
) -> str:
    imports = Imports(
        {op.class_name for op in ops}
        | {output.python_name for op in ops for output in op.outputs}
        | _member_names(ops)
        | _BODY_NAMES & _parameter_names(ops)
    )
    classes = [
        _class(op, Annotations(op, type_vars, imports), docs[op.name], imports)
        for op in ops
    ]
    has_properties = any(each.properties for each in classes)
    return render_template(
        "module.py",
        doc=docstrings.quote(f"The {name.removesuffix('_ops')} group of ops."),
        waivers=lint_waivers(ops),
        classes=classes,
        registry=imports.own("REGISTRY"),
        builder=imports.own("builder"),
        registry_beside=imports["registry_beside"],
        scope_type=imports["Scope"],
        staticmethod=imports["staticmethod"],
        property=imports["property"] if has_properties else None,
        imports=imports.sections(),
    )


def _parameter_names(ops: Sequence[OpModel]) -> set[str]:
    return {each.python_name for op in ops for each in (*op.positional, *op.keyword)}


def _member_names(ops: Sequence[OpModel]) -> set[str]:
    return {name for op in ops for name, _ in op.members}


def lint_waivers(ops: Sequence[OpModel]) -> list[str]:
    """The lint rules that names from the OpDefs break."""
    names: dict[str, Iterable[str | None]] = {
        "E741": _parameter_names(ops),
        "E742": {op.class_name for op in ops},
        "E743": {op.function_name for op in ops}
        | {output.python_name for op in ops for output in op.outputs},
    }
    return [rule for rule in names if not _AMBIGUOUS_NAMES.isdisjoint(names[rule])]


def _method(
    name: str,
    deprecation: str | None,
    annotations: Annotations,
    doc: str,
    imports: Imports,
) -> _Method:
    if deprecation:
        # With no category there is no wrapper: the builder does the refusing.
        arguments = f"{spell_string(deprecation)}, category=None"
        deprecation = f"{imports['deprecated']}({arguments})"
    return _Method(
        name, deprecation, annotations.parameters(), annotations.result(), doc
    )


def _class(op: OpModel, annotations: Annotations, doc: str, imports: Imports) -> _Class:
    is_tuple = len(op.outputs) > 1 or any(output.is_list for output in op.outputs)
    properties: list[_Property] = []
    tuple_overrides: list[_Property] = []
    for position, output in enumerate(op.outputs):
        overrides = is_tuple and output.python_name in TUPLE_METHODS
        if overrides:
            whole = len(op.outputs) == 1
            value = f"{imports['output_property']}({'' if whole else position})"
        elif len(op.outputs) > 1:
            value = f"self[{position}]"
        else:
            value = "self.op.outputs" if is_tuple else "self.op.outputs[0]"
        output_doc = docstrings.quote(
            docstrings.output_doc(op, output), 4 if overrides else 8
        )
        (tuple_overrides if overrides else properties).append(
            _Property(output.python_name, annotations.output(output), value, output_doc)
        )
    return _Class(
        name=op.class_name,
        base=annotations.base(),
        doc=docstrings.quote(docstrings.class_doc(op), 4),
        has_slots=not is_tuple,
        op_name=spell_string(op.name),
        node_name=spell_string(identifier(op.name)),
        match_args=repr(tuple(name for name, x in op.members if isinstance(x, Arg))),
        members=[f"{name}{annotations.member(each)}" for name, each in op.members],
        create=_method("create", op.deprecation, annotations, doc, imports),
        calls=[
            *(
                _Call(f"add_input{'_list' * arg.is_list}({arg.python_name})")
                for arg in op.inputs
            ),
            *(_set_attr(attr, imports) for attr in op.attrs if attr.python_name),
        ],
        properties=properties,
        tuple_overrides=tuple_overrides,
    )


def _set_attr(attr: Attr, imports: Imports) -> _Call:
    value = attr.python_name
    if attr.default and attr.default_is_changed and not spell_default(attr, imports):
        encoded = attr.default.SerializeToString(deterministic=True)
        value = f"{imports['decode_attr']}({encoded!r}) if {value} is None else {value}"
    call = f"set_attr({spell_string(attr.name)}, {value})"
    is_flag = attr.kind == "bool" and not attr.is_list
    if is_flag and attr.default and not attr.default_is_changed:
        # The builder fills in defaults for nothing; checking four of them costs a
        # quarter of a MatMul's time. Only for a bool is `is` an exact test.
        return _Call(call, f"{value} is not {attr.default.b}")
    return _Call(call)
