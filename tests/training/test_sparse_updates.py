from functools import partial

import numpy as np
import pytest

from opsmith import (
    BFloat16,
    Eager,
    Float16,
    Float32,
    Function,
    GradientTape,
    Graph,
    Int32,
    OpsmithError,
    ResourceVariable,
    SavedModel,
    Session,
    TensorSpec,
    cond,
    gradients,
)
from opsmith.ops import Ops
from opsmith.protos.messages import ConfigProto
from opsmith.training import SGD, Adam, AdamW, Momentum, clip_by_global_norm
from tests.support.child import run_python

START = np.random.default_rng(0).normal(size=(6, 3))
BATCHES = np.array([[[0, 2], [2, 2]], [[1, 0], [4, 1]], [[2, 3], [3, 0]]], np.int32)
ADAM = {"beta1": 0.5, "beta2": 0.75, "epsilon": 0.01}


def resource_gather(ops, table, ids):
    return ops.resource_gather(table.handle, ids, table.dtype)


def by_index(ops, table, ids):
    return table[ops.identity(ids)]


def in_a_call(ops, table, ids, gather=resource_gather, **options):
    """The function gathers twice, and is called by another."""
    ids = ops.identity(ids)

    def halves(ops):
        return (gather(ops, table, ids) + gather(ops, table, ids)) / 2

    inner = Function.trace(halves, scope=ops)
    return Function.trace(lambda ops: inner(ops), scope=ops, **options)(ops)


def as_an_argument(ops, table, ids):
    spec = TensorSpec(table.dtype, (None, 3))
    return Function.trace(lambda o, x: o.gather(x, ids), spec, scope=ops)(ops, table)


GATHERS = {
    "index": by_index,
    "call": in_a_call,
    "read in a call": partial(in_a_call, gather=lambda o, x, i: o.gather(x, i)),
    "compiled call": partial(in_a_call, jit_compile=True),
    "argument": as_an_argument,
    "ResourceGather": resource_gather,
    "GatherV2": lambda ops, table, ids: ops.gather_v2(table, ids, 0),
    "negative axis": lambda ops, table, ids: ops.gather_v2(table, ids, -2),
    "Gather": lambda ops, table, ids: ops.gather(ops.identity(table), ids),
}


def loss_of(ops, table, ids, gather=resource_gather, tied=False):
    """Gathers twice, the second time with one int64 id."""
    rows, last = gather(ops, table, ids), gather(ops, table, np.int64(2))
    loss = ops.sum(ops.sin(rows) * last, [0, 1, 2])
    return loss + ops.sum(ops.cos(table), [0, 1]) if tied else loss


def in_a_graph(optimizer, **how):
    ops = Ops(Graph())
    table, ids = ResourceVariable.create(ops, START), ops.placeholder(Int32)
    max_norm = how.pop("max_norm", None)
    step = optimizer.minimize(ops, loss_of(ops, table, ids, **how), max_norm=max_norm)
    with Session(ops.env) as session:
        for batch in BATCHES:
            session.run(step, {ids: batch})
        return session.run(table)


def in_a_function(optimizer, max_norm=None, **how):
    ops = Ops(Eager())
    table = ResourceVariable.create(ops, START)

    def step(ops, ids):
        loss = loss_of(ops, table, ids, **how)
        optimizer.minimize(ops, loss, [table], max_norm=max_norm)

    function = Function.trace(step, TensorSpec(Int32, (2, 2)))
    for batch in BATCHES:
        function(ops, batch)
    return table.numpy()


def under_a_tape(optimizer, max_norm=None, **how):
    ops = Ops(Eager())
    table = ResourceVariable.create(ops, START)
    for batch in BATCHES:
        with GradientTape() as tape:
            loss = loss_of(ops, table, batch, **how)
        found = tape.gradient(loss, [table])
        if max_norm:
            found, _ = clip_by_global_norm(ops, found, max_norm)
        optimizer.apply_gradients(ops, found, [table])
    return table.numpy()


def by_tensorflow(update, tied=False, max_norm=None):
    import tensorflow as tf

    table = tf.Variable(START)
    for batch in BATCHES:
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sin(tf.gather(table, batch)) * tf.gather(table, 2))
            loss += tf.reduce_sum(tf.cos(table)) if tied else 0
        gradient = tape.gradient(loss, table)
        if max_norm:
            # TensorFlow's norm of sparse rows does not add up the repeated ones.
            norm = tf.norm(tf.convert_to_tensor(gradient))
            (gradient,), _ = tf.clip_by_global_norm([gradient], max_norm, norm)
        update(table, gradient)
    return table.numpy()


