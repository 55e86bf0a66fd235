"""Changes one field of a message. Changing its bytes mostly just stops it parsing."""

from google.protobuf.message import Message

NUMBERS = [
    0,
    1,
    -1,
    2,
    7,
    20,
    34,
    101,
    255,
    10**5,
    2**31 - 1,
    2**40,
    2**63 - 1,
    -(2**63),
]


def mutate(message, random, mutate_bytes):
    parts = list(_parts(message))
    words = [
        word
        for part in parts
        for _, value in part.ListFields()
        for word in (value if hasattr(value, "append") else [value])
        if isinstance(word, str)
    ]

    def new(field, old):
        if field.type == field.TYPE_BYTES:
            return mutate_bytes(old or b"a", 64)
        if field.type != field.TYPE_STRING:
            return random.choice([*NUMBERS, random.randrange(40)])
        if words and random.random() < 0.6:
            return random.choice(words)
        return mutate_bytes((old or "a").encode(), 64).decode(errors="replace")

    part = random.choice(parts)
    present = [field for field, _ in part.ListFields()]
    field = random.choice(present * 3 + list(part.DESCRIPTOR.fields) or [None])
    if field is None:
        return
    value = getattr(part, field.name)
    try:
        if random.random() < 0.15:
            part.ClearField(field.name)
        elif isinstance(value, Message):
            value.SetInParent()
        elif hasattr(value, "keys"):
            key_field, value_field = field.message_type.fields
            if value and random.random() < 0.5:
                del value[random.choice(sorted(value))]
            elif value_field.message_type:
                value.get_or_create(new(key_field, ""))
            else:
                value[new(key_field, "")] = new(value_field, "")
        elif not hasattr(value, "append"):
            setattr(part, field.name, new(field, value))
        elif value and random.random() < 0.3:
            del value[random.randrange(len(value))]
        elif field.message_type:
            value.append(random.choice([*value, value.add()]))
        else:
            old = value.pop(random.randrange(len(value))) if len(value) > 1 else None
            value.insert(random.randint(0, len(value)), new(field, old))
    except (ValueError, TypeError):
        pass  # The number does not fit the field.


def _parts(message):
    yield message
    for _, value in message.ListFields():
        if hasattr(value, "keys"):
            value = [value[key] for key in sorted(value)]
        for item in value if hasattr(value, "append") else [value]:
            if isinstance(item, Message):
                yield from _parts(item)
