"""The op types that a graph can look up by name."""

import functools
import os
from types import ModuleType
from typing import NamedTuple

from opsmith.core.schema import OpSchema
from opsmith.errors import OpsmithLookupError, OpsmithTypeError
from opsmith.files.packages import path_or_package
from opsmith.files.reading import StrPath, as_path
from opsmith.protos.familiar_names import did_you_mean_op
from opsmith.protos.messages import OpDef
from opsmith.protos.registry_folder import read_registry_folder


class LibraryOp(NamedTuple):
    op_def: OpDef
    library: str
    """The file that has its kernels."""


library_ops: dict[str, LibraryOp] = {}
"""The ops of op libraries. Like TensorFlow's own registry, there is one a process."""


class Registry(dict[str, OpSchema]):
    """OpDefs by name. `registry[name]` prepares an op's schema on first use."""

    def __init__(self, op_defs: dict[str, OpDef], producer: int | None) -> None:
        self.op_defs = op_defs
        self._stated_producer = producer
        self._libraries: dict[str, str] = {}

    @staticmethod
    def from_folder(path: StrPath) -> "Registry":
        """Reads a registry folder or a generated package's folder, once."""
        return _read_folder(os.path.realpath(as_path(path)))

    @property
    def producer(self) -> int:
        """The GraphDef version to write. A registry that states none takes ours."""
        return (
            bundled_registry().producer
            if self._stated_producer is None
            else self._stated_producer
        )

    def knows(self, name: str) -> bool:
        return name in self.op_defs or name in library_ops

    def __missing__(self, name: str) -> OpSchema:
        if not self.knows(name):
            hint = did_you_mean_op(name, self.op_defs) or (
                "; if it is a custom op, import its package or call load_op_library"
            )
            raise OpsmithLookupError(f"there is no op {name!r:.100}{hint}")
        if name not in self.op_defs:
            return self.setdefault(name, OpSchema(*library_ops[name]))
        schema = OpSchema(self.op_defs[name], self._libraries.get(name))
        return self.setdefault(name, schema)

    def __repr__(self) -> str:
        return f"<Registry of {len(self.op_defs)} ops>"


@functools.cache
def _read_folder(path: str) -> Registry:
    folder = read_registry_folder(path)
    op_defs = {op_def.name: op_def for op_def in folder.op_list.op}
    registry = Registry(op_defs, folder.graph_def_version)
    for library, names in folder.libraries.items():
        file = os.path.normpath(os.path.join(path, library))
        for name in op_defs.keys() & names:
            registry._libraries[name] = file
            library_ops.setdefault(name, LibraryOp(op_defs[name], file))
    return registry


def registry_beside(module_file: str) -> Registry:
    return Registry.from_folder(os.path.dirname(module_file))


@functools.cache
def bundled_registry() -> Registry:
    """Reads the binary OpDefs that `opsmith.ops` embeds, since text parses slowly."""
    package = os.path.dirname(os.path.dirname(__file__))
    return Registry.from_folder(os.path.join(package, "ops"))


def with_stock_ops(registry: Registry) -> Registry:
    """Adds the stock ops to a registry of op libraries, and `Const` to any other.

    Every graph needs `Const` for its literals.
    """
    if "Const" in registry.op_defs:
        return registry
    stock = bundled_registry().op_defs
    if registry.op_defs.keys() != registry._libraries.keys():
        stock = {"Const": stock["Const"]}
    whole = Registry(stock | registry.op_defs, registry._stated_producer)
    whole._libraries = registry._libraries
    return whole


def as_registry(source: Registry | ModuleType | StrPath | None) -> Registry:
    if source is None:
        return bundled_registry()
    if isinstance(source, Registry):
        return source
    if isinstance(source, ModuleType) and hasattr(source, "__path__"):
        return Registry.from_folder(source.__path__[0])
    if isinstance(source, str | os.PathLike):
        return Registry.from_folder(path_or_package(source))
    raise OpsmithTypeError(
        f"a registry is a folder or a generated package, not {source!r:.60}"
    )
