import re
import sys

import pytest

from opsmith import Eager, Float32, Session, UInt8, errors
from opsmith.engine.kernels import kernel_devices, kernel_dtypes
from opsmith.ops import Ops
from opsmith.protos.messages import ConfigProto
from tests.support.text_functions import SQUARE_MATRIX, one_op_function


def here():
    return f"test_diagnosis.py:{sys._getframe(1).f_lineno}"


def message_of(error_class, action, *arguments):
    with pytest.raises(error_class) as caught:
        action(*arguments)
    assert type(caught.value) is error_class
    return str(caught.value)


def test_a_wrong_shape(graph, ops):
    x = ops.placeholder(Float32, shape=(None, 3))
    _, line = ops.with_sub_scope("linear").mat_mul(x, [[1.0], [2.0]]), here()
    assert message_of(errors.ShapeError, graph.validate) == (
        f"{line}: MatMul 'linear/MatMul': Dimensions must be equal, but are 3 and 2; "
        "input shapes: [?,3], [2,1]."
    )


def test_a_wrong_shape_at_run_time(ops, session):
    x = ops.placeholder(Float32)
    y, line = ops.mat_mul(x, x), here()
    message = message_of(errors.InvalidArgumentError, session.run, -y, {x: [[1, 2]]})
    assert message == (
        f"{line}: MatMul 'MatMul': Matrix size-incompatible: In[0]: [1,2], In[1]: [1,2]"
    )


def test_a_missing_feed(ops, session):
    x, line = ops.placeholder(Float32, name="x"), here()
    message = message_of(errors.InvalidArgumentError, session.run, -x)
    assert message == f"{line}: Placeholder 'x': You must feed a value with dtype float"


def test_all_missing_feeds_are_named_at_once(ops, session):
    x, first = ops.placeholder(Float32, shape=(None, 2), name="x"), here()
    y, second = ops.placeholder(Float32, name="y"), here()
    fed, cut_off, _unused = (ops.placeholder(Float32) for _ in range(3))
    middle, optional = -cut_off, ops.placeholder_with_default(1.0, ())
    total = ops.with_control_dependencies([fed]).add_n([y, fed, middle, optional])
    feeds = {fed: 1, middle: 1}
    message = message_of(errors.InvalidArgumentError, session.run, [total, x], feeds)
    assert message.splitlines() == [
        "You must feed a value for each of 2 placeholders:",
        f"  {first}: Placeholder 'x' with dtype float32 and shape (None, 2)",
        f"  {second}: Placeholder 'y' with dtype float32",
    ]


def test_a_missing_kernel_lists_the_dtypes_that_have_one(ops, session):
    x = ops.constant([[1]], UInt8)
    y, line = ops.mat_mul(x, x), here()
    start, listed = message_of(errors.InvalidArgumentError, session.run, y).split(
        " in "
    )
    assert start == (
        f"{line}: MatMul 'MatMul': there is no kernel for T=uint8; there are kernels for T"
    )
    assert listed.split(", ") == list(kernel_dtypes("MatMul")["T"])
    assert "float32" in listed and "uint8" not in listed
    assert session.run(x + x).tolist() == [[2]]


def test_a_missing_kernel_eagerly():
    ops = Ops(Eager())
    x = ops.constant([[1]], UInt8)
    action, line = lambda: ops.mat_mul(x, x), here()
    assert message_of(errors.NotFoundError, action).startswith(
        f"{line}: MatMul 'MatMul': there is no kernel for T=uint8; there are kernels"
    )


def test_an_op_with_no_cpu_kernel(ops, session):
    y = ops.nccl_all_reduce([1.0], "sum", 1, "name")
    message = message_of(errors.InvalidArgumentError, session.run, y)
    assert re.search(r": TensorFlow \S+ has no CPU kernel for NcclAllReduce", message)


def test_kernels():
    assert kernel_dtypes("Lgamma")["T"][:2] == ("float32", "float64")
    assert set(kernel_dtypes("GatherV2")) == {"Tparams", "Tindices"}
    assert kernel_dtypes("Identity") == {} and "CPU" in kernel_devices("Identity")
    assert kernel_dtypes("NoSuchOp") == {} and kernel_devices("NoSuchOp") == []


