"""Finds and loads the C library in TensorFlow's wheel, without importing the wheel.

`lib` holds the C functions and `ffi` is cffi's interface. Both load on first use.
"""

import importlib.util
import os
import sys
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from opsmith.engine.declarations import DECLARATIONS
from opsmith.engine.plugins import load_plugins
from opsmith.errors import TensorFlowMissingError

if TYPE_CHECKING:
    from cffi import FFI

Pointer: TypeAlias = Any
"""A C value. cffi makes their types at run time."""

_FILE = (
    "libtensorflow_cc.2.dylib" if sys.platform == "darwin" else "libtensorflow_cc.so.2"
)
_INSTALL = "install opsmith with its extra `run`, or: pip install cffi tensorflow-cpu"

_lock = threading.Lock()


def wheel_folder() -> str:
    """The folder of the installed `tensorflow` package."""
    spec = importlib.util.find_spec("tensorflow")
    if spec is None or spec.origin is None:
        raise TensorFlowMissingError(
            f"this needs TensorFlow's runtime, which is not installed; {_INSTALL}"
        )
    return os.path.dirname(spec.origin)


def load() -> None:
    """Loads the library now, if it is not loaded yet."""
    with _lock:
        if isinstance(lib, _Unloaded):
            interface, functions = _open(os.path.join(wheel_folder(), _FILE))
            load_plugins(interface, functions, wheel_folder())
            _fill(ffi, interface, [n for n in dir(interface) if n[0] != "_"])
            _fill(lib, functions, dir(functions))


def _open(path: str) -> "tuple[FFI, Any]":
    import ctypes

    try:
        from cffi import FFI
    except ImportError:
        raise TensorFlowMissingError(
            # The extra `run` would put another TensorFlow over the one that is there.
            "calling TensorFlow needs cffi, which is not installed: pip install cffi"
        ) from None
    # TensorFlow's warnings only repeat our exceptions. The variable stays set, since
    # releases differ in when they read it.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    try:
        # This pins the library. cffi would close it at exit, while its threads run.
        ctypes.CDLL(path)
    except OSError as error:
        raise TensorFlowMissingError(
            f"cannot load TensorFlow's C library ({error}); this needs TensorFlow "
            f"2.16 or newer on Linux or macOS; {_INSTALL}"
        ) from None
    interface = FFI()
    interface.cdef(DECLARATIONS)
    functions = interface.dlopen(path)
    if missing := [name for name in dir(functions) if not hasattr(functions, name)]:
        raise TensorFlowMissingError(
            f"{path} lacks {missing[0]}; this needs TensorFlow 2.16 or newer; {_INSTALL}"
        )
    return interface, functions


class _Members:
    """Has no `__getattr__`, which would slow the lookup of every C function."""


class _Unloaded(_Members):
    """Loads the library at its first use, then becomes a plain holder of members."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # Asked by tools that inspect a module.
            raise AttributeError(name)
        load()
        return getattr(self, name)


ffi = cast("FFI", _Unloaded())
lib: Any = _Unloaded()


def _fill(holder: object, source: object, names: Iterable[str]) -> None:
    # The holder keeps `source`, since cffi closes the library once that is freed.
    vars(holder).update({name: getattr(source, name) for name in names}, _source=source)
    holder.__class__ = _Members


def release() -> str:
    """The version of the TensorFlow that is loaded, such as "2.22.0"."""
    return read_text(lib.TF_Version())


def read_text(text: Pointer) -> str:
    return cast(bytes, ffi.string(text)).decode(errors="backslashreplace")


def read_buffer(buffer: Pointer) -> bytes:
    """A copy of what a `TF_Buffer` holds."""
    return bytes(ffi.buffer(buffer.data, buffer.length)) if buffer.length else b""


def lend_buffer(content: bytes) -> Pointer:
    """A `TF_Buffer` that points into `content`, which the caller must keep."""
    return ffi.new("TF_Buffer*", (ffi.from_buffer(content), len(content), ffi.NULL))
