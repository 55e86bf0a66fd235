import numpy as np
import pytest

from examples.text_pipeline import batches
from opsmith import (
    Bool,
    Float32,
    Function,
    FunctionRef,
    Graph,
    Int32,
    Int64,
    OpsmithError,
    ResourceVariable,
    String,
    TensorSpec,
    Variant,
    cond,
    iterator_of,
)
from opsmith.datasets.elements import STEPS
from opsmith.errors import OutOfRangeError
from opsmith.ops import Ops
from opsmith.protos.op_rules import op_rules

NUMBER = TensorSpec(Int64, ())


def contents(run, dataset):
    iterator, found = iterator_of(run.ops, dataset), []
    fetch = run.session and run.ops.iterator_get_next(iterator)
    while True:
        try:
            element = run(fetch or run.ops.iterator_get_next(iterator))
        except OutOfRangeError:
            return found
        found.append(element[0] if len(element) == 1 else element)


def upto(ops, stop):
    return ops.range_dataset(0, stop, 1)


def even(ops, x):
    return x % 2 < 1


def test_filter_by_a_python_callable(either):
    ops = either.ops
    assert contents(either, ops.filter_dataset(upto(ops, 5), [], even)) == [0, 2, 4]


def pairs(o):
    return o.batch_dataset_v2(upto(o, 4), 2, True)


def ragged(o):
    return o.map_dataset(upto(o, 3), [], lambda o, n: o.range(0, n, 1))


def whole(o, window):
    return o.batch_dataset(window, 9)


def zero(o, *_):
    return o.constant(0, Int64)


