"""Typed TensorFlow ops, and a small runtime that builds and runs graphs of them."""

import importlib
from typing import TYPE_CHECKING

# Each name loads its module on first use: a program pays only for what it needs, and
# the generator runs before `opsmith.ops` exists.
_MODULES = {
    "values.attrs": "AttrPlaceholder FunctionRef",
    "core.builder": "OperationBuilder",
    "core.collections": "register_proto_function",
    "core.constant": "Constant",
    "values.devices": "DeviceSpec",
    "values.dtypes": """
        BFloat16 Bool Complex128 Complex64 DType Float16 Float32 Float4E2M1FN Float64
        Float8E4M3B11FNUZ Float8E4M3FN Float8E4M3FNUZ Float8E5M2 Float8E5M2FNUZ Int16
        Int2 Int32 Int4 Int64 Int8 QInt16 QInt32 QInt8 QUInt16 QUInt8 Resource String
        UInt16 UInt2 UInt32 UInt4 UInt64 UInt8 Variant
    """,
    "core.graph": "Graph",
    "values.literals": "TensorLike",
    "core.operands": "Composite Operand OperandLike Output",
    "core.operation": "Operation",
    "core.scope": "Scope",
    "values.shapes": "Shape UNKNOWN_RANK",
    "composites": "Ones Zeros",
    "engine.session": "Session",
    "engine.eager": "Eager",
    "engine.op_libraries": "load_op_library",
    "autodiff.differentiate": "gradients",
    "autodiff.tape": "GradientTape",
    "autodiff.registry": "register_gradient",
    "engine.server": "Server",
    "errors": "EngineError OpsmithError",
    "functions.control_flow": "cond switch_case while_loop",
    "functions.function": "Function",
    "datasets.iterators": "iterator_of",
    "datasets.specs": "TensorSpec",
    "saved_model": "SavedModel",
    "state.resource_variable": "ResourceVariable",
}

if TYPE_CHECKING:
    from opsmith.autodiff.differentiate import gradients
    from opsmith.autodiff.registry import register_gradient
    from opsmith.autodiff.tape import GradientTape
    from opsmith.composites import Ones, Zeros
    from opsmith.core.builder import OperationBuilder
    from opsmith.core.collections import register_proto_function
    from opsmith.core.constant import Constant
    from opsmith.core.graph import Graph
    from opsmith.core.operands import Composite, Operand, OperandLike, Output
    from opsmith.core.operation import Operation
    from opsmith.core.scope import Scope
    from opsmith.datasets.iterators import iterator_of
    from opsmith.datasets.specs import TensorSpec
    from opsmith.engine.eager import Eager
    from opsmith.engine.op_libraries import load_op_library
    from opsmith.engine.server import Server
    from opsmith.engine.session import Session
    from opsmith.errors import EngineError, OpsmithError
    from opsmith.functions.control_flow import cond, switch_case, while_loop
    from opsmith.functions.function import Function
    from opsmith.saved_model import SavedModel
    from opsmith.state.resource_variable import ResourceVariable
    from opsmith.values.attrs import AttrPlaceholder, FunctionRef
    from opsmith.values.devices import DeviceSpec
    from opsmith.values.dtypes import (
        BFloat16,
        Bool,
        Complex64,
        Complex128,
        DType,
        Float4E2M1FN,
        Float8E4M3B11FNUZ,
        Float8E4M3FN,
        Float8E4M3FNUZ,
        Float8E5M2,
        Float8E5M2FNUZ,
        Float16,
        Float32,
        Float64,
        Int2,
        Int4,
        Int8,
        Int16,
        Int32,
        Int64,
        QInt8,
        QInt16,
        QInt32,
        QUInt8,
        QUInt16,
        Resource,
        String,
        UInt2,
        UInt4,
        UInt8,
        UInt16,
        UInt32,
        UInt64,
        Variant,
    )
    from opsmith.values.literals import TensorLike
    from opsmith.values.shapes import UNKNOWN_RANK, Shape
else:

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names.split():
                value = getattr(importlib.import_module(f"opsmith.{module}"), name)
                globals()[name] = value
                return value
        raise AttributeError(f"module 'opsmith' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "AttrPlaceholder",
    "BFloat16",
    "Bool",
    "Complex128",
    "Complex64",
    "Composite",
    "Constant",
    "DType",
    "DeviceSpec",
    "Eager",
    "EngineError",
    "Float16",
    "Float32",
    "Float4E2M1FN",
    "Float64",
    "Float8E4M3B11FNUZ",
    "Float8E4M3FN",
    "Float8E4M3FNUZ",
    "Float8E5M2",
    "Float8E5M2FNUZ",
    "Function",
    "FunctionRef",
    "GradientTape",
    "Graph",
    "Int16",
    "Int2",
    "Int32",
    "Int4",
    "Int64",
    "Int8",
    "Ones",
    "Operand",
    "OperandLike",
    "Operation",
    "OperationBuilder",
    "OpsmithError",
    "Output",
    "QInt16",
    "QInt32",
    "QInt8",
    "QUInt16",
    "QUInt8",
    "Resource",
    "ResourceVariable",
    "SavedModel",
    "Scope",
    "Server",
    "Session",
    "Shape",
    "String",
    "TensorLike",
    "TensorSpec",
    "UInt16",
    "UInt2",
    "UInt32",
    "UInt4",
    "UInt64",
    "UInt8",
    "UNKNOWN_RANK",
    "Variant",
    "Zeros",
    "cond",
    "gradients",
    "iterator_of",
    "load_op_library",
    "register_gradient",
    "register_proto_function",
    "switch_case",
    "while_loop",
]
