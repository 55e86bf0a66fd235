import inspect

import numpy as np
import pytest

from opsmith import (
    AttrPlaceholder,
    Eager,
    Float32,
    Float64,
    Function,
    FunctionRef,
    Graph,
    Int32,
    Operation,
    OpsmithError,
    Resource,
    ResourceVariable,
    Scope,
    Session,
    TensorSpec,
    cond,
)
from opsmith.errors import InvalidArgumentError, ShapeError
from opsmith.ops import Neg, Ops
from opsmith.protos.messages import ConfigProto

SCALAR, VECTOR = TensorSpec(Float32, ()), TensorSpec(Float32, (None,))
T = AttrPlaceholder("T")


def double(ops, x):
    return x * 2


def test_the_function_def_has_every_part():
    def step(ops, handle, amount):
        ops.assign_add_variable_op(handle, amount)
        return ops.read_variable_op(handle, Float32)

    proto = Function.trace(step, TensorSpec(Resource), VECTOR).to_function_def()
    signature = proto.signature
    assert signature.name.startswith("step_") and signature.is_stateful
    assert [(a.name, a.type) for a in signature.input_arg] == [
        ("handle", Resource.number),
        ("amount", Float32.number),
    ]
    assert {node.name: list(node.input) for node in proto.node_def} == {
        "AssignAddVariableOp": ["handle", "amount"],
        "ReadVariableOp": ["handle", "^AssignAddVariableOp"],
        "Identity": ["ReadVariableOp:value:0", "^ReadVariableOp"],
    }
    assert dict(proto.ret) == {"output_0": "Identity:output:0"}
    assert set(proto.control_ret) == {"AssignAddVariableOp", "ReadVariableOp"}
    assert set(signature.control_output) == set(proto.control_ret)
    (shape,) = proto.arg_attr[1].attr["_output_shapes"].list.shape
    assert [dim.size for dim in shape.dim] == [-1]


@pytest.mark.parametrize(
    "fn, expected",
    [
        (lambda ops, x: x + 1, [2, 3]),
        (lambda ops, x: x, [1, 2]),
        (lambda ops, x: (x, x, 7), [[1, 2], [1, 2], 7]),
        (lambda ops, x: [-x], [[-1, -2]]),
        (lambda ops, x: [4, 5], [4, 5]),
        (lambda ops, x: {"b": x, "a": -x}, {"a": [-1, -2], "b": [1, 2]}),
        (lambda ops, x: ops.top_k_v2(x, 1), [[2], [1]]),
    ],
)
def test_results_come_back_as_the_body_returned_them(either, fn, expected):
    assert either(Function.trace(fn, VECTOR)(either.ops, [1, 2])) == expected


def test_captures_pass_through_nested_functions(either):
    ops = either.ops
    base = ops.constant(10.0) + 1
    inner = Function.trace(lambda ops, x: x + base * 2, SCALAR)

    def outer(ops, x):
        local = x * 100
        nested = Function.trace(lambda ops, y: y + local + base, SCALAR)
        return nested(ops, inner(ops, x))

    function = Function.trace(outer, SCALAR)
    assert function.captures == inner.captures == (base,)
    assert either(function(ops, 1)) == 1 + 22 + 100 + 11


def test_shapes_are_known_inside_and_after(ops):
    sizes = ops.constant([3, 2])
    weights = ResourceVariable.create(ops, np.ones((2, 5), np.float32))

    def layer(ops, x):
        assert ops.read_variable_op(weights.handle, Float32).shape == (2, 5)
        return ops.reshape(x, sizes) @ weights

    result = Function.trace(layer, VECTOR)(ops, ops.placeholder(Float32))
    assert result.shape == (3, 5) and (result + 1).shape == (3, 5)


def test_effects_keep_their_order_and_are_never_dropped(either):
    ops = either.ops
    variable = ResourceVariable.create(ops, 1.0)

    def update(ops, x):
        before = variable + 0
        variable.assign(ops, x)
        variable.assign(ops, variable * 3)
        after = variable + 0
        variable.assign_add(ops, 1)
        return before, after

    function = Function.trace(update, SCALAR)
    assert either(function(ops, 2)) == [1, 6]
    assert either(variable.read(ops)) == 7
    assert either(function(ops, 5)[0] + 0) == 7
    assert either(variable.read(ops)) == 16


