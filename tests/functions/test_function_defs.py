"""FunctionDefs from elsewhere: reading, calling and inlining them."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opsmith import (
    Float32,
    Function,
    FunctionRef,
    Graph,
    Int32,
    OpsmithError,
    ResourceVariable,
    TensorSpec,
)
from opsmith.functions.inlining import inline
from opsmith.graphs.library import Definition
from opsmith.ops import Ops
from opsmith.protos.messages import FunctionDef
from opsmith.protos.model_files import read_model
from opsmith.protos.parsing import parse_text
from tests.support.wild import wild_files

# Lists, placeholders, a default, a whole-list reference, and nodes out of order.
SUM = """
signature {
  name: "sum_and_parts"
  input_arg { name: "xs" type_attr: "T" number_attr: "N" }
  output_arg { name: "total" type_attr: "T" }
  output_arg { name: "parts" type_attr: "T" number_attr: "N" }
  attr { name: "N" type: "int" default_value { i: 2 } }
  attr { name: "T" type: "type" }
}
node_def {
  name: "negated" op: "Neg" input: "add:sum:0" input: "^wait" device: "/cpu:0"
  attr { key: "T" value { placeholder: "T" } }
  attr { key: "_class" value { list { s: "loc:@add" } } }
}
node_def { name: "wait" op: "NoOp" }
node_def {
  name: "add" op: "AddN" input: "xs"
  attr { key: "T" value { placeholder: "T" } }
  attr { key: "N" value { placeholder: "N" } }
}
node_def {
  name: "pack" op: "Pack" input: "xs"
  attr { key: "T" value { placeholder: "T" } }
  attr { key: "N" value { placeholder: "N" } }
}
node_def {
  name: "unpack" op: "Unpack" input: "pack:output:0"
  attr { key: "T" value { placeholder: "T" } }
  attr { key: "num" value { placeholder: "N" } }
}
ret { key: "total" value: "negated:y:0" }
ret { key: "parts" value: "unpack:output" }
"""


def parse(text):
    return parse_text(text, FunctionDef, "text")


def unary(name, op):
    return parse(f"""
        signature {{
          name: "{name}"
          input_arg {{ name: "x" type: DT_FLOAT }}
          output_arg {{ name: "y" type: DT_FLOAT }}
        }}
        node_def {{
          name: "n" op: "{op}" input: "x"
          attr {{ key: "T" value {{ type: DT_FLOAT }} }}
        }}
        ret {{ key: "y" value: "n:y:0" }}
    """)


def test_round_trip_keeps_unknown_fields_and_ops():
    data = unary("f", "NotInAnyRegistry").SerializeToString() + b"\xf8\x07\x01"
    function = Function.from_function_def(data)
    function.to_function_def().Clear()
    assert function.to_function_def().SerializeToString() == data


def test_list_arguments_and_defaults(either):
    function = Function.from_function_def(parse(SUM)).instantiate(T=Int32)
    assert either(function(either.ops, 1, 2)) == [-3, 1, 2]
    assert either(function.instantiate(N=3)(either.ops, 1, 2, 4)) == [-7, 1, 2, 4]


def test_attrs_are_written_into_the_librarys_copy(ops):
    generic = Function.from_function_def(parse(SUM))
    for dtype in (Int32, Float32, Int32):
        generic.instantiate(T=dtype)(ops, 1, 2)
    signatures = [proto.signature for proto in ops.env.functions.values()]
    assert [[arg.type for arg in each.input_arg] for each in signatures] == [
        [Int32.number] * 2,
        [Float32.number] * 2,
    ]
    assert generic.to_function_def() == parse(SUM)


def test_two_imports_of_one_name_stay_apart(either):
    functions = [
        Function.from_function_def(unary("f", "g"), [unary("g", op)])
        for op in ("Neg", "Square")
    ]
    both = Function.trace(lambda ops: [each(ops, 3)[0] for each in functions])
    results = [each(either.ops, 3)[0] for each in functions * 2]
    assert either([results, both(either.ops)]) == [[-3, 9, -3, 9], [-3, 9]]
    if either.session:
        assert either.env.functions["g"] == unary("g", "Neg")


def test_a_missing_callee_is_named(ops):
    with pytest.raises(LookupError, match="it needs 'g'"):
        Function.from_function_def(unary("f", "g"))(ops, 1)
    assert not ops.env.functions


def test_a_function_may_call_itself():
    function = Function.from_function_def(unary("f", "g"), [unary("g", "f")])
    ops = Ops(Graph())
    assert function(ops, 1)[0].dtype is Float32 and set(ops.env.functions) == {"f", "g"}


@pytest.mark.parametrize(
    "old, new, message",
    [
        ('name: "sum_and_parts"', "", "it has no name"),
        ('name: "wait" op', 'name: "add" op', "named 'add'"),
        ('name: "wait" op: "NoOp"', 'name: "wait"', "node 'wait': it has no op"),
        ('type: "int"', 'type: "list(int"', "attr 'N' is of no known kind"),
        ("i: 2", 's: "2"', "attr 'N'"),
        ('"total" type_attr: "T"', '"total"', "'total' must have just one dtype"),
        ('"total" type_attr: "T"', '"total" type_attr: "N"', "no type attr is 'N'"),
        ('placeholder: "N"', 'placeholder: "M"', "no attr is named 'M'"),
        ('"add:sum:0"', '"add:total:0"', "no output 'add:total'"),
        ('"add:sum:0"', '"add:sum:1"', "'add' has no tensor 1"),
        ('"add:sum:0"', '"add::"', "not the name of a tensor"),
        ('"add:sum:0"', '"gone:sum:0"', "no node is named 'gone'"),
        ('input: "add:sum:0"', "", "'Neg' takes 1 inputs, not 0"),
        ('input: "xs"', 'input: "negated:y:0"', "depends on itself"),
        ('input: "xs"', 'input: "^wait" input: "xs"', "follows a control input"),
        ('"^wait"', '"^gone"', r"control input 'gone'"),
        ('key: "parts"', 'key: "part"', "`ret` lacks the result 'parts'"),
        ("ret {", 'control_ret { key: "a" value: "b" } ret {', "names no node"),
        ("ret {", "arg_attr { key: 1 value {} } ret {", "no argument 1"),
    ],
)
def test_a_bad_function_def_is_named(old, new, message):
    with pytest.raises(OpsmithError, match=f"function '.*': .*{message}"):
        Function.from_function_def(parse(SUM.replace(old, new, 1)))


@pytest.mark.parametrize("value", [None, "text", b"\xff", Graph().to_graph_def()])
def test_other_values_are_refused(value):
    with pytest.raises(OpsmithError):
        Function.from_function_def(value)
    with pytest.raises(OpsmithError):
        Function.from_function_def(unary("f", "g"), {"g": value})


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 999), st.integers(0, 127)), max_size=3))
def test_damaged_bytes_raise_only_our_errors(changes):
    data = bytearray(parse(SUM).SerializeToString(deterministic=True))
    for place, byte in changes:
        data[place % len(data)] = byte
    with contextlib.suppress(OpsmithError):
        function = Function.from_function_def(bytes(data))
        assert function.to_function_def() == FunctionDef.FromString(bytes(data))
        function.instantiate(T=Int32)(Ops(Graph()), 1, 2)


@pytest.mark.parametrize(
    "path, facts", wild_files("GraphDef", "MetaGraphDef", "SavedModel")
)
def test_functions_in_outside_files(path, facts):
    for meta_graph in read_model(path).meta_graphs:
        library = meta_graph.graph_def.library
        for proto in library.function:
            assert Function.from_function_def(proto, library).to_function_def() == proto


def defined(text):
    return Definition(parse(text), [])


def test_inlining_binds_attrs_and_keeps_edges_and_devices(run):
    first = run.ops.no_op()
    scope = run.ops.with_name("sum").with_control_dependencies([first])
    outputs, effects, ops = inline(scope, defined(SUM), [1, 2, 4], {"T": Int32, "N": 3})
    assert run(outputs) == [-7, 1, 2, 4] and effects == ()
    negated = ops["negated"]
    assert (negated.name, negated.device) == ("sum/negated", "/device:CPU:0")
    assert negated.control_inputs == (first.op, ops["wait"])
    assert negated.get_attr("_class") == [b"loc:@sum/add"]


def test_inlining_keeps_effects_and_calls(run):
    ops = run.ops
    variable = ResourceVariable.create(ops, 1.0)
    inner = Function.trace(lambda ops, x: x * 2, TensorSpec(Float32))
    outer = Function.trace(
        lambda ops, x: variable.assign_add(ops, inner(ops, x)), TensorSpec(Float32)
    )
    call = outer(ops, 3)
    proto = Definition(ops.env.functions[call.get_attr("f").name], [])
    inlined = inline(ops, proto, call.inputs)
    assert inlined.ops["PartitionedCall"].get_attr("f") == FunctionRef(inner.name)
    run(list(inlined.effects))
    # Into another body too, where the callee is found in the graph around it.
    again = Function.trace(
        lambda ops: inline(ops, proto, call.inputs).outputs, scope=ops
    )
    run(again(ops))
    assert run(variable) == 13


def test_failed_inlining_adds_nothing(ops):
    with pytest.raises(TypeError, match="function 'sum_and_parts': attr 'T'"):
        inline(ops, defined(SUM), [1, 2])
    with pytest.raises(LookupError, match="there is no op 'Nag'"):
        inline(ops, defined(SUM.replace("Neg", "Nag")), [1, 2], {"T": Int32})
    assert not ops.env.operations
