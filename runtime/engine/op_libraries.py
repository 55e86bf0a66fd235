"""Loads compiled op libraries into this process's TensorFlow."""

import ctypes
import os
import threading
from collections.abc import Iterable
from pathlib import Path

from opsmith.core.forms import OpForm
from opsmith.core.registry import LibraryOp, library_ops
from opsmith.engine.kernels import registered_op
from opsmith.engine.library import lib, load, read_buffer
from opsmith.engine.status import call
from opsmith.errors import EngineError, FileError
from opsmith.files.reading import StrPath
from opsmith.protos.function_names import functions_in
from opsmith.protos.messages import FunctionDef, OpList
from opsmith.wording import expect

__all__ = ["load_op_library"]

_lock = threading.Lock()
_ops_of_file: dict[str, tuple[str, ...]] = {}


def load_op_library(path: StrPath) -> tuple[str, ...]:
    """Loads a compiled op library, which runs its code, and gives the names of its ops.

    Graphs then find those ops by name. Loading a file again does nothing; another
    file that defines one of the same ops is refused.
    """
    expect(path, str | os.PathLike, "expected the path of an op library")
    if not os.path.isfile(path):
        problem = "not a file" if os.path.exists(path) else "no such file"
        raise FileError(f"{path}: {problem}")
    file = os.path.realpath(path)
    with _lock:
        if file not in _ops_of_file:
            _ops_of_file[file] = _load(file, os.fsdecode(path))
        return _ops_of_file[file]


def load_libraries_of(forms: Iterable[OpForm], functions: list[FunctionDef]) -> None:
    """Loads the libraries of the custom ops among these ops and function bodies."""
    if library_ops:
        for form in forms:
            _load_library_of(form.schema.name, form.schema.library)
            for function in functions_in(form.node.attr):
                _load_library_of(function.name)
        for name in {node.op for each in functions for node in each.node_def}:
            _load_library_of(name)


def _load_library_of(op_name: str, file: str | None = None) -> None:
    """Loads the library that a generated package names for this op, if there is one."""
    if file is None:
        if op_name not in library_ops:
            return
        file = library_ops[op_name].library
    if op_name in _ops_of_file.get(file, ()):
        return
    if os.path.exists(file):
        if op_name not in load_op_library(file):
            raise FileError(
                f"{file} no longer defines the op {op_name}; regenerate its package"
            )
    elif registered_op(op_name) is None:
        raise FileError(
            f"the op {op_name} needs its library, which is no longer at {file}; move "
            "it back, or call load_op_library with its new path first. If its package "
            "came from a wheel, list the library under package-data, and build again"
        )


def _load(file: str, given: str) -> tuple[str, ...]:
    """`file` is the real path of the one that was `given`."""
    # Imported here, since `subprocess` would slow every start.
    from opsmith.engine.probing import probe_library

    load()
    # A child process reads it first. A bad file would end this one, and TensorFlow
    # reports success for an op's second definition, then breaks both.
    op_list = probe_library(Path(file))
    if not _is_in_process(file):
        _refuse_known_ops(file, op_list)
        # `tf.load_op_library` finds the ops only under the text that first loaded them.
        # A bare name would be searched for, and a used one would give its earlier file.
        is_usable = os.sep in given and not _is_in_process(given)
        try:
            library = call(
                lib.TF_LoadLibrary, os.fsencode(given if is_usable else file)
            )
        except EngineError as error:
            raise FileError(f"{file}: TensorFlow cannot load it: {error}") from None
        op_list = OpList.FromString(read_buffer(lib.TF_GetOpList(library)))
    for op_def in op_list.op:
        library_ops[op_def.name] = LibraryOp(op_def, file)
    return tuple(op_def.name for op_def in op_list.op)


def _is_in_process(file: str) -> bool:
    """Whether something else, such as `tf.load_op_library`, has loaded the file."""
    try:
        ctypes.CDLL(file, os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def _refuse_known_ops(file: str, op_list: OpList) -> None:
    for name in (op_def.name for op_def in op_list.op):
        if registered_op(name) is not None:
            owners = (each for each, ops in _ops_of_file.items() if name in ops)
            first = next(owners, "a library that is already loaded")
            raise FileError(
                f"{file}: it defines the op {name}, and so does {first}; a process "
                "can hold only one of them"
            )
