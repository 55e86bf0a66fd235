"""Compares two registries, and says what each change breaks.

A change breaks a *graph* if one that was built for the old op is refused by the new
one, or means something else there. It breaks a *caller* if Python code that was
written for the old op's class may have to change.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from opsmith.compat.spelling import same_value, spell, spell_argument, spell_items
from opsmith.protos.data_types import dtype_name
from opsmith.protos.messages import AttrValue, OpDef
from opsmith.protos.op_defs import is_list, parameter_attrs, with_defaults

_Defaults = Mapping[str, AttrValue]
_Arguments = Sequence[OpDef.ArgDef]

_MAX_SPELT_OUT = 1000  # A longer list is compared by its attr, not tensor by tensor.
_FLAGS = (
    "is_stateful",
    "is_commutative",
    "is_aggregate",
    "allows_uninitialized_input",
    "is_distributed_communication",
)


@dataclass(frozen=True)
class Change:
    description: str
    breaks_graph: bool = False
    breaks_caller: bool = False


@dataclass(frozen=True)
class RegistryDiff:
    added: list[str]
    removed: dict[str, Change]
    changed: dict[str, list[Change]]


def diff_registries(
    old: Mapping[str, OpDef], new: Mapping[str, OpDef], old_version: int | None = None
) -> RegistryDiff:
    """`old_version` is the GraphDef version of the graphs built for `old`."""
    changed = {
        name: [_for_op(name, c) for c in _changes(old[name], new[name], old_version)]
        for name in sorted(old.keys() & new.keys())
    }
    gone = Change("removed", True, True)
    return RegistryDiff(
        added=sorted(new.keys() - old.keys()),
        removed={n: _for_op(n, gone) for n in sorted(old.keys() - new.keys())},
        changed={name: changes for name, changes in changed.items() if changes},
    )


def _for_op(op_name: str, change: Change) -> Change:
    """An internal op has no class, so a change to it breaks no caller."""
    if op_name.startswith("_"):
        return Change(change.description, change.breaks_graph)
    return change


def _changes(old: OpDef, new: OpDef, old_version: int | None) -> Iterator[Change]:
    old_attrs = {attr.name for attr in old.attr}
    added = {k: v for k, v in with_defaults(new, {}).items() if k not in old_attrs}
    yield from _argument_changes("input", old.input_arg, new.input_arg, added)
    yield from _argument_changes("output", old.output_arg, new.output_arg, added)
    yield from _attr_changes(old, new)
    was, now = (
        op.deprecation.version if op.HasField("deprecation") else None
        for op in (old, new)
    )
    if now is not None and now != was:
        was_usable = was is None or old_version is None or old_version < was
        refused = was_usable and (old_version is None or old_version >= now)
        yield Change(f"removed as of GraphDef version {now}", refused, was_usable)
    elif now != was:
        yield Change(f"no longer removed as of GraphDef version {was}")
    for flag in _FLAGS:
        if getattr(old, flag) != getattr(new, flag):
            yield Change(f"{flag} is now {str(getattr(new, flag)).lower()}")


def _argument_changes(
    kind: str, old: _Arguments, new: _Arguments, added: _Defaults
) -> Iterator[Change]:
    if _spell_all(old) == _spell_all(new):
        return
    old_slots, new_slots = _slots(old, {}), _slots(new, added)
    # An input may stop needing a reference, and an output may start to give one.
    fits = len(old_slots) == len(new_slots) and all(
        old_type == new_type
        and (old_ref >= new_ref if kind == "input" else old_ref <= new_ref)
        for (old_type, old_ref), (new_type, new_ref) in zip(
            old_slots, new_slots, strict=True
        )
    )
    old_names, new_names = [a.name for a in old], [a.name for a in new]
    # A function's body refers to outputs by name, and to inputs by position.
    loses_name = kind == "output" and new_names[: len(old_names)] != old_names
    reordered = old_names != new_names and sorted(old_names) == sorted(new_names)
    same_call = old_names == new_names and [*map(is_list, old)] == [*map(is_list, new)]
    if old_names == new_names:
        description = "; ".join(
            f"{kind} {a.name!r} was {spell_argument(a)}, is now {spell_argument(b)}"
            for a, b in zip(old, new, strict=True)
            if spell_argument(a) != spell_argument(b)
        )
    else:
        description = f"{kind}s were ({_spell_all(old)}), are now ({_spell_all(new)})"
    yield Change(
        description, not fits or loses_name or reordered, not fits or not same_call
    )


def _spell_all(arguments: _Arguments) -> str:
    return ", ".join(f"{each.name}: {spell_argument(each)}" for each in arguments)


def _slots(arguments: _Arguments, defaults: _Defaults) -> list[tuple[str, bool]]:
    """Each tensor's type and `is_ref` in an old node, whose new attrs get `defaults`."""
    slots: list[tuple[str, bool]] = []
    for argument in arguments:
        attr = argument.type_attr or argument.type_list_attr
        if attr in defaults:
            types = spell_items(defaults[attr])
        else:
            types = [attr or dtype_name(argument.type)]
        count = defaults.get(argument.number_attr)
        if count is not None and count.i <= _MAX_SPELT_OUT:
            types *= count.i
        elif argument.number_attr:
            types = [f"{argument.number_attr} * {each}" for each in types]
        slots += [(each, argument.is_ref) for each in types]
    return slots


