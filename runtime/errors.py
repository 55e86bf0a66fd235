"""Every exception that opsmith raises."""

__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "CancelledError",
    "DataLossError",
    "DeadlineExceededError",
    "EngineError",
    "FailedPreconditionError",
    "FileError",
    "InternalError",
    "InvalidArgumentError",
    "NoGradientError",
    "NotFoundError",
    "OpsmithAttributeError",
    "OpsmithError",
    "OpsmithImportError",
    "OpsmithLookupError",
    "OpsmithTypeError",
    "OpsmithValueError",
    "OutOfRangeError",
    "PermissionDeniedError",
    "ResourceExhaustedError",
    "ShapeError",
    "TensorFlowMissingError",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "UnknownError",
]


class OpsmithError(Exception):
    """The base of every error that opsmith raises."""


class OpsmithTypeError(OpsmithError, TypeError):
    """A wrong dtype, or a value of the wrong kind."""


class OpsmithValueError(OpsmithError, ValueError):
    """A wrong name, value, shape or graph."""


class OpsmithLookupError(OpsmithValueError, LookupError):
    """A name that nothing has."""


class OpsmithAttributeError(OpsmithError, AttributeError):
    """A misspelt op class or method."""


class OpsmithImportError(OpsmithError, ImportError):
    """A generated package, or an op in it, that cannot be imported."""


class FileError(OpsmithValueError):
    """A file that cannot be read, understood or written."""


class NoGradientError(OpsmithLookupError):
    """An op has no gradient rule, or its rule cannot handle the case."""


class TensorFlowMissingError(OpsmithError, ImportError):
    """The work needs TensorFlow's runtime, which is not installed."""


class EngineError(OpsmithError):
    """A failure that TensorFlow reported. Each status code has a subclass."""

    code = 2


class CancelledError(EngineError):
    code = 1


class UnknownError(EngineError):
    code = 2


class InvalidArgumentError(EngineError, ValueError):
    code = 3


class ShapeError(InvalidArgumentError):
    """Shape inference refused an op."""


class DeadlineExceededError(EngineError):
    code = 4


class NotFoundError(EngineError):
    code = 5


class AlreadyExistsError(EngineError):
    code = 6


class PermissionDeniedError(EngineError):
    code = 7


class ResourceExhaustedError(EngineError):
    code = 8


class FailedPreconditionError(EngineError):
    code = 9


class AbortedError(EngineError):
    code = 10


class OutOfRangeError(EngineError):
    code = 11


class UnimplementedError(EngineError):
    code = 12


class InternalError(EngineError):
    code = 13


class UnavailableError(EngineError):
    code = 14


class DataLossError(EngineError):
    code = 15


class UnauthenticatedError(EngineError):
    code = 16
