"""Other projects' OpLists and ApiDefs give packages that import and pass mypy."""

import inspect

import pytest

from opsmith.generator import pipeline
from opsmith.generator.sources import read_sources
from tests.support import checkers
from tests.support.op_calls import build_each
from tests.support.packages import import_folder
from tests.support.wild import FOLDER, wild_files

API_DEF_FOLDERS = sorted({param.values[0].parent for param in wild_files("ApiDefs")})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("wild")


@pytest.mark.parametrize("path, facts", wild_files("OpList"))
def test_an_op_list(path, facts, folder, monkeypatch):
    # black, which keeps the meaning, would take nine tenths of the time.
    monkeypatch.setattr(pipeline, "format_files", lambda texts, progress: texts)
    out = folder / "".join(filter(str.isalnum, path.stem))
    report = pipeline.generate(read_sources([path]), out)
    assert report.classes == facts["ops"] - facts["duplicates"] - facts["underscore"]
    assert len(build_each(import_folder(out), out)) > 0.9 * report.classes
    assert checkers.mypy(folder, out.name) == []


@pytest.mark.parametrize(
    "layers", [[each] for each in API_DEF_FOLDERS] + [API_DEF_FOLDERS] * bool(FOLDER)
)
def test_api_defs(layers, folder):
    files = [param.values for param in wild_files("ApiDefs")]
    described = [facts for path, facts in files if path.parent in layers]
    out = folder / "_".join(layer.name for layer in layers)
    only = [facts["op"] for facts in described]
    pipeline.generate(read_sources([], api_defs=layers), out, only=only)
    package = import_folder(out)
    models = {model.name: model for model, _ in build_each(package, out)}
    for facts in described:
        if facts["visibility"] == "SKIP":
            assert facts["op"] not in models
            continue
        op_class = getattr(package, facts["op"])
        summary = facts["summary"].strip()
        for old, new in facts["renames"].items():
            summary = summary.replace(f"`{old}`", f"`{new}`")
        assert inspect.getdoc(op_class).startswith(summary)
        parameters = inspect.signature(op_class.create).parameters
        for name in facts["renames"].values():
            assert name in parameters or hasattr(op_class, name)
    assert checkers.mypy(folder, out.name) == []
