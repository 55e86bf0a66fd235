"""Puts a function's body through a rule."""

from opsmith.core.operation import location_of, schema_of
from opsmith.errors import OpsmithValueError
from opsmith.functions.body import FunctionBody
from opsmith.functions.signatures import argument_specs, bind_attrs
from opsmith.graphs.function_defs import FunctionOps, read_function, write_function
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.library import Definition
from opsmith.protos.parsing import copy_of, without_fields
from opsmith.transforms.replacements import Rule
from opsmith.transforms.splicing import Splicer
from opsmith.wording import labelled


def rewrite_function(
    definition: Definition, source: OpGraph, target: OpGraph, rule: Rule | None
) -> Definition:
    """The function under its own name, for `target`, which has its callees already.

    One that has attrs stays as it is, since its dtypes and values are not known.
    """
    proto, linked = definition.proto, target.library.definitions
    if rule is None or proto.signature.attr:
        return Definition(proto, linked, definition.locations)
    with labelled(f"function {definition.name!r:.200}"):
        old = read_function(definition, source)
    body = FunctionBody(definition.name, target)
    specs = argument_specs(proto, bind_attrs(definition.schema, {}))
    arguments = [
        body.add_stand_in(x.op.name, spec)
        for x, spec in zip(old.arguments, specs, strict=True)
    ]
    splicer = Splicer(body, old.ops, dict(zip(old.arguments, arguments, strict=True)))
    splicer.run(rule)
    if not splicer.replaced:
        return Definition(proto, linked, definition.locations)
    for outer in body.captures:
        raise OpsmithValueError(
            f"function {definition.name!r:.200}: the rule used {outer.name!r}, which is "
            "outside it; a function's arguments cannot change"
        )
    by_name = {op.name: op for op in old.ops}
    listed = {
        x: by_name[name] for x, name in proto.control_ret.items() if name in by_name
    }
    effects = {key: splicer.stand_in_for(op) for key, op in listed.items()}
    results = [splicer.tensor(x) for x in old.results]
    splicer.finish(
        [*[x.op for x in (*arguments, *results)], *filter(None, effects.values())]
    )
    ops = [
        op for op in body.ops if not op.outputs or op.outputs[0] not in body.stand_ins
    ]
    new = copy_of(without_fields(proto, "node_def", "ret", "control_ret"))
    write_function(new, FunctionOps(ops, arguments, results))
    new.control_ret.update({key: op.name for key, op in effects.items() if op})
    signature = new.signature
    signature.control_output[:] = [
        x for x in signature.control_output if x in new.control_ret
    ]
    signature.is_stateful |= any(schema_of(op).op_def.is_stateful for op in ops)
    for callee in body.library.definitions.values():
        if callee.name not in target.library:
            target.library.add(callee)
    return Definition(new, linked, {op.name: location_of(op) for op in ops})