def test_a_function_with_no_results_gives_its_op(either):
    variable = ResourceVariable.create(either.ops, 1)
    call = Function.trace(lambda ops: variable.assign_add(ops, 2))(either.ops)
    assert isinstance(call, Operation) and call.type == "StatefulPartitionedCall"
    either(call)
    assert either(variable.read(either.ops)) == 3


def counter(ops, x):
    total = ResourceVariable.create(ops, ops.fill([2], 10.0), name="total")
    total.assign_add(ops, ops.fill([2], x))
    return total


@pytest.mark.parametrize("has_scope", [False, True])
def test_init_ops_go_to_the_outer_graph(either, has_scope):
    ops = either.ops
    function = Function.trace(counter, SCALAR, scope=ops if has_scope else None)
    assert either(function(ops, 1)) == [11, 11]
    assert either(function(ops, 2)) == [13, 13]
    if isinstance(ops.env, Graph):
        (variable,) = ops.env.get_collection("variables")
        assert variable.op in ops.env.init_ops and variable.shape == (2,)
        assert either(variable) == [13, 13]


def test_each_graph_gets_its_own_variables_even_after_a_failed_call():
    function = Function.trace(counter, SCALAR)
    for _ in range(2):
        ops = Ops(Graph())
        with pytest.raises(TypeError):
            function(ops)
        assert not ops.env.operations
        with Session(ops.env) as session:
            assert session.run(function(ops, 1)).tolist() == [11, 11]


def test_a_variable_can_start_from_a_nested_call(run):
    inner = Function.trace(double, SCALAR)
    middle = Function.trace(lambda ops, x: inner(ops, x) + 1, SCALAR)
    function = Function.trace(lambda ops: ResourceVariable.create(ops, middle(ops, 3)))
    assert run(function(run.ops)) == 7


def test_a_variable_kept_from_a_trace_without_a_graph_says_what_to_do(ops):
    kept = []

    def layer(ops):
        if not kept:
            kept.append(ResourceVariable.create(ops, 1.0))
        return kept[0] + 1

    with pytest.raises(ValueError, match="give Function.trace a scope"):
        Function.trace(layer)(ops)


def test_aliased_resources_are_declared(run):
    def copy_around(ops, a, b):
        ops.assign_variable_op(a, 5.0)
        return ops.read_variable_op(b, Float32)

    ops = run.ops
    function = Function.trace(copy_around, TensorSpec(Resource), TensorSpec(Resource))
    a, b = (ResourceVariable.create(ops, 1.0).handle for _ in range(2))
    for second, ids, value in ((b, {}, 1), (ops.identity(a), {0: 0, 1: 0}, 5)):
        result = function(ops, a, second)
        proto = ops.env.functions[result.op.get_attr("f").name]
        assert dict(proto.resource_arg_unique_id) == ids and run(result) == value


def test_equal_bodies_are_stored_once_and_others_never_share_a_name(run):
    ops = run.ops

    def scale(factor):
        return Function.trace(lambda ops, x: x * factor, SCALAR, name="scale")

    results = [scale(factor)(ops, 1) for factor in (2, 3, 2, 3)]
    assert run(results) == [2, 3, 2, 3] and len(ops.env.functions) == 2
    assert {result.op.type for result in results} == {"PartitionedCall"}


def test_attrs_of_its_own(either):
    def scaled(ops, x):
        return ops.leaky_relu(x * 2, alpha=AttrPlaceholder("alpha"))

    ops = either.ops
    generic = Function.trace(
        scaled, TensorSpec(T.dtype, (2,)), attrs={"alpha": "float"}
    )
    node = generic.to_function_def().node_def[-2]
    assert (node.attr["T"].placeholder, node.attr["alpha"].placeholder) == (
        "T",
        "alpha",
    )
    for dtype, alpha in ((Float32, 0.5), (Float64, 0.25)):
        result = generic.instantiate(T=dtype).instantiate(alpha=alpha)(ops, [1, -2])
        assert result.dtype is dtype and result.shape == (2,)
        assert either(result) == [2, -4 * alpha]
    with pytest.raises(TypeError, match=r"attr 'alpha' \(float\) is not bound"):
        generic.instantiate(T=Float32)(ops, [1, 2])
    with pytest.raises(ValueError, match="no attr 'alhpa'; did you mean 'alpha'"):
        generic.instantiate(alhpa=1.0)
    with pytest.raises(TypeError, match="attr 'T': expected a dtype"):
        generic.instantiate(T=3)


