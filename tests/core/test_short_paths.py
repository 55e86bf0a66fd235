"""The short ways of building an op give what the general way gives, errors included."""

import pickle
import random

import numpy as np
import pytest

from opsmith import Eager, Graph, ResourceVariable, Session
from opsmith.api import graph as graph_api
from opsmith.core import builder, scope
from opsmith.errors import OpsmithError
from opsmith.ops import Ops
from opsmith.values import dtypes, literals

DTYPES = [
    "float32",
    "float32",
    "float64",
    "float16",
    "int32",
    "int32",
    "int64",
    "uint8",
    "bool",
    "complex64",
]
NUMBERS = [
    *(0, 1, -1, 2, 255, 256, 2**24 + 1, 2**31 - 1, 2**31, -(2**31), -(2**31) - 1),
    *(0.0, -0.0, 1.0, 0.5, 1e-50, 7e4, 3.2e38, 1e39, float("nan"), float("inf")),
    *(True, False, 2**70, 1j, "a", None, np.float32(1), np.int64(1)),
]
POSITIONS = [None, None, None, 0, 1, 1, -1, 2, 2**31, True, 1.0, np.int64(1)]

STEPS = [
    lambda ops, x, y, v: x + y,
    lambda ops, x, y, v: x * v,
    lambda ops, x, y, v: v - x,
    lambda ops, x, y, v: x / v,
    lambda ops, x, y, v: x & y,
    lambda ops, x, y, v: x < y,
    lambda ops, x, y, v: -x,
    lambda ops, x, y, v: ops.identity((x == y) == (y == x)),
    lambda ops, x, y, v: ops.add_v2(x, y),
    lambda ops, x, y, v: ops.add_v2(v, y, name="sum"),
    lambda ops, x, y, v: ops.mul(v, 2),
    lambda ops, x, y, v: ops.maximum(v, np.ones((), np.int64)),
    lambda ops, x, y, v: ops.identity(v),
    lambda ops, x, y, v: ops.constant(v),
    lambda ops, x, y, v: ops.constant(v, x.dtype),
    lambda ops, x, y, v: ops.cast(v, x.dtype),
    lambda ops, x, y, v: ops.leaky_relu(v, alpha=0.5),
    lambda ops, x, y, v: ops.add_n([x, y]),
    lambda ops, x, y, v: ops.concat_v2([x, y], v),
    lambda ops, x, y, v: ops.sum(x, v, keep_dims=True),
    lambda ops, x, y, v: ops.encode_png(v),  # Its default dtype, uint8, is narrow.
    lambda ops, x, y, v: by_hand(ops, "Identity", v, T=x.dtype),
    lambda ops, x, y, v: by_hand(ops, "Mul", x, v, _note=1),
    lambda ops, x, y, v: by_hand(ops, "Mul", v),
    lambda ops, x, y, v: by_hand(ops, "BatchMatrixInverse", v),  # It has been removed.
]


def by_hand(ops, op_type, *inputs, **attrs):
    made = ops.op_builder(op_type, op_type)
    for each in inputs:
        made.add_input(each)
    for name, value in attrs.items():
        made.set_attr(name, value)
    return made.build().outputs[0]


def literal(rng):
    first, second = rng.choice(NUMBERS), rng.choice(NUMBERS)
    array = np.array([1, 0], rng.choice([*DTYPES, ">i4"]))
    shapes = [first, first, [first], (first, first), [first, second], [[first]], []]
    return rng.choice([*shapes, array, rng.randrange(-2, 2), [1, 0], rng.random()])


def key(rng):
    def item():
        span = slice(*rng.choices(POSITIONS, k=rng.choice([2, 2, 3])))
        return rng.choice([span, span, ..., rng.choice(POSITIONS), (0, 1, 1)])

    return rng.choice([item(), (item(), item()), (item(),), ()])


def program(env, seed):
    """Takes random steps, and gives what each made or raised."""
    rng, root = random.Random(seed), Ops(env)
    scopes = [root, root, root, root.with_sub_scope("inner"), root.with_name("named")]
    scopes += root.with_device("/cpu:0"), root.with_init_scope()
    scopes.append(root.with_control_dependencies([root.no_op()]))
    pool = [
        each.constant(np.ones((2, 2), name))
        for name in DTYPES
        for each in (root, rng.choice(scopes))
    ]
    pool += ResourceVariable.create(root, np.ones((2, 2), np.float32)), -pool[0]
    pool += root.identity(pool[0]), Ops(Graph()).constant(1.0)
    outcomes = []
    for _ in range(1500):
        x, ops = rng.choice(pool), rng.choice(scopes)
        y = rng.choice([x, pool[0], rng.choice(pool)])
        try:
            if rng.random() < 0.2:
                made = x[key(rng)]
            else:
                made = rng.choice(STEPS)(ops, x, y, literal(rng))
            outcomes.append(describe(made))
        except OpsmithError as error:
            # A message that names a graph has its address.
            outcomes.append((type(error), str(error).partition("belongs to")[0]))
    return outcomes


