"""What a writer leaves on the disk when it is killed, or the disk fills."""

import signal
import textwrap

from tests.support.child import run_python

_SNAPSHOTS = """
import os, shutil, sys
_count, _busy = 0, False
def _snapshot(event, _):
    global _count, _busy
    changes = event in ("os.rename", "os.link", "os.remove", "os.rmdir", "os.mkdir", "open")
    if changes and not _busy:
        _busy, _count = True, _count + 1
        shutil.copytree("live", f"moments/{_count:04}", symlinks=True)
        _busy = False
sys.addaudithook(_snapshot)
"""

_KILL = """
import os, signal, sys
_left = {number}
def _kill(event, _):
    global _left
    _left -= event == {event!r}
    if not _left and event != "os.kill":
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(_kill)
"""

_FULL_DISK = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size}))
"""


def moments(folder, setup, write):
    """Copies of `folder/live` before each of the writer's steps, as a kill leaves it."""
    run_python(textwrap.dedent(setup) + _SNAPSHOTS + write, cwd=folder)
    return sorted((folder / "moments").iterdir())


def kill_at(folder, setup, write, event, number):
    program = textwrap.dedent(setup) + _KILL.format(event=event, number=number) + write
    assert run_python(program, cwd=folder, check=False).returncode == -signal.SIGKILL


def error_on_full_disk(folder, setup, write, size):
    """The last line that the writer prints when no file may pass `size` bytes."""
    program = textwrap.dedent(setup) + _FULL_DISK.format(size=size) + write
    return run_python(program, cwd=folder, check=False).stderr.splitlines()[-1]
