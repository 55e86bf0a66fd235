"""Runs mypy and pyright, as a user would, on the opsmith that is installed."""

import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple


class Finding(NamedTuple):
    file: str
    line: int
    rule: str
    message: str


def _run(folder, *arguments):
    command = [sys.executable, "-m", *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode in (0, 1) and result.stdout, result.stdout + result.stderr
    return result.stdout


def mypy(folder, *paths):
    options = "--strict", "--enable-error-code=deprecated", "--output=json"
    cache = (
        f"--cache-dir={folder.parent / 'mypy_cache'}"  # Shared, so NumPy is read once.
    )
    lines = _run(folder, "mypy", cache, *options, *paths).splitlines()
    return [
        Finding(Path(each["file"]).name, each["line"], each["code"], each["message"])
        for each in map(json.loads, filter(None, lines))
        if each["severity"] == "error"
    ]


def pyright(folder, *paths):
    settings = {"reportDeprecated": "error", "strictListInference": True}
    (folder / "pyrightconfig.json").write_text(json.dumps(settings))
    options = "--outputjson", "--pythonpath", sys.executable
    report = json.loads(_run(folder, "pyright", *options, *paths))
    assert report["summary"]["filesAnalyzed"] > 0
    return [
        Finding(
            Path(each["file"]).name,
            each["range"]["start"]["line"] + 1,
            each.get("rule"),
            each["message"],
        )
        for each in report["generalDiagnostics"]
    ]
