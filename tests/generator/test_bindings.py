"""How generated classes and `Ops` behave at run time."""

import ast
import copy
import inspect
import pydoc
import typing
from pathlib import Path

import pytest

import opsmith.ops
from opsmith import AttrPlaceholder, Float32, Graph, Int32, Int64, Operand, Scope
from opsmith.core.bindings import BaseOps
from opsmith.errors import OpsmithAttributeError, OpsmithImportError
from opsmith.generator import naming
from opsmith.ops import MatMul, Ops
from tests.support.child import run_python
from tests.support.packages import import_folder, package_of


def test_only_the_modules_in_use_are_loaded():
    result = run_python(
        """
        import sys
        def loaded():
            print([name for name in sys.modules if name.endswith("_ops")])
        from opsmith import Graph
        from opsmith.ops import Ops
        dir(Ops(Graph()))
        loaded()
        from opsmith.ops import MatMul
        loaded()
        Ops(Graph()).no_op()
        loaded()
        print({"jinja2", "black", "typer", "opsmith.generator"} & set(sys.modules))
        """,
        tensorflow=False,
    )
    assert result.stdout.splitlines() == [
        "[]",
        "['opsmith.ops.math_ops']",
        "['opsmith.ops.math_ops', 'opsmith.ops.control_flow_ops']",
        "set()",
    ]


def test_every_method_is_a_create_that_matches_its_stub():
    stub = ast.parse(Path(opsmith.ops.__file__).with_suffix(".pyi").read_bytes())
    methods = [node for node in stub.body[-1].body if isinstance(node, ast.FunctionDef)]
    classes = [getattr(opsmith.ops, n) for n in opsmith.ops.__all__ if n != "Ops"]
    assert len(methods) == len(classes) == 1626
    assert {getattr(Ops, node.name) for node in methods} == {c.create for c in classes}
    for node in methods:
        create = getattr(Ops, node.name)
        stated = [argument.arg for argument in node.args.args + node.args.kwonlyargs]
        assert stated[1:] == list(inspect.signature(create).parameters)[1:]
        assert ast.get_docstring(node) == inspect.getdoc(create)


def test_the_reserved_names_cover_the_runtime():
    def public(cls):
        return {name for name in dir(cls) if not name.startswith("_")}

    assert public(BaseOps) == naming.RESERVED_METHODS
    assert public(Operand) <= naming.RESERVED_OPERAND_OUTPUTS
    assert Ops.make_unique_ is opsmith.ops.MakeUnique.create
    assert Ops.assert_ is opsmith.ops.Assert.create


def test_introspection_shows_the_real_signature(ops):
    parameters = inspect.signature(ops.batch_to_space).parameters
    assert list(parameters) == ["input", "crops", "block_size", "name"]
    assert typing.get_type_hints(MatMul.create)["transpose_a"] is bool
    assert "mat_mul" in dir(ops) and "MatMul" in dir(opsmith.ops)
    for subject in MatMul, ops.mat_mul:
        page = pydoc.plain(pydoc.render_doc(subject))
        assert "transpose_a: 'bool' = False" in page
        assert "transpose_a: Whether " in page
        assert "raw_ops/MatMul" in page


def test_a_misspelt_op_suggests_the_near_ones(ops):
    with pytest.raises(OpsmithAttributeError, match="'matmul'; did you mean mat_mul"):
        ops.matmul()
    with pytest.raises(OpsmithAttributeError, match="'Conv2d'; did you mean Conv2D"):
        opsmith.ops.Conv2d()
    with pytest.raises(ImportError, match="'Conv2d'; did you mean Conv2D"):
        from opsmith.ops import Conv2d  # noqa: F401
    from opsmith.ops import xla_ops

    assert xla_ops.XlaSort is opsmith.ops.XlaSort
    assert not hasattr(ops, "matmul") and not hasattr(opsmith.ops, "Conv2d")


