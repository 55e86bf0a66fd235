import pytest

from tests.support.gradient_cases import CASES
from tests.support.gradient_checks import Check


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_rule(case):
    Check(case).run()
