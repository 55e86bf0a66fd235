"""Reads TensorFlow's `gen_*_ops.py` files as text. Only they hold its ops' prose."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

from opsmith.protos.messages import OpDef

# A program wrote these files, so patterns are enough, and far quicker than `ast`.
_EXPORT = re.compile(r'tf_export\("raw_ops\.([^"]+)"\)\(_ops\.to_raw_op\((\w+)\)\)')
_DOCSTRING = re.compile(r'^  r"""(.*?)\n  """$', re.S | re.M)
_INDENT = re.compile(r"^  ", re.M)  # Some lines lack it, so `dedent` will not do.
_HELPER_CALL = re.compile(r"_apply_op_helper\(([^)]*)\)")
_ARGUMENT = re.compile(r"^  (\w+): ?(.*(?:\n(?:   .*|$))*)", re.M)
_SENTENCE = r"(?:`[^`]*`|[^.`])*\.\s*"
# Each argument's text opens with its type and default, which the OpDef has too.
_TYPE_SENTENCES = re.compile(
    rf"(?:An? (?=[^.]*`){_SENTENCE})?"
    rf"(?:(?:Must be one of|Must have the same type|Defaults to) {_SENTENCE})*"
)
_NO_PROSE = "TODO: add doc."


@dataclass(frozen=True)
class Wrapper:
    module: str
    """The file's name without its ends: `math` for `gen_math_ops.py`."""
    source: str


def find_wrappers(wheel_folder: Path) -> dict[str, Wrapper]:
    """The Python wrapper of each op that has one, by the op's name."""
    wrappers: dict[str, Wrapper] = {}
    for path in sorted(wheel_folder.rglob("gen_*.py")):
        text = path.read_text(encoding="utf-8")
        module = re.sub(r"^gen_|_ops?(_v2)?$", "", path.stem)
        functions = {part.partition("(")[0]: part for part in text.split("\ndef ")}
        for op_name, function in _EXPORT.findall(text):
            wrappers.setdefault(op_name, Wrapper(module, functions.get(function, "")))
    return wrappers


def find_raw_ops(wheel_folder: Path) -> frozenset[str]:
    """The ops in `tf.raw_ops`, which leaves out some that have a wrapper."""
    path = wheel_folder / "_api" / "v2" / "raw_ops" / "__init__.py"
    text = path.read_text(encoding="utf-8")
    return frozenset(re.findall(r"^from tensorflow\S+ import ([A-Z]\w*)", text, re.M))


def add_prose(op_def: OpDef, wrapper: Wrapper) -> None:
    """Fills in the summary and the descriptions that `op_def` lacks."""
    docstring = _DOCSTRING.search(wrapper.source)
    if docstring is None:
        return
    prose, _, sections = _INDENT.sub("", docstring[1]).rpartition("\nArgs:\n")
    summary, _, description = prose.partition("\n")
    if summary != _NO_PROSE:
        op_def.summary = op_def.summary or summary.strip()
        op_def.description = op_def.description or description.strip("\n")

    texts = dict(_ARGUMENT.findall(sections.partition("\nReturns:\n")[0]))
    call = _HELPER_CALL.search(wrapper.source, docstring.end())
    parameters = dict(re.findall(r"(\w+)=(\w+)", call[1])) if call else {}
    parts: list[OpDef.ArgDef | OpDef.AttrDef] = [*op_def.input_arg, *op_def.attr]
    for part in parts:
        # A name that Python reserves gains a `_` in the call.
        parameter = parameters.get(part.name) or parameters.get(f"{part.name}_")
        if parameter in texts and not part.description:
            first, _, rest = texts[parameter].partition("\n")
            text = f"{first}\n{textwrap.dedent(rest)}".strip()
            part.description = _TYPE_SENTENCES.sub("", text, count=1)
