"""All that generated code imports of the runtime.

Packages that users generated long ago import these names, so none may go or change
its meaning while `FORMATS` holds their format.
"""

import importlib
import os
import sys
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self, TypeVarTuple

from typing_extensions import TypeVar as TypeVar
from typing_extensions import deprecated as deprecated

from opsmith.core.constant import ScopeWithConstant
from opsmith.core.locations import hide_package
from opsmith.core.operands import Operand as Operand
from opsmith.core.operands import OperandLike as OperandLike
from opsmith.core.operands import Output as Output
from opsmith.core.operation import Operation, schema_of
from opsmith.core.registry import Registry
from opsmith.core.scope import Scope as Scope
from opsmith.errors import OpsmithAttributeError, OpsmithImportError
from opsmith.protos import messages
from opsmith.values.attrs import FunctionRef as FunctionRef
from opsmith.values.attrs import attr_from_proto
from opsmith.values.dtypes import *  # noqa: F403 (every dtype)
from opsmith.values.dtypes import DType as DType
from opsmith.values.literals import TensorLike as TensorLike
from opsmith.values.shapes import ShapeLike as ShapeLike
from opsmith.wording import did_you_mean

FORMATS = (1,)

D = TypeVar("D", bound=DType, default=Any)
Outputs = TypeVarTuple("Outputs")
OpsClass = TypeVar("OpsClass", bound="type[BaseOps]")


class Op:
    """The base of every generated class. `create` builds the op and wraps it."""

    __slots__ = ()

    OP_NAME: ClassVar[str]
    op: Operation


class NoOutputOp(Op):
    """An op that is run for its effect."""

    __slots__ = ("op",)

    def __init__(self, op: Operation) -> None:
        self.op = op

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.op.name!r}>"


class OperandOp(Operand[D], Op):
    """An op with one output, which it stands for."""

    __slots__ = ()

    def __init__(self, op: Operation) -> None:
        self.op = op
        self.dtype = op.outputs[0].dtype


class TupleOp(Op, tuple[*Outputs]):
    """An op that is the tuple of its outputs."""

    # An output may take the name of either method. mypy allows that only if the
    # class's direct base says so, which is why the subclasses repeat it.
    count: Any
    index: Any

    def __new__(cls, op: Operation) -> Self:
        self = tuple.__new__(cls, cls._items(op))
        self.op = op
        return self

    def __getnewargs__(self) -> tuple[Any, ...]:
        return (self.op,)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.op.name!r} {tuple.__repr__(self)}>"

    @staticmethod
    def _items(op: Operation) -> tuple[Any, ...]:
        return op.outputs


class ListOp(TupleOp[*tuple[Output[D], ...]]):
    """An op whose one output is a list."""

    count: Any
    index: Any


class NestedTupleOp(TupleOp[*Outputs]):
    """An op with several outputs, of which those that are lists are tuples in turn."""

    count: Any
    index: Any

    @staticmethod
    def _items(op: Operation) -> tuple[Any, ...]:
        return tuple(
            op.output_list(arg.name) if arg.is_list else op.output_list(arg.name)[0]
            for arg in schema_of(op).outputs
        )


def output_property(position: int | None = None) -> Any:
    """For an output named `count` or `index`: mypy lets no `@property` hide those."""
    return property(lambda op: tuple(op) if position is None else op[position])


def decode_attr(encoded: bytes) -> Any:
    """An ApiDef's default that has no literal, such as a tensor."""
    return attr_from_proto(messages.AttrValue.FromString(encoded))


def registry_beside(module_file: str) -> Registry:
    return Registry.from_folder(os.path.dirname(module_file))


def require_format(version: int, package: str) -> None:
    if version not in FORMATS:
        raise OpsmithImportError(
            f"the package {package} was generated in format {version}, which this "
            "opsmith cannot serve; regenerate it with `opsmith generate`, or install "
            "the opsmith that made it"
        )
    hide_package(package)


class BaseOps(ScopeWithConstant):
    """The base of each generated package's `Ops`."""

    __slots__ = ()

    if not TYPE_CHECKING:  # A checker would take every misspelling for an attribute.

        def __getattr__(self, name):
            hint = _hint(name, dir(type(self)))
            raise OpsmithAttributeError(f"{type(self).__name__} has no {name!r}{hint}")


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
        registry_beside(package_file)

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
            f"{self._package} has no op {name!r}{_hint(name, self.public_names())}"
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

    def __get__(self, ops: BaseOps | None, owner: type | None = None) -> Any:
        return self._index.load_method(self._name).__get__(ops, owner)


def _hint(name: str, known: Collection[str]) -> str:
    if name.startswith("_"):  # Python and its tools probe for many such names.
        return ""
    return did_you_mean(name, [each for each in known if each[0] != "_"], str)
