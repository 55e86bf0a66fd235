import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fuzz.readers import READERS


@pytest.mark.parametrize("reader", READERS)
def test_only_our_errors_come_out(reader, tmp_path):
    result = subprocess.run(
        [sys.executable, "-m", "tests.fuzz.run", reader, "-runs=500", "-seed=1"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TMPDIR": str(tmp_path), "PYTHONHASHSEED": "0"},
        capture_output=True,
        text=True,
        errors="replace",
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    assert "Done 500 runs" in result.stderr
