"""Gives a loaded op the checks that the builder gives a new one."""

import functools
from collections.abc import Iterable

from opsmith.core.builder import check_references, usable_controls
from opsmith.core.forms import OpForm, settle_form
from opsmith.core.inputs import check_constant_dtype
from opsmith.core.operation import Operation, attr_of, form_of, schema_of
from opsmith.errors import OpsmithError, OpsmithValueError
from opsmith.protos import wire
from opsmith.protos.data_types import REF_OFFSET
from opsmith.values.attr_specs import CACHE_SIZE
from opsmith.values.attrs import attr_from_proto, attr_to_proto
from opsmith.wording import node_label, relabelled


def check_loaded(ops: Iterable[Operation]) -> dict[OpForm, OpForm]:
    """For the form of each op, the one that the builder would have settled on."""
    settled: dict[tuple[object, ...], OpForm] = {}
    forms = {}
    for op in ops:
        form, schema = form_of(op), schema_of(op)
        try:
            key = (form, *[x.dtype for x in op.inputs])
            if key not in settled:
                forms[form] = settled[key] = _settle(op)
            for name in schema.tensor_attrs:
                tensor = attr_to_proto(attr_of(op, name), "tensor")
                if op.type == "Const":
                    check_constant_dtype(tensor, op.outputs[0].dtype)
            if schema.takes_refs:
                check_references(form, op.inputs)
            if op.is_init:
                usable_controls(op.control_inputs, True)
        except OpsmithError as error:
            raise relabelled(error, node_label(op.name, op.type)) from None
    return forms


def inferred_attrs(op: Operation) -> frozenset[str]:
    """Those that the builder works out from the op's inputs."""
    return _inferred_attrs(form_of(op))


@functools.lru_cache(maxsize=CACHE_SIZE)
def _inferred_attrs(form: OpForm) -> frozenset[str]:
    names = set()
    for arg, span in zip(form.schema.inputs, form.input_spans.values(), strict=True):
        has_tensors = span.stop > span.start
        names |= {arg.number_attr, arg.type_list_attr, arg.type_attr * has_tensors}
    return frozenset(names - {""})


def _settle(op: Operation) -> OpForm:
    form, schema = form_of(op), schema_of(op)
    dtypes = form.by_argument([x.dtype for x in op.inputs])
    inferred = inferred_attrs(op)
    entries = [
        # An attr of a later release is TensorFlow's to judge.
        (
            schema.attrs[name].encode(value)
            if name in schema.attrs
            else wire.attr_entry(name, value.SerializeToString())
        )
        for name, value in form.node.attr.items()
        if name not in inferred
    ]
    settled = settle_form(schema, dtypes, entries)
    settled.is_loaded = not all(x in schema.attrs or x[:1] == "_" for x in form.attrs)
    for name in sorted(inferred):
        if max([form.attr(name).type, *form.attr(name).list.type]) > REF_OFFSET:
            raise OpsmithValueError(f"attr {name!r} cannot be a reference type")
        stated, actual = (attr_from_proto(f.attr(name)) for f in (form, settled))
        if stated != actual:
            raise OpsmithValueError(
                f"attr {name!r} is {stated}, but the inputs make it {actual}"
            )
    return settled
