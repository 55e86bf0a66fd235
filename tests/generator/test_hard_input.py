"""Awkward but valid OpDefs give packages that import, build and pass every checker."""

import builtins
import inspect
import keyword
import subprocess
import sys

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from opsmith import Graph
from opsmith.core import bindings
from opsmith.protos.attr_kinds import FIELDS
from opsmith.protos.data_types import DATA_TYPES
from opsmith.protos.messages import AttrValue, OpDef, OpList
from tests.support import checkers
from tests.support.child import run_python
from tests.support.op_calls import build_each
from tests.support.packages import package_of

# Every name that generated code itself uses, and Python's own.
USED = {
    *keyword.kwlist,
    *keyword.softkwlist,
    *(name for name in dir(bindings) if not (name[0] == "_" or name[-1].isdigit())),
    *[
        "Any",
        "Callable",
        "Literal",
        "Sequence",
        "Float32",
        "Int32",
        "Ops",
        "REGISTRY",
        "OP_NAME",
    ],
    *[
        "D",
        "D2",
        "T",
        "T_Any",
        "I",
        "O",
        "l",
        "inf",
        "nan",
        "builder",
        "scope",
        "self",
        "name",
        "op",
        "create",
    ],
    *[
        "bool",
        "bytes",
        "float",
        "int",
        "object",
        "property",
        "staticmethod",
        "str",
        "tuple",
        "type",
    ],
    *[
        "dtype",
        "shape",
        "numpy",
        "count",
        "index",
        "env",
        "constant",
        "annotations",
        "mro",
        "name_",
        "in_",
    ],
} - {"_"}
MEMBER_NAMES = sorted(USED)
OP_NAMES = sorted(
    {name[0].upper() + name[1:] for name in USED}
    | {"A>B", "A_B", "AB", "Ab", "FooBar", "FOOBar", "Foo>Bar", "WithName", "Exception"}
)
TEXT = 'é 漢 😀 "quoted" \'single\' \\N{x} \\\n"""\nimport builtins; builtins.ran = 1\n{{ 7*7 }} # fmt: off\x00\u202e"'
BYTES = b"\xff\x00'\"\\"


def op_with_everything(op_name, names):
    """An op that needs every import, with these names for its members."""
    op = OpDef(name=op_name, summary=TEXT, description=TEXT)
    op.attr.add(name="Tx", type="type")
    op.attr.add(name="Ty", type="list(type)")
    op.input_arg.add(name="xs", type_list_attr="Ty", description=TEXT)
    op.input_arg.add(name="x", type_attr="Tx")
    op.output_arg.add(name="ys", type_list_attr="Ty", description=TEXT)
    for kind in FIELDS:
        op.attr.add(name=f"a_{kind}", type=kind, description=TEXT)
    floats = AttrValue(list={"f": [float("inf"), float("nan")]})
    op.attr.add(name="floats", type="list(float)", default_value=floats)
    op.attr.add(
        name="choice",
        type="string",
        default_value={"s": TEXT.encode()},
        allowed_values={"list": {"s": [TEXT.encode(), BYTES]}},
    )
    for name in names:
        op.attr.add(name=name, type="type", default_value={"type": 1})
        op.output_arg.add(name=name, type_attr=name)
    return op


def awkward_ops():
    ops = [op_with_everything("Everything", []), op_with_everything("Foo", ["Foo"])]
    for start in range(0, len(MEMBER_NAMES), 8):
        names = MEMBER_NAMES[start : start + 8]
        ops.append(op_with_everything(f"Members{start}", names))
    for name in ["dtype", "shape", "name", "numpy", "op", "count", "index"]:
        output = {"name": name, "type": 1}
        ops.append(OpDef(name=f"One_{name}", input_arg=[output], output_arg=[output]))
        output = output | {"number_attr": "n"}
        count = {"name": "n", "type": "int"}
        ops.append(OpDef(name=f"List_{name}", output_arg=[output], attr=[count]))
    ops += [OpDef(name=name) for name in OP_NAMES]
    ops.append(OpDef(name="Gone", deprecation={"version": 1, "explanation": TEXT}))
    return OpList(op=ops)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("hard")


@pytest.fixture(scope="module")
def awkward(folder):
    return package_of(folder, awkward_ops(), name="awkward")


@pytest.fixture(scope="module")
def tensorflow_test_ops(folder):
    """The ops that TensorFlow registers to test its own generators."""
    run_python(f"""
        from tensorflow.python.client import pywrap_tf_session as c_api
        from opsmith.generator.sources import read_sources
        from opsmith.protos.messages import OpList

        stock = {{source.op_def.name for source in read_sources([]).ops}}
        ops = OpList.FromString(c_api.TF_GetBuffer(c_api.TF_GetAllOpList())).op
        extra = OpList(op=[op for op in ops if op.name not in stock])
        open({str(folder / "extra.pb")!r}, "wb").write(extra.SerializeToString())
    """)
    ops = OpList.FromString((folder / "extra.pb").read_bytes())
    assert len(ops.op) == 109
    return package_of(folder, ops, name="tensorflow_test_ops")


def test_every_awkward_op_builds(awkward, folder):
    assert len(build_each(awkward, folder / "awkward")) == len(awkward_ops().op) - 1


