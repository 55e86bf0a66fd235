"""Installs each source folder under the one import name `opsmith`."""

from pathlib import Path

from setuptools import setup

FOLDERS = {
    "opsmith": "runtime",
    "opsmith.cli": "cli",
    "opsmith.generator": "generator",
    "opsmith.ops": "generated",
    "opsmith.ops_registry": "ops_registry",
    "opsmith.templates": "templates",
}

nested = [
    ".".join((package, *init.parent.relative_to(folder).parts))
    for package, folder in FOLDERS.items()
    for init in Path(folder).rglob("__init__.py")
]

setup(
    package_dir=FOLDERS,
    packages=sorted({*FOLDERS, *nested, "opsmith.ops_registry.api_defs"}),
    package_data={"": ["py.typed", "*.pyi", "*.json", "*.pb", "*.pbtxt", "*.jinja"]},
)
