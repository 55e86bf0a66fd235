"""A package is given by its folder or its dotted name, and says what it lacks."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from opsmith import Graph
from opsmith.errors import FileError
from opsmith.ops import Ops
from tests.support.child import run_python
from tests.support.cli import opsmith, opsmith_json
from tests.support.packages import import_folder

ECHO = """op {
  name: "Echo"
  input_arg { name: "x" type: DT_FLOAT }
  output_arg { name: "y" type: DT_FLOAT }
}"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The package `shop.ops`, whose parent must not run, and a model with its op."""
    monkeypatch.chdir(tmp_path)
    Path("shop").mkdir()
    Path("shop/__init__.py").write_text("raise SystemExit('the parent ran')")
    Path("echo.pbtxt").write_text(ECHO)
    opsmith("generate", "--registry", "echo.pbtxt", "--out", "shop.ops")
    graph = Graph()
    import_folder(tmp_path / "shop" / "ops").Ops(graph).echo(Ops(graph).constant(1.0))
    graph.save("model.pb")
    return tmp_path


def decompiled(package):
    opsmith("decompile", "model.pb", "--package", package, "--out=model.py")
    return Path("model.py").read_text()


@pytest.mark.parametrize("place", ["here", "installed"])
def test_every_option_takes_a_dotted_name(project, place, monkeypatch):
    if place == "installed":
        Path("site").mkdir()
        Path("shop").rename("site/shop")
        monkeypatch.syspath_prepend(project / "site")
    registry = "--registry", "shop.ops"
    assert len(opsmith_json("list", *registry)) == 1
    assert "Echo" in opsmith("show", "Echo", *registry).stdout
    assert "Echo" not in opsmith("check", "model.pb", *registry, exit_code=1).stdout
    assert "up to date" in opsmith("generate", *registry, "--out", "shop.ops").stdout
    assert not opsmith_json("diff", "shop.ops", "echo.pbtxt")["added"]
    opsmith("inspect", "model.pb", "--package", "shop.ops")
    assert "shop.ops" in decompiled("shop.ops")
    assert Graph.load("model.pb", registry="shop.ops").operation("Echo")


def test_convert_takes_a_dotted_name_for_its_release(project):
    graph = Graph()
    Ops(graph).neg(1.0)
    graph.save("stock.pb")
    opsmith(
        "convert", "stock.pb", "--out=new.pb", "--no-verify", "--registry=opsmith.ops"
    )
    assert Graph.load("new.pb").operation("Neg")


def test_a_folder_in_a_package_is_imported_by_its_whole_name(project):
    assert "shop.ops" in decompiled("shop/ops")


def test_a_name_that_is_no_package_stays_a_path(project):
    assert "shop.opz" in opsmith("list", "--registry=shop.opz", exit_code=2).stderr
    opsmith("generate", "--registry=echo.pbtxt", "--out=numpy.ops")
    assert Path("numpy.ops/ops.pb").exists()


def test_a_package_of_functions_is_a_registry_but_has_no_classes(project):
    opsmith("generate", "--target=tensorflow", "--only=Abs", "--out=shop.tf_ops")
    assert "Abs" in opsmith("show", "Abs", "--registry=shop.tf_ops").stdout
    result = opsmith(
        "decompile",
        "--out=model.py",
        "model.pb",
        "--package=shop.tf_ops",
        "--package=shop.ops",
        exit_code=2,
    )
    assert "--target tensorflow, so it has no classes" in result.stderr


def installed_wheel(project, settings):
    (project / "shop" / "__init__.py").write_text("")
    (project / "pyproject.toml").write_text(
        '[project]\nname = "shop"\nversion = "1"\n'
        f'[tool.setuptools.packages.find]\ninclude = ["shop*"]\n{settings}'
    )
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], check=True, capture_output=True)
    (wheel,) = Path("dist").iterdir()
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("site")
    return project / "site"


def test_a_wheel_without_data_files_names_the_cause_and_the_cure(project):
    site = installed_wheel(project, "")
    cure = "lacks registry.json and ops.pb. A wheel leaves out.*package-data"
    with pytest.raises(FileError, match=cure):
        import_folder(site / "shop" / "ops")
    for command in ["list", "--registry"], ["inspect", "model.pb", "--package"]:
        assert re.search(cure, opsmith(*command, site / "shop/ops", exit_code=2).stderr)


def test_the_guides_settings_ship_every_file(project):
    guide = (Path(__file__).parents[2] / "docs" / "custom-ops.md").read_text()
    site = installed_wheel(project, re.search(r"```toml\n(.*?)```", guide, re.S)[1])
    run_python("from shop.ops import Echo", cwd=site)
    shutil.rmtree("shop")
    opsmith("generate", "--registry=echo.pbtxt", "--check", "--out", site / "shop/ops")