def v1(name, *arguments, dense=False, **options):
    import tensorflow as tf

    optimizer = getattr(tf.compat.v1.train, name)(*arguments, **options)
    form = tf.convert_to_tensor if dense else lambda gradient: gradient
    return lambda table, g: optimizer.apply_gradients([(form(g), table)])


def adam_op(decay=0.0, lazy=True):
    """TensorFlow's dense op, after which the rows that were not gathered are put back."""
    import tensorflow as tf

    m, v, steps = tf.Variable(0 * START), tf.Variable(0 * START), iter(range(1, 9))

    def update(table, gradient):
        state, step = (table, m, v), next(steps)
        before = [each.numpy() for each in state]
        table.assign(table * (1 - 0.1 * decay))
        tf.raw_ops.ResourceApplyAdam(
            var=table.handle,
            m=m.handle,
            v=v.handle,
            beta1_power=np.float64(0.5**step),
            beta2_power=np.float64(0.75**step),
            lr=np.float64(0.1),
            grad=tf.convert_to_tensor(gradient),
            **{name: np.float64(value) for name, value in ADAM.items()},
        )
        if lazy and isinstance(gradient, tf.IndexedSlices):
            is_taken = np.isin(range(len(START)), gradient.indices)[:, None]
            for each, old in zip(state, before, strict=True):
                each.assign(np.where(is_taken, each.numpy(), old))

    return update


OPTIMIZERS = {
    "sgd": (lambda: SGD(0.1), lambda: v1("GradientDescentOptimizer", 0.1)),
    "momentum": (
        lambda: Momentum(0.1, 0.8),
        lambda: v1("MomentumOptimizer", 0.1, 0.8, dense=True),
    ),
    "lazy momentum": (
        lambda: Momentum(0.1, 0.8, lazy=True),
        lambda: v1("MomentumOptimizer", 0.1, 0.8),
    ),
    "lazy nesterov": (
        lambda: Momentum(0.1, 0.8, nesterov=True, lazy=True),
        lambda: v1("MomentumOptimizer", 0.1, 0.8, use_nesterov=True),
    ),
    "adam": (lambda: Adam(0.1, **ADAM), lambda: v1("AdamOptimizer", 0.1, **ADAM)),
    "lazy adam": (lambda: Adam(0.1, lazy=True, **ADAM), adam_op),
    "adamw": (
        lambda: AdamW(0.1, weight_decay=0.5, **ADAM),
        lambda: adam_op(0.5, lazy=False),
    ),
    "lazy adamw": (
        lambda: AdamW(0.1, weight_decay=0.5, lazy=True, **ADAM),
        lambda: adam_op(0.5),
    ),
}
WAYS = [in_a_graph, in_a_function, under_a_tape]


