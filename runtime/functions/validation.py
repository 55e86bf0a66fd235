"""Checks a FunctionDef that came from elsewhere, as far as its ops are known."""

from collections.abc import Mapping

from opsmith.compat.functions import FunctionWiring
from opsmith.errors import OpsmithValueError
from opsmith.protos.messages import FunctionDef, OpDef
from opsmith.values.attr_specs import AttrSpec
from opsmith.values.dtypes import dtype_of_number
from opsmith.wording import labelled

# The builder reports these when the function is called, once its attrs have values.
_LEFT_TO_THE_CALL = ("input_dtype", "reference")


def check_function_def(proto: FunctionDef, op_defs: Mapping[str, OpDef]) -> None:
    signature = proto.signature
    with labelled(f"function {signature.name!r:.200}"):
        for problem in FunctionWiring(proto, op_defs).check():
            if problem.kind not in _LEFT_TO_THE_CALL:
                place = "" if problem.node is None else f"node {problem.node!r:.200}: "
                raise OpsmithValueError(place + problem.message)
        _check_usable(signature)
        for index in (*proto.arg_attr, *proto.resource_arg_unique_id):
            if index >= len(signature.input_arg):
                raise OpsmithValueError(f"it has no argument {index}")


def _check_usable(signature: OpDef) -> None:
    """Checks what the builder reads from a signature, and TensorFlow passes over."""
    for attr in signature.attr:
        allowed = attr.allowed_values
        if allowed.list.tensor or allowed.WhichOneof("value") not in (None, "list"):
            raise OpsmithValueError(
                f"the allowed values of attr {attr.name!r:.200} are not a plain list"
            )
        spec = AttrSpec(attr)
        if spec.default is not None:
            spec.encode(spec.default)
    for arg in (*signature.input_arg, *signature.output_arg):
        if arg.type:
            dtype_of_number(arg.type)
