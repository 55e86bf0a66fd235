"""Describes the public API and the command line as plain data.

At a release, `python -m tests.released.surface > tests/released/COMMIT.json` pins them.
"""

import importlib
import inspect
import json

import typer

from opsmith.cli import app

MODULES = (
    "opsmith",
    "opsmith.arrays",
    "opsmith.arrays.linalg",
    "opsmith.errors",
    "opsmith.interop",
    "opsmith.ops",
    "opsmith.rebuild",
    "opsmith.saved_model",
    "opsmith.training",
    "opsmith.transforms",
)
# Only opsmith makes these, so their constructors are free to change.
NOT_CONSTRUCTED = {
    "ConvertedFunction",
    "Function",
    "Operation",
    "OperationBuilder",
    "ResourceVariable",
    "SavedModel",
    "Signature",
}
SPECIAL_METHODS = {f"__{name}__" for name in """
        call enter exit getitem iter bool array neg invert abs lt le gt ge add radd
        sub rsub mul rmul truediv rtruediv floordiv rfloordiv mod rmod pow rpow matmul
        rmatmul and rand or ror xor rxor float int complex index format len contains
    """.split()} | {"_repr_svg_"}  # noqa: SIM905


def surface():
    """Each public path, with its parameters if it is a function, or else None."""
    found = {}
    exported = {
        f"{name}.{each}": getattr(module, each)
        for name in MODULES
        for module in [importlib.import_module(name)]
        for each in module.__all__
    }
    classes = {
        value: path
        for path, value in reversed(exported.items())
        # The first pin lists the members of `Op` under each class, as it was not public.
        if inspect.isclass(value) and path != "opsmith.Op"
    }
    for path, value in exported.items():
        found[path] = _parameters(value)
        if inspect.isclass(value):
            found |= _members(path, value, classes)
    return found | _commands("opsmith", typer.main.get_command(app))


def _members(path, cls, public_classes):
    """A member that a public base has is listed there, and the base is listed here."""
    found = {}
    bases = [base for base in cls.__mro__[1:] if base in public_classes]
    is_op = path.startswith("opsmith.ops.") and cls.__name__ != "Ops"
    for owner in cls.__mro__:
        if not owner.__module__.startswith("opsmith"):
            if owner.__module__ == "builtins" and owner is not object:
                found[f"{path} is a {owner.__name__}"] = None
        elif owner in bases:
            found[f"{path} is a {public_classes[owner]}"] = None
        elif not any(issubclass(base, owner) for base in bases):
            for name in [*vars(owner), *vars(owner).get("__annotations__", ())]:
                if name == "__init__" and (is_op or cls.__name__ in NOT_CONSTRUCTED):
                    continue
                if name == "numpy_dtype" and bases:  # A dtype keeps it once it is used.
                    continue
                if name[0] != "_" or name in SPECIAL_METHODS or name == "__init__":
                    found[f"{path}.{name}"] = _member_parameters(cls, name)
    return found


def _member_parameters(cls, name):
    if cls.__name__ == "Ops" and name != "constant":
        return None  # Each is the `create` of a class.
    member = inspect.getattr_static(cls, name, None)
    return _parameters(getattr(member, "__func__", member))


def _parameters(value):
    """`/a` goes only by position, `:b=1` only by keyword, and `c` either way."""
    if not inspect.isfunction(value):
        return None
    spelt = []
    for each in inspect.signature(value).parameters.values():
        mark = {
            each.POSITIONAL_ONLY: "/",
            each.VAR_POSITIONAL: "*",
            each.KEYWORD_ONLY: ":",
            each.VAR_KEYWORD: "**",
        }.get(each.kind, "")
        default = "" if each.default is each.empty else f"={each.default!r}"
        spelt.append(f"{mark}{each.name}{default}")
    return spelt


def _commands(path, command):
    """Arguments are like parameters by position, and flags like those by keyword."""
    spelt = []
    for each in command.params:
        default = "" if each.required else f"={each.default!r}"
        takes = "" if getattr(each, "is_flag", False) else " VALUE"
        repeats = "..." * (each.multiple or each.nargs == -1)
        if each.param_type_name == "argument":
            spelt.append(f"/{each.name}{repeats}{default}")
        else:
            names = [*each.opts, *each.secondary_opts]
            spelt += [f":{name}{takes}{repeats}{default}" for name in names]
    found = {f"$ {path}": spelt}
    for name, inner in getattr(command, "commands", {}).items():
        found |= _commands(f"{path} {name}", inner)
    return found


if __name__ == "__main__":
    rows = (f"{json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(surface().items()))
    print("{\n" + ",\n".join(rows) + "\n}")
