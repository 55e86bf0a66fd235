"""An op can be found by what it computes, and by its name in other libraries."""

import functools
import json
import operator

import numpy as np
import pytest
import tensorflow as tf

import opsmith.ops
from opsmith import arrays
from opsmith.cli.op_search import search_ops
from opsmith.generator.naming import snake_case
from opsmith.generator.sources import BUNDLED_REGISTRY, read_sources, with_bundled_prose
from opsmith.protos.familiar_names import familiar_names, ops_known_as
from tests.support.cli import opsmith as run

FAMILIAR = json.loads((BUNDLED_REGISTRY / "familiar_names.json").read_text())


@pytest.mark.parametrize("library", [tf, np])
def test_each_familiar_name_is_real_and_leads_to_ops_that_can_be_built(library):
    for name, op_names in FAMILIAR[library.__name__].items():
        assert callable(functools.reduce(getattr, name.split("."), library))
        for op_name in op_names:
            if op_name.startswith("arrays."):
                assert callable(operator.attrgetter(op_name[7:])(arrays))
            else:
                create = getattr(opsmith.ops, op_name).create
                assert not hasattr(create, "__deprecated__")


@pytest.mark.parametrize(
    "name, method",
    [
        ("reduce_mean", "mean"),
        ("matmul", "mat_mul"),
        ("argmax", "arg_max"),
        ("unstack_", "unpack"),
        ("multiply", "mul"),
        ("arange", "range"),
        ("categorical", "multinomial"),
        ("std", "arrays.std"),
        ("zeros", "fill or arrays.zeros"),
    ],
)
def test_did_you_mean_knows_familiar_names(ops, name, method):
    with pytest.raises(AttributeError, match=rf"did you mean {method}\b"):
        getattr(ops, name)


def test_a_familiar_name_leads_to_a_class_and_to_an_option(tmp_path):
    with pytest.raises(ImportError, match="did you mean Mean[?]"):
        from opsmith.ops import ReduceMean  # noqa: F401
    failed = run(
        "generate", "--only", "concatenate", "--out", tmp_path / "p", exit_code=2
    )
    assert "did you mean ConcatV2?" in failed.stderr


def test_an_op_that_has_a_familiar_name_by_chance_points_to_the_familiar_op():
    """`ops.stack` and `ops.where` exist, so no "did you mean" can help."""
    sources = {snake_case(op.op_def.name): op for op in read_sources([]).ops}
    silent = [
        name
        for name, (meant, *_) in familiar_names().items()
        if name in sources and name != snake_case(meant)
        if f"`{meant}`" not in with_bundled_prose(sources[name]).op_def.summary
    ]
    assert silent == []


@pytest.mark.parametrize(
    "name, op", [("reduce_mean", "Mean"), ("tf.nn.softplus", "Softplus")]
)
def test_show_takes_a_familiar_name(name, op):
    report = json.loads(run("show", name, "--json").stdout)
    assert report["name"] == op
    assert f">>> ops.{report['method']}(" in report["example"]


@pytest.mark.parametrize(
    "name, op",
    [
        ("tf.nn.relu", "Relu"),
        ("np.sum", "Sum"),
        ("np.fft.fft", "FFT"),
        ("tf.io.decode_csv", "DecodeCSV"),
        ("tf.compat.v1.placeholder", "Placeholder"),
        ("tf.nn.top_k", "TopKV2"),
        ("tf.math.add", "AddV2"),
        ("tf.raw_ops.Add", "Add"),
        ("tf.sparse.add", "SparseAdd"),
        ("tf.sparse.reduce_sum", "SparseReduceSum"),
        ("tf.ragged.range", "RaggedRange"),
        ("tf.ragged.stack", None),
        ("tf.data.Dataset.take", "TakeDataset"),
        ("tf.data.Dataset.shuffle", "ShuffleDatasetV3"),
        ("tf.Variable.assign_add", "AssignAddVariableOp"),
    ],
)
def test_a_full_name_leads_to_the_op_of_its_own_module(name, op):
    assert ops_known_as(name, opsmith.ops.__all__) == ([op] if op else [])


def test_show_offers_a_function_where_there_is_no_op_and_no_internal_op():
    assert "did you mean 'arrays.std'?" in run("show", "np.std", exit_code=2).stderr
    assert "_Mkl" not in run("show", "Softmaks", exit_code=2).stderr


def test_show_leads_from_a_method_to_the_familiar_op():
    page = run("show", "stack").stdout
    assert page.startswith("Stack ")
    assert "For stack as in TensorFlow's Python or NumPy, see\n  Pack: " in page
    assert "  arrays.sort: `x`, sorted" in run("show", "sort").stdout
    assert run("show", "np.stack").stdout.startswith("Pack ")


def found(*arguments):
    return [op["name"] for op in json.loads(run("list", "--json", *arguments).stdout)]


def test_search_looks_in_summaries_and_puts_the_best_first():
    assert found("--search", "reduce mean")[0] == "Mean"
    assert found("--search", "Resizing IMAGES bilinear")[0] == "ResizeBilinear"
    assert "SelfAdjointEigV2" in found("--search", "eigenvalues")
    assert found("eigenvalues") == []
    assert found("Grad", "--search", "bilinear") == ["ResizeBilinearGrad"]
    assert "no word" in run("list", "--search", " - ", exit_code=2).stderr


def test_search_knows_the_forms_of_a_word_and_prefers_common_ops():
    ops = [with_bundled_prose(op) for op in read_sources([]).ops]
    best = {
        "matrix multiplication": "MatMul",
        "inverse of a matrix": "MatrixInverse",
        "sum": "Sum",
        "addition": "AddV2",
        "padding": "Pad",
        "square root": "Sqrt",
        "cumulative sum": "Cumsum",
        "random normal": "RandomStandardNormal",
        "embedding": "GatherV2",
    }
    assert {query: search_ops(ops, query)[0].op_def.name for query in best} == best


def test_list_shows_each_summary():
    (line,) = run("list", "PopulationCount").stdout.splitlines()
    assert line.endswith(opsmith.ops.PopulationCount.__doc__)
