"""TensorFlow's message classes, made on first use from the bundled descriptors.

They live in a private pool, so they never clash with an imported TensorFlow's.
`messages.pyi` types them.
"""

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import Message

from opsmith.protos.bundled import bundled_file


def _load_pool() -> descriptor_pool.DescriptorPool:
    files = descriptor_pb2.FileDescriptorSet.FromString(bundled_file("messages.pb"))
    pool = descriptor_pool.DescriptorPool()
    for descriptor in files.file:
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
