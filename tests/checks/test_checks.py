"""Each check fails on the fault that it is for."""

import shutil
from pathlib import Path

import pytest

from checks.__main__ import MAX_PRIVATE_USES, main

ROOT = Path(__file__).parents[2]
OWNER = """
_TABLE = {}

class Thing:
    def __init__(self):
        self._secret = []

    def _hook(self): ...
"""


@pytest.fixture
def check(tmp_path, capsys):
    """Checks a tree in which `engine` has this code, and `core` owns a `Thing`."""

    def run(code):
        shutil.copy(ROOT / "pyproject.toml", tmp_path)
        for name, text in ("core", OWNER), ("engine", code):
            (tmp_path / "runtime" / name).mkdir(parents=True)
            (tmp_path / "runtime" / name / "a.py").write_text(text)
        return main(tmp_path, lists_all=True), capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    "code",
    [
        "importlib.import_module('opsmith.functions.body')",
        "import_module(f'opsmith.{name}')",
        "import_module('..functions', __package__)",
        "import_module('.api.graph', package='opsmith')",
        "from importlib import import_module as load",
        "sys.modules['opsmith'].Session",
        "__import__(name)",
        "sys.modules['opsmith.autodiff']",
        "run([sys.executable, '-m', 'opsmith.cli'])",
        "PROVIDERS = {'draw': 'opsmith.viewing.drawing:to_dot'}",
        "beside = 'opsmith.ops'",
        "def f():\n    from opsmith import Graph",
        "from .. import Graph",
        "import opsmith",
        "import opsmith.core",
    ],
)
def test_an_upward_import_in_any_form_fails(check, code):
    status, report = check(code)
    assert status == 1 and "runtime/engine/a.py:" in report


@pytest.mark.parametrize(
    "code",
    [
        "import_module(f'.{name}', __package__)",
        "run(['-m', 'opsmith.engine.probe'], 'opsmith.core.a')",
        "from opsmith import errors",
        "import opsmith.core.a as a",
        "class Own:\n    def f(self, other):\n        self._secret = other._mine = 1",
    ],
)
def test_what_stays_at_or_below_its_layer_passes(check, code):
    status, report = check(code)
    assert status == 0 and "0 uses" in report


@pytest.mark.parametrize(
    "code",
    [
        "thing._secret",
        "getattr(thing, '_secret')",
        "operator.attrgetter('_secret')",
        "vars(thing)['_secret']",
        "from opsmith.core.a import _TABLE",
        "from opsmith.core import a\na._TABLE",
        "class Sub(Thing):\n    def _hook(self): ...",
        "class Sub(Thing): ...\nclass Deep(Sub):\n    def f(self): self._secret",
        "class Own:\n    _secret = 1\nthing._secret",
    ],
)
def test_each_kind_of_private_use_counts(check, code):
    status, report = check(code)
    assert status == 0 and " 1 uses" in report


@pytest.mark.parametrize(
    "code",
    [
        "thing._secret = 1",
        "thing._secret += [1]",
        "thing._secret[0] = 1",
        "thing._secret.append(1)",
        "thing._secret.insert(0, 1)",
        "thing._secret.attrs['a'] = 1",
        "object.__setattr__(thing, '_secret', 1)",
        "setattr(thing, '_secret', 1)",
        "class Sub(Thing):\n    def f(self): self._secret = 1",
    ],
)
def test_one_write_fails(check, code):
    status, report = check(code)
    assert status == 1 and "writes _secret" in report


@pytest.mark.parametrize("more", [0, 1])
def test_the_limit_of_uses_holds(check, more):
    assert check("thing._secret\n" * (MAX_PRIVATE_USES + more))[0] == more
