import shutil
from pathlib import Path

import pytest

from tests.support import checkers

PROGRAM = Path(__file__).with_name("typed_program.py")


@pytest.mark.parametrize("check", [checkers.mypy, checkers.pyright])
def test_the_checkers_flag_just_the_mistakes(check, tmp_path_factory):
    folder = tmp_path_factory.mktemp("typing")
    shutil.copy(PROGRAM, folder)
    said = {each.line: each.message for each in check(folder, PROGRAM.name)}
    assert [
        (text, said.get(number))
        for number, text in enumerate(PROGRAM.read_text().splitlines(), 1)
        if text.endswith("# error") != (number in said)
    ] == []
