"""A local session's devices, and the choices among them that TensorFlow cannot make.

TensorFlow sees only the ops of each run, yet a variable stays where it is first put.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence

from opsmith.core.operation import Operation, form_of, is_ref, label_of, schema_of
from opsmith.engine.kernels import has_kernel
from opsmith.engine.library import Pointer, lib, read_text
from opsmith.engine.lifetimes import own
from opsmith.engine.status import call
from opsmith.errors import InvalidArgumentError, OpsmithValueError
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.walking import consumers, in_graph_order, walk
from opsmith.protos.messages import ConfigProto
from opsmith.protos.op_kinds import COLOCATION_ATTR, COLOCATION_PREFIX
from opsmith.values.devices import DeviceSpec
from opsmith.values.dtypes import Resource
from opsmith.wording import node_label


def add_spare_cpu(config: ConfigProto) -> None:
    """Asks for one CPU device more than the user has. `cancelling_queue` says why."""
    if (count := config.device_count.get("CPU", 1)) > 0:
        config.device_count["CPU"] = count + 1


class Placement:
    """Only one thread may use it at a time."""

    def __init__(self, graph: OpGraph, session: Pointer, config: ConfigProto) -> None:
        self._graph = graph
        self._is_soft = config.allow_soft_placement
        devices = list(map(DeviceSpec.from_string, _device_names(session)))
        cpus = [each for each in devices if each.device_type == "CPU"]
        self._spare = cpus.pop()
        self.spare_device = str(self._spare)
        # TensorFlow prefers any other device to a CPU.
        self._devices = [each for each in devices if each.device_type != "CPU"] + cpus
        self._pins: dict[Operation, str] = {}
        """Each stateful op that a run has had, and the device that we chose, or ""."""

    def check(self, ops: Sequence[Operation]) -> None:
        """Refuses the spare device, as TensorFlow refuses one that does not exist."""
        if self._is_soft:
            return
        labels = {op.device: label_of(op) for op in reversed(ops) if op.device}
        for function in self._graph.library.called_by_forms(set(map(form_of, ops))):
            place = f"in function {function.signature.name!r}"
            for node in function.node_def:
                if node.device and node.device not in labels:
                    labels[node.device] = f"{node_label(node.name, node.op)} {place}"
        for device, label in labels.items():
            if _matching(device, [self._spare, *self._devices]) == [self._spare]:
                count = (self._spare.device_index or 0) + 1
                raise InvalidArgumentError(
                    f"{label}: it is assigned to {device}, which the session lacks; to "
                    f'add it, set device_count={{"CPU": {count}}} in the config'
                )

    def pins(self, ops: Sequence[Operation]) -> dict[Operation, str]:
        """Devices for the stateful ops of a run, where ops outside it narrow the choice."""
        if len(self._devices) < 2:
            return {}
        stateful = [op for op in ops if schema_of(op).op_def.is_stateful]
        if new := [op for op in stateful if op not in self._pins]:
            running = set(ops)
            for group in _groups(new, self._graph.ops):
                pin = self._choose(group, running)
                for op in running.intersection(group):
                    self._pins.setdefault(op, pin)
        return {op: self._pins[op] for op in stateful if self._pins[op]}

    def _choose(self, group: list[Operation], running: set[Operation]) -> str:
        for op in group:
            if op in self._pins:
                return self._pins[op]
        now = suitable_devices([op for op in group if op in running], self._devices)
        later = suitable_devices([op for op in group if op not in running], now)
        return "" if later[0] == now[0] else str(later[0])


def suitable_devices(
    ops: Iterable[Operation], devices: list[DeviceSpec]
) -> list[DeviceSpec]:
    """Those that suit all the ops, but for an op that none suits, which fails alone."""
    for op in ops:
        form, allowed = form_of(op), _matching(op.device, devices) or devices
        devices = [d for d in allowed if has_kernel(form, d.device_type)] or allowed
    return devices


def colocation_groups(op: Operation, name: str) -> list[str]:
    """As TensorFlow reads them for a node of that name."""
    attr = form_of(op).node.attr.get(COLOCATION_ATTR)
    texts = [each.decode(errors="replace") for each in attr.list.s] if attr else []
    groups = [text for text in texts if text.startswith(COLOCATION_PREFIX)]
    return groups or [COLOCATION_PREFIX + name]


def _groups(
    roots: Iterable[Operation], ops: Sequence[Operation]
) -> Iterator[list[Operation]]:
    """The sets of ops that must share a device with one of the `roots`."""

    members, seen = consumers(ops, _ties), set[Hashable]()

    def neighbours(item: Hashable) -> Sequence[Hashable]:
        return _ties(item) if isinstance(item, Operation) else members[item]

    for root in roots:
        if root not in seen:
            found: list[Hashable] = walk([root], neighbours)
            seen.update(found)
            yield in_graph_order(x for x in found if isinstance(x, Operation))


def _ties(op: Operation) -> list[Hashable]:
    """Ops that have one of these in common share a device."""
    ties: list[Hashable] = [*colocation_groups(op, op.name)]
    schema = schema_of(op)
    # A function's ops are placed one by one, so a call is not tied to its resources.
    if not schema.function_attrs:
        takes_refs = any(arg.is_ref for arg in schema.inputs)
        tensors = [x for x in op.inputs if takes_refs or not is_ref(x)] + [*op.outputs]
        ties += [(x.op, x.index) for x in tensors if x.dtype is Resource or is_ref(x)]
    return ties


def _matching(device: str, devices: list[DeviceSpec]) -> list[DeviceSpec]:
    try:
        wanted = DeviceSpec.from_string(device)
    except OpsmithValueError:  # TensorFlow reports this when the op runs.
        return []
    return [each for each in devices if each.merged_with(wanted) == each]


def _device_names(session: Pointer) -> list[str]:
    devices = own(call(lib.TF_SessionListDevices, session), lib.TF_DeleteDeviceList)
    indices = range(lib.TF_DeviceListCount(devices))
    return [read_text(call(lib.TF_DeviceListName, devices, at)) for at in indices]