def test_placeholders_reach_nested_functions(either):
    square = Function.trace(lambda ops, x: x * x, TensorSpec(T.dtype))
    fourth = Function.trace(
        lambda ops, x: square.instantiate(T=T.dtype)(ops, x * x), TensorSpec(T.dtype)
    )
    assert either(fourth.instantiate(T=Int32)(either.ops, 3)) == 81

    def leak(ops, x):
        alpha = AttrPlaceholder("alpha")
        return cond(ops, x < 0, lambda ops: ops.leaky_relu(x, alpha=alpha), lambda _: x)

    function = Function.trace(leak, SCALAR, attrs={"alpha": "float"})
    assert either(function.instantiate(alpha=0.5)(either.ops, -4)) == -2


def test_jit_compile_runs_under_xla(either):
    ops = either.ops
    variable = ResourceVariable.create(ops, 1.0)

    def step(ops, x):
        variable.assign_add(ops, x)
        return cond(ops, x > 0, lambda ops: variable * 2, lambda ops: x)

    assert either(Function.trace(step, SCALAR, jit_compile=True)(ops, 2)) == 6
    # XLA has no strings, so only a function that really reaches it fails on them.
    spell = Function.trace(lambda ops, x: ops.as_string(x), SCALAR, jit_compile=True)
    with pytest.raises(InvalidArgumentError, match="XLA"):
        either(spell(ops, variable))


@pytest.mark.parametrize("scope_class", [Ops, Scope])
def test_the_outer_scope_builds_in_the_body(run, scope_class):
    outer = scope_class(run.env)
    variable = ResourceVariable.create(outer, 1.0)
    count = len(run.env.operations)

    def careless(_, x):
        variable.assign_add(outer, 1)
        return Neg.create(outer, x)

    function = Function.trace(careless, SCALAR)
    assert len(run.env.operations) == count
    assert run(function(outer, 2)) == -2 and run(variable) == 2


def test_a_control_on_an_outer_op_moves_to_the_call(ops):
    first = ops.no_op()
    function = Function.trace(
        lambda ops, x: ops.with_control_dependencies([first]).neg(x), SCALAR
    )
    assert function(ops, 1).op.control_inputs == (first.op,)


def test_calls_take_the_scope(ops):
    first = ops.no_op()
    scope = ops.with_sub_scope("s").with_device("/cpu:0").with_name("twice")
    op = Function.trace(double, SCALAR)(scope.with_control_dependencies([first]), 1).op
    assert (op.name, op.device) == ("s/twice", "/device:CPU:0")
    assert op.control_inputs == (first.op,)


def test_a_failure_at_run_time_names_the_line_in_the_body(either):
    function = Function.trace(lambda ops, x: ops.check_numerics(x, "bad"), SCALAR)
    inner = f"test_function.py:{inspect.currentframe().f_lineno - 1}: CheckNumerics"
    with pytest.raises(InvalidArgumentError, match=inner):
        either(function(either.ops, np.nan))


def leaked(ops):
    kept = []
    Function.trace(lambda ops, x: kept.append(x), SCALAR, name="f")
    return kept[0]


