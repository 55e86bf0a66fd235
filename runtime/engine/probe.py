"""Reports on the installed TensorFlow, an op library or an op's kernels, as JSON.

`probing.py` runs this as a child process, since loading a library runs its code.
"""

import json
import os
import sys

from opsmith.engine.kernels import kernel_devices, kernel_dtypes, registered_op
from opsmith.engine.library import lib, read_buffer, release, wheel_folder
from opsmith.engine.status import call
from opsmith.errors import EngineError, FileError, TensorFlowMissingError
from opsmith.protos.messages import VersionDef


def _answer(library: str, op_name: str) -> dict[str, object]:
    wheel = {"folder": wheel_folder(), "release": release()}
    op_list = _load(library) if library else None
    if op_name:
        known = registered_op(op_name) is not None
        runs = known and "CPU" in kernel_devices(op_name)
        dtypes = kernel_dtypes(op_name) if runs else None
        return {**wheel, "known": known, "dtypes": dtypes}
    if op_list is not None:
        return {"op_list": op_list.hex()}
    op_list = read_buffer(lib.TF_GetAllOpList())
    return {**wheel, "graph_def_version": _producer(), "op_list": op_list.hex()}


def _load(path: str) -> bytes:
    """The library's OpList."""
    try:
        library = call(lib.TF_LoadLibrary, os.fsencode(path))
    except EngineError as error:
        cause = str(error).removeprefix(f"{path}: ")
        hint = "; was it built for another release?" if "symbol" in cause else ""
        raise FileError(
            f"{path}: TensorFlow {release()} cannot load it: {cause}{hint}"
        ) from None
    return read_buffer(lib.TF_GetOpList(library))


def _producer() -> int:
    versions = lib.TF_NewBuffer()
    call(lib.TF_GraphVersions, lib.TF_NewGraph(), versions)
    return VersionDef.FromString(read_buffer(versions)).producer


def main(answer_file: str, library: str, op_name: str) -> None:
    """Loads `library` and reports on the kernels of `op_name`. Either may be empty."""
    try:
        answer = _answer(library, op_name)
    except TensorFlowMissingError as error:
        answer = {"missing": str(error)}
    except FileError as error:
        answer = {"error": str(error)}
    with open(answer_file, "w", encoding="utf-8") as file:
        json.dump(answer, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # A library's threads and destructors must not hold us up.
