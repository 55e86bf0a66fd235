"""Typed TensorFlow ops, and a small runtime that builds and runs graphs of them."""

import importlib
import os
import re

# `__init__.pyi` lists the public names, each as `from MODULE import NAME as NAME`. Each
# loads its module on first use: a program pays only for what it needs, and the
# generator runs before `opsmith.ops` exists.
with open(os.path.splitext(__file__)[0] + ".pyi", encoding="utf-8") as _stub:
    _MODULES = {
        name: module
        for module, name in re.findall(
            r"(?m)^from (\S+) import \(?\s*(\w+)", _stub.read()
        )
    }

__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'opsmith' has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(_MODULES[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