def test_a_device_that_is_not_there(ops, session):
    x = ops.constant(1.0)
    y, line = ops.with_device("/gpu:7").neg(x), here()
    message = message_of(errors.InvalidArgumentError, session.run, y)
    assert message.startswith(f"{line}: Neg 'Neg': it was explicitly assigned to")
    assert "\n" not in message
    assert session.run(x) == 1


def test_each_status_code_has_its_class(ops, session, tmp_path):
    read, line = ops.read_file(str(tmp_path / "absent")), here()
    assert message_of(errors.NotFoundError, session.run, read).startswith(
        f"{line}: ReadFile 'ReadFile': {tmp_path}/absent"
    )
    cast = ops.cast("text", Float32)
    assert "Cast 'Cast'" in message_of(errors.UnimplementedError, session.run, cast)
    value = ops.identity(ops.variable_v2((), Float32))
    assert "uninitialized" in message_of(
        errors.FailedPreconditionError, session.run, value
    )


def test_a_timeout(ops, session):
    item, line = ops.queue_dequeue_v2(ops.fifo_queue_v2([Float32]), [Float32]), here()
    message = message_of(
        errors.DeadlineExceededError, lambda: session.run(item, timeout=0.05)
    )
    assert message == (
        f"{line}: QueueDequeueV2 'QueueDequeueV2': the run did not end within 0.05 s"
    )


def test_an_error_across_devices_names_its_origin(graph, ops):

    x = ops.placeholder(Float32)
    y, line = ops.with_device("/cpu:1").mat_mul(x, x, name="far"), here()
    z = ops.with_device("/cpu:0").neg(y)
    session = Session(graph, config=ConfigProto(device_count={"CPU": 2}))
    message = message_of(errors.InvalidArgumentError, session.run, z, {x: [[1, 2]]})
    assert message.startswith(f"{line}: MatMul 'far': Matrix size-incompatible")
    assert "\n" not in message


def call(ops, x, **attrs):
    builder = ops.op_builder("PartitionedCall", "call").add_input_list([x])
    for name, value in {"f": SQUARE_MATRIX, "Tout": [x.dtype], **attrs}.items():
        builder.set_attr(name, value)
    return builder.build()


@pytest.mark.parametrize(
    "attrs",
    [{}, {"_XlaMustCompile": True}, {"_lower_using_switch_merge": True}],
    ids=["called", "compiled", "inlined"],
)
@pytest.mark.parametrize("is_eager", [False, True], ids=["session", "eager"])
def test_a_node_inside_a_function(ops, session, monkeypatch, attrs, is_eager):
    line_3 = compile("\n\nmat_mul", "f.py", "eval"), 2
    monkeypatch.setattr(SQUARE_MATRIX._definition, "locations", {"inner": line_3})
    with pytest.raises(errors.InvalidArgumentError) as caught:
        if is_eager:
            eager = Ops(Eager())
            call(eager, eager.constant([[1.0, 2.0]]), **attrs)
        x = ops.placeholder(Float32)
        decoy = ops.identity(x, name="inner")
        session.run(call(ops, decoy, **attrs), {x: [[1, 2]]})
    cause, caller, _ = str(caught.value).splitlines()
    assert cause.startswith("f.py:3: MatMul 'inner': ") and "[1,2]" in cause
    assert re.fullmatch(
        r"  in function 'square_matrix', called at test_diagnosis.py:\d+: "
        "PartitionedCall 'call'",
        caller,
    )


def test_a_missing_kernel_inside_a_function(ops, session):
    function = one_op_function("bytes", "MatMul", "product", "DT_UINT8", inputs=2)
    op = call(ops, ops.constant([[1]], UInt8), f=function)
    message = message_of(errors.InvalidArgumentError, session.run, op)
    assert message.startswith("MatMul 'inner': there is no kernel for T=uint8;")
    assert message.splitlines()[1].endswith("PartitionedCall 'call'")
