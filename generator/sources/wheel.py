"""Reads the installed TensorFlow wheel: its ops, with their groups and prose."""

from opsmith.engine.probing import probe_wheel
from opsmith.generator.sources.catalog import Catalog, SourceOp
from opsmith.generator.sources.groups import group_of
from opsmith.generator.sources.wrappers import add_prose, find_raw_ops, find_wrappers


def read_wheel() -> Catalog:
    wheel = probe_wheel()
    wrappers = find_wrappers(wheel.folder)
    raw_ops = find_raw_ops(wheel.folder)
    origin = f"TensorFlow {wheel.release}"
    ops = []
    for op_def in wheel.op_list.op:
        wrapper = wrappers.get(op_def.name)
        if wrapper:
            add_prose(op_def, wrapper)
        group = group_of(op_def.name, wrapper)
        ops.append(SourceOp(op_def, origin, group, in_raw_ops=op_def.name in raw_ops))
    return Catalog(tuple(ops), wheel.release, wheel.graph_def_version)
