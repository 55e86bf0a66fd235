"""`retarget`, on single ops, on random programs and on other projects' files."""

import random

import numpy as np
import pytest
from google.protobuf import text_format

import opsmith
from opsmith import (
    Float32,
    Function,
    Graph,
    Int32,
    Int64,
    ResourceVariable,
    SavedModel,
    Session,
    TensorSpec,
    gradients,
)
from opsmith.core.registry import bundled_registry
from opsmith.errors import FileError, OpsmithTypeError, OpsmithValueError
from opsmith.protos.messages import GraphDef, OpDef
from opsmith.protos.parsing import copy_of
from opsmith.transforms import prune, retarget
from opsmith.transforms.older_nodes import _idle_attrs, facts
from tests.support import cli, transforming
from tests.support.models import RICH_INPUTS, RICH_OUTPUTS, as_lists, export_rich_model
from tests.support.older_registries import like_2_5, older, problems_of, write_op_list
from tests.support.random_graphs import random_graph
from tests.support.transforming import FETCHES, op_types
from tests.support.wild import FOLDER, wild_files
from tests.support.wild_runs import check_graph

OLD = like_2_5()
OLDER = like_2_5(
    *("AddV2", "SelectV2", "BroadcastTo", "PartitionedCall", "StatefulPartitionedCall"),
    *("StatelessIf", "StatelessCase", "StatelessWhile"),
)


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def values_of(graph, names, feeds=None):
    with Session(graph, inline=True) as session:
        return session.run(names, feeds or {})


def batch_norm(ops, x, is_training):
    scale, offset, mean, variance = np.abs(floats(4, 2))
    y = ops.fused_batch_norm_v3(
        x, scale, offset, mean, variance, epsilon=0.1, is_training=is_training
    ).y
    return [y, *gradients(ops, y * floats(2, 3, 3, 2), [x])]


def items_of(ops, x):
    return ops.tensor_list_from_tensor(x, [2])


def set_item(ops, x, index):
    items = ops.tensor_list_set_item(
        items_of(ops, x), index, x[0] * 2, resize_if_index_out_of_bounds=True
    )
    return ops.tensor_list_stack(items, [2], element_dtype=Float32)


def bincounts(ops, x):
    weights = floats(*x.shape)
    size = np.array(4, x.dtype.numpy_dtype)
    return [
        ops.dense_bincount(x, size, weights),
        ops.dense_bincount(x, size, np.int64([])),
        ops.dense_bincount(x, size, np.float32([]), binary_output=True),
    ]


def segments(ops, x):
    """Only XLA has kernels for these."""

    def reduce(o, x):
        return [getattr(o, f"segment_{k}_v2")(x, [0, 0, 2, 2], 4) for k in SEGMENTS]

    return Function.trace(reduce, TensorSpec(Float32, x.shape), jit_compile=True)(
        ops, x
    )


def diagonals(ops, x):
    return [
        ops.matrix_diag_v3(x, 1, -1, -1, 0.5),
        ops.matrix_diag_part_v3(x, [-1, 1], 0.5, align="LEFT_LEFT"),
        ops.matrix_set_diag_v3(x, floats(2), [1, 1]),
    ]


NORMS = [f"FusedBatchNorm{kind}V{n}" for n in (3, 2) for kind in ("", "Grad")]
SEGMENTS = ["sum", "prod", "max", "min"]