def _attr_changes(old: OpDef, new: OpDef) -> Iterator[Change]:
    old_attrs = {attr.name: attr for attr in old.attr}
    new_attrs = {attr.name: attr for attr in new.attr}
    was_given, is_given = parameter_attrs(old), parameter_attrs(new)
    for name in old_attrs:
        if name not in new_attrs:
            yield Change(f"attr {name!r} was removed", True, name in was_given)
    for name, attr in new_attrs.items():
        if name in old_attrs:
            yield from _value_changes(old_attrs[name], attr, name in is_given)
            if (name in was_given) != (name in is_given):
                source = "no longer" if name in is_given else "now"
                yield Change(f"attr {name!r} {source} comes from inputs", False, True)
        elif attr.HasField("default_value"):
            default = spell(attr.default_value)
            yield Change(f"attr {name!r} was added, with the default {default}")
        else:
            description = f"attr {name!r} was added, with no default"
            yield Change(description, True, name in is_given)
    was_order, order = _required(old), _required(new)
    if was_order != order and sorted(was_order) == sorted(order):
        description = f"required attrs are now in the order {', '.join(order)}"
        yield Change(description, False, True)


def _required(op: OpDef) -> list[str]:
    required = parameter_attrs(op) - with_defaults(op, {}).keys()
    return [attr.name for attr in op.attr if attr.name in required]


def _value_changes(
    old: OpDef.AttrDef, new: OpDef.AttrDef, is_parameter: bool
) -> Iterator[Change]:
    attr = f"attr {new.name!r}"
    if old.type != new.type:
        yield Change(f"{attr} was {old.type}, is now {new.type}", True, True)
        return

    was, now = spell(old.default_value), spell(new.default_value)
    match old.HasField("default_value"), new.HasField("default_value"):
        case True, False:
            yield Change(f"{attr} lost its default, {was}", True, is_parameter)
        case False, True:  # The parameter turns keyword-only.
            yield Change(f"{attr} gained the default {now}", False, is_parameter)
        case True, True if not same_value(old.default_value, new.default_value):
            yield Change(f"{attr} defaulted to {was}, now to {now}", True, is_parameter)

    before, after = spell_items(old.allowed_values), spell_items(new.allowed_values)
    match old.HasField("allowed_values"), new.HasField("allowed_values"):
        case True, False:
            yield Change(f"{attr} now allows any {new.type}")
        case False, True:
            yield Change(f"{attr} now allows only {', '.join(after)}", True, True)
        case True, True:
            if lost := sorted(set(before) - set(after)):
                yield Change(f"{attr} no longer allows {', '.join(lost)}", True, True)
            if gained := sorted(set(after) - set(before)):
                yield Change(f"{attr} now also allows {', '.join(gained)}")

    old_minimum, minimum = _minimum(old), _minimum(new)
    if minimum is None and old_minimum is not None:
        yield Change(f"{attr} no longer has the minimum {old_minimum}")
    elif minimum is not None and minimum != old_minimum:
        raised = old_minimum is None or minimum > old_minimum
        earlier = "none" if old_minimum is None else old_minimum
        description = f"{attr} has the minimum {minimum}; it had {earlier}"
        yield Change(description, raised, raised)


def _minimum(attr: OpDef.AttrDef) -> int | None:
    if attr.has_minimum:
        return attr.minimum
    return 0 if attr.type.startswith("list(") else None
