"""The generated packages that have been imported, and the class that each has for an op."""

import importlib
import itertools
import sys
from collections.abc import Collection, Mapping
from typing import Any, NoReturn, TypeVar, cast

from opsmith.core.op_classes import Op
from opsmith.core.operation import Operation, schema_of
from opsmith.core.registry import registry_beside
from opsmith.core.schema import OpSchema
from opsmith.errors import OpsmithAttributeError, OpsmithImportError
from opsmith.locations import hide_package
from opsmith.protos.familiar_names import did_you_mean_op

OpsClass = TypeVar("OpsClass", bound=type)

FORMATS = (1, 2)
"""Format 2 added the members that read an op."""

imported: "dict[str, OpIndex]" = {}


def require_format(version: int, package: str) -> None:
    if version not in FORMATS:
        raise OpsmithImportError(
            f"the package {package} was generated in format {version}, which this "
            "opsmith cannot serve; regenerate it with `opsmith generate`, or install "
            "the opsmith that made it"
        )
    hide_package(package)


def class_of(op: Operation, package: str | None = None) -> type[Op] | None:
    """The class in `package`, or else the stock one, or else that of the op's package."""
    schema, target = schema_of(op), op.env._target
    if not schema.function_attrs and target.runs_functions(schema):
        return None  # A function that is called by its name may have any op's name.
    for name in package, target.stock_package():
        if name is not None and (found := imported[name].class_for(schema.name)):
            return found
    # Of the packages that have the op, the one that built it comes first.
    indexes = sorted(imported.values(), key=lambda index: not index.owns(schema))
    return next(filter(None, (x.class_for(schema.name) for x in indexes)), None)


def wrap(cls: type[Op], op: Operation, package: str | None) -> Op:
    reader = cast(Any, cls)(op)
    reader._package = package
    return cast(Op, reader)


class OpIndex:
    """Knows a package's classes and methods, and loads each on first use."""

    def __init__(
        self,
        package: str,
        package_file: str,
        modules: Mapping[str, Mapping[str, str | None]],
        class_aliases: Mapping[str, str],
        method_aliases: Mapping[str, str],
    ) -> None:
        """`modules` gives each module's classes, and for each its method, if any."""
        self._package = package
        self._class_aliases = class_aliases
        self._modules = {name: module for module in modules for name in modules[module]}
        self._methods = {
            method: name
            for classes in modules.values()
            for name, method in classes.items()
            if method is not None
        } | dict(method_aliases)
        # Reading the registry notes its op libraries, which a loaded graph may need
        # before any class is used.
        self._registry = registry_beside(package_file)
        self._classes: dict[str, type[Op] | None] = {}
        imported[package] = self

    def owns(self, schema: OpSchema) -> bool:
        return self._registry.get(schema.name) is schema

    def class_for(self, op_type: str) -> type[Op] | None:
        if op_type not in self._classes:
            # A class whose name is taken or reserved has the first free one of these.
            stem = op_type.replace(">", "_")
            numbered = (f"{stem}_{number}" for number in itertools.count(2))
            later = itertools.takewhile(self._modules.__contains__, numbered)
            names = (x for x in (stem, f"{stem}_", *later) if x in self._modules)
            found = (cls for cls in map(self.load, names) if op_type == cls.OP_NAME)
            self._classes[op_type] = next(found, None)
        return self._classes[op_type]

    def public_names(self) -> list[str]:
        return sorted({"Ops", *self._methods.values(), *self._class_aliases})

    def load(self, name: str) -> Any:
        """The package's `__getattr__`."""
        if name == "__all__":
            return self.public_names()
        class_name = self._class_aliases.get(name, name)
        if class_name not in self._modules:
            self._refuse(name, sys._getframe(1).f_code.co_name == "_handle_fromlist")
        module = importlib.import_module(f".{self._modules[class_name]}", self._package)
        op_class = getattr(module, class_name)
        setattr(sys.modules[self._package], name, op_class)
        return op_class

    def _refuse(self, name: str, is_import: bool) -> NoReturn:
        # `from ... import` swallows an AttributeError, and then tries a submodule.
        if name.startswith("_") or name in self._modules.values():
            raise OpsmithAttributeError(f"{self._package} has no {name!r}")
        error = OpsmithImportError if is_import else OpsmithAttributeError
        raise error(
            f"{self._package} has no op {name!r}{hint_for(name, self.public_names())}"
        )

    def add_methods(self, ops_class: OpsClass) -> OpsClass:
        self._ops_class = ops_class
        for method in self._methods:
            setattr(ops_class, method, _LazyMethod(self, method))
        return ops_class

    def load_method(self, method: str) -> Any:
        create = self.load(self._methods[method]).create
        setattr(self._ops_class, method, create)
        return create


class _LazyMethod:
    """On first use, replaces itself with the class's `create`, whose scope is the `Ops`."""

    __slots__ = ("_index", "_name")

    def __init__(self, index: OpIndex, name: str) -> None:
        self._index = index
        self._name = name

    def __get__(self, ops: object, owner: type | None = None) -> Any:
        return self._index.load_method(self._name).__get__(ops, owner)


def hint_for(name: str, known: Collection[str]) -> str:
    if name.startswith("_"):  # Python and its tools probe for many such names.
        return ""
    return did_you_mean_op(name, known, str)
