"""Reads the files of `ops_registry/` that the runtime itself needs."""

import os

# Not resolved: in an editable install the package is a tree of links.
_FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "ops_registry")


def bundled_file(name: str) -> bytes:
    with open(os.path.join(_FOLDER, name), "rb") as file:
        return file.read()
