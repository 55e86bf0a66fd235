"""Asks TensorFlow in a child process, so that a crash there is an error here."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opsmith.errors import FileError, TensorFlowMissingError
from opsmith.protos.messages import OpList

TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class Wheel:
    folder: Path
    release: str
    graph_def_version: int
    op_list: OpList


@dataclass(frozen=True)
class Kernels:
    wheel_folder: Path
    release: str
    is_registered: bool
    dtypes: dict[str, list[str]] | None
    """The dtypes that the CPU kernels take, by attr. None if there is no CPU kernel."""


def probe_wheel() -> Wheel:
    answer = _probe()
    return Wheel(
        Path(answer["folder"]),
        answer["release"],
        answer["graph_def_version"],
        OpList.FromString(bytes.fromhex(answer["op_list"])),
    )


def probe_library(path: Path) -> OpList:
    return OpList.FromString(bytes.fromhex(_probe(path)["op_list"]))


def probe_kernels(op_name: str, library: Path | None = None) -> Kernels:
    answer = _probe(library, op_name)
    return Kernels(
        Path(answer["folder"]), answer["release"], answer["known"], answer["dtypes"]
    )


def _probe(library: Path | None = None, op_name: str = "") -> Any:
    subject = library or "TensorFlow"
    # The child must find the opsmith and the TensorFlow that this process would.
    search_path = os.pathsep.join(str(entry) for entry in sys.path if entry)
    # The answer comes in a file, since a library may print what it likes.
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        reply = Path(folder, "answer.json")
        command = [sys.executable, "-P", "-m", "opsmith.engine.probe", str(reply)]
        try:
            status = subprocess.run(
                [*command, os.path.abspath(library) if library else "", op_name],
                env=os.environ | {"PYTHONPATH": search_path},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                timeout=TIMEOUT_SECONDS,
            ).returncode
        except subprocess.TimeoutExpired:
            raise FileError(
                f"{subject}: it did not load within {TIMEOUT_SECONDS} seconds"
            ) from None
        if status != 0 or not reply.exists():
            log.seek(max(0, log.seek(0, os.SEEK_END) - 500))
            last_words = log.read().decode(errors="replace").strip()
            raise FileError(
                f"{subject}: loading it ended the process ({_ending(status)})"
                + (f"; its last output was:\n{last_words}" if last_words else "")
            )
        answer = json.loads(reply.read_bytes())
    if "missing" in answer:
        raise TensorFlowMissingError(answer["missing"])
    if "error" in answer:
        raise FileError(answer["error"])
    return answer


def _ending(status: int) -> str:
    if status < 0:
        return signal.strsignal(-status) or f"signal {-status}"
    return f"exit code {status}"
