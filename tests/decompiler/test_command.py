"""What `opsmith decompile` writes, and what it refuses."""

import runpy
import sys
import zipfile

import numpy as np
import pytest

from opsmith import (
    AttrPlaceholder,
    Float32,
    Function,
    Graph,
    Int64,
    OpsmithError,
    Scope,
    TensorSpec,
)
from opsmith.ops import Ops
from opsmith.protos.messages import SavedModel
from tests.support.child import run_python
from tests.support.cli import opsmith
from tests.support.hard_models import const
from tests.support.packages import package_of
from tests.support.rebuilding import assert_same_graph, decompile, graph_def_of, rebuild

CUSTOM_OPS = """
op { name: "Scope" input_arg { name: "in" type: DT_FLOAT }
     output_arg { name: "shape" type: DT_FLOAT } output_arg { name: "op" type: DT_FLOAT }
     attr { name: "lambda" type: "int" default_value { i: 1 } } }
op { name: "_Hidden" input_arg { name: "x" type: DT_FLOAT } }
"""
CUSTOM_GRAPH = const("c", "DT_FLOAT", "float_val: 1") + """
node { name: "a" op: "Scope" input: "c" attr { key: "lambda" value { i: 2 } } }
node { name: "b" op: "_Hidden" input: "a:1" }
"""
FLOAT = 'attr { key: "T" value { type: DT_FLOAT } }'


def with_weights(value=0):
    ops = Ops(Graph())
    ops.constant(np.arange(20, dtype=np.float32) + value, name="W")
    return ops.env.to_graph_def()


def add_entry(archive):
    with zipfile.ZipFile(archive, "a") as file:
        file.writestr("mine.npy", b"")


def refusal(folder, text, *options):
    (folder / "m.pbtxt").write_text(text)
    out = folder / "m.py"
    result = opsmith(
        "decompile", folder / "m.pbtxt", "--out", out, *options, exit_code=2
    )
    assert not out.exists()
    return result.stderr


def test_it_reads_as_a_person_would_write_it(tmp_path):
    ops = Ops(Graph())
    x = ops.placeholder(Float32, shape=(None, 5), name="x")
    dense = ops.with_device("/cpu:0").with_sub_scope("dense")
    kernel = dense.constant(np.ones((4, 5), np.float32), name="kernel")
    y = dense.add_v2(dense.mat_mul(x, kernel, transpose_b=True), 0.1)
    after = ops.with_control_dependencies([ops.no_op(name="ready")])
    top = ops.top_k_v2(y, 2, name="top")
    after.cast(top.indices, Int64, name="best")
    source = decompile(ops.env.to_graph_def(), tmp_path / "m.py")
    assert source[source.index("    scope = ") : source.index("\n\n# Written")] == """\
    scope = ExactScope(scope)
    x = Placeholder.create(scope, dtype=Float32, shape=(None, 5), name="x")

    dense = scope.with_device("/device:CPU:0").with_sub_scope("dense")
    kernel = Constant.create(dense, ARRAYS["dense_kernel"], Float32, name="kernel")
    mat_mul = MatMul.create(dense, x, kernel, transpose_b=True)
    add_v2 = AddV2.create(dense, mat_mul, 0.1)
    ready = NoOp.create(scope, name="ready")
    top = TopKV2.create(scope, add_v2, 2, name="top")
    best = Cast.create(
        scope.with_control_dependencies([ready]), top.indices, DstT=Int64, name="best"
    )
"""
    with np.load(tmp_path / "m.npz", allow_pickle=False) as arrays:
        assert arrays["dense_kernel"].tolist() == np.ones((4, 5)).tolist()