def describe(made):
    op = made.op
    if isinstance(op.env, Eager):
        return op.name, op.device, made.dtype, repr(made.numpy().tolist())
    inputs = [(x.op.name, x.op.location, x.op.is_init) for x in op.inputs]
    return op.node_def.SerializeToString(deterministic=True), op.location, inputs


def close_short_paths(monkeypatch):
    monkeypatch.setattr(scope, "_PLAIN_HOOKS", ())
    monkeypatch.setattr(builder, "simple_kind", lambda value: None)
    monkeypatch.setattr(literals, "simple_dtype", lambda value: None)
    monkeypatch.setattr(literals, "_ARRAY_KINDS", {})
    monkeypatch.setattr(graph_api, "_fixed_slicer", lambda: lambda x, key: None)


@pytest.mark.parametrize(("env", "seed"), [(Graph, 0), (Graph, 1), (Eager, 2)])
def test_random_programs_come_out_alike(env, seed, monkeypatch):
    short, general = env(), env()
    runs = []
    for each in short, general:  # One line starts both, since errors name it.
        runs.append(program(each, seed))
        close_short_paths(monkeypatch)
    found, expected = runs
    assert found == expected
    refusals = sum(isinstance(outcome[0], type) for outcome in found)
    assert 300 < refusals < len(found) - 300
    if env is Graph:
        exports = (x.to_graph_def() for x in (short, general))
        assert len({x.SerializeToString(deterministic=True) for x in exports}) == 1


def test_a_literal_that_changes_later_leaves_its_constant_alone():
    x, sizes = Ops(Graph()).placeholder(dtypes.Float32), [-1, 2]
    first = Ops(x.op.env).reshape(x, sizes)
    sizes[1] = 3
    second = Ops(x.op.env).reshape(x, sizes)
    values = [y.op.inputs[1].op.get_attr("value").tolist() for y in (first, second)]
    assert values == [[-1, 2], [-1, 3]]


@pytest.mark.parametrize("hook", ["make_op_name", "apply", "on_op_created"])
def test_a_scope_that_overrides_a_hook_sees_operators_and_constants(hook):
    calls = []

    def spy(self, argument):
        calls.append(argument)
        return getattr(Ops, hook)(self, argument)

    x = type("Spying", (Ops,), {hook: spy, "__slots__": ()})(Graph()).constant(1.0)
    for _ in range(2):
        x = x + x
    assert len(calls) == 3


def test_a_loaded_graph_can_be_pickled_after_any_graph_was_sliced():
    source = Graph()
    Ops(source).constant([1.0, 2.0])[0]
    loaded = pickle.loads(pickle.dumps(Graph.load(source.to_graph_def())))
    assert loaded.to_graph_def() == source.to_graph_def()


def test_a_hook_that_is_set_on_one_scope_sees_every_op():
    class Recording(Ops):
        def __init__(self, env):
            super().__init__(env)
            self.made = []
            self.on_op_created = self.made.append

    ops = Recording(Graph())
    x = ops.constant(1.0)
    ops.neg(x + x + x)
    assert [op.type for op in ops.made] == ["Const", "AddV2", "AddV2", "Neg"]


@pytest.mark.parametrize("base", [Graph, Eager])
def test_an_environment_that_overrides_op_builder_sees_operators(base):
    types = []

    class Spying(base):
        def op_builder(self, type, name, scope=None):
            types.append(type)
            return super().op_builder(type, name, scope)

    x = Ops(Spying()).with_sub_scope("inner").constant(1.0)
    _ = -(x + x + x) * 2
    assert types == ["AddV2", "AddV2", "Neg", "Mul"]


def test_an_error_names_the_right_one_of_two_files_with_equal_code():
    def layer():
        return ops.placeholder(dtypes.Float32)

    ops = Ops(Graph())
    for file in "first.py", "second.py":
        names = {"layer": layer}
        exec(compile("x = layer()", file, "exec"), names)
        refusal = pytest.raises(OpsmithError, match=f"from {file}:1")
        with Session(ops.env) as session, refusal:
            session.run(names["x"])


@pytest.mark.parametrize("env", [Graph, Eager])
def test_ordinary_scopes_take_the_short_paths(env):
    assert Ops(env()).with_sub_scope("inner")._is_bare
