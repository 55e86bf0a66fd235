"""Generates small packages from OpDefs in text form, and imports them."""

import importlib.util
import itertools
import sys

from google.protobuf import text_format

from opsmith.generator.pipeline import generate
from opsmith.generator.sources import read_sources
from opsmith.protos.messages import OpList

_numbers = itertools.count()


def catalog_of(folder, ops, api_defs=None):
    """`ops` is an OpList or its text, and `api_defs` the text of an ApiDef file."""
    if isinstance(ops, str):
        ops = text_format.Parse(ops, OpList())
    folder.mkdir(exist_ok=True)
    (folder / "ops.pb").write_bytes(ops.SerializeToString())
    api_folders = []
    if api_defs is not None:
        api_folders = [folder / "api"]
        api_folders[0].mkdir(exist_ok=True)
        (folder / "api" / "api_def.pbtxt").write_text(api_defs, encoding="utf-8")
    return read_sources([folder / "ops.pb"], api_defs=api_folders)


def import_folder(folder):
    """Imports a package under a name that no other test has."""
    name = f"generated_{next(_numbers)}"
    spec = importlib.util.spec_from_file_location(name, folder / "__init__.py")
    package = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package


def package_of(folder, ops, api_defs=None, name="my_ops"):
    generate(catalog_of(folder, ops, api_defs), folder / name)
    return import_folder(folder / name)


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
