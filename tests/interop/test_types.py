import shutil
from pathlib import Path

import pytest

from tests.support import checkers

PROGRAM = Path(__file__).with_name("typed_program.py")


@pytest.mark.parametrize("check", [checkers.mypy, checkers.pyright])
def test_the_checkers_refuse_just_the_wrong_lines(check, tmp_path):
    lines = enumerate(PROGRAM.read_text().splitlines(), 1)
    wrong = {number for number, line in lines if line.endswith("# wrong")}
    findings = check(tmp_path, shutil.copy(PROGRAM, tmp_path))
    assert [each for each in findings if each.line not in wrong] == []
    assert {each.line for each in findings} == wrong