@pytest.mark.parametrize(
    "mistake, kind, message",
    [
        (lambda o, f: f(o), TypeError, r"py:\d+: call of 'double_.*takes 1 arg.*got 0"),
        (
            lambda o, f: f(o, o.constant([1])),
            TypeError,
            "0 is int32, but must be float",
        ),
        (lambda o, f: f(o, 1.0), ValueError, r"shape \(\), but must have \(None,\)"),
        (lambda o, f: f(o, ["a"]), TypeError, "call of"),
        (lambda o, f: f(o, x=[1]), TypeError, "by position"),
        (lambda o, f: f([1.0]), TypeError, "expected a Graph, Eager or Scope"),
        (lambda o, f: f(o, Ops(Eager()).constant([1.0])), ValueError, "belongs to"),
        (lambda o, f: o.neg(leaked(o)), ValueError, "finished body of function 'f'"),
        (lambda o, f: leaked(o) + 1, ValueError, "return it"),
        (lambda o, f: Function.trace(double, Float32), TypeError, "a TensorSpec"),
        (lambda o, f: Function.trace(double), TypeError, "`ops` and then 0 operands"),
        (lambda o, f: Function.trace(3), TypeError, "must be a callable"),
        (lambda o, f: Function.trace(double, SCALAR, name="a b"), ValueError, "name"),
        (lambda o, f: Function.trace(double, attrs={"n": int}), ValueError, "'n'"),
        (lambda o, f: Function.trace(lambda _: object()), TypeError, "result 0"),
        (
            lambda o, f: Function.trace(lambda ops: ops.placeholder(Float32)),
            ValueError,
            "nothing can feed",
        ),
        (
            lambda o, f: Function.trace(lambda ops: ops.cast(1, T.dtype)),
            ValueError,
            "no attr 'T'; declare it",
        ),
        (
            lambda o, f: Function.trace(lambda ops, x: x @ x, SCALAR),
            ShapeError,
            r"py:\d+: BatchMatMulV2",
        ),
        (
            lambda o, f: Function.trace(ResourceVariable.create, SCALAR, scope=o),
            ValueError,
            "depends on the argument",
        ),
    ],
)
def test_mistakes_are_named_and_add_nothing(ops, mistake, kind, message):
    with pytest.raises(kind, match=message) as caught:
        mistake(ops, Function.trace(double, VECTOR))
    assert isinstance(caught.value, OpsmithError)
    assert len(ops.env.operations) <= 1 and not ops.env.functions


def test_a_capture_of_another_graph_is_refused(ops):
    foreign = Ops(Graph()).constant(1.0)
    with pytest.raises(ValueError, match="'Const:0' belongs to"):
        Function.trace(lambda ops: foreign + 1)(ops)


def test_the_users_own_errors_pass_unchanged(ops):
    def broken(ops):
        return len(5)

    with pytest.raises(TypeError, match="has no len") as caught:
        Function.trace(broken, scope=ops)
    assert not isinstance(caught.value, OpsmithError)
    assert ops.neg(1.0).op.env is ops.env


def test_inlined_nodes_never_clash_with_a_calls_own_inputs(either):
    variable = ResourceVariable.create(either.ops, 1.0)
    inner = Function.trace(
        lambda ops, x: x + variable.read(ops) + ops.constant(2.0), SCALAR
    )

    def outer(ops):
        (raw,) = ops.stateful_partitioned_call([variable], [Float32], inner)
        return inner(ops, 5), inner(ops, variable), raw

    assert either(Function.trace(outer)(either.ops)) == [8, 4, 4]


@pytest.mark.parametrize("by_name", [False, True])
def test_nor_do_they_with_those_of_a_raw_call(by_name):
    def body(ops, a, b):
        for name in ("ReadVariableOp", "args", "b"):
            a = ops.add_v2(a, b, name=name)
        return a

    ops = Ops(Graph())
    function = Function.trace(body, TensorSpec(Float32), TensorSpec(Float32))
    function(ops, 0.0, 0.0)
    variable = ResourceVariable.create(ops, 1.0)
    if by_name:
        call = ops.op_builder(function.name, "call").add_input(variable).add_input(2.0)
        result = call.build().outputs[0]
    else:
        [result] = ops.partitioned_call(
            [variable, 2.0], [Float32], FunctionRef(function.name)
        )
    assert not any(x.op.name.startswith(f"{result.op.name}/") for x in result.op.inputs)
    with Session(
        ops.env, config=ConfigProto(graph_options={"rewrite_options": {}})
    ) as session:
        assert session.run(result) == 7


def test_a_placeholder_for_a_tensor_attr(either):
    function = Function.trace(
        lambda o: o.const(AttrPlaceholder("v").value, T.dtype),
        attrs={"v": "tensor", "T": "type"},
    )
    y = function.instantiate(v=[1.0, 2.0], T=Float32)(either.ops)
    assert (y.shape, either(y)) == ((2,), [1, 2])
    # TensorFlow would abort on this one.
    with pytest.raises(TypeError, match="'value' is int32, but 'dtype' is float32"):
        function.instantiate(v=[1, 2], T=Float32)(either.ops)
