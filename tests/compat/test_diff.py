import pytest
from google.protobuf import text_format

from opsmith.compat.diff import Change, diff_registries
from opsmith.generator.sources import read_sources
from opsmith.protos.messages import OpDef
from tests.support.wild import wild_files

X = 'input_arg { name: "x" type: DT_INT32 }'
X_T = 'input_arg { name: "x" type_attr: "T" }'
X_N = 'input_arg { name: "x" type: DT_INT32 number_attr: "N" }'
X_REF = X.replace("}", "is_ref: true }")
Z = X.replace('"x"', '"z"')
Y, Y_REF = (text.replace("input", "output") for text in (X, X_REF))
NOTHING, CALLER, GRAPH, BOTH = (
    (False, False),
    (False, True),
    (True, False),
    (True, True),
)


def attr(name, kind="int", default=None, allowed=None, minimum=None):
    text = f'name: "{name}" type: "{kind}"'
    text += f" default_value {{ {default} }}" if default else ""
    text += f" allowed_values {{ list {{ {allowed} }} }}" if allowed else ""
    text += f" has_minimum: true minimum: {minimum}" if minimum is not None else ""
    return f"attr {{ {text} }}"


def changes(old, new, name="A", version=100):
    sides = ({name: text_format.Parse(text, OpDef(name=name))} for text in (old, new))
    return diff_registries(*sides, version).changed.get(name, [])


def of_type(**facts):
    return X_T + attr("T", "type", **facts)


@pytest.mark.parametrize(
    "old, new, description, breaks",
    [
        ("", attr("k", default="i: 2"), "'k' was added, with the default 2", NOTHING),
        ("", attr("k"), "'k' was added, with no default", BOTH),
        (attr("k"), "", "'k' was removed", BOTH),
        (attr("k"), attr("k", "float"), "'k' was int, is now float", BOTH),
        (attr("k"), attr("k", default="i: 1"), "gained the default 1", CALLER),
        (attr("k", default="i: 1"), attr("k"), "lost its default, 1", BOTH),
        (
            attr("k", "float", "f: 0.1"),
            attr("k", "float", "f: 0.2"),
            "defaulted to 0.1, now to 0.2",
            BOTH,
        ),
        (of_type(default="type: 1"), of_type(), "lost its default, float32", GRAPH),
        (attr("k", minimum=1), attr("k", minimum=2), "minimum 2; it had 1", BOTH),
        (attr("k", minimum=2), attr("k", minimum=1), "minimum 1; it had 2", NOTHING),
        (attr("k"), attr("k", minimum=0), "minimum 0; it had none", BOTH),
        (attr("k", minimum=0), attr("k"), "no longer has the minimum 0", NOTHING),
        (of_type(allowed="type: [1, 2]"), of_type(allowed="type: 1"), "float64", BOTH),
        (of_type(allowed="type: 1"), of_type(allowed="type: [1, 9]"), "int64", NOTHING),
        (of_type(), of_type(allowed="type: 1"), "now allows only float32", BOTH),
        (of_type(allowed="type: 1"), of_type(), "now allows any type", NOTHING),
        (attr("a") + attr("b"), attr("b") + attr("a"), "in the order b, a", CALLER),
        (X, of_type(default="type: 3"), "input 'x' was int32, is now T", NOTHING),
        (X, of_type(default="type: 1"), "input 'x' was int32, is now T", BOTH),
        (X, X_N + attr("N", default="i: 1"), "is now N * int32", CALLER),
        ("", X_N + attr("N", default="i: 0"), "inputs were (), are now", CALLER),
        (X, Z, "inputs were (x: int32), are now (z: int32)", CALLER),
        (X, X + Z, "inputs were", BOTH),
        (X + Z, Z + X, "inputs were", BOTH),
        (Y, Y.replace('"x"', '"z"'), "outputs were", BOTH),
        (X_REF, X, "was Ref(int32), is now int32", NOTHING),
        (X, X_REF, "was int32, is now Ref(int32)", BOTH),
        (Y, Y_REF, "is now Ref(int32)", NOTHING),
        (Y_REF, Y, "was Ref(int32)", BOTH),
        ("", "deprecation { version: 100 }", "as of GraphDef version 100", BOTH),
        ("", "deprecation { version: 101 }", "as of GraphDef version 101", CALLER),
        ("deprecation { version: 5 }", "", "no longer removed", NOTHING),
        ("", "is_stateful: true", "is_stateful is now true", NOTHING),
    ],
)
def test_what_a_change_breaks(old, new, description, breaks):
    found = changes(old, new)
    assert description in found[0].description
    assert (
        any(change.breaks_graph for change in found),
        any(change.breaks_caller for change in found),
    ) == breaks


@pytest.mark.parametrize(
    "old, new",
    [
        ('summary: "One."', 'summary: "Two."'),
        (of_type(allowed="type: [1, 2]"), of_type(allowed="type: [2, 1]")),
        (attr("k", "float", "f: nan"), attr("k", "float", "f: nan")),
        (attr("k", "list(int)"), attr("k", "list(int)", minimum=0)),
    ],
)
def test_what_is_no_change(old, new):
    assert changes(old, new) == []


def test_added_and_removed_ops():
    old, new = ({n: OpDef(name=n) for n in names} for names in (["A", "_B"], ["C"]))
    found = diff_registries(old, new)
    assert found.added == ["C"]
    assert found.removed == {
        "A": Change("removed", *BOTH),
        "_B": Change("removed", *GRAPH),
    }


@pytest.mark.parametrize("path, facts", wild_files("OpList"))
def test_outside_releases(path, facts):
    old, new = (
        {op.op_def.name: op.op_def for op in read_sources(paths).ops}
        for paths in ([path], [])
    )
    assert set(diff_registries(old, new).removed) == set(facts["not_in_tf222"])
