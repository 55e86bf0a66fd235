"""Which ops and kernels the loaded TensorFlow has."""

import functools
from collections.abc import Sequence

from opsmith.core.forms import OpForm
from opsmith.engine.library import Pointer, lib, read_buffer
from opsmith.engine.lifetimes import new_graph, own
from opsmith.engine.status import call
from opsmith.errors import NotFoundError
from opsmith.protos.data_types import DATA_TYPES
from opsmith.protos.messages import KernelDef, KernelList, OpDef


def kernel_dtypes(op_name: str) -> dict[str, tuple[str, ...]]:
    """The names of the dtypes that have a CPU kernel, for each attr that is limited.

    It is empty if any dtype will do, and also if the op has no CPU kernel.
    """
    limits = [
        {
            constraint.name: set(constraint.allowed_values.list.type)
            for constraint in kernel.constraint
            if constraint.allowed_values.list.type
        }
        for kernel in _kernels(op_name)
        if kernel.device_type == "CPU"
    ]
    op_def = registered_op(op_name) if limits else None
    # Some kernels are for dtypes that their op refuses.
    for attr in op_def.attr if op_def else ():
        for limit in limits:
            if attr.name in limit and attr.allowed_values.list.type:
                limit[attr.name] &= set(attr.allowed_values.list.type)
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


@functools.lru_cache(maxsize=4096)
def has_kernel(form: OpForm, device_type: str | None) -> bool:
    """Whether that type of device can run ops of this form, with their dtypes."""

    def allows(attr: str, numbers: Sequence[int]) -> bool:
        if not numbers or (value := form.attrs.get(attr)) is None:
            return True
        return set(numbers).issuperset(filter(None, [value.type, *value.list.type]))

    return any(
        kernel.device_type in (device_type, "DEFAULT")
        and all(allows(x.name, x.allowed_values.list.type) for x in kernel.constraint)
        for kernel in _kernels(form.schema.name)
    )


def _kernels(op_name: str) -> list[KernelDef]:
    buffer = call(lib.TF_GetRegisteredKernelsForOp, op_name.encode())
    listed = read_buffer(own(buffer, lib.TF_DeleteBuffer))
    # Only TensorFlow's own rewrites ask for a kernel that has a label.
    return [each for each in KernelList.FromString(listed).kernel if not each.label]


def registered_op(op_name: str) -> OpDef | None:
    """TensorFlow's own definition, which may be of another release than a registry's."""
    buffer = own(lib.TF_NewBuffer(), lib.TF_DeleteBuffer)
    try:
        call(lib.TF_GraphGetOpDef, _empty_graph(), op_name.encode(), buffer)
    except NotFoundError:
        return None
    return OpDef.FromString(read_buffer(buffer))


@functools.cache
def _empty_graph() -> Pointer:
    return new_graph()