# What the release lacks, an input, and what to make of that input.
SWAPS = {
    "add": (["AddV2"], floats(2, 3), lambda o, x: x + floats(3)),
    "checks": (
        ["CheckNumericsV2", "EnsureShape", "Snapshot"],
        floats(2),
        lambda o, x: o.snapshot(o.ensure_shape(o.check_numerics_v2(x, "x"), [2])),
    ),
    "widening product": (
        ["BatchMatMulV3"],
        np.int8([[[100, 100], [3, -4]]]),
        lambda o, x: o.batch_mat_mul_v3(x, x, Tout=Int32, adj_y=True),
    ),
    "broadcast product": (
        ["BatchMatMulV3", "BatchMatMulV2", "BroadcastTo"],
        floats(2, 1, 3, 4),
        lambda o, x: o.batch_mat_mul_v3(x, floats(5, 3, 2), Tout=Float32, adj_x=True),
    ),
    "select": (
        ["SelectV2"],
        floats(3),
        lambda o, x: o.select_v2(x > 0, floats(3, 3), floats(2, 1, 1)),
    ),
    "broadcast": (
        ["BroadcastTo"],
        floats(3, 1),
        lambda o, x: [o.broadcast_to(x, np.int64(s)) for s in ([2, 3, 4], [3, 0])],
    ),
    "training norm": (NORMS, floats(2, 3, 3, 2), lambda o, x: batch_norm(o, x, True)),
    "norm": (NORMS[:2], floats(2, 3, 3, 2), lambda o, x: batch_norm(o, x, False)),
    "leaky": (["LeakyRelu"], floats(9), lambda o, x: o.leaky_relu(x, alpha=1.5)),
    "diagonals": (
        ["MatrixDiagV3", "MatrixDiagPartV3", "MatrixSetDiagV3"],
        floats(3, 3),
        diagonals,
    ),
    "bins": (["DenseBincount"], np.int32([3, 0, 3, 4, 9]), bincounts),
    "rows of bins": (["DenseBincount"], np.int64([[4, 1, 1], [0, 5, 3]]), bincounts),
    "no bins": (["DenseBincount"], np.zeros((2, 0), np.int32), bincounts),
    "segments": ([f"Segment{x.title()}V2" for x in SEGMENTS], floats(4, 2), segments),
    "top": (
        ["TopKV2.Tk", "TopKV2.index_type"],
        floats(2, 5),
        lambda o, x: list(o.top_k_v2(x, np.int64(2), index_type=Int64)),
    ),
    "get item": (
        ["TensorListGetItem.Tshape"],
        floats(3, 2),
        lambda o, x: o.tensor_list_get_item(
            items_of(o, x), 1, np.int64([2]), element_dtype=Float32
        ),
    ),
    "set item": (
        ["resize_if_index_out_of_bounds"],
        floats(3, 2),
        lambda o, x: [set_item(o, x, 1), set_item(o, x, 4)],
    ),
}


@pytest.mark.parametrize("in_function", [False, True])
@pytest.mark.parametrize("case", SWAPS)
def test_an_older_equal_gives_the_same(ops, graph, case, in_function):
    lacking, value, build = SWAPS[case]
    release = older(lacking, lacking)
    x = ops.placeholder(ops.constant(value).dtype, shape=value.shape, name="x")
    if in_function:
        build = Function.trace(build, TensorSpec(x.dtype, x.shape), scope=ops)
    results = build(ops, x)
    names = [
        y.name for y in (results if isinstance(results, list | tuple) else [results])
    ]
    assert problems_of(graph, release)
    new = retarget(prune(graph, names), release)
    assert not problems_of(new, release)
    expected = values_of(graph, names, {"x": value})
    for one, other in zip(values_of(new, names, {"x": value}), expected, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-5, strict=True)


def test_the_facts_are_of_real_ops():
    op_defs = bundled_registry().op_defs
    found = {
        a.name for n, x in op_defs.items() for a in x.attr if a.name in _idle_attrs(n)
    }
    assert found == {name for names in facts().idle_attrs.values() for name in names}
    assert not any(op_defs[name].output_arg for name in facts().idle_ops)
    for new, old in facts().older_names.items():
        # A function's body refers to an output by its name.
        assert [x.name for x in op_defs[new].output_arg] == [
            x.name for x in op_defs[old].output_arg
        ]


def test_only_what_the_release_lacks_changes(ops, graph):
    x = ops.placeholder(Float32, name="x")
    ops.mat_mul(x, ops.select_v2(x > 0, x, x), grad_a=True, name="y")
    before = graph.to_graph_def()
    assert retarget(graph, opsmith.ops).to_graph_def() == before
    new = retarget(graph, OLD)
    assert {*new.operation("y").node_def.attr} == {"T", "transpose_a", "transpose_b"}
    assert op_types(new) == op_types(graph)
    assert graph.to_graph_def() == before
    assert not opsmith.typed(new.operation("y")).grad_b


