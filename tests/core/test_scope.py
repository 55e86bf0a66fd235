import pytest
from hypothesis import given
from hypothesis import strategies as st

from opsmith import Constant, DeviceSpec, Float32, Graph, OpsmithError, Scope
from opsmith.ops import Ops


def name_of(scope):
    return Constant.create(scope, 1).op.name


@pytest.mark.parametrize(
    "asked, given_names",
    [("a a a_1", "a a_1 a_1_1"), ("a_1 a a", "a_1 a a_2"), ("a a a", "a a_1 a_2")],
)
def test_make_unique(ops, asked, given_names):
    scope = ops.with_sub_scope("outer").with_name("ignored")
    assert [scope.make_unique(name) for name in asked.split()] == given_names.split()


@given(st.lists(st.sampled_from(["a", "a_1", "a_2", "a_1_1", "b"]), max_size=30))
def test_names_never_repeat(names):
    scope = Scope(Graph())
    assert len({scope.make_op_name(name) for name in names}) == len(names)


def test_with_name_keeps_the_prefix(ops):
    named = ops.with_sub_scope("s").with_name("w")
    assert [name_of(named), name_of(named)] == ["s/w", "s/w_1"]
    assert name_of(ops) == "Const"


def test_sub_scopes_and_ops_share_names(ops):
    assert name_of(ops.with_name("a")) == "a"
    assert name_of(ops.with_sub_scope("a")) == "a_1/Const"
    assert name_of(Scope(ops.env).with_sub_scope("a")) == "a_2/Const"
    assert name_of(ops.with_name("dropped").with_sub_scope("b")) == "b/Const"


def test_name_as_sub_scope(ops):
    deep = ops.with_sub_scope("a").with_sub_scope("b")
    assert name_of(deep.with_name_as_sub_scope("Op")) == "a/b/Op/Const"
    assert name_of(deep.with_name_as_sub_scope("Op")) == "a/b/Op_1/Const"
    assert name_of(deep.with_name("n").with_name_as_sub_scope("Op")) == "a/b/n/Const"


@pytest.mark.parametrize("name", ["", "_a", "a/b", "a b", "a\n", "é", "-a", "a:0", 3])
@pytest.mark.parametrize(
    "method", ["with_name", "with_sub_scope", "make_op_name", "make_unique"]
)
def test_bad_names(ops, method, name):
    name_of(ops.with_sub_scope("a").with_name("b"))
    assert not Scope.is_valid_op_name(name)
    with pytest.raises(ValueError, match="not a valid name"):
        getattr(ops, method)(name)


def test_names_given_to_the_builder_are_taken(graph, ops):
    graph.op_builder("NoOp", "s/Const").build()
    ops.refresh_names()
    assert name_of(ops.with_sub_scope("s")) == "s_1/Const"


def test_with_methods_keep_the_class(ops):
    scope = ops.with_name("a").with_sub_scope("b").with_device("/cpu:0")
    assert type(scope.with_init_scope().with_control_dependencies([])) is Ops


@pytest.mark.parametrize(
    "outer, inner, merged",
    [
        ("/job:ps", "/cpu:0", "/job:ps/device:CPU:0"),
        ("/job:localhost/gpu:1", "/cpu:0", "/job:localhost/device:CPU:0"),
        ("/job:a/task:1", DeviceSpec(job="b", replica=0), "/job:b/replica:0/task:1"),
        ("/gpu:1", "/device:CPU:*", "/device:CPU:1"),
        ("", "device:XLA_CPU", "/device:XLA_CPU:*"),
        ("/job:ps", None, ""),
    ],
)
def test_devices_merge(ops, outer, inner, merged):
    scope = ops.with_device(outer).with_device(inner)
    assert scope.device_string == scope.no_op().op.node_def.device == merged


@pytest.mark.parametrize(
    "text",
    ["/task:x", "/task:-1", "/job:", "/cpu:0/gpu:0", "/job:a/job:b", "/foo:0", "cpu 0"],
)
def test_bad_devices(ops, text):
    with pytest.raises(ValueError, match="device"):
        ops.with_device(text)


@given(
    st.builds(
        DeviceSpec,
        st.sampled_from([None, "ps", "w_1"]),
        *[st.none() | st.integers(0, 99)] * 2,
        st.sampled_from([None, "CPU", "gpu", "XLA_GPU"]),
        st.none() | st.integers(0, 99),
    )
)
def test_device_round_trip(spec):
    assert DeviceSpec.from_string(str(spec)) == spec


def test_control_dependencies_add_up_and_clear(ops):
    a, b = ops.no_op(name="a"), ops.constant(1, name="b")
    both = ops.with_control_dependencies([a]).with_control_dependency_ops([b.op, a.op])
    assert both.no_op().op.node_def.input == ["^a", "^b"]
    assert both.with_control_dependencies(None).no_op().op.control_inputs == ()
    with pytest.raises(TypeError, match="list of ops"):
        ops.with_control_dependencies(b)


def test_init_scope(graph, ops):
    step = ops.no_op()
    init = ops.with_control_dependencies([step]).with_init_scope()
    first = init.no_op().op
    second = init.with_control_dependencies([first]).no_op().op
    assert init.is_init and not ops.is_init
    assert (first.control_inputs, second.control_inputs) == ((), (first,))
    assert graph.init_ops == (first, second)
    assert ops.with_control_dependencies([first]).no_op().op.control_inputs == ()
    with pytest.raises(ValueError, match="not an init op"):
        init.with_control_dependencies([step])
    with pytest.raises(ValueError, match="not an init op"):
        init.op_builder("NoOp", "n").add_control_input(step).build()


def test_apply_and_on_op_created_by_hand(graph, ops):
    scope = ops.with_device("/job:a").with_init_scope()
    op = scope.apply(graph.op_builder("NoOp", "n").set_device("/cpu:0")).build()
    scope.on_op_created(op)
    assert op.device == "/job:a/device:CPU:0"
    assert graph.init_ops == (op,)
    assert op.node_def.attr["_opsmith_init"].b


def test_a_scope_needs_an_environment():
    with pytest.raises(OpsmithError, match="expected a Graph"):
        Scope("graph")


def test_reprs(ops):
    x = ops.with_sub_scope("s").placeholder(Float32, name="x")
    assert repr(x) == "<Placeholder 's/x:0' float32>"
    assert repr(x.output) == "<Output 's/x:0' float32>"
    assert repr(x.op) == "<Operation 's/x' Placeholder>"
    assert "device='/job:a'" in repr(ops.with_device("/job:a"))


@pytest.mark.parametrize("name", ["a>", "a>_b", "a>>b", "a>/b", "a/b>-c"])
def test_a_name_that_tensorflow_refuses_never_enters_the_graph(graph, ops, name):
    with pytest.raises(ValueError, match="not a valid name"):
        graph.op_builder("NoOp", name)
    graph.op_builder("NoOp", "a>b/c>.d").build()
    graph.validate()


@pytest.mark.parametrize("default", ["a b", "_a", "a/b", "", None])
def test_a_bad_default_is_refused_under_a_name_too(ops, default):
    for scope in ops, ops.with_name("fine"):
        for use in scope.make_op_name, scope.with_name_as_sub_scope:
            with pytest.raises(ValueError, match="not a valid name"):
                use(default)