# The dataset, its elements' shapes, and its elements.
CASES = {
    "tensor": (lambda o: o.tensor_dataset([[1, 2], "a"]), [(2,), ()], [[[1, 2], b"a"]]),
    "slices": (lambda o: o.tensor_slice_dataset([[[1], [2]]]), [(1,)], [[1], [2]]),
    "sparse slices": (
        lambda o: o.sparse_tensor_slice_dataset([[0, 1]], [5.0], [1, 3]),
        [(None, None), (None,), (None,)],
        [[[[1]], [5], [3]]],
    ),
    "take": (lambda o: o.take_dataset(o.skip_dataset(upto(o, 9), 2), 2), [()], [2, 3]),
    "repeat": (lambda o: o.repeat_dataset(upto(o, 2), 2), [()], [0, 1, 0, 1]),
    "shuffle": (lambda o: o.shuffle_dataset(upto(o, 3), 1, 1, 2), [()], [0, 1, 2]),
    "cache": (
        lambda o: o.prefetch_dataset(o.cache_dataset(upto(o, 2), ""), 1),
        [()],
        [0, 1],
    ),
    "shard": (lambda o: o.shard_dataset(upto(o, 5), 2, 1), [()], [1, 3]),
    "unique": (
        lambda o: o.unique_dataset(o.repeat_dataset(upto(o, 2), 2)),
        [()],
        [0, 1],
    ),
    "exact batch": (pairs, [(2,)], [[0, 1], [2, 3]]),
    "batch": (
        lambda o: o.batch_dataset_v2(upto(o, 3), 2, False),
        [(None,)],
        [[0, 1], [2]],
    ),
    "parallel batch": (
        lambda o: o.parallel_batch_dataset(upto(o, 3), o.constant(2, Int64), 1, True),
        [(2,)],
        [[0, 1]],
    ),
    "unbatch": (lambda o: o.unbatch_dataset(pairs(o)), [()], [0, 1, 2, 3]),
    "rebatch": (
        lambda o: o.rebatch_dataset_v2(pairs(o), [3], False),
        [(None,)],
        [[0, 1, 2], [3]],
    ),
    "padded": (
        lambda o: o.padded_batch_dataset_v2(ragged(o), 3, [[-1]], [9], True),
        [(3, None)],
        [[[9, 9], [0, 9], [0, 1]]],
    ),
    "padded to a size": (
        lambda o: o.padded_batch_dataset_v2(ragged(o), 2, [[2]], [9], False),
        [(None, 2)],
        [[[9, 9], [0, 9]], [[0, 1]]],
    ),
    "sliding": (
        lambda o: o.sliding_window_dataset(upto(o, 3), 2, 1, 1),
        [(None,)],
        [[0, 1], [1, 2]],
    ),
    "zip": (
        lambda o: o.zip_dataset([upto(o, 1), pairs(o)]),
        [(), (2,)],
        [[0, [0, 1]]],
    ),
    "concatenate": (
        lambda o: o.concatenate_dataset(pairs(o), o.tensor_dataset([np.int64([7])])),
        [(None,)],
        [[0, 1], [2, 3], [7]],
    ),
    "directed": (
        lambda o: o.directed_interleave_dataset(upto(o, 2), [upto(o, 1), upto(o, 1)]),
        [()],
        [0, 0],
    ),
    "map with arguments": (
        lambda o: o.map_dataset(upto(o, 2), [[1.5]], lambda o, n, x: (n, x * 2)),
        [(), (1,)],
        [[0, [3]], [1, [3]]],
    ),
    "parallel map": (
        lambda o: o.parallel_map_dataset_v2(upto(o, 3), [], 2, lambda o, n: n * n),
        [()],
        [0, 1, 4],
    ),
    "map with a branch": (
        lambda o: o.map_dataset(
            upto(o, 3), [], lambda o, n: cond(o, even(o, n), lambda _: n, lambda _: -1)
        ),
        [()],
        [0, -1, 2],
    ),
    "map and batch": (
        lambda o: o.map_and_batch_dataset(upto(o, 3), [], 2, 1, True, lambda o, n: -n),
        [(2,)],
        [[0, -1]],
    ),
    "take while": (
        lambda o: o.take_while_dataset(upto(o, 9), [], lambda o, n: n < 2),
        [()],
        [0, 1],
    ),
    "flat map": (lambda o: o.flat_map_dataset(upto(o, 3), [], upto), [()], [0, 0, 1]),
    "interleave": (
        lambda o: o.parallel_interleave_dataset_v4(upto(o, 4), [], 4, 1, 1, 1, 1, upto),
        [()],
        [0, 0, 0, 1, 1, 2],
    ),
    "windows": (
        lambda o: o.flat_map_dataset(
            o.take_dataset(o.window_dataset(upto(o, 9), 2, 2, 1, False), 2), [], whole
        ),
        [(None,)],
        [[0, 1], [2, 3]],
    ),
    "datasets of datasets": (
        lambda o: o.flat_map_dataset(o.map_dataset(upto(o, 3), [], upto), [], whole),
        [(None,)],
        [[0], [0, 1]],
    ),
    "scan": (
        lambda o: o.scan_dataset(
            upto(o, 2),
            [np.int64([7])],
            [],
            lambda o, seen, n: (o.concat_v2([seen, n[None]], 0), seen),
        ),
        [(None,)],
        [[7], [7, 0]],
    ),
    "group by window": (
        lambda o: o.group_by_window_dataset(
            upto(o, 4),
            [],
            [],
            [],
            lambda o, n: n % 2,
            lambda o, key, window: whole(o, window),
            lambda o, key: 2,
        ),
        [(None,)],
        [[0, 2], [1, 3]],
    ),
    "group by reducer": (
        lambda o: o.group_by_reducer_dataset(
            upto(o, 4),
            *[[]] * 4,
            lambda o, n: n % 2,
            zero,
            lambda o, total, n: total + n,
            lambda o, total: o.as_string(total),
        ),
        [()],
        [b"2", b"4"],
    ),
    "generator": (
        lambda o: o.take_dataset(
            o.generator_dataset([4], [], [], lambda o, x: x, lambda o, x: x + 1, zero),
            2,
        ),
        [()],
        [5, 5],
    ),
    "examples": (
        lambda o: o.parse_example_dataset_v2(
            o.tensor_dataset([[b""]]),
            1,
            [[1.5], np.int64([2, 3])],
            [],
            ["b", "a"],
            [],
            [(1,), (2,)],
        ),
        [(1, 2), (1, 1)],
        [[[[2, 3]], [[1.5]]]],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_elements_follow_from_the_inputs(either, case):
    make, shapes, expected = CASES[case]
    dataset = make(either.ops)
    assert [spec.shape for spec in TensorSpec.of(dataset).elements] == shapes
    assert contents(either, dataset) == expected


def test_files(either, tmp_path):
    ops, path = either.ops, tmp_path / "rows.csv"
    path.write_text("1,a\n2,\n")
    rows = ops.csv_dataset(str(path), "", 64, False, ",", True, "", [], [[0], ["?"]])
    assert contents(either, rows) == [[1, b"a"], [2, b"?"]]
    lines = ops.flat_map_dataset(
        ops.matching_files_dataset(str(tmp_path / "*.csv")),
        [],
        lambda ops, name: ops.text_line_dataset(name, "", 64),
    )
    records = str(tmp_path / "records")
    either(ops.dataset_to_tf_record(lines, records, "").op)
    assert contents(either, ops.tf_record_dataset(records, "", 64)) == [b"1,a", b"2,"]


def test_captures_of_callables_and_of_functions(either):
    ops = either.ops
    offset = ResourceVariable.create(ops, 10, Int64)
    scale = ops.constant(2, Int64) + 1
    function = Function.trace(lambda ops, n: n * scale, NUMBER)
    scaled = ops.map_dataset(upto(ops, 3), [], function)
    moved = ops.map_dataset(scaled, [], lambda ops, n: n + offset)
    assert contents(either, moved) == [10, 13, 16]
    twice = ops.flat_map_dataset(
        upto(ops, 2), [], lambda o, _: o.take_dataset(moved, 1)
    )
    assert contents(either, twice) == [10, 10]


def test_ops_that_consume_a_dataset(either):
    ops = either.ops
    (total,) = ops.reduce_dataset(
        pairs(ops), [np.int64(0)], [], lambda o, t, x: t + x[1]
    )
    (only,) = ops.dataset_to_single_element(ops.take_dataset(pairs(ops), 1))
    optional = ops.iterator_get_next_as_optional(iterator_of(ops, pairs(ops)))
    (first,) = ops.optional_get_value(optional)
    assert (total.shape, only.shape, first.shape) == ((), (2,), (2,))
    assert either([total, only, first]) == [4, [0, 1], [0, 1]]


def test_datasets_go_in_and_out_of_functions(either):
    def second(ops, dataset):
        iterator = iterator_of(ops, dataset)
        ops.iterator_get_next(iterator)
        return ops.iterator_get_next(iterator)[0]

    ops = either.ops
    made = Function.trace(upto, NUMBER)(ops, 5)
    chosen = cond(ops, True, lambda o: o.filter_dataset(made, [], even), lambda _: made)
    result = Function.trace(second, TensorSpec(Variant, (), elements=[NUMBER]))
    result = result(ops, ops.identity(chosen) if either.session else chosen)
    assert [either(result), either(result)] == [2, 2]


def test_one_shot_iterator(run):
    (value,) = run.ops.iterator_get_next(run.ops.one_shot_iterator(pairs))
    assert [run(value), run(value)] == [[0, 1], [2, 3]]


def test_elements_survive_saving(ops):
    windows = ops.window_dataset(pairs(ops), 2, 2, 1, False)
    graph = Graph()
    graph.import_graph_def(ops.env.to_graph_def())
    flat = Ops(graph).flat_map_dataset(graph.output(windows.name), [], whole)
    assert TensorSpec.of(flat).elements == (TensorSpec(Int64, (None, 2)),)


def test_a_function_of_the_library_tells_its_results(run):
    ops = run.ops
    function = Function.trace(lambda ops, n: ops.as_string(n), NUMBER)
    function(ops, 1)
    dataset = ops.map_dataset(upto(ops, 2), [], FunctionRef(function.name))
    assert TensorSpec.of(dataset).elements == (TensorSpec(String, ()),)
    assert contents(run, dataset) == [b"0", b"1"]


def test_given_attrs_win(ops):
    dataset = ops.range_dataset(0, 2, 1, [Int32])
    assert TensorSpec.of(dataset).elements == (TensorSpec(Int32, ()),)
    dataset = ops.repeat_dataset(pairs(ops), 2, output_shapes=[(None,)])
    assert TensorSpec.of(dataset).elements == (TensorSpec(Int64, (None,)),)


def test_other_ops_take_callables_and_functions(either):
    ops = either.ops
    k = ops.constant(2) + 1
    times = Function.trace(lambda ops, x: x * k, TensorSpec(Int32, ()))
    results = [
        ops.if_(True, [5], [Int32], times, lambda ops, x: -x)[0],
        ops.stateless_case(1, [5], [Int32], [times, lambda ops, x: x + k])[0],
        ops.while_([1], lambda ops, x: x < 20 + k, times)[0],
        ops.for_(0, 3, 1, [0], lambda ops, i, total: total + i * k)[0],
        ops.partitioned_call([2], [Int32], times)[0],
        ops.map_defun([[1, 2]], [], times)[0],
    ]
    assert either(results) == [15, 8, 27, 9, 6, [3, 6]]


def test_xla_ops_take_callables(run):
    def sort(ops, x):
        return ops.xla_variadic_sort([x], 0, lambda ops, a, b: a > b, True)[0]

    function = Function.trace(sort, TensorSpec(Float32, (3,)), jit_compile=True)
    assert run(function(run.ops, [1, 3, 2])) == [3, 2, 1]


@pytest.mark.parametrize(
    "mistake, message",
    [
        (
            lambda o, d: o.filter_dataset(d, [], lambda o, n: n),
            r"py:\d+: FilterDataset .*`predicate` returns \(int64\), but must return \(bool",
        ),
        (lambda o, d: o.map_dataset(d, [], lambda n: n), r"1 operands \(int64\)"),
        (lambda o, d: o.map_dataset(d, [], lambda o, n: None), "at least one tensor"),
        (
            lambda o, d: o.map_dataset(d, [], Function.trace(zero, TensorSpec(Bool))),
            r"`f`: it takes \(bool\), but the op gives it \(int64\)",
        ),
        (lambda o, d: o.map_dataset(d, [], FunctionRef("f")), "give output_shapes and"),
        (lambda o, d: o.flat_map_dataset(d, [], zero), r"must return \(variant\)"),
        (lambda o, d: o.unbatch_dataset(d), "a scalar cannot be split"),
        (
            lambda o, d: o.padded_batch_dataset(d, 2, [[3]], [0]),
            "one size for each axis",
        ),
        (lambda o, d: o.padded_batch_dataset(d, 2, [[]], [0.5]), "padding_values"),
        (
            lambda o, d: o.scan_dataset(d, [0.0], [], lambda o, s, n: (n, n)),
            r"must return \(float32\) first",
        ),
        (lambda o, d: o.one_shot_iterator(lambda o: d), "this op can pass it none"),
        (lambda o, d: o.symbolic_gradient([1.0], [Float32], zero), "Function.trace"),
        (lambda o, d: o.take_dataset(o.env.output("x"), 1), "'input_dataset' are not"),
        (lambda o, d: iterator_of(o, o.env.output("x")), "'x:0' are not known"),
    ],
)
def test_mistakes_are_named_and_add_nothing(ops, mistake, message):
    dataset = upto(ops, 3)
    ops.placeholder(Variant, name="x")
    before = ops.env.operations
    with pytest.raises(OpsmithError, match=message):
        mistake(ops, dataset)
    assert ops.env.operations == before and not ops.env.functions


def test_rules_name_what_their_ops_have():
    registry = Graph().registry
    for op_type, rule in op_rules().items():
        schema = registry[op_type]
        lists = {arg.name for arg in schema.inputs if arg.type_list_attr}
        names = {arg.name for arg in schema.inputs} | schema.attrs.keys()
        assert set(rule.functions) == set(schema.function_attrs), op_type
        assert rule.like_elements in (None, *schema.attrs)
        recipes = [rule.yields]
        for function in rule.functions.values():
            assert function.extra in (None, *lists), op_type
            recipes += [*function.takes, function.returns]
        for recipe in filter(None, recipes):
            for step, *arguments in recipe:
                assert step in STEPS and (step == "scalar" or set(arguments) <= names)


def test_every_op_on_a_dataset_infers_its_elements():
    lacking = [
        name
        for name, op_def in Graph().registry.op_defs.items()
        if "output_shapes" in [attr.name for attr in op_def.attr]
        and any("dataset" in arg.name for arg in op_def.input_arg if arg.type == 21)
        and not name.startswith("_")
        and not (name in op_rules() and op_rules()[name].yields)
    ]
    assert lacking == []


def test_the_text_pipeline(tmp_path):
    path = tmp_path / "lines.txt"
    path.write_text("The cat sat\n\n# a comment\nthe dog\n  cat  \n")
    found = [batch.tolist() for batch in batches(str(path), ["the", "cat", "sat"])]
    assert found == [[[2, 3, 4], [2, 1, 0]], [[3]]]