def test_an_attr_is_written_if_the_release_has_another_default_or_none(
    ops, graph, tmp_path
):
    release = older()
    op_def = release.op_defs["MatMul"] = copy_of(release.op_defs["MatMul"])
    op_def.attr[0].default_value.b = True
    op_def.attr[1].ClearField("default_value")
    ops.mat_mul(floats(2, 2), floats(2, 2), name="y")
    new = retarget(Graph.load(graph.to_graph_def(strip_default_attrs=True)), release)
    attrs = new.to_graph_def(strip_default_attrs=True).node[-1].attr
    assert {*attrs} == {"T", "transpose_a", "transpose_b"}
    assert not attrs["transpose_a"].b


def test_a_default_is_known_from_the_op_defs_that_a_model_carries(ops, graph):
    ops.neg(1.0, name="y")
    model = graph.to_meta_graph_def()
    model.graph_def.node[-1].attr["novel"].i = 3
    with pytest.raises(OpsmithValueError, match="Neg: unknown attr 'novel', at 'y'"):
        retarget(Graph.load(model), OLD)
    novel = OpDef.AttrDef(name="novel", type="int", default_value={"i": 3})
    model.meta_info_def.stripped_op_list.op.add(name="Neg", attr=[novel])
    assert values_of(retarget(Graph.load(model), OLD), "y") == -1


def test_an_idle_op_passes_on_what_it_waited_for(ops, graph):
    w = ResourceVariable.create(ops, 1.0)
    idle = ops.with_control_dependencies([w.assign(ops, 5.0)]).disable_copy_on_read(
        w.handle
    )
    ops.identity(w.read(ops.with_control_dependencies([idle])), name="y")
    new = retarget(graph, OLD)
    assert "DisableCopyOnRead" not in op_types(new)
    assert values_of(new, "y") == 5


GENERIC = """
    node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
    node { name: "y" op: "f" input: "x" attr { key: "T" value { type: DT_FLOAT } } }
    library { function {
      signature {
        name: "f"  attr { name: "T" type: "type" }
        input_arg { name: "a" type_attr: "T" }  output_arg { name: "b" type_attr: "T" }
      }
      node_def { name: "sync" op: "SyncDevice" }
      node_def {
        name: "product" op: "MatMul" input: ["a", "a", "^sync"]
        attr { key: "T" value { placeholder: "T" } }
        attr { key: "grad_a" value { b: true } }
        experimental_type { type_id: TFT_PRODUCT }
      }
      node_def {
        name: "sum" op: "AddV2" input: ["product:product:0", "a"]
        attr { key: "T" value { placeholder: "T" } }
      }
      ret { key: "b" value: "sum:z:0" }
    } }
    versions { producer: 2474 min_consumer: 900 }
"""


def test_a_function_with_attrs_and_the_versions():
    graph = Graph.load(text_format.Parse(GENERIC, GraphDef()))
    release = like_2_5("AddV2", "SyncDevice")
    new = retarget(graph, release)
    assert not problems_of(new, release)
    versions = new.to_graph_def().versions
    assert (versions.producer, versions.min_consumer) == (716, 716)
    assert values_of(new, "y", {"x": [[3.0]]}) == [[12]]


def test_full_types_go_if_the_release_has_none():
    graph_def = text_format.Parse(GENERIC, GraphDef())
    graph_def.node[0].experimental_type.type_id = "TFT_PRODUCT"
    graph, release = Graph.load(graph_def), older()
    assert str(retarget(graph, release).to_graph_def()).count("experimental_type") == 2
    for name, op_def in release.op_defs.items():
        release.op_defs[name] = copy_of(op_def)
        for arg in release.op_defs[name].output_arg:
            arg.ClearField("experimental_full_type")
    assert "experimental_type" not in str(retarget(graph, release).to_graph_def())


def test_all_that_cannot_be_mended_is_named_at_once(ops, graph):
    x = ops.placeholder(Float32, name="x")
    ops.erfinv(ops.erfinv(x + 1, name="a"), name="b")
    ops.gather_nd(x, [[0]], bad_indices_policy="IGNORE", name="c")
    ops.select_v2(x > 0, x, x, name="d")
    ops.matrix_diag_part_v3(x, [-1, 1], 0.0, name="e")
    Function.trace(lambda o, x: o.ndtri(x, name="inner"), TensorSpec(Float32))(ops, x)
    release = like_2_5(
        "AddV2", "Erfinv", "Ndtri", "SelectV2", "Select", "MatrixDiagPartV3"
    )
    with pytest.raises(OpsmithValueError) as caught:
        retarget(graph, release)
    assert str(caught.value).splitlines()[1:] == [
        "  unknown op 'Erfinv', at 'a', 'b'",
        "  GatherNd: unknown attr 'bad_indices_policy', at 'c'",
        "  unknown op 'SelectV2', at 'd'",
        "  unknown op 'MatrixDiagPartV3', at 'e'",
        f"  unknown op 'Ndtri', at '{next(iter(graph.functions))}/inner'",
    ]


