"""TensorFlow's message classes, made on first use from the bundled descriptors.

They live in a private pool, so they never clash with an imported TensorFlow's.
`messages.pyi` types them.
"""

import os

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import Message


def _load_pool() -> descriptor_pool.DescriptorPool:
    package = os.path.dirname(os.path.dirname(__file__))
    with open(os.path.join(package, "ops_registry", "messages.pb"), "rb") as file:
        descriptors = descriptor_pb2.FileDescriptorSet.FromString(file.read())
    pool = descriptor_pool.DescriptorPool()
    for descriptor in descriptors.file:
        pool.Add(descriptor)
    return pool


POOL = _load_pool()


def __getattr__(name: str) -> type[Message]:
    try:
        descriptor = POOL.FindMessageTypeByName(f"tensorflow.{name}")
    except KeyError:
        raise AttributeError(f"TensorFlow has no message {name!r}") from None
    message_class = globals()[name] = message_factory.GetMessageClass(descriptor)
    return message_class
