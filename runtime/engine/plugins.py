"""Loads the kernels and devices that `import tensorflow` finds in files of their own."""

import os
import re
import sys
import warnings
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cffi import FFI

_IS_LIBRARY = re.compile(r"\.(so(\.\d.*)?|dylib)$").search


def load_plugins(ffi: "FFI", lib: Any, wheel: str) -> None:
    """A file that fails gets a warning, since most programs do not need it.

    Paths are spelt as TensorFlow's Python spells them, so that none is loaded twice.
    """
    kernels, devices = lib.TF_LoadLibrary, lib.TF_LoadPluggableDeviceLibrary
    sites = [
        os.path.dirname(wheel),
        *[x for x in sys.path if "site-packages" in str(x)],
    ]
    places = {
        os.path.join(wheel, "core", "kernels"): [kernels],
        **{os.path.join(x, "tensorflow-plugins"): [kernels, devices] for x in sites},
    }
    places.setdefault(os.environ.get("TF_PLUGGABLE_DEVICE_LIBRARY_PATH", ""), [devices])
    status, seen = ffi.gc(lib.TF_NewStatus(), lib.TF_DeleteStatus), set()
    for place, loaders in places.items():
        for file in _libraries_at(place):
            if (real := os.path.realpath(file)) in seen:
                continue
            seen.add(real)
            for load in loaders:
                load(os.fsencode(file), status)
                if lib.TF_GetCode(status):
                    cause = os.fsdecode(ffi.string(lib.TF_Message(status)))
                    warnings.warn(
                        f"{file}: TensorFlow cannot load it: {cause}", stacklevel=1
                    )
                    break


def _libraries_at(place: str) -> list[str]:
    if not os.path.isdir(place):
        return [place] if os.path.exists(place) else []
    names = sorted(filter(_IS_LIBRARY, os.listdir(place)))
    return [os.path.join(place, name) for name in names]
