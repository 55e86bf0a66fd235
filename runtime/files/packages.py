"""Goes from a Python package's dotted name to its folder, and back."""

import importlib.util
import keyword
import os

from opsmith.files.reading import StrPath


def is_import_name(name: str) -> bool:
    return all(x.isidentifier() and not keyword.iskeyword(x) for x in name.split("."))


def find_package(name: str) -> str | None:
    """The folder of a package that is under the current folder, or else installed.

    Its parents' code, which may import TensorFlow, runs only if no folder is found.
    """
    if not is_import_name(name):
        return None
    top, *rest = name.split(".")
    installed = _locations(top)
    for root in top, *installed:
        if os.path.isdir(folder := os.path.join(root, *rest)):
            return folder
    # An editable install may keep a package outside its parent's folder.
    return next(iter(_locations(name)), None) if installed else None


def path_or_package(given: StrPath) -> StrPath:
    """What is at that path if anything is, or else the package of that name, if any."""
    if os.path.lexists(given):
        return given
    return find_package(os.fsdecode(given)) or given


def import_name_of(folder: StrPath) -> str:
    """`a.b` for the folder `b`, if it lies in the package `a`."""
    parent, name = os.path.split(os.path.abspath(folder))
    is_inside = os.path.isfile(os.path.join(parent, "__init__.py"))
    # A program that runs in the parent imports the folder by its own name.
    if is_inside and parent != os.getcwd() and is_import_name(os.path.basename(parent)):
        return f"{import_name_of(parent)}.{name}"
    return name


def _locations(name: str) -> list[str]:
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return []
    return list(spec.submodule_search_locations or ()) if spec else []