def test_clashing_names_gain_an_underscore(awkward):
    assert [awkward.None_.OP_NAME, awkward.Ops_.OP_NAME] == ["None", "Ops"]
    assert [awkward.A_B.OP_NAME, awkward.A_B_.OP_NAME] == ["A_B", "A>B"]
    assert [awkward.Any.OP_NAME, awkward.Scope.OP_NAME] == ["Any", "Scope"]
    ops = awkward.Ops(Graph())
    assert [ops.foo_bar().op.type, ops.foo_bar_().op.type] == ["FOOBar", "FooBar"]
    assert awkward.Foo_Bar.create(ops).op.name == "Foo_Bar"
    assert ops.with_name_().op.type == "WithName"
    one = ops.one_name(name_=1.0, name="x")
    assert one.name == one.name_.name == "x:0"


def test_text_stays_text(awkward, folder):
    create = awkward.Everything.create
    assert inspect.signature(create).parameters["choice"].default == TEXT
    assert inspect.getdoc(create).startswith(f"{TEXT}\n\n{TEXT}\n")
    assert not hasattr(builtins, "ran")
    assert "\u202e" not in (folder / "awkward" / "other_ops.py").read_text("utf-8")


def test_tensorflows_own_test_ops_build(tensorflow_test_ops, folder):
    built = build_each(tensorflow_test_ops, folder / "tensorflow_test_ops")
    names = {model.name for model, _ in built}
    assert {"None", "Namespace>TestStringOutput", "ReservedInput"} <= names
    assert len(names) > 100


@pytest.mark.parametrize("checker", [checkers.mypy, checkers.pyright])
def test_type_checkers_pass_them(awkward, tensorflow_test_ops, folder, checker):
    findings = checker(folder, "awkward", "tensorflow_test_ops")
    assert findings == []


@pytest.mark.parametrize(
    "tool",
    [
        "black --check --fast --target-version py311",
        "ruff check --isolated --select E4,E7,E9,F,I,B,UP,SIM,C4 --target-version py311",
    ],
)
def test_linters_pass_them(awkward, tensorflow_test_ops, folder, tool):
    command = [sys.executable, "-m", *tool.split(), "awkward", "tensorflow_test_ops"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


DTYPES = st.sampled_from(sorted(DATA_TYPES))
SHAPES = st.just({"unknown_rank": True}) | st.fixed_dictionaries(
    {
        "dim": st.lists(
            st.fixed_dictionaries({"size": st.integers(-1, 2**15)}), max_size=4
        )
    }
)
ITEMS = {
    "string": st.binary() | st.text().map(str.encode),
    "int": st.integers(-(2**63), 2**63 - 1),
    "float": st.floats(width=32, allow_nan=False),
    "bool": st.booleans(),
    "type": DTYPES,
    "shape": SHAPES,
    "tensor": st.just({"dtype": 3, "tensor_shape": {}, "int_val": [7]}),
    "func": st.just({"name": "NoOp"}),
}
NAMES = st.sampled_from(MEMBER_NAMES) | st.from_regex(
    r"[a-zA-Z][a-z0-9_]{0,5}", fullmatch=True
)


@st.composite
def attr_defs(draw, name, kind, is_list):
    attr = OpDef.AttrDef(name=name, type=f"list({kind})" if is_list else kind)
    attr.description = draw(st.text())
    items, field = ITEMS[kind], FIELDS[kind]
    if kind in ("string", "type") and draw(st.booleans()):
        allowed = draw(st.lists(items, min_size=1, max_size=4))
        attr.allowed_values.CopyFrom(AttrValue(list={field: allowed}))
        items = st.sampled_from(allowed)
    if draw(st.booleans()):
        value = {field: draw(st.lists(items, max_size=3) if is_list else items)}
        attr.default_value.CopyFrom(
            AttrValue(list=value) if is_list else AttrValue(**value)
        )
    return attr


@st.composite
def op_defs(draw):
    names = st.sampled_from(OP_NAMES) | st.from_regex(
        r"[A-Z][a-zA-Z0-9_>]{0,6}", fullmatch=True
    )
    op = OpDef(name=draw(names), summary=draw(st.text()), description=draw(st.text()))
    op.attr.add(name="Count__", type="int", has_minimum=True, minimum=1)
    members = draw(st.lists(NAMES, unique=True, max_size=9))
    split = draw(st.integers(0, len(members)))
    for name in members[split:]:
        kind = draw(st.just("type") | st.sampled_from(list(FIELDS)))
        op.attr.append(draw(attr_defs(name, kind, draw(st.booleans()))))
    links = [{"type_attr": a.name} for a in op.attr if a.type == "type"]
    links += [{"type": draw(DTYPES)}]
    links += [link | {"number_attr": "Count__"} for link in links]
    links += [{"type_list_attr": a.name} for a in op.attr if a.type == "list(type)"]
    outputs = draw(st.lists(NAMES, unique=True, max_size=4))
    for args, arg_names in (op.input_arg, members[:split]), (op.output_arg, outputs):
        for name in arg_names:
            link = draw(st.sampled_from(links))
            args.add(name=name, description=draw(st.text()), **link)
    return op


# Shrinking generates hundreds of packages, and takes minutes.
@settings(max_examples=40, phases=[Phase.generate])
@given(st.lists(op_defs(), min_size=1, max_size=4, unique_by=lambda op: op.name))
def test_random_op_defs_build_with_their_defaults(tmp_path_factory, ops):
    folder = tmp_path_factory.mktemp("random")
    built = build_each(package_of(folder, OpList(op=ops)), folder / "my_ops")
    assert len(built) == len(ops)
    for model, op in built:
        for attr in model.keyword:
            if attr.kind != "tensor":  # A tensor has more than one encoding.
                assert op.op.node_def.attr[attr.name] == attr.default
