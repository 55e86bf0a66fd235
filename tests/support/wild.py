"""Files written by other projects, in the folder that OPSMITH_WILD names."""

import json
import os
from pathlib import Path

import pytest

FOLDER = Path(os.environ["OPSMITH_WILD"]) if os.environ.get("OPSMITH_WILD") else None


def wild_files(*kinds):
    """(path, what expected.json says of it) for each file of these kinds."""
    if FOLDER is None:
        return []
    files = json.loads((FOLDER / "expected.json").read_text())["files"]
    return [
        pytest.param(FOLDER / name, facts, id=name)
        for name, facts in files.items()
        if facts["kind"] in kinds
    ]
