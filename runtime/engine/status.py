"""Turns a `TF_Status` into an exception."""

from collections.abc import Callable

from opsmith.engine.library import Pointer, lib, read_text
from opsmith.engine.lifetimes import own
from opsmith.errors import (
    AbortedError,
    CancelledError,
    DeadlineExceededError,
    EngineError,
    UnavailableError,
    UnknownError,
)

_ERROR_CLASSES = {error.code: error for error in EngineError.__subclasses__()}


def new_status() -> Pointer:
    return own(lib.TF_NewStatus(), lib.TF_DeleteStatus)


def error_of(status: Pointer) -> EngineError:
    """The error in a status that is not OK, in TensorFlow's own words."""
    error_class = _ERROR_CLASSES.get(lib.TF_GetCode(status), UnknownError)
    return error_class(read_text(lib.TF_Message(status)))


def call(function: Callable[..., Pointer], *arguments: object) -> Pointer:
    """Calls a C function whose last parameter is a status, and raises its error."""
    status = lib.TF_NewStatus()
    try:
        result = function(*arguments, status)
        if lib.TF_GetCode(status):
            raise error_of(status)
        return result
    finally:
        lib.TF_DeleteStatus(status)


TRANSIENT_ERRORS = AbortedError, CancelledError, DeadlineExceededError, UnavailableError
"""These are about the session, and say nothing against the ops or files of a run."""
