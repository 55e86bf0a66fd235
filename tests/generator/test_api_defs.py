"""What an ApiDef changes in the generated class."""

import inspect

import pytest

from opsmith import Float32, Graph, Int64
from opsmith.generator.embedding import model_of_package
from opsmith.generator.pipeline import generate
from tests.support import checkers
from tests.support.packages import catalog_of, import_folder

OPS = """
op {
  name: "TallyV2"
  input_arg { name: "x" type: DT_FLOAT description: "From the OpDef." }
  input_arg { name: "dims" type: DT_INT32 }
  output_arg { name: "out" type_attr: "kind" }
  attr { name: "kind" type: "type" default_value { type: DT_INT32 } }
  attr { name: "keep" type: "bool" }
  attr { name: "fill" type: "tensor" }
  summary: "Old summary."
}
op { name: "Tally" }
op { name: "Secret" }
op { name: "Rival" }
"""
API_DEFS = """
op {
  graph_op_name: "TallyV2"
  endpoint { name: "old.count_up" deprecated: true }
  endpoint { name: "stats.basic.Tally" }
  endpoint { name: "stats.Rival" }
  in_arg { name: "dims" rename_to: "axis"
    description: <<END
Where to "count": \\(n\\).
END
  }
  out_arg { name: "out" rename_to: "total" }
  arg_order: "dims"
  arg_order: "x"
  attr { name: "kind" default_value { type: DT_INT64 } }
  attr { name: "keep" rename_to: "lambda" default_value { b: true } }
  attr { name: "fill" default_value { tensor { dtype: DT_INT32 int_val: 7 } } }
  summary: "New summary."
}
op { graph_op_name: "Tally" visibility: SKIP }
op { graph_op_name: "Secret" visibility: HIDDEN }
op { graph_op_name: "Rival" deprecation_message: "Use Tally." }
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("api_defs") / "my_ops"


@pytest.fixture(scope="module")
def report(folder):
    return generate(catalog_of(folder.parent, OPS, API_DEFS), folder)


@pytest.fixture(scope="module")
def package(folder, report):
    return import_folder(folder)


def test_renames_and_order_change_the_call_but_not_the_node(package):
    parameters = inspect.signature(package.TallyV2.create).parameters
    assert list(parameters) == ["scope", "axis", "x", "kind", "lambda_", "fill", "name"]
    ops = package.Ops(Graph())
    x, axis = ops.constant(1.0), ops.constant(0)
    tally = ops.tally_v2(axis, x, lambda_=False)
    assert tally.op.inputs == (x.output, axis.output) and x.dtype is Float32
    assert tally.total is tally.op.outputs[0]
    assert tally.op.get_attr("keep") is False


def test_changed_defaults_reach_the_node(package):
    ops = package.Ops(Graph())
    op = ops.tally_v2(0, 1.0).op
    assert [op.get_attr(name) for name in ("kind", "keep", "fill")] == [Int64, True, 7]
    assert ops.tally_v2(0, 1.0, fill=8).op.get_attr("fill") == 8


def test_docs_lie_over_those_of_the_op_def(package):
    doc = package.TallyV2.create.__doc__
    assert doc.startswith("New summary.") and "Old" not in doc
    assert 'Where to "count": \\(n\\).' in doc and "From the OpDef." in doc


def test_endpoints_give_the_group_and_aliases(package, report):
    assert package.TallyV2.__module__.endswith(".stats_basic_ops")
    assert package.Tally is package.TallyV2
    assert package.Ops.tally is package.Ops.count_up is package.TallyV2.create
    assert package.Rival.OP_NAME == "Rival"
    assert "TallyV2: no alias Rival, as the name is taken" in report.notes


def test_visibility(package, report):
    assert report.left_out == {"marked SKIP by an ApiDef": ["Tally"]}
    assert package.Secret.create(package.Ops(Graph())).op.type == "Secret"
    assert package.__all__ == ["Ops", "Rival", "Tally", "TallyV2"]
    assert not hasattr(package.Ops(Graph()), "secret")


def test_a_package_tells_its_own_names(package, folder):
    rival, secret, tally = model_of_package(folder).ops
    assert (rival.method_name, secret.method_name) == ("rival", None)
    assert [(each.name, each.python_name) for each in tally.positional] == [
        ("dims", "axis"),
        ("x", "x"),
    ]
    assert tally.keyword[0].default.type == Int64.number
    assert tally.outputs[0].python_name == "total"


def test_a_checker_sees_the_same(package, folder):
    (folder.parent / "use.py").write_text("""\
from typing import assert_type
from opsmith import Graph, Int64, Output
import my_ops
ops = my_ops.Ops(Graph())
assert_type(ops.tally(axis=0, x=1.0).total, Output[Int64])
assert_type(my_ops.Tally.create(ops, 0, 1.0).total, Output[Int64])
ops.count_up(0, 1.0)
ops.rival()
ops.secret()
""")
    findings = checkers.mypy(folder.parent, "use.py", "my_ops")
    assert [(each.line, each.rule) for each in findings] == [
        (7, "deprecated"),
        (8, "deprecated"),
        (9, "attr-defined"),
    ]
