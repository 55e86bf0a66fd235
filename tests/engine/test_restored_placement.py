from opsmith import ResourceVariable, Session
from opsmith.protos.messages import ConfigProto


def test_a_restored_variable_goes_where_its_user_is(graph, ops, tmp_path):
    variable = ResourceVariable.create(ops, 3.0, name="v")
    square = ops.with_device("/cpu:1").op_builder("Square", "y").add_input(variable)
    (y,) = square.set_attr("_class", ["loc:@v"]).build().outputs
    config = ConfigProto(device_count={"CPU": 2})
    first, second = (Session(graph, config=config) for _ in range(2))
    second.restore(first.save(tmp_path / "values"))
    assert first.run(y) == second.run(y) == 9