@pytest.mark.parametrize("how", [{}, {"tied": True}, {"max_norm": 2.0}], ids=str)
@pytest.mark.parametrize("ours, theirs", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_steps_match_tensorflows(ours, theirs, how):
    expected = by_tensorflow(theirs(), **how)
    for way in WAYS:
        np.testing.assert_allclose(way(ours(), **how), expected, 1e-5, 1e-7)


@pytest.mark.parametrize("gather", GATHERS.values(), ids=GATHERS)
def test_every_kind_of_gather_is_sparse(gather):
    ours, theirs = OPTIMIZERS["lazy adamw"]
    expected = by_tensorflow(theirs())
    assert expected[5].tolist() == START[5].tolist()
    for way in WAYS:
        np.testing.assert_allclose(way(ours(), gather=gather), expected, rtol=1e-9)


def test_gradients_are_dense_to_their_users():
    expected = np.bincount([0, 2, 2, 2, 1], minlength=6)[:, None] * np.ones(3)

    def total(ops, table):
        rows = ops.gather(table, [0, 2, 2, 2]), resource_gather(ops, table, [1])
        return ops.sum(ops.concat_v2(rows, 0), [0, 1])

    ops = Ops(Graph())
    table = ResourceVariable.create(ops, START)
    (gradient,) = gradients(ops, total(ops, table), [table])
    with Session(ops.env) as session:
        np.testing.assert_array_equal(session.run(gradient), expected)

    ops = Ops(Eager())
    table = ResourceVariable.create(ops, START)
    with GradientTape(persistent=True) as tape:
        loss = total(ops, table)

    def fresh():
        return tape.gradient(loss, [table])[0]

    captured, given = fresh(), fresh()
    assert (captured.shape, captured.dtype) == ((6, 3), table.dtype)
    table.assign(ops, 0 * START)
    for found in [
        fresh(),
        fresh() * 1,
        Function.trace(lambda o: o.identity(captured))(ops),
        Function.trace(lambda o, x: x + 0, TensorSpec(given.dtype, (6, 3)))(ops, given),
    ]:
        np.testing.assert_array_equal(found.numpy(), expected)


def test_a_tape_differentiates_the_gradient_of_a_gather():
    ops = Ops(Eager())
    table = ResourceVariable.create(ops, [1.0, 2.0, 3.0])
    with GradientTape() as outer:
        with GradientTape() as inner:
            loss = (
                ops.sum(ops.gather(table, [0, 0]) ** 3, 0) + ops.gather(table, 2) ** 2
            )
        (first,) = inner.gradient(loss, [table])
    assert outer.gradient(first, [table])[0].numpy().tolist() == [12, 0, 2]


def test_sums_that_a_user_makes():
    ops = Ops(Graph())
    table = ResourceVariable.create(ops, [0.0, 0.0, 0.0])
    (one,) = gradients(ops, ops.gather(table, 1), [table])
    two = ops.add_n([one, one])
    with Session(ops.env) as session:
        for gradient, expected in [
            (two, [0, -2, 0]),
            (ops.add_n([two, one]), [0, -3, 0]),
            (ops.add_n([two, two]), [0, -4, 0]),
            (ops.unsorted_segment_sum([1.0, 5.0], [0, -1], 3), [-1, 0, 0]),
        ]:
            session.assign({table: [0, 0, 0]})
            session.run(SGD(1).apply_gradients(ops, [gradient], [table]))
            assert session.run(table).tolist() == expected


@pytest.mark.parametrize("env", [Graph, Eager])
def test_the_gradient_of_another_table_is_refused(env):
    ops = Ops(env())
    short, long = (ResourceVariable.create(ops, np.zeros(size)) for size in (2, 3))
    with GradientTape() as tape:
        loss = ops.gather(short, 1)
    found = (
        gradients(ops, loss, [short]) if env is Graph else tape.gradient(loss, short)
    )
    with pytest.raises(
        OpsmithError, match=r"shape \(2,\), but the variable has \(3,\)"
    ):
        SGD(1).apply_gradients(ops, found, [long])


@pytest.mark.parametrize("ours", [x for x, _ in OPTIMIZERS.values()], ids=OPTIMIZERS)
def test_no_ids(ours):
    ops = Ops(Graph())
    table = ResourceVariable.create(ops, np.zeros((2, 3)))
    loss = ops.sum(ops.gather(table, np.zeros((0, 4), np.int32)), [0, 1, 2])
    with Session(ops.env) as session:
        session.run(ours().minimize(ops, loss, max_norm=1))
        assert not session.run(table).any()


@pytest.mark.parametrize("dtype", [Float16, BFloat16])
def test_small_steps_of_one_row_add_up_in_half_precision(dtype):
    ops = Ops(Graph())
    table = ResourceVariable.create(ops, [1.0, 1.0], dtype)
    step = SGD(2**-13).minimize(ops, ops.sum(ops.gather(table, [0] * 128), 0))
    with Session(ops.env) as session:
        session.run(step)
        assert session.run(table).tolist() == [1 - 2**-6, 1]


def test_a_value_that_was_read_does_not_change_with_a_step():
    ops = Ops(Eager())
    table = ResourceVariable.create(ops, [1.0, 2.0])
    reads = []
    for _ in range(3):
        with GradientTape() as tape:
            reads.append(table.read(ops))
            loss = ops.gather(reads[-1], 0)
        SGD(1).apply_gradients(ops, tape.gradient(loss, [table]), [table])
    assert [each.numpy()[0] for each in reads] == [1, 0, -1]


@pytest.mark.parametrize("dtype", [Float32, Float16])
def test_xla_compiles_a_step_that_was_traced_without_it(dtype):
    ops = Ops(Eager())
    table = ResourceVariable.create(ops, [1.0, 2.0], dtype)
    step = Function.trace(
        lambda o: SGD(1).minimize(o, o.sum(o.gather(table, [1, 1]), 0), [table]),
        scope=ops,
    )
    Function.trace(lambda o: step(o), jit_compile=True)(ops)
    assert table.numpy().tolist() == [1, 0]


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("max_norm", [None, 0.5])
@pytest.mark.parametrize("kind", [Adam, AdamW])
def test_the_padding_of_xla_updates_no_row(kind, max_norm, is_masked):
    batches = [0, 1, 2, 3], [3, 3, 3, 1], [0, 4, 4, 4], [1, 1, 1, 1], [5, 1, 2, 1]

    def trained(**options):
        ops, optimizer = Ops(Eager()), kind(0.1, lazy=True)
        table = ResourceVariable.create(ops, START)

        def train(ops, ids):
            ids = ops.gather_nd(ids, ops.where(ids > 1)) if is_masked else ids
            loss = ops.sum(ops.sin(ops.gather(table, ids)), [0, 1])
            optimizer.minimize(ops, loss, [table], max_norm=max_norm)

        step = Function.trace(train, TensorSpec(Int32, [4]), scope=ops, **options)
        for ids in batches:
            step(ops, ids)
        return table.numpy()

    np.testing.assert_allclose(trained(jit_compile=True), trained(), atol=1e-9)


def test_no_step_makes_a_tensor_as_large_as_the_table():
    """A dense gradient, or a copy of the table, would raise the peak by 64 MB."""
    run_python("""
        import pathlib, re
        from opsmith import *
        from opsmith.ops import Ops
        from opsmith.training import *

        def megabytes(field):
            status = pathlib.Path("/proc/self/status").read_text()
            return int(re.search(rf"{field}:\\s*(\\d+)", status)[1]) / 1024

        def check(label, step):
            step()
            pathlib.Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
            before = megabytes("VmRSS")
            step(), step(), step()
            assert megabytes("VmHWM") < before + 32, label

        def by_read(ops):
            return ops.gather_v2(table, [[1, 1]], 0) * ops.gather(table, 7)

        def by_handle(ops):
            return table[ops.constant([[1, 1, 7]])]

        def by_call(ops):
            return Function.trace(by_read, scope=ops)(ops)

        def loss(ops):
            return ops.sum(ops.square(gather(ops)), [0, 1, 2])

        def minimize(ops):
            return optimizer.minimize(ops, loss(ops), [table], max_norm=1)

        def body(ops, count):
            minimize(ops)
            return count + 1

        def taped():
            with GradientTape() as tape:
                value = loss(ops)
            found, _ = clip_by_global_norm(ops, tape.gradient(value, [table]), 1)
            optimizer.apply_gradients(ops, found, [table])

        def start(env):
            ops = Ops(env)
            return ops, ResourceVariable.create(ops, Ones.create(ops, [2**18, 64], Float32))

        for optimizer, gather in [
            (SGD(0.1), by_read),
            (SGD(0.1), by_handle),
            (SGD(0.1), by_call),
            (Momentum(0.1, lazy=True), by_handle),
            (AdamW(lazy=True), by_read),
        ]:
            label = type(optimizer).__name__, gather.__name__
            ops, table = start(Graph())
            steps = {
                "graph": minimize(ops),
                "call": Function.trace(minimize, scope=ops)(ops),
                "loop": while_loop(ops, lambda ops, count: count < 2, body, 0),
            }
            with Session(ops.env) as session:
                for way, step in steps.items():
                    check((label, way), lambda: session.run(step))
            ops, table = start(Eager())
            function = Function.trace(minimize, scope=ops)
            check((label, "function"), lambda: function(ops))
            check((label, "tape"), taped)
    """)


STEP_IN = {
    "branch": lambda ops, step: cond(ops, True, step, lambda _: None),
    "call": lambda ops, step: Function.trace(step, scope=ops)(ops),
}


@pytest.mark.parametrize("how", ["plain", "loaded", "grappler", "checked", *STEP_IN])
@pytest.mark.parametrize("gathers", [1, 3])
@pytest.mark.parametrize("name", ["sgd", "lazy momentum", "lazy adamw"])
def test_a_fed_gradient_replaces_the_rows(name, gathers, how):
    ops, fed = Ops(Graph()), np.cos(START)
    table, twin = (ResourceVariable.create(ops, START) for _ in range(2))
    ids = ops.placeholder(Int32, shape=(2, 2))
    rows = ops.add_n([resource_gather(ops, table, ids) for _ in range(gathers)])
    (gradient,) = gradients(ops, ops.sin(rows), [table])

    def step(ops):
        found, _ = clip_by_global_norm(ops, [gradient], 2)
        clipped, _ = clip_by_global_norm(ops, [ops.constant(fed)], 2)
        optimizer = OPTIMIZERS[name][0]()
        return optimizer.apply_gradients(ops, found + clipped, [table, twin])

    target = (STEP_IN[how](ops, step) if how in STEP_IN else step(ops).op).name
    graph = Graph.load(ops.env.to_graph_def()) if how == "loaded" else ops.env
    config = ConfigProto()
    if how == "grappler":
        config.graph_options.rewrite_options.min_graph_nodes = -1
    names = [each.name for each in (table, twin)]
    with Session(graph, config=config, check_numerics=how == "checked") as session:
        feeds = {gradient.name: fed, ids.name: BATCHES[0]}
        _, gathered = session.run([target, ids.name], feeds)
        np.testing.assert_array_equal(gathered, BATCHES[0])
        np.testing.assert_allclose(*session.run(names))
        assert (session.run(names[0]) != START).all()


def test_a_fed_gradient_spares_the_others_that_share_its_rows():
    ops = Ops(Graph())
    a, b = (ResourceVariable.create(ops, [0.0, 0.0, 0.0]) for _ in range(2))
    loss = ops.gather(ops.add_n([a, b]), 1) + ops.gather(a, 2)
    found = gradients(ops, loss, [a, b])
    step = SGD(1).apply_gradients(ops, found, [a, b])
    with Session(ops.env) as session:
        session.run(step, {found[0]: [1, 2, 3]})
        assert [x.tolist() for x in session.run([a, b])] == [[-1, -2, -3], [0, -1, 0]]


@pytest.mark.parametrize("env", [Graph, Eager])
def test_deep_sums_do_not_multiply_the_rows(env):
    ops = Ops(env())
    table = ResourceVariable.create(ops, [0.0, 0.0])
    with GradientTape() as tape:
        x = table.read(ops)
        for _ in range(40):
            x = ops.add_n([x, x])
        loss = ops.gather(x, 1)
    found = gradients(ops, loss, table) if env is Graph else tape.gradient(loss, table)
    step = SGD(2**-40).apply_gradients(ops, found, [table])
    if env is Graph:
        with Session(ops.env) as session:
            session.run(step)
            assert session.run(table).tolist() == [0, -1]
    else:
        assert table.numpy().tolist() == [0, -1]


def test_saving_after_a_gather_copies_no_table(tmp_path):
    run_python(f"""
        import resource
        from opsmith import *
        from opsmith.ops import Ops

        def peak():
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

        ops = Ops(graph := Graph())
        table = ResourceVariable.create(ops, Ones.create(ops, [2**19, 64], Float32))
        with Session(graph) as session:
            session.save({str(tmp_path / "before")!r})
            session.run(table[[1]])
            before = peak()
            session.save({str(tmp_path / "after")!r})
            assert peak() < before + 64
    """)


def test_the_small_steps_of_a_repeated_row_add_up():
    ops = Ops(Eager())
    table = ResourceVariable.create(ops, [100.0, 100.0])
    with GradientTape() as tape:
        loss = ops.mean(ops.gather(table, np.zeros(50_000, np.int32)), 0)
    SGD(0.1).apply_gradients(ops, tape.gradient(loss, [table]), [table])
    np.testing.assert_allclose(table.numpy(), [99.9, 100], atol=1e-3)


@pytest.mark.parametrize("prune", [False, True])
@pytest.mark.parametrize("gathers", [1, 2])
def test_tensorflow_uses_a_gradient_that_a_signature_takes(tmp_path, gathers, prune):
    import tensorflow as tf

    ops = Ops(graph := Graph())
    table = ResourceVariable.create(ops, np.ones((3, 1), np.float32))
    ids = ops.placeholder(Int32, shape=[2])
    # The gathers differ, since Grappler ignores the feed of any sum of equal terms.
    rows = [ops.gather(table, x) for x in (ids, ids[::-1])[:gathers]]
    (gradient,) = gradients(ops, rows, table)
    step = SGD(1).apply_gradients(ops, [gradient], [table])
    after = {"after": table.read(ops.with_control_dependencies([step]))}
    fed, v1 = np.float32([[1], [2], [3]]), tf.compat.v1
    for name, more in ("one", {}), ("two", {"train": ({"ids": ids}, after)}):
        signatures = {"apply": ({"gradient": gradient}, after), **more}
        SavedModel.export(tmp_path / name, Session(graph), signatures, prune=prune)
        ours = SavedModel.load(tmp_path / name).signatures
        assert ours["apply"](gradient=fed)["after"].ravel().tolist() == [0, -1, -2]
        if more:
            assert ours["train"](ids=[0, 0])["after"][0] == -2 * gathers
        with v1.Session(graph=tf.Graph()) as session:
            loaded = v1.saved_model.load(session, ["serve"], str(tmp_path / name))
            theirs = loaded.signature_def["apply"]
            feeds = {theirs.inputs["gradient"].name: fed}
            found = session.run(theirs.outputs["after"].name, feeds)
        assert found.ravel().tolist() == [0, -1, -2]