def test_an_op_that_nobody_knows_is_named_with_the_rest():
    text = GENERIC.replace("SyncDevice", "Novel").replace("900", "0 bad_consumers: 716")
    with pytest.raises(OpsmithValueError, match=r"(?s)rules out.*'Novel', at 'f/sync'"):
        retarget(Graph.load(text_format.Parse(text, GraphDef())), OLD)


def test_what_is_no_registry_is_refused(ops, graph, tmp_path):
    ops.constant(1.0)
    graph.save(tmp_path / "graph.pb")
    (tmp_path / "blank").write_text("# Nothing.")
    for name, cause in [
        ("graph.pb", "this is a GraphDef"),
        ("blank", "no ops"),
        ("absent", "No such file"),
        (".", "registry.json"),
    ]:
        with pytest.raises(FileError, match=cause):
            retarget(graph, tmp_path / name)
    for wrong in 2.5, None:
        with pytest.raises(OpsmithTypeError, match="a registry is"):
            retarget(graph, wrong)


def test_saved_files_and_exports_pass_check(tmp_path):
    release = write_op_list(OLDER, tmp_path / "ops.pb")
    with SavedModel.load(export_rich_model(tmp_path)) as model:
        new = retarget(model.graph, release)
        checkpoint = model.session.save(tmp_path / "weights")
        old = model.signatures["serving_default"]
    sides = [
        {key: new.output(x.name) for key, x in side.items()}
        for side in (old.inputs, old.outputs)
    ]
    with Session(new) as session:
        session.restore(checkpoint)
        SavedModel.export(tmp_path / "new", session, {"serving_default": sides})
    for name in "new.pb", "new.meta":
        new.save(tmp_path / name)
    cli.opsmith("check", tmp_path / "model", "--registry", release, exit_code=1)
    for name in "new", "new.pb", "new.meta":
        cli.opsmith("check", tmp_path / name, "--registry", release)
    (tmp_path / "model").rename(tmp_path / "gone")
    with SavedModel.load(tmp_path / "new") as model:
        outputs = model.signatures["serving_default"](**RICH_INPUTS)
    assert as_lists(outputs) == RICH_OUTPUTS


@pytest.mark.parametrize("seed", range(10))
def test_programs_with_state(seed):
    graph = transforming.program_graph(seed)
    before, expected = graph.to_meta_graph_def(), transforming.history(graph)
    for release in OLD, OLDER:
        assert problems_of(graph, release)
        new = retarget(prune(graph, FETCHES), release)
        assert not problems_of(new, release)
        transforming.assert_same_history(new, expected)
    assert graph.to_meta_graph_def() == before


@pytest.mark.parametrize("seed", range(10))
def test_shuffled_files_with_odd_names(seed):
    graph = Graph.load(random_graph(random.Random(seed)))
    names = [x.name for op in graph.operations for x in op.outputs]
    new = retarget(prune(graph, names), OLDER)
    assert not problems_of(new, OLDER)
    np.testing.assert_equal(values_of(new, names), values_of(graph, names))


@pytest.mark.parametrize("release", ["java_tf2.5.pb", "scala_2017-08.pbtxt"])
@pytest.mark.parametrize(
    "path, facts",
    [x for x in wild_files("GraphDef", "MetaGraphDef") if x.values[1].get("runs")],
)
def test_wild_graphs(path, facts, release, tmp_path):
    release = FOLDER / "oplist" / release
    runs = facts["runs"]
    names = [name for run in runs for name in (run["fetch"], *run["feeds"])]
    graph = prune(Graph.load(path), names)
    if "2017" in release.name and "VarHandleOp" in op_types(graph):
        with pytest.raises(OpsmithValueError, match="unknown op 'VarHandleOp'"):
            retarget(graph, release)
        return
    new = retarget(graph, release)
    new.save(tmp_path / "new.pb")
    cli.opsmith("check", tmp_path / "new.pb", "--registry", release)
    check_graph(new, facts)
