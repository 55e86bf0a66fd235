"""`set_shapes` and `clear_devices`."""

import numpy as np
import pytest
from google.protobuf import text_format

from opsmith import (
    Float32,
    Function,
    Graph,
    ResourceVariable,
    Session,
    TensorSpec,
    cond,
    switch_case,
    while_loop,
)
from opsmith.errors import OpsmithLookupError, OpsmithTypeError, OpsmithValueError
from opsmith.ops import Ops
from opsmith.protos.function_names import all_nodes
from opsmith.protos.messages import GraphDef
from opsmith.transforms import clear_devices, inline, set_shapes
from tests.support import transforming
from tests.support.wild import wild_files
from tests.support.wild_runs import array_of, check_graph

WILD = [x for x in wild_files("GraphDef", "MetaGraphDef") if x.values[1].get("runs")]


def nested(shape):
    """A graph from `x` to `y` with a call, branches, and a loop whose value grows."""
    ops = Ops(Graph())
    x = ops.placeholder(Float32, shape=shape, name="x")
    w = ResourceVariable.create(ops, 2.0)

    def inner(o, x):
        x = cond(o, w > 0, lambda _: x * w, lambda _: x)
        x = switch_case(o, o.constant(1), [lambda _: x, lambda _: -x])
        return while_loop(
            o, lambda _, i, x: i < 2, lambda _, i, x: (i + 1, x + w), (0, x)
        )[1]

    ops.identity(
        Function.trace(inner, TensorSpec(Float32, shape), scope=ops)(ops, x), name="y"
    )
    return ops.env


def run(graph, x):
    graph.validate()
    with Session(graph, inline=True) as session:
        return session.run("y", {"x": x})


@pytest.mark.parametrize(
    "new, fed", [((None, 7), (3, 7)), ((1, 5), (1, 5)), ((4,), (4,)), (None, (2, 2, 2))]
)
def test_a_changed_shape_reaches_calls_branches_and_loops(new, fed):
    graph = nested((1, 7))
    before = graph.to_meta_graph_def()
    changed = set_shapes(graph, {"x": new})
    x = np.ones(fed, np.float32)
    for each in changed, inline(changed), Graph.load(changed.to_graph_def()):
        np.testing.assert_equal(run(each, x), 4 - 2 * x)
        assert each.output("y").shape.is_compatible_with(fed)
    if new != (None, 7):
        assert "size: 7" not in str(changed.to_graph_def())
    assert graph.to_meta_graph_def() == before


def test_a_narrower_shape_keeps_the_notes_and_sharpens_a_call(ops, graph):
    x = ops.placeholder(Float32, shape=(None, 7), name="x")
    double = Function.trace(lambda _, x: x * 2, TensorSpec(Float32, (None, 7)))
    ops.identity(double(ops, x), name="y")
    for key in x, x.op, "x", "x:0":
        new = set_shapes(graph, {key: (3, 7)})
        assert new.output("y").shape == (3, 7)
        assert new.functions == graph.functions


def test_what_another_input_feeds_keeps_its_notes(ops, graph):
    for name, size in ("x", 7), ("other", 5):
        given = ops.placeholder(Float32, shape=[size], name=name)
        Function.trace(lambda _, x: -x, TensorSpec(Float32, [size]))(ops, given)
    text = str(set_shapes(graph, {"x": [2]}).to_graph_def())
    assert "size: 7" not in text
    assert text.count("size: 5") == str(graph.to_graph_def()).count("size: 5")


def test_a_shape_passes_through_an_iterator(ops, graph):
    x = ops.placeholder_with_default(
        ops.fill(ops.random_uniform_int([2], 7, 8), 1.0), (7, 7), name="x"
    )
    dataset = ops.tensor_slice_dataset([x])
    iterator = ops.iterator_v2("", "", [Float32], [(7,)])
    start = ops.make_iterator(dataset, iterator)
    (row,) = ops.with_control_dependencies([start]).iterator_get_next(iterator)
    ops.identity(row, name="y")
    assert run(set_shapes(graph, {x: (None, None)}), [[1, 2]]).tolist() == [1, 2]


