"""Composes docstrings from an op's facts and prose, and quotes them safely."""

import functools
import re
import textwrap

from opsmith.generator.attr_values import spell_default, spell_string
from opsmith.generator.imports import Imports
from opsmith.generator.model import Arg, Attr, OpModel
from opsmith.protos.data_types import DATA_TYPES

_WIDTH = 80  # What black's 88 columns leave inside a method.

# Backslashes, quotes that could end the string, and characters that do not show
# or that reorder or break a line.
_UNSAFE = re.compile(
    r'\\|"(?=""|\Z)|[\x00-\x09\x0b-\x1f\x7f-\xa0\xad\u061c\u1680\u2000-\u200f'
    r"\u2028-\u202f\u205f-\u206f\u3000\ufeff]"
)

_KINDS = {
    "string": ("A string", "strings"),
    "int": ("An int", "ints"),
    "float": ("A float", "floats"),
    "bool": ("A bool", "bools"),
    "type": ("A dtype", "dtypes"),
    "shape": ("A shape", "shapes"),
    "tensor": ("A tensor's value", "tensors' values"),
    "func": ("A function", "functions"),
}


def quote(text: str, indent: int = 0) -> str:
    """A docstring literal that holds `text`, to stand `indent` columns in."""
    text = text.replace("\r\n", "\n").expandtabs(4).strip()
    first, *rest = _UNSAFE.sub(_escape, text).split("\n")
    if not rest:
        return f'"""{first}"""'
    lines = [first, *(" " * indent + line for line in (*rest, '"""'))]
    return '"""' + "\n".join(map(str.rstrip, lines))


def _escape(match: re.Match[str]) -> str:
    return '\\"' if match[0] == '"' else ascii(match[0])[1:-1]


def class_doc(op: OpModel) -> str:
    return op.summary.strip() or f"The op `{op.name}`."


def create_doc(op: OpModel) -> str:
    what = f"{'stateful ' * op.is_stateful}op `{op.name}`"
    typed = {arg.type_attr.name for arg in op.inputs if arg.type_attr}
    paragraphs = [
        op.summary.strip() or f"Builds the {what}.",
        op.description.strip("\n"),
        op.deprecation,
        _section("Args", [_parameter(p) for p in (*op.positional, *op.keyword)]),
        _section("Outputs", [_parameter(output) for output in op.outputs]),
        _section(
            "Dtypes",
            [
                _entry(attr.name, attr.doc, _inferred_dtypes(attr))
                for attr in op.attrs
                if attr.name in typed
            ],
        ),
        op.url,
    ]
    return "\n\n".join(filter(None, paragraphs))


def output_doc(output: Arg) -> str:
    return output.doc.strip() or _arg_facts(output)


def _section(title: str, entries: list[str]) -> str:
    return "\n".join([f"{title}:", *entries]) if entries else ""


def _parameter(member: Arg | Attr) -> str:
    facts = _arg_facts(member) if isinstance(member, Arg) else _attr_facts(member)
    return _entry(member.python_name, member.doc, facts)


@functools.lru_cache(maxsize=4096)
def _entry(name: str, prose: str, facts: str) -> str:
    head, indent = f"    {name}: {facts}", " " * 8
    if len(head) > _WIDTH:
        head = textwrap.fill(
            head,
            _WIDTH,
            subsequent_indent=indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
    # Prose keeps its own line breaks: it may hold lists, formulas and code.
    return f"{head}\n{textwrap.indent(prose.strip(), indent)}".rstrip()


def _arg_facts(arg: Arg) -> str:
    noun = "mutable tensor" if arg.is_ref else "tensor"
    if arg.type_attr is None:
        dtype = f"of {DATA_TYPES[arg.dtype or 0][0]}"
    else:
        word = "dtypes" if arg.type_attr.is_list else "dtype"
        dtype = f"of {word} `{_called(arg.type_attr)}`"
    if not arg.is_list:
        return f"A {noun} {dtype}."
    count = f"`{_called(arg.count_attr)}` " if arg.count_attr else ""
    length = arg.count_attr or arg.type_attr
    least = f", at least {length.minimum}" if length and length.minimum else ""
    return f"A list of {count}{noun}s {dtype}{least}."


def _called(attr: Attr) -> str:
    return attr.python_name or attr.name


def _attr_facts(attr: Attr) -> str:
    facts, plural = _KINDS[attr.kind]
    if attr.is_list:
        least = f"{attr.minimum} or more " if attr.minimum else ""
        facts = f"A list of {least}{plural}"
    elif attr.minimum is not None:
        facts += f", at least {attr.minimum}"
    if attr.allowed_dtypes:
        facts += f": {_dtype_names(attr)}"
    if attr.allowed_strings:
        facts += f": {', '.join(map(spell_string, attr.allowed_strings))}"
    if attr.is_derivable:
        return f"{facts}. If None, it follows from the inputs."
    if attr.default is None:
        return f"{facts}."
    default = spell_default(attr, Imports())
    if default is None:
        return f"{facts}. If None, the op's default."
    if default == "None":
        return f"{facts}. Default: None, for unknown rank."
    return f"{facts}. Default: {default}."


def _inferred_dtypes(attr: Attr) -> str:
    facts = f"{_dtype_names(attr) or 'any'}{', for each tensor' * attr.is_list}."
    if attr.default is not None and attr.default.type:
        facts += f" Literals are {DATA_TYPES[attr.default.type][0]} if they fit."
    return facts


def _dtype_names(attr: Attr) -> str:
    return _list_dtypes(attr.allowed_dtypes)


@functools.cache
def _list_dtypes(numbers: tuple[int, ...]) -> str:
    names = [DATA_TYPES[number][0] for number in numbers]
    names.sort(key=lambda name: (name.rstrip("0123456789"), len(name), name))
    return ", ".join(names)
