"""An op can be found by what it computes, and by its name in other libraries."""

import functools
import json

import numpy as np
import pytest
import tensorflow as tf

import opsmith.ops
from opsmith.generator.naming import snake_case
from opsmith.generator.sources import BUNDLED_REGISTRY, read_sources, with_bundled_prose
from opsmith.protos.familiar_names import familiar_names
from tests.support.cli import opsmith as run

FAMILIAR = json.loads((BUNDLED_REGISTRY / "familiar_names.json").read_text())


@pytest.mark.parametrize("library", [tf, np])
def test_each_familiar_name_is_real_and_leads_to_ops_that_can_be_built(library):
    for name, op_names in FAMILIAR[library.__name__].items():
        assert callable(functools.reduce(getattr, name.split("."), library))
        for op_name in op_names:
            assert not hasattr(getattr(opsmith.ops, op_name).create, "__deprecated__")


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


def test_show_leads_from_a_method_to_the_familiar_op():
    page = run("show", "stack").stdout
    assert page.startswith("Stack ")
    assert "For stack as in TensorFlow's Python or NumPy, see\n  Pack: " in page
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


def test_list_shows_each_summary():
    (line,) = run("list", "PopulationCount").stdout.splitlines()
    assert line.endswith(opsmith.ops.PopulationCount.__doc__)
