"""Works out what the templates of the TensorFlow target place, and renders them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from opsmith.generator import docstrings, tf_annotations
from opsmith.generator.attr_values import spell_default, spell_string
from opsmith.generator.imports import Imports
from opsmith.generator.model import Arg, Attr, OpModel, PackageModel
from opsmith.generator.naming import TUPLE_METHODS, identifier
from opsmith.generator.render import describe_release, lint_waivers, render_template
from opsmith.generator.tf_annotations import TensorFlowImports
from opsmith.protos.data_types import DATA_TYPES

_Parameter = TypeVar("_Parameter", bound=Arg | Attr)


@dataclass(frozen=True)
class _Field:
    name: str
    annotation: str
    doc: str
    hides_tuple_method: bool


@dataclass(frozen=True)
class _Op:
    call: str
    """The name of TensorFlow's function in the module."""
    binding: str
    result: str
    result_doc: str
    fields: list[_Field]
    """Those of the named tuple, if the op has several outputs."""
    decorators: dict[str, list[str]]
    """Those of each function: the op's own, and one for each alias."""
    parameters: list[str]
    doc: str
    value: str


def render_package(
    model: PackageModel, release: str | None, libraries: Mapping[str, Sequence[str]]
) -> dict[str, str]:
    """The text of each Python file, by name, before black has seen it."""
    taken = {name for op in model.ops for name in _public_names(op)}
    modules: dict[str, list[OpModel]] = {}
    for op in sorted(model.ops, key=lambda op: op.module):
        # Importing a module would hide the function of its name.
        modules.setdefault(Imports(taken).own(op.module), []).append(op)
    exports = Imports()
    for module, ops in modules.items():
        for name in (name for op in ops for name in _public_names(op)):
            exports.export(f".{module}", name)
    doc = docstrings.quote(
        f"The ops of {describe_release(release)}, as functions on `tf.Tensor`s."
    )
    chosen = {op.name for op in model.ops}
    used = {
        spell_string(path): [repr(identifier(n)) for n in names if n in chosen]
        for path, names in libraries.items()
        if not chosen.isdisjoint(names)
    }
    return {
        "__init__.py": render_template(
            "tf_init.py",
            doc=doc,
            modules={
                module: [name for op in ops for name in _public_names(op)]
                for module, ops in modules.items()
            },
            hidden=[
                n for op in model.ops if not op.method_name for n in _public_names(op)
            ],
        ),
        "__init__.pyi": render_template(
            "tf_init.pyi", doc=doc, imports=exports.sections()
        ),
        "_support.py": render_template("tf_support.py"),
        "_binding.py": render_template("tf_binding.py", libraries=used),
        **{f"{name}.py": _render_module(name, ops) for name, ops in modules.items()},
    }


def _functions(op: OpModel) -> dict[str, str | None]:
    """The names of the op's functions, each with its deprecation."""
    functions = {op.function_name: op.deprecation}
    for alias in op.aliases:
        if alias.method_name:
            advice = f"Use {op.function_name}." if alias.is_deprecated else None
            functions[alias.method_name] = op.deprecation or advice
    return functions


def _public_names(op: OpModel) -> list[str]:
    return [*_functions(op), *[op.class_name] * (len(op.outputs) > 1)]


def _render_module(name: str, ops: Sequence[OpModel]) -> str:
    imports = TensorFlowImports(
        {each for op in ops for each in _public_names(op)}
        | {output.python_name for op in ops for output in op.outputs}
        | {"decode_attr"} & {a.python_name for op in ops for a in _parameters(op)}
    )
    rendered = [_op(op, imports) for op in ops]
    has_tuples = any(op.fields for op in rendered)
    group = name.strip("_").removesuffix("_ops")
    return render_template(
        "tf_module.py",
        doc=docstrings.quote(f"The {group} group of ops."),
        waivers=lint_waivers(ops),
        ops=rendered,
        callable=imports["Callable"],
        named_tuple=imports["NamedTuple"] if has_tuples else None,
        imports=imports.sections(),
    )


def _parameters(op: OpModel) -> tuple[Arg | Attr, ...]:
    return *op.positional, *op.keyword


def _op(op: OpModel, imports: TensorFlowImports) -> _Op:
    # TensorFlow's functions take the inputs, the attrs for which the OpDef has no
    # default, and then the others. Some of their names differ, so we go by position.
    attrs = [attr for attr in op.attrs if attr.python_name]
    required: list[Arg | Attr] = [*op.inputs]
    required += (attr for attr in attrs if attr.own_default is None)
    optional = [attr for attr in attrs if attr.own_default is not None]
    names = tuple(each.name for each in required)
    defaults = ", ".join(
        f"{attr.name!r}: "
        f"{spell_default(replace(attr, default=attr.own_default), imports)}"
        for attr in optional
    )
    call = f"_call_{op.function_name}"
    arguments = [_argument(each, imports) for each in (*required, *optional)]
    value = f"{call}({', '.join([*arguments, 'name'])})"
    has_tuple = len(op.outputs) > 1
    bind = imports.take("._binding", "bind")
    return _Op(
        call=call,
        binding=f"{bind}({identifier(op.name)!r}, {names!r}, {{{defaults}}})",
        result=tf_annotations.result(op, imports),
        result_doc=docstrings.quote(f"The outputs of `{op.function_name}`."),
        fields=[_field(op, each, imports) for each in op.outputs if has_tuple],
        decorators={
            name: _decorators(deprecation, imports)
            for name, deprecation in _functions(op).items()
        },
        parameters=tf_annotations.parameters(op, imports),
        doc=docstrings.quote(docstrings.function_doc(_as_documented(op)), 4),
        value=f"{op.class_name}._make({value})" if has_tuple else value,
    )


def _field(op: OpModel, output: Arg, imports: TensorFlowImports) -> _Field:
    return _Field(
        output.python_name,
        tf_annotations.output(output, imports),
        docstrings.quote(docstrings.output_doc(op, output), 4),
        output.python_name in TUPLE_METHODS,
    )


def _decorators(deprecation: str | None, imports: Imports) -> list[str]:
    decorators = [imports["without_autograph"]]
    if deprecation:
        decorators.append(f"{imports['deprecated']}({spell_string(deprecation)})")
    return decorators


def _argument(parameter: Arg | Attr, imports: TensorFlowImports) -> str:
    name = parameter.python_name
    if isinstance(parameter, Arg) or not parameter.default_is_changed:
        return name
    if parameter.default is None or spell_default(parameter, imports):
        return name
    encoded = parameter.default.SerializeToString(deterministic=True)
    decoded = f"{imports['decode_attr']}({encoded!r}, {parameter.kind!r})"
    return f"{decoded} if {name} is None else {name}"


def _as_documented(op: OpModel) -> OpModel:
    """`tf.DType` does not say which are allowed, and TensorFlow derives no attr."""

    def plain(each: _Parameter) -> _Parameter:
        if not isinstance(each, Attr):
            return each
        dtypes = ", ".join(DATA_TYPES[number][0] for number in each.allowed_dtypes)
        doc = f"{each.doc} One of {dtypes}." if dtypes else each.doc
        return replace(each, doc=doc, is_derivable=False)

    return replace(
        op,
        positional=tuple(map(plain, op.positional)),
        keyword=tuple(map(plain, op.keyword)),
    )
