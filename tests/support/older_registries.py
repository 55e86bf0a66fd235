"""Registries of older releases, made by taking things out of the bundled one."""

from opsmith.compat.check import check_meta_graph
from opsmith.compat.problems import Target
from opsmith.core.registry import Registry, bundled_registry
from opsmith.protos.messages import OpList
from opsmith.protos.parsing import copy_of

ATTRS_SINCE_2_5 = [
    *("grad_a", "grad_b", "grad_x", "grad_y", "debug_name", "metadata"),
    *("bad_indices_policy", "allow_missing_files", "replicate_on_split"),
    *("resize_if_index_out_of_bounds", "AssignVariableOp.validate_shape"),
]


def older(ops=(), attrs=(), producer=716):
    """Each of `attrs` is a name, or `Op.name`. What such an attr typed becomes int32."""
    op_defs = {}
    for name, op_def in bundled_registry().op_defs.items():
        gone = [x for x in op_def.attr if {x.name, f"{name}.{x.name}"} & {*attrs}]
        op_defs[name] = op_def = copy_of(op_def) if gone else op_def
        for attr in gone:
            op_def.attr.remove(attr)
            for arg in (*op_def.input_arg, *op_def.output_arg):
                if arg.type_attr == attr.name:
                    arg.type_attr, arg.type = "", attr.default_value.type
    return Registry({k: v for k, v in op_defs.items() if k not in ops}, producer)


def like_2_5(*more_ops):
    return older(["DisableCopyOnRead", "BatchMatMulV3", *more_ops], ATTRS_SINCE_2_5)


def write_op_list(registry, path):
    path.write_bytes(OpList(op=registry.op_defs.values()).SerializeToString())
    return path


def problems_of(graph, registry):
    target = Target(registry.op_defs, registry.producer)
    return check_meta_graph(graph.to_meta_graph_def(), target, {})