def test_names_and_paragraphs_are_a_persons(tmp_path):
    ops = Ops(Graph())
    ops.placeholder(Float32, name="input")
    w = ops.constant(np.zeros((2, 8), np.float32), name="W")
    ops.env.op_builder("Identity", "W/read").add_input(w).build()
    ops.constant([0.0, 0.0, 0.0, 0.0, -0.0], name="signs")
    leaky = Function.trace(
        lambda ops, x: ops.leaky_relu(x, alpha=AttrPlaceholder("slope").value),
        TensorSpec(Float32),
        attrs={"slope": "float"},
        name="leaky",
    )
    graph_def = ops.env.to_graph_def()
    graph_def.library.function.append(leaky.to_function_def())
    source = decompile(graph_def, tmp_path / "m.py")
    assert "def leaky(scope" in source
    assert 'LeakyRelu.create(scope, x, alpha=AttrPlaceholder("slope").value)' in source
    assert """
    input_ = Placeholder.create(scope, dtype=Float32, name="input")

    w = scope.filled((2, 8), 0.0, Float32, name="W")
    read = Identity.create(scope.with_sub_scope("W"), w, name="read")
    signs = Constant.create(scope, [0.0, 0.0, 0.0, 0.0, -0.0], name="signs")
""" in source
    assert_same_graph(rebuild(tmp_path / "m.py"), graph_def)


def test_it_needs_no_tensorflow_and_repeats_itself(tmp_path):
    decompile(with_weights(), tmp_path / "first.py")
    program = """
        from opsmith.cli import app
        app(["decompile", "first.pb", "--out", "second.py"], standalone_mode=False)
        import opsmith, second
        second.build(opsmith.Scope(opsmith.Graph()))
    """
    run_python(program, tensorflow=False, cwd=tmp_path)
    for suffix in "py", "npz":
        first, second = (tmp_path / f"{x}.{suffix}" for x in ("first", "second"))
        assert first.read_bytes() == second.read_bytes()


def test_a_long_chain_listed_backwards(tmp_path):
    graph_def = graph_def_of("")
    for index in reversed(range(3000)):
        inputs = [f"^n{index - 1}"] if index else []
        graph_def.node.add(name=f"n{index}", op="NoOp", input=inputs)
    decompile(graph_def, tmp_path / "m.py")
    assert_same_graph(rebuild(tmp_path / "m.py"), graph_def)


def test_operators_on_the_model_get_unique_names(tmp_path):
    decompile(with_weights(), tmp_path / "m.py")
    w = rebuild(tmp_path / "m.py").output("W")
    assert [(-w).name, (-w).name] == ["Neg:0", "Neg_1:0"]


@pytest.mark.parametrize("by_name", [False, True])
def test_custom_ops_come_from_a_package(tmp_path, monkeypatch, by_name):
    package_of(tmp_path, CUSTOM_OPS, name="scope_ops")
    monkeypatch.syspath_prepend(tmp_path)
    graph_def = graph_def_of(CUSTOM_GRAPH)
    package = "scope_ops" if by_name else tmp_path / "scope_ops"
    source = decompile(graph_def, tmp_path / "m.py", "--package", package)
    assert 'a = ScopeOp.create(scope, c, lambda_=2, name="a")' in source
    try:
        assert_same_graph(rebuild(tmp_path / "m.py"), graph_def)
    finally:
        for name in [name for name in sys.modules if name.startswith("scope_ops")]:
            del sys.modules[name]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CUSTOM_GRAPH, "ops 'Scope' (node 'a'), '_Hidden' (node 'b')"),
        (
            'library { function { signature { name: "F" } '
            'node_def { name: "n" op: "Odd" } } }',
            "'Odd' (node 'n' of function 'F')",
        ),
        ('node { name: "a" op: "NoOp" input: "^a" }', "'a' (NoOp): it is in a cycle"),
        ('node { name: "a" op: "NoOp" input: "^b" }', "'^b' is not in the GraphDef"),
        ('node { name: "a" op: "NoOp" }' * 2, "another op has this name"),
        (
            const("c", "DT_INT32", "")
            + f'node {{ name: "n" op: "Neg" input: "c" {FLOAT} }}',
            "'n' (Neg): attr 'T' is Float32, but the inputs make it Int32",
        ),
        (
            const("c", "DT_FLOAT", "")
            + 'node { name: "n" op: "Neg" input: "c" '
            + 'attr { key: "T" value { type: DT_FLOAT_REF } } }',
            "'n' (Neg): attr 'T' cannot be a reference type",
        ),
        (
            const("c", "DT_FLOAT", "").replace("DT_FLOAT", "DT_INT32", 1),
            "'c' (Const): attr 'value' is ",
        ),
    ],
)
def test_a_graph_that_would_not_build_is_refused(tmp_path, text, cause):
    message = refusal(tmp_path, text)
    assert "m.pbtxt: " in message and cause in message


