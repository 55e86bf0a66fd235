"""Takes the descriptors of TensorFlow's messages out of its `_pb2.py` files."""

import ast
import importlib
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from opsmith.errors import FileError

# What these import comes along.
_ROOTS = (
    "protobuf/saved_model",
    "framework/api_def",
    "protobuf/config",
    "protobuf/tensorflow_server",
    "framework/kernel_def",
    "framework/variable",
    "protobuf/control_flow",
    "protobuf/queue_runner",
    "protobuf/tensor_bundle",
    "framework/cpp_shape_inference",
)
# Where a .proto file's module lies, from the wheel's folder.
_PREFIXES = ("..", ".", "compiler")


def extract_descriptors(wheel_folder: Path) -> FileDescriptorSet:
    """The files that opsmith needs, each after those that it imports."""
    files: dict[str, FileDescriptorProto] = {}

    def add(name: str) -> None:
        if name not in files:
            file = FileDescriptorProto.FromString(_serialized(name, wheel_folder))
            for dependency in file.dependency:
                add(dependency)
            files[name] = file

    for root in _ROOTS:
        name = f"tensorflow/core/{root}.proto"
        if _module_file(name, wheel_folder):  # older releases lack some
            add(name)
    return FileDescriptorSet(file=files.values())


def _serialized(name: str, wheel_folder: Path) -> bytes:
    if name.startswith("google/protobuf/"):
        stem = (
            name.removeprefix("google/protobuf/")
            .removesuffix(".proto")
            .replace("/", ".")
        )
        module = importlib.import_module(f".{stem}_pb2", "google.protobuf")
        return bytes(module.DESCRIPTOR.serialized_pb)
    if path := _module_file(name, wheel_folder):
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.Call(
                    func=ast.Attribute(attr="AddSerializedFile"),
                    args=[ast.Constant(value=bytes(data))],
                ):
                    return data
    raise FileError(f"{wheel_folder}: the wheel has no descriptor of {name}")


def _module_file(name: str, wheel_folder: Path) -> Path | None:
    relative = name.removesuffix(".proto") + "_pb2.py"
    paths = (wheel_folder / prefix / relative for prefix in _PREFIXES)
    return next(filter(Path.exists, paths), None)
