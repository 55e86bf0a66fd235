"""Runs a program in a new interpreter."""

import subprocess
import sys
import textwrap

WITHOUT_TENSORFLOW = "import sys; sys.modules['tensorflow'] = None\n"


def run_python(program, *, tensorflow=True, check=True, timeout=300, **options):
    prelude = "" if tensorflow else WITHOUT_TENSORFLOW
    result = subprocess.run(
        [sys.executable, "-c", prelude + textwrap.dedent(program)],
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result