def test_a_wrong_package_is_refused(tmp_path):
    assert "no such folder" in refusal(tmp_path, CUSTOM_GRAPH, "--package", "absent")
    assert "not a package that" in refusal(
        tmp_path, CUSTOM_GRAPH, "--package", tmp_path
    )


def test_tags_choose_a_meta_graph(tmp_path):
    model = SavedModel(saved_model_schema_version=1)
    for tag in "train", "serve":
        meta_graph = model.meta_graphs.add()
        meta_graph.meta_info_def.tags.append(tag)
        meta_graph.graph_def.node.add(name=tag, op="NoOp")
    (tmp_path / "saved_model.pb").write_bytes(model.SerializeToString())
    result = opsmith("decompile", tmp_path, "--out", tmp_path / "m.py", exit_code=2)
    assert "['train'] or ['serve']" in result.stderr
    decompile(tmp_path, tmp_path / "m.py", "--tag", "serve")
    assert [op.name for op in rebuild(tmp_path / "m.py").operations] == ["serve"]


def test_its_own_files_are_replaced(tmp_path):
    out = tmp_path / "m.py"
    out.write_bytes(decompile(with_weights(), out).replace("\n", "\r\n").encode())
    decompile(with_weights(5), out)
    assert rebuild(out).operation("W").get_attr("value")[0] == 5
    decompile(graph_def_of('node { name: "a" op: "NoOp" }'), out)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.pb", "m.py"]


@pytest.mark.parametrize(
    "change",
    [
        lambda out: out.write_text("print('mine')\n"),
        lambda out: out.write_text(out.read_text().replace('"W"', '"V"')),
        lambda out: np.savez(out.with_suffix(".npz"), w=[1]),
        lambda out: add_entry(out.with_suffix(".npz")),
    ],
    ids=["foreign module", "edited module", "foreign arrays", "edited arrays"],
)
def test_a_users_files_are_kept(tmp_path, change):
    out = tmp_path / "m.py"
    decompile(with_weights(), out)
    change(out)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = opsmith("decompile", tmp_path / "m.pb", "--out", out, exit_code=2)
    assert "opsmith did not write this" in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_arrays_of_a_module_that_was_moved_are_kept(tmp_path):
    out, archive = tmp_path / "m.py", tmp_path / "m.npz"
    decompile(with_weights(), out)
    arrays = archive.read_bytes()
    out.unlink()
    decompile(with_weights(), out)  # The same arrays: nothing is lost.
    out.rename(tmp_path / "mine.py")
    assert "move it along with" in refusal(tmp_path, str(with_weights(5)))
    decompile(graph_def_of('node { name: "a" op: "NoOp" }'), out)
    assert archive.read_bytes() == arrays


def test_a_rerun_keeps_the_modules_permissions(tmp_path):
    decompile(with_weights(), tmp_path / "m.py")
    (tmp_path / "m.py").chmod(0o600)
    decompile(with_weights(5), tmp_path / "m.py")
    assert (tmp_path / "m.py").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("is_replaced", [False, True])
def test_lost_arrays_are_named(tmp_path, is_replaced):
    decompile(with_weights(), tmp_path / "m.py")
    (tmp_path / "m.npz").unlink()
    if is_replaced:
        with open(tmp_path / "m.npz", "wb") as file:
            np.save(file, [1])
    with pytest.raises(OpsmithError, match="m.npz: cannot read the model's large"):
        rebuild(tmp_path / "m.py")


def test_copies_share_no_variables(tmp_path):
    ops = Ops(Graph())
    for name in "", "v", "cd2c89b7-88b7-44c8-ad83-06c2a9158347":
        ops.var_handle_op(Float32, (), shared_name=name)
    graph_def = ops.env.to_graph_def()
    function = graph_def.library.function.add(node_def=graph_def.node)
    function.signature.name = "Handles"
    decompile(graph_def, tmp_path / "m.py")
    graph, imported = Graph(), Graph()
    runpy.run_path(str(tmp_path / "m.py"))["build"](Scope(graph).with_sub_scope("a"))
    imported.import_graph_def(graph_def, prefix="a")
    assert_same_graph(graph, imported.to_graph_def())
