import opsmith
from tests.support.child import run_python


def test_every_public_name_loads_without_tensorflow():
    run_python("from opsmith import *", tensorflow=False)


def test_the_lazy_table_and_all_agree():
    names = " ".join(opsmith._MODULES.values()).split()
    assert sorted(names) == sorted(opsmith.__all__)
    assert set(names) <= set(dir(opsmith))
