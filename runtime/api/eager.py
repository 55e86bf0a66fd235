"""`Eager`."""

from types import ModuleType

from google.protobuf.message import Message

from opsmith.api.graph import LAYERS
from opsmith.core.environment import Environment
from opsmith.core.registry import Registry, as_registry
from opsmith.engine.eager import EagerBackend
from opsmith.errors import OpsmithTypeError
from opsmith.files.reading import StrPath
from opsmith.protos.messages import ConfigProto
from opsmith.protos.parsing import as_message


class Eager(Environment):
    """The environment in which ops run as they are built: `Ops(Eager())`.

    `registry` is as for `Graph`, and `config` is a `ConfigProto`. Threads may share one.
    """

    def __init__(
        self,
        *,
        registry: Registry | ModuleType | StrPath | None = None,
        config: Message | bytes | None = None,
    ) -> None:
        options = as_message(b"" if config is None else config, ConfigProto)
        super().__init__(EagerBackend(as_registry(registry), LAYERS, options, self))

    def __reduce__(self) -> str:
        raise OpsmithTypeError("an Eager cannot be copied or pickled")
