"""Composes docstrings from an op's facts and prose, and quotes them safely."""

import functools
import re
import textwrap
from collections.abc import Callable

from opsmith.generator.attr_values import spell_default
from opsmith.generator.imports import Imports
from opsmith.generator.model import Arg, Attr, OpModel
from opsmith.generator.renamed_prose import renamer
from opsmith.protos.data_types import DATA_TYPES

_WIDTH = 80  # What black's 88 columns leave inside a method.

# Backslashes, quotes that could end the string, and characters that do not show
# or that reorder or break a line.
_UNSAFE = re.compile(
    r'\\|"(?=""|\Z)|[\x00-\x09\x0b-\x1f\x7f-\xa0\xad\u061c\u1680\u2000-\u200f'
    r"\u2028-\u202f\u205f-\u206f\u3000\ufeff]"
)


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
    return renamer(op)(op.summary.strip()) or f"The op `{op.name}`."


def create_doc(op: OpModel) -> str:
    """For a signature that shows each dtype and default, which this does not repeat."""
    literal_dtype = functools.partial(_literal_dtype, op)
    return _compose(op, _facts_beyond_signature, literal_dtype, op.example)


def function_doc(op: OpModel) -> str:
    """For a signature in which all tensors look alike, and which has no `Ops`."""

    def facts(member: Arg | Attr) -> str:
        return _arg_facts(member) if isinstance(member, Arg) else _attr_facts(member)

    return _compose(op, facts, _allowed_dtypes, "")


def output_doc(op: OpModel, output: Arg) -> str:
    return renamer(op)(output.doc.strip()) or _arg_facts(output)


def _compose(
    op: OpModel,
    facts_of: Callable[[Arg | Attr], str],
    dtypes_of: Callable[[Attr], str],
    example: str,
) -> str:
    rename = renamer(op)
    what = f"{'stateful ' * op.is_stateful}op `{op.name}`"
    typed = {arg.type_attr.name for arg in op.inputs if arg.type_attr}
    arguments = [
        _entry(each.python_name, rename(each.doc), facts_of(each))
        for each in (*op.positional, *op.keyword)
    ]
    # A signature names only the result's class, and not what is in it.
    outputs = [
        _entry(each.python_name, rename(each.doc), _output_facts(op, each))
        for each in op.outputs
    ]
    dtypes = [
        _entry(attr.name, rename(attr.doc), dtypes_of(attr))
        for attr in op.attrs
        if attr.name in typed
    ]
    paragraphs = [
        _wrapped(rename(op.summary.strip()), 3) or f"Builds the {what}.",
        rename(op.description.strip("\n")),
        op.deprecation,
        _section("Args", arguments),
        _section("Outputs", outputs),
        _section("Dtypes", dtypes),
        _section("Example", [textwrap.indent(example, "    ")]),
        op.url,
    ]
    return "\n\n".join(filter(None, paragraphs))


def _section(title: str, entries: list[str]) -> str:
    return "\n".join(filter(None, [f"{title}:", *entries])) if any(entries) else ""


@functools.lru_cache(maxsize=4096)
def _entry(name: str, prose: str, facts: str) -> str:
    """Empty if there is nothing to say."""
    prose, indent = prose.strip(), " " * 8
    if not prose and not facts:
        return ""
    if "\n" not in prose:
        text = f"{prose} {facts}".strip()
        return _wrapped(f"    {name}: {text}", indent=indent)
    # Such prose keeps its own line breaks: it may hold lists, formulas and code.
    head = _wrapped(f"    {name}: {facts}", indent=indent)
    return f"{head}\n{textwrap.indent(prose, indent)}"


def _wrapped(line: str, start: int = 0, indent: str = "") -> str:
    """Breaks one long line, which starts `start` columns in."""
    if start + len(line) <= _WIDTH or "\n" in line:
        return line.rstrip()
    return textwrap.fill(
        " " * start + line,
        _WIDTH,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )[start:]


def _facts_beyond_signature(member: Arg | Attr) -> str:
    if isinstance(member, Attr):
        return _attr_facts(member)
    return _arg_facts(member) if member.is_list or member.is_ref else ""


def _output_facts(op: OpModel, output: Arg) -> str:
    is_in_signature = len(op.outputs) == 1 and output.type_attr is not None
    return _facts_beyond_signature(output) if is_in_signature else _arg_facts(output)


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
    """What the attr's annotation and its default leave unsaid."""
    facts = []
    if attr.minimum is not None and not attr.is_list:
        facts.append(f"At least {attr.minimum}.")
    elif attr.minimum:
        facts.append(f"Its length is at least {attr.minimum}.")
    if attr.is_derivable:
        facts.append("If None, it follows from the inputs.")
    elif attr.default is not None:
        default = spell_default(attr, Imports())
        if default is None:
            facts.append("If None, the op's default.")
        elif default == "None":
            facts.append("None is an unknown rank.")
    return " ".join(facts)


def _literal_dtype(op: OpModel, attr: Attr) -> str:
    if attr.default is None or not attr.default.type:
        return ""
    name = DATA_TYPES[attr.default.type][0]
    allowed = [DATA_TYPES[number][0] for number in attr.allowed_dtypes]
    if name == "int32" and allowed and all("int" in each for each in allowed):
        return ""  # That is what a literal integer is anywhere.
    inputs = (f"`{arg.python_name}`" for arg in op.inputs if arg.type_attr is attr)
    return f"Literals for {', '.join(inputs)} are {name} if they fit."


def _allowed_dtypes(attr: Attr) -> str:
    names = _list_dtypes(attr.allowed_dtypes) or "any"
    return f"{names}{', for each tensor' * attr.is_list}."


@functools.cache
def _list_dtypes(numbers: tuple[int, ...]) -> str:
    names = [DATA_TYPES[number][0] for number in numbers]
    names.sort(key=lambda name: (name.rstrip("0123456789"), len(name), name))
    return ", ".join(names)
