"""Which ops and kernels the loaded TensorFlow has."""

import functools

from opsmith.engine.library import Pointer, lib, take_buffer
from opsmith.engine.status import call
from opsmith.errors import NotFoundError
from opsmith.protos.data_types import DATA_TYPES
from opsmith.protos.messages import KernelDef, KernelList, OpDef


def kernel_dtypes(op_name: str, device: str = "CPU") -> dict[str, tuple[str, ...]]:
    """The names of the dtypes that have a kernel, for each type attr that is limited.

    It is empty if any dtype will do, and also if `kernel_devices` lacks `device`.
    """
    limits = [
        {
            constraint.name: set(constraint.allowed_values.list.type)
            for constraint in kernel.constraint
            if constraint.allowed_values.list.type
        }
        for kernel in _kernels(op_name)
        if kernel.device_type in (device, "DEFAULT" if device != "CPU" else device)
    ]
    return {
        attr: tuple(
            name
            for number, (name, _) in DATA_TYPES.items()
            if any(number in limit[attr] for limit in limits)
        )
        for attr in (limits[0] if limits else ())
        if all(attr in limit for limit in limits)
    }


def kernel_devices(op_name: str) -> list[str]:
    """The types of device that have a kernel, XLA's compilers aside."""
    devices = {kernel.device_type for kernel in _kernels(op_name)}
    return sorted(name for name in devices if not name.startswith(("XLA_", "DEFAULT")))


def _kernels(op_name: str) -> list[KernelDef]:
    listed = take_buffer(call(lib.TF_GetRegisteredKernelsForOp, op_name.encode()))
    # Only TensorFlow's own rewrites ask for a kernel that has a label.
    return [each for each in KernelList.FromString(listed).kernel if not each.label]


def registered_op(op_name: str) -> OpDef | None:
    """TensorFlow's own definition, which may be of another release than a registry's."""
    buffer = lib.TF_NewBuffer()
    try:
        call(lib.TF_GraphGetOpDef, _empty_graph(), op_name.encode(), buffer)
    except NotFoundError:
        lib.TF_DeleteBuffer(buffer)
        return None
    return OpDef.FromString(take_buffer(buffer))


@functools.cache
def _empty_graph() -> Pointer:
    return lib.TF_NewGraph()
