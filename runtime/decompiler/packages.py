"""Finds the generated class of each op."""

import functools
from collections.abc import Sequence
from pathlib import Path

from opsmith.core.registry import Registry
from opsmith.errors import FileError
from opsmith.files.packages import find_package, import_name_of, is_import_name
from opsmith.generator.embedding import model_of_package
from opsmith.generator.model import OpModel
from opsmith.protos.registry_folder import MANIFEST, check_data_files

STOCK = "opsmith.ops"


class Packages:
    """The given packages, and then the stock one. The first to have an op wins."""

    def __init__(self, given: Sequence[str] = ()) -> None:
        self._folders = [_locate(package) for package in reversed([*given, STOCK])]
        self.homes: dict[str, str] = {}
        """The package that defines each op, whether or not it has a class for it."""
        op_defs = {}
        for name, folder in self._folders:
            own = Registry.from_folder(folder).op_defs
            op_defs.update(own)
            self.homes.update(dict.fromkeys(own, name))
        self.registry = Registry(op_defs, None)

    @functools.cached_property
    def classes(self) -> dict[str, tuple[str, OpModel]]:
        """For each op that has a class, the package of that class and its model."""
        classes = {}
        for name, folder in self._folders:
            own = Registry.from_folder(folder).op_defs
            for model in _stock_models(folder) if name == STOCK else _models(folder):
                # The package that wins may define the op differently, with no class.
                if own[model.name] == self.registry.op_defs[model.name]:
                    classes[model.name] = name, model
        return classes


def _models(folder: Path) -> tuple[OpModel, ...]:
    return model_of_package(folder).ops


_stock_models = functools.cache(_models)


def _locate(package: str) -> tuple[str, Path]:
    """Takes a package's import name or its folder, and gives both."""
    if package == STOCK:
        return package, Path(__file__).parents[1] / "ops"
    if Path(package).is_dir():
        name, folder = import_name_of(package), Path(package)
    elif found := find_package(package):
        name, folder = package, Path(found)
    else:
        raise FileError(f"{package}: there is no such folder or Python package")
    check_data_files(folder)
    if not ((folder / MANIFEST).is_file() and (folder / "__init__.py").is_file()):
        raise FileError(f"{package}: not a package that `opsmith generate` wrote")
    if not is_import_name(name):
        raise FileError(f"{package}: Python cannot import a package named {name!r}")
    return name, folder
