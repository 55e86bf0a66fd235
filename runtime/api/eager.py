"""`Eager`."""

from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any

from google.protobuf.message import Message

from opsmith.api.graph import LAYERS
from opsmith.core.environment import Environment
from opsmith.core.registry import Registry, as_registry
from opsmith.engine.eager import EagerBackend
from opsmith.errors import OpsmithTypeError
from opsmith.files.reading import StrPath
from opsmith.protos.messages import ConfigProto
from opsmith.protos.parsing import as_message
from opsmith.state.resource_variable import ResourceVariable


class Eager(Environment):
    """The environment in which ops run as they are built: `Ops(Eager())`.

    `registry` is as for `Graph`, and `config` is a `ConfigProto`. With `check_numerics`,
    an op that gives a NaN or an infinity raises. Threads may share one.
    """

    def __init__(
        self,
        *,
        registry: Registry | ModuleType | StrPath | None = None,
        config: Message | bytes | None = None,
        check_numerics: bool = False,
    ) -> None:
        options = as_message(b"" if config is None else config, ConfigProto)
        backend = EagerBackend
        if check_numerics:
            from opsmith.engine.checked_eager import CheckedEagerBackend

            backend = CheckedEagerBackend
        super().__init__(backend(as_registry(registry), LAYERS, options, self))

    def save(
        self,
        prefix: StrPath,
        variables: Iterable[ResourceVariable[Any]],
        *,
        keys: Mapping[Any, str] | None = None,
    ) -> str:
        """Writes these variables as a TensorFlow checkpoint, and gives its prefix.

        Each is stored under its name, unless `keys` maps it to another key.
        """
        from opsmith.state.checkpoints.eagerly import save

        return save(self, prefix, variables, keys)

    def restore(
        self,
        prefix: StrPath,
        variables: Iterable[ResourceVariable[Any]],
        *,
        keys: Mapping[Any, str] | None = None,
        partial: bool = False,
    ) -> None:
        """Sets these variables from a checkpoint, as `Session.restore` does."""
        from opsmith.state.checkpoints.eagerly import restore

        restore(self, prefix, variables, keys, partial)

    def __reduce__(self) -> str:
        raise OpsmithTypeError("an Eager cannot be copied or pickled")