GENERIC = """
    node {
      name: "x" op: "Placeholder" device: "/job:far"
      attr { key: "dtype" value { type: DT_FLOAT } }
      attr { key: "shape" value { shape { dim { size: 7 } } } }
      attr { key: "_output_shapes" value { list { shape { dim { size: 7 } } } } }
    }
    node {
      name: "y" op: "f" input: "x" attr { key: "T" value { type: DT_FLOAT } }
      attr { key: "_output_shapes" value { list { shape { dim { size: 7 } } } } }
    }
    library { function {
      signature {
        name: "f"  attr { name: "T" type: "type" }
        input_arg { name: "a" type_attr: "T" }  output_arg { name: "b" type_attr: "T" }
      }
      attr { key: "_input_shapes" value { list { shape { dim { size: 7 } } } } }
      arg_attr { key: 0 value {
        attr { key: "_output_shapes" value { list { shape { dim { size: 7 } } } } }
        attr { key: "_composite_device" value { s: "/job:far" } }
      } }
      node_def {
        name: "n" op: "Neg" input: "a" device: "/job:far"
        attr { key: "T" value { placeholder: "T" } }
        attr { key: "_output_shapes" value { list { shape { dim { size: 7 } } } } }
      }
      ret { key: "b" value: "n:y:0" }
    } }
    versions { producer: 2474 }
"""


def test_both_reach_a_function_with_attrs():
    graph = Graph.load(text_format.Parse(GENERIC, GraphDef()))
    new = clear_devices(set_shapes(graph, {"x": [2]}))
    text = str(new.to_graph_def())
    assert "size: 7" not in text and "job:far" not in text
    assert run(new, [1, 2]).tolist() == [-1, -2]


def test_a_function_may_hold_an_unknown_op():
    graph = Graph.load(text_format.Parse(GENERIC.replace("Neg", "Novel"), GraphDef()))
    assert "size: 7" not in str(set_shapes(graph, {"x": [2]}).to_graph_def())


def test_bad_shapes_and_keys(ops, graph):
    x = ops.placeholder(Float32, name="x")
    ops.neg(x, name="y")
    ops.placeholder_with_default([1, 2], [None], name="optional")
    elsewhere = Ops(Graph()).placeholder(Float32, name="x")
    for shapes, error, cause in [
        ({"y": [1]}, OpsmithValueError, "Neg 'y': only a placeholder's.*prune"),
        ({"xx": [1]}, OpsmithLookupError, "did you mean 'x'"),
        ({"x:1": [1]}, OpsmithLookupError, "none at 1"),
        ({"x": [-2]}, OpsmithValueError, "'x': a size cannot be -2"),
        ({"x": 3}, OpsmithTypeError, "'x': expected a shape"),
        ({"x": [1], x: [2]}, OpsmithValueError, r"both \(1,\) and \(2,\)"),
        ({"optional": [3]}, OpsmithValueError, r"default has the shape \(2,\)"),
        ({elsewhere: [1]}, OpsmithValueError, "another graph"),
        ({1: [1]}, OpsmithTypeError, "expected an operand"),
        ([("x", [1])], OpsmithTypeError, "a dict"),
    ]:
        with pytest.raises(error, match=cause):
            set_shapes(graph, shapes)


def test_devices_go_and_colocation_stays(ops, graph):
    far = ops.with_device("/job:far/device:GPU:3")
    x = far.placeholder(Float32, name="x")
    w = ResourceVariable.create(far, 2.0, name="w")
    far.var_handle_op(Float32, [], allowed_devices=["/job:far/device:GPU:3"])
    scale = Function.trace(
        lambda o, x: o.with_device("/job:far").mul(x, w), TensorSpec(Float32), scope=ops
    )
    builder = far.op_builder("Identity", "y").add_input(scale(far, x))
    builder.set_attr("_class", [b"loc:@w"]).build()
    new = clear_devices(graph)
    assert "job:far" not in str(new.to_graph_def())
    assert new.operation("y").get_attr("_class") == [b"loc:@w"]
    assert run(new, 3) == 6
    assert graph.operation("x").device


@pytest.mark.parametrize("seed", range(10))
def test_programs_with_state(seed):
    graph = transforming.program_graph(seed)
    expected, model = transforming.history(graph), graph.to_meta_graph_def()
    for _, node in all_nodes(model.graph_def):
        node.device = "/job:far"
    wider = set_shapes(clear_devices(Graph.load(model)), {"x": [None]})
    for new in wider, set_shapes(wider, {"x": [2]}):
        transforming.assert_same_history(new, expected)


@pytest.mark.parametrize("path, facts", WILD)
def test_wild_graphs(path, facts):
    graph = clear_devices(Graph.load(path))
    assert not any(node.device for _, node in all_nodes(graph.to_graph_def()))
    for each in facts["runs"]:
        shapes = {
            name: array_of(value).shape
            for name, value in each["feeds"].items()
            if graph.output(name).op.type == "Placeholder"
        }
        wider = set_shapes(graph, dict.fromkeys(shapes))
        for new in wider, set_shapes(wider, shapes):
            check_graph(new, facts | {"runs": [each]})