def test_a_subclass_of_ops_keeps_its_overrides(tmp_path):
    package = package_of(tmp_path, 'op { name: "Tick" }')

    class Mine(package.Ops):
        def tick(self):
            return super().tick(name="mine")

    mine = Mine(Graph()).with_sub_scope("a")
    assert [mine.tick().op.name for _ in range(2)] == ["a/mine", "a/mine_1"]
    assert package.Ops(Scope(mine)).tick().op.name == "a/Tick"


def test_an_op_with_one_output_is_an_operand(ops):
    shape = ops.shape(ops.placeholder(Float32), name="s")
    assert (shape.name, shape.dtype) == ("s:0", Int32)
    assert shape.output is shape.op.outputs[0] is ops.identity(shape).op.inputs[0]


def test_a_flag_is_in_the_node_whether_given_or_not(ops):
    x = ops.placeholder(Float32)
    attrs = ops.mat_mul(x, x, transpose_b=True).op.node_def.attr
    assert attrs["transpose_b"].b and attrs["transpose_a"].WhichOneof("value") == "b"
    with pytest.raises(TypeError, match="transpose_a"):
        ops.mat_mul(x, x, transpose_a="")


def test_other_ops_are_tuples_of_their_outputs(ops):
    unique = ops.unique_with_counts([1.0])
    assert tuple(unique) == (unique.y, unique.idx, unique.count) == unique.op.outputs
    assert copy.copy(unique).op is unique.op
    assert repr(unique).startswith("<UniqueWithCounts 'UniqueWithCounts' (<Output ")
    split = ops.split(0, [1, 2], 1)
    assert len(split) == 1 and split.output == split.op.outputs
    indices, values, shapes, dense = ops.parse_example(
        [""], [""], ["k"], [], [], [Int64], []
    )
    assert [len(each) for each in (indices, values, shapes, dense)] == [1, 1, 1, 0]
    indices, _, _, log_probability = ops.ctc_beam_search_decoder([[[0.0]]], [1], 2, 2)
    assert len(indices) == 2 and log_probability.index == 6


def test_a_tuple_of_outputs_is_not_one_input(ops):
    top = ops.top_k_v2([1.0], 1)
    said = r"TopKV2 'TopKV2' is a tuple of its outputs \(values, indices\); pick one"
    with pytest.raises(TypeError, match=f"input 'y' takes one tensor, but {said}"):
        ops.add(1.0, top)
    with pytest.raises(TypeError, match=said):
        ops.add_n([top.values, top])
    with pytest.raises(TypeError, match="Unpack 'Unpack' is a tuple"):
        ops.abs(ops.unpack([], 0))


def test_a_placeholders_value_is_the_placeholder():
    slope = AttrPlaceholder("slope")
    assert slope.value is slope


def test_docstrings_read_plainly():
    source = inspect.getsource(opsmith.ops.MapDataset)
    assert "input_dataset: The dataset to read." in source
    assert "If None, it follows from the inputs." in source and "\\" not in source


def test_errors_point_past_the_generated_code(tmp_path):
    text = 'op { name: "Eat" input_arg { name: "x" type: DT_FLOAT } }'
    with pytest.raises(TypeError, match=r"^test_bindings.py:\d+: Eat 'Eat'"):
        package_of(tmp_path, text).Ops(Graph()).eat("text")


def test_packages_for_two_releases_share_a_process(tmp_path):
    newer = 'attr { name: "fast" type: "bool" default_value { b: true } }'
    old = package_of(tmp_path / "old", 'op { name: "Tick" }')
    new = package_of(tmp_path / "new", f'op {{ name: "Tick" {newer} }}')
    assert list(old.Ops(Graph(registry=old)).tick().op.node_def.attr) == []
    assert list(new.Ops(Graph(registry=new)).tick().op.node_def.attr) == ["fast"]


def test_a_package_of_another_format_says_to_regenerate(tmp_path):
    package_of(tmp_path, 'op { name: "Tick" }')
    init = tmp_path / "my_ops" / "__init__.py"
    init.write_text(init.read_text().replace("require_format(2,", "require_format(99,"))
    with pytest.raises(OpsmithImportError, match="format 99.*regenerate it"):
        import_folder(init.parent)
