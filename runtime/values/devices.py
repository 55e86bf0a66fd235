"""Device names, such as `/job:ps/task:0/device:CPU:0`."""

import dataclasses
import functools
import re
from typing import Any, Self

from opsmith.errors import OpsmithValueError
from opsmith.wording import expect

_WORD = r"[A-Za-z][A-Za-z0-9_]*"
_NUMBER = r"[0-9]{1,9}"
_PART = re.compile(
    rf"job:(?:(?P<job>{_WORD})|\*)"
    rf"|replica:(?:(?P<replica>{_NUMBER})|\*)"
    rf"|task:(?:(?P<task>{_NUMBER})|\*)"
    rf"|(?:device:|(?=(?i:cpu|gpu|tpu)\b))(?:(?P<device_type>{_WORD})|\*)"
    rf"(?::(?:(?P<device_index>{_NUMBER})|\*))?"
)


@dataclasses.dataclass(frozen=True)
class DeviceSpec:
    """Where an op may run. A part that is `None` is left to TensorFlow."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    device_type: str | None = None
    device_index: int | None = None

    def __post_init__(self) -> None:
        for name, value in self._parts().items():
            kind, pattern = (str, _WORD) if name in _WORD_PARTS else (int, _NUMBER)
            if type(value) is not kind or not re.fullmatch(pattern, str(value)):
                raise OpsmithValueError(f"a device's {name} cannot be {value!r:.60}")
        if self.device_type and self.device_type.lower() in ("cpu", "gpu", "tpu"):
            object.__setattr__(self, "device_type", self.device_type.upper())

    @classmethod
    def from_string(cls, text: str) -> Self:
        """Reads the full form, and short ones such as `/cpu:0`."""
        expect(text, str, "a device is a str or DeviceSpec")
        spec = cls()
        for part in filter(None, text.split("/")):
            match = _PART.fullmatch(part)
            if not match:
                raise OpsmithValueError(
                    f"device {text!r:.100}: cannot read {part!r:.60}; the form is "
                    "/job:NAME/replica:N/task:N/device:TYPE:N, each part optional"
                )
            for name, value in match.groupdict().items():
                if value is None:
                    continue
                if name in spec._parts():
                    raise OpsmithValueError(f"device {text!r:.100} has two of {name}")
                change: dict[str, Any] = {
                    name: value if name in _WORD_PARTS else int(value)
                }
                spec = dataclasses.replace(spec, **change)
        return spec

    def merged_with(self, inner: "DeviceSpec") -> Self:
        """This device, but for the parts that `inner` gives."""
        return dataclasses.replace(self, **inner._parts())

    def _parts(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def __str__(self) -> str:
        parts = self._parts()
        text = "".join(
            f"/{n}:{parts[n]}" for n in ("job", "replica", "task") if n in parts
        )
        if "device_type" in parts or "device_index" in parts:
            text += (
                f"/device:{self.device_type or '*'}:{parts.get('device_index', '*')}"
            )
        return text


_WORD_PARTS = ("job", "device_type")


def merge_devices(outer: str, inner: DeviceSpec | str) -> str:
    expect(inner, DeviceSpec | str, "a device is a str or DeviceSpec")
    return _merge(outer, inner)


@functools.lru_cache(maxsize=256)
def _merge(outer: str, inner: DeviceSpec | str) -> str:
    spec = inner if isinstance(inner, DeviceSpec) else DeviceSpec.from_string(inner)
    return str(DeviceSpec.from_string(outer).merged_with(spec))
