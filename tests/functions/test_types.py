import shutil
from pathlib import Path

import pytest

from tests.support import checkers

PROGRAMS = sorted(Path(__file__).parent.glob("typed_*.py"))


@pytest.mark.parametrize("check", [checkers.mypy, checkers.pyright])
def test_the_checkers_refuse_just_the_wrong_lines(check, tmp_path):
    wrong = set()
    for program in PROGRAMS:
        shutil.copy(program, tmp_path)
        lines = enumerate(program.read_text().splitlines(), 1)
        wrong |= {(program.name, n) for n, line in lines if line.endswith("# wrong")}
    findings = check(tmp_path, *(program.name for program in PROGRAMS))
    assert [each for each in findings if (each.file, each.line) not in wrong] == []
    assert {(each.file, each.line) for each in findings} == wrong
