import ast
from pathlib import Path

import opsmith
from tests.support.child import run_python


def test_every_public_name_loads_without_tensorflow():
    run_python("from opsmith import *", tensorflow=False)


def test_the_stub_and_all_agree():
    stub = ast.parse(Path(opsmith.__file__).with_suffix(".pyi").read_text())
    imports = (line for line in stub.body if isinstance(line, ast.ImportFrom))
    names = [each.asname for line in imports for each in line.names]
    assert sorted(names) == sorted(opsmith.__all__)
    assert set(names) <= set(dir(opsmith))
