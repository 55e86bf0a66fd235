import os

import pytest

from tests.support.child import run_python

TRY_EVERYTHING = """
from opsmith import Eager, Graph, Session
from opsmith.errors import TensorFlowMissingError
from opsmith.ops import Ops

graph = Graph()
x = Ops(graph).constant(1)
for action in lambda: Session(graph), Eager, lambda: x.shape, graph.validate:
    try:
        action()
    except TensorFlowMissingError as error:
        print(error)
"""


@pytest.mark.parametrize("module", ["tensorflow", "cffi"])
def test_a_missing_package_says_what_to_install(module):
    result = run_python(f"import sys; sys.modules[{module!r}] = None" + TRY_EVERYTHING)
    lines = result.stdout.splitlines()
    assert len(lines) == 4
    missing = "cffi" if module == "cffi" else "cffi tensorflow-cpu"
    assert all(line.endswith(f"pip install {missing}") for line in lines)
    assert module in lines[0].partition(";")[0].lower()


def test_a_wheel_without_the_library_says_which_release_is_needed(tmp_path):
    (tmp_path / "tensorflow").mkdir()
    (tmp_path / "tensorflow" / "__init__.py").touch()
    result = run_python(TRY_EVERYTHING, cwd=tmp_path)
    assert result.stdout.count("TensorFlow 2.16 or newer") == 4


def test_running_is_quiet_and_does_not_import_tensorflow():
    result = run_python(
        """
        import sys
        from opsmith import Float32, Graph, OpsmithError, Session
        from opsmith.ops import Ops

        graph = Graph()
        try:
            Session(graph).run(Ops(graph).placeholder(Float32))
        except OpsmithError:
            print("tensorflow" in sys.modules)
        """,
        env={k: v for k, v in os.environ.items() if k != "TF_CPP_MIN_LOG_LEVEL"},
    )
    assert (result.stdout, result.stderr) == ("False\n", "")
