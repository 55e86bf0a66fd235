"""Protobuf's binary form by hand, where making a message for each op would be slow."""

# Field numbers.
GRAPH_NODE = NODE_NAME = MAP_KEY = 1
MAP_VALUE = 2
NODE_INPUT = 3
NODE_DEVICE = TENSOR_CONTENT = 4
NODE_ATTR = 5
ATTR_TENSOR = 8


def header(number: int, size: int) -> bytes:
    """What precedes `size` bytes of a string or message field."""
    encoded = [number << 3 | 2]
    while size > 0x7F:
        encoded.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes((*encoded, size))


def field(number: int, content: bytes) -> bytes:
    return header(number, len(content)) + content


class Headers(dict[int, bytes]):
    """One field's `header` by size, for the fields that every node has."""

    def __init__(self, number: int) -> None:
        self._number = number

    def __missing__(self, size: int) -> bytes:
        encoded = header(self._number, size)
        return self.setdefault(size, encoded) if size < 4096 else encoded


def attr_entry(name: str, attr_value: bytes) -> bytes:
    """One attr of a NodeDef."""
    return field(
        NODE_ATTR, field(MAP_KEY, name.encode()) + field(MAP_VALUE, attr_value)
    )


def read_varints(data: bytes, position: int, count: int) -> tuple[list[int], int]:
    """`count` varints, and the position after them."""
    numbers = []
    for _ in range(count):
        number = 0
        for shift in range(0, 64, 7):
            byte = data[position]
            position += 1
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
        numbers.append(number)
    return numbers, position
