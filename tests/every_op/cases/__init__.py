"""The ops that are run, by group. None opens a socket, aborts or blocks."""

import importlib
import pkgutil

CASES = [
    case._replace(name=f"{module.name}-{case.name}")
    for module in pkgutil.iter_modules(__path__)
    for case in importlib.import_module(f"{__name__}.{module.name}").table.cases
]
