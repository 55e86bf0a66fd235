"""Makes an op's prose call each argument what its Python code calls it."""

import re
from collections.abc import Callable

from opsmith.generator.model import Arg, Attr, OpModel

_CODE_OR_WORD = re.compile(r"```.*?```|(?P<code>`[^`\n]+`)|\w+", re.S)
# A name in code, unless it is a member, a function or a string.
_VARIABLE = re.compile(r"""(?<![\w.'"])\w+(?![\w('"])""")


def renamer(op: OpModel) -> Callable[[str], str]:
    """Renames inside backticks, and outside them names such as `to_zero`, which are
    no English words. Blocks of code may call other functions, and stay as they are.
    """
    members: tuple[Arg | Attr, ...] = (*op.outputs, *op.positional, *op.keyword)
    names = {member.name: member.python_name for member in members}
    if all(old == new for old, new in names.items()):
        return str

    def rename(match: re.Match[str]) -> str:
        if match["code"]:
            return _VARIABLE.sub(lambda name: names.get(name[0], name[0]), match[0])
        return names.get(match[0], match[0]) if "_" in match[0] else match[0]

    return lambda text: _CODE_OR_WORD.sub(rename, text)
