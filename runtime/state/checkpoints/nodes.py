"""The nodes that write and read a checkpoint. They stay out of the user's graph."""

from collections.abc import Callable, Sequence

import numpy as np

from opsmith.core.operation import Operation
from opsmith.engine.helper_nodes import new_node
from opsmith.protos.messages import NodeDef, SaverDef
from opsmith.state.holders import Holder, SavedTensor
from opsmith.values.devices import DeviceSpec
from opsmith.values.dtypes import Bool, Int64, String
from opsmith.values.shapes import Shape


class SaverNodes:
    """Each task writes and reads its own holders, so no value crosses the network.

    Without `placed`, the nodes are for a file: they name no device, and use only ops
    that old releases have too.
    """

    def __init__(
        self,
        prefix: str,
        holders: Sequence[Holder],
        name_of: Callable[[Operation], str],
        *,
        placed: bool,
    ) -> None:
        self._prefix = prefix
        self._name_of = name_of
        self._placed = placed
        self._holders = holders
        self._by_task: dict[str, list[Holder]] = {}
        for holder in holders:
            task = _cpu_beside(holder.op.device) if placed else ""
            self._by_task.setdefault(task, []).append(holder)
        self.nodes: list[NodeDef] = []
        self._filename = self._strings("filename", "model", "")

    @staticmethod
    def saver_def(prefix: str) -> SaverDef:
        return SaverDef(
            filename_tensor_name=f"{prefix}filename:0",
            save_tensor_name=f"{prefix}saved:0",
            restore_op_name=f"{prefix}restored",
            version=SaverDef.V2,
        )

    def read_name(self, holder: Holder) -> str:
        return f"{self._prefix}read/{holder.op.name}"

    def assign_name(self, holder: Holder) -> str:
        return f"{self._prefix}assign/{holder.op.name}"

    def add_check(self) -> "SaverNodes":
        """Adds `ready`, a flag for each holder that has a value, or any entries."""
        flags = []
        for number, holder in enumerate(self._holders):
            name = f"{self._prefix}ready{number}"
            if holder.is_table:
                size = self._on(holder, f"{name}_size", holder.table_op("Size"), ())
                attrs = {"SrcT": Int64, "DstT": Bool}
                flags.append(self._add(f"ready{number}", "Cast", "", size, **attrs))
            elif holder.op.type == "VarHandleOp":
                flags.append(self._on(holder, name, "VarIsInitializedOp", ()))
            else:
                flags.append(self._on(holder, name, "IsVariableInitialized", ["dtype"]))
        self._add("ready", "Pack", "", *flags, N=len(flags), T=Bool)
        return self

    def add_reads(self) -> "SaverNodes":
        """Adds `values`, which gives each tensor of each holder."""
        values = [value for holder in self._holders for value in self._read(holder)]
        dtypes = [x.dtype for holder in self._holders for x in holder.tensors]
        self._add("values", "IdentityN", "", *values, T=dtypes)
        return self

    def add_save(self, mark: str = "") -> "SaverNodes":
        """`mark`, if given, is the key of one more entry, an empty string."""
        writes, parts, device = [], [], ""
        for shard, (device, holders) in enumerate(self._by_task.items()):
            path = self._filename
            if len(self._by_task) > 1:
                pieces = path, self._strings(f"suffix{shard}", f"_part{shard}", device)
                path = self._add(f"part{shard}", "StringJoin", device, *pieces, N=2)
                parts.append(path)
            values = [value for holder in holders for value in self._read(holder)]
            tensors = [tensor for holder in holders for tensor in holder.tensors]
            if mark and not shard:
                values.append(self._strings("mark", "", device))
                tensors.append(SavedTensor(mark, String, Shape()))
            writes.append(
                self._io(f"save{shard}", "SaveV2", device, tensors, path, values)
            )
        controls = [f"^{name}" for name in writes]
        if parts:
            paths = self._add(
                "parts", "Pack", device, *parts, *controls, N=len(parts), T=String
            )
            merge = self._add(
                "merge",
                "MergeV2Checkpoints",
                device,
                paths,
                self._filename,
                delete_old_dirs=False,
            )
            controls = [f"^{merge}"]
        self._add("saved", "Identity", "", self._filename, *controls, T=String)
        return self

    def add_restore(self) -> "SaverNodes":
        reads = []
        for shard, (device, holders) in enumerate(self._by_task.items()):
            tensors = [tensor for holder in holders for tensor in holder.tensors]
            name, path = f"restore{shard}", self._filename
            reads.append(self._io(name, "RestoreV2", device, tensors, path, []))
        # Nothing is assigned unless everything could be read.
        all_read = self._add("all_read", "NoOp", "", *[f"^{name}" for name in reads])
        assigns = []
        for read, holders in zip(reads, self._by_task.values(), strict=True):
            position = 0
            for holder in holders:
                values = [f"{read}:{position + i}" for i in range(len(holder.tensors))]
                assigns.append(self._assign(holder, *values, f"^{all_read}"))
                position += len(values)
        self._add("restored", "NoOp", "", *[f"^{name}" for name in assigns])
        return self

    def add_assigns(self) -> "SaverNodes":
        """Adds `assigned`, which sets each variable from a feed: `value0` and so on."""
        assigns = []
        for number, holder in enumerate(self._holders):
            dtype = holder.tensors[0].dtype
            value = self._add(f"value{number}", "Placeholder", "", dtype=dtype)
            assigns.append(self._assign(holder, value))
        self._add("assigned", "NoOp", "", *[f"^{name}" for name in assigns])
        return self

    def _read(self, holder: Holder) -> list[str]:
        name = self.read_name(holder)
        if holder.is_table:
            self._on(holder, name, holder.table_op("Export"), ["Tkeys", "Tvalues"])
            return [name, f"{name}:1"]
        if holder.op.type != "VarHandleOp":
            return [self._on(holder, name, "Identity", ["T"])]
        controls = []
        if self._placed:
            # After a gather, each read is a copy, and a save would hold them all at once.
            sharing = f"{self._prefix}share/{holder.op.name}"
            controls = ["^" + self._on(holder, sharing, "DisableCopyOnRead", ())]
        return [self._on(holder, name, "ReadVariableOp", ["dtype"], controls)]

    def _assign(self, holder: Holder, *inputs: str) -> str:
        name = self.assign_name(holder)
        if holder.is_table:
            self._on(holder, name, holder.table_op("Import"), ["Tin", "Tout"], inputs)
        elif holder.op.type == "VarHandleOp":
            self._on(holder, name, "AssignVariableOp", ["dtype"], inputs)
        else:
            self._on(holder, name, "Assign", ["T"], inputs)
            self.nodes[-1].attr["validate_shape"].b = False
        return name

    def _io(
        self,
        name: str,
        op_type: str,
        device: str,
        tensors: list[SavedTensor],
        path: str,
        values: list[str],
    ) -> str:
        keys = self._strings(f"{name}_keys", [x.key for x in tensors], device)
        parts = self._strings(f"{name}_parts", [x.part for x in tensors], device)
        dtypes = [x.dtype for x in tensors]
        return self._add(
            name, op_type, device, path, keys, parts, *values, dtypes=dtypes
        )

    def _strings(self, name: str, value: str | list[str], device: str) -> str:
        array = np.array(value, object)
        return self._add(name, "Const", device, dtype=String, value=array)

    def _on(
        self,
        holder: Holder,
        name: str,
        op_type: str,
        type_attrs: Sequence[str],
        inputs: Sequence[str] = (),
    ) -> str:
        """Adds a node whose first input is the holder, on the holder's device."""
        attrs = dict(zip(type_attrs, [x.dtype for x in holder.tensors], strict=False))
        node = new_node(name, op_type, self._name_of(holder.op), *inputs, **attrs)
        node.device = holder.op.device if self._placed else ""
        self.nodes.append(node)
        return name

    def _add(
        self, name: str, op_type: str, device: str, *inputs: str, **attrs: object
    ) -> str:
        node = new_node(self._prefix + name, op_type, *inputs, **attrs)
        node.device = device
        self.nodes.append(node)
        return node.name


def _cpu_beside(device: str) -> str:
    spec = DeviceSpec.from_string(device)
    return str(DeviceSpec(spec.job, spec.replica, spec.task, "CPU", 0))
