"""Each run is placed alone, yet a variable must land where its later users need it."""

import pytest

from opsmith import Float32, Function, ResourceVariable, Session, UInt8
from opsmith.core.operation import form_of
from opsmith.engine.kernels import has_kernel
from opsmith.engine.placement import suitable_devices
from opsmith.errors import InvalidArgumentError
from opsmith.protos.messages import ConfigProto
from opsmith.values.devices import DeviceSpec

TWO_CPUS = ConfigProto(device_count={"CPU": 2})


def square_beside(ops, x, name, device="/cpu:1"):
    builder = ops.with_device(device).op_builder("Square", "square").add_input(x)
    return builder.set_attr("_class", [f"loc:@{name}"]).build().outputs[0]


def reference_variable(ops):
    variable = ops.variable_v2((), Float32, name="v")
    ops.with_init_scope().assign(variable, 3.0)
    return variable


def resource_variable(ops):
    return ResourceVariable.create(ops, 3.0, name="v").read(ops)


def colocated_update(ops):
    return ops.with_device("/cpu:1").assign_add(reference_variable(ops), 6.0)


def through_another_op(ops):
    value = resource_variable(ops)
    return square_beside(ops, value, value.op.name)


PROGRAMS = {
    "resource": lambda ops: square_beside(ops, resource_variable(ops), "v"),
    "reference": lambda ops: square_beside(ops, reference_variable(ops), "v"),
    "update": colocated_update,
    "through another op": through_another_op,
}


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
@pytest.mark.parametrize("grappler", [False, True])
def test_a_variable_goes_where_its_user_is(graph, ops, program, grappler):
    y = program(ops)
    config = ConfigProto(device_count={"CPU": 2})
    if grappler:
        config.graph_options.rewrite_options.SetInParent()
    assert Session(graph, config=config).run(y) == 9


def test_a_user_that_cannot_be_placed_fails_alone(graph, ops):
    value = resource_variable(ops)
    lost, y, late = [square_beside(ops, value, "v", f"/cpu:{n}") for n in (7, 1, 0)]
    session = Session(graph, config=TWO_CPUS)
    assert session.run(y) == 9
    for fetch in lost, late:
        with pytest.raises(InvalidArgumentError):
            session.run(fetch)


def test_an_op_with_only_a_cpu_kernel_keeps_its_variable_off_a_gpu(ops):
    devices = [DeviceSpec.from_string(name) for name in ("/gpu:0", "/cpu:0")]
    assert suitable_devices([ops.no_op().op], devices) == devices
    assert suitable_devices([ops.as_string(1).op], devices) == devices[1:]
    for dtype, expected in (Float32, True), (UInt8, False):
        x = ops.constant([[1]], dtype)
        assert has_kernel(form_of(ops.mat_mul(x, x).op), "CPU") == expected


def test_the_sessions_spare_device_is_not_the_users(graph, ops):
    bare = ops.with_device("/cpu:1").neg(1)
    inner = Function.trace(lambda ops: ops.with_device("/cpu:1").neg(1))(ops)
    session = Session(graph)
    for y in bare, inner:
        with pytest.raises(InvalidArgumentError, match='set device_count={"CPU": 2}'):
            session.run(y)
        assert Session(graph, config=TWO_CPUS).run(y) == -1
        assert (
            Session(graph, config=ConfigProto(allow_soft_placement=True)).run(y) == -1
        )
    assert session.run(ops.identity(bare), {bare: 5}) == 5
    with pytest.raises(InvalidArgumentError, match=r"devices are \[ \S+CPU:0 \]"):
        session.run(ops.with_device("/cpu:7").neg(1))
