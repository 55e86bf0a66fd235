"""Reports the ops of the installed TensorFlow, or of one op library, as JSON.

    python -m opsmith.engine.probe ANSWER_FILE [LIBRARY]

The generator runs this as a child process, since loading a library runs its code.
"""

import json
import os
import sys

from opsmith.engine.library import lib, read_buffer, release, take_buffer, wheel_folder
from opsmith.engine.status import call
from opsmith.errors import EngineError, TensorFlowMissingError
from opsmith.protos.messages import VersionDef


def describe_wheel() -> dict[str, object]:
    op_list = take_buffer(lib.TF_GetAllOpList())
    versions = lib.TF_NewBuffer()
    call(lib.TF_GraphVersions, lib.TF_NewGraph(), versions)
    return {
        "folder": wheel_folder(),
        "release": release(),
        "graph_def_version": VersionDef.FromString(take_buffer(versions)).producer,
        "op_list": op_list.hex(),
    }


def describe_library(path: str) -> dict[str, object]:
    try:
        library = call(lib.TF_LoadLibrary, os.fsencode(path))
    except EngineError as error:
        cause = str(error).removeprefix(f"{path}: ")
        hint = "; was it built for another release?" * ("symbol" in cause)
        return {
            "error": f"{path}: TensorFlow {release()} cannot load it: {cause}{hint}"
        }
    return {"op_list": read_buffer(lib.TF_GetOpList(library)).hex()}


def main(answer_file: str, library: str | None = None) -> None:
    try:
        answer = describe_library(library) if library else describe_wheel()
    except TensorFlowMissingError as error:
        answer = {"missing": str(error)}
    with open(answer_file, "w", encoding="utf-8") as file:
        json.dump(answer, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # A library's threads and destructors must not hold us up.
