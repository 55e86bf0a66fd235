"""Random graphs that run, with all that makes a file hard to write as code."""

import numpy as np

from opsmith import Bool, Float32, Float64, Graph, Int32, Int64, Scope, Shape, String

_PARTS = [
    "a",
    "a_1",
    "W",
    "read",
    "MatMul",
    "class",
    "scope",
    "np",
    "0",
    "x.y",
    "x-y",
    "y",
    "Const",
    "Shape",
    "build",
]
_DEVICES = ["", "", "/cpu:0", "/device:CPU:0", "/job:localhost/device:CPU:*"]
_NUMBERS = [Float32, Float64, Int32, Int64]
_FLOATS = [0.0, -0.0, 0.1, 1e-30, 1e30, -2.5, np.inf, np.nan]
_STRINGS = [b"", b"a", b"\xff\x00", b"'\"\\", "é\n".encode()]
_NOTES = [1, 0.1, True, b"\xff", "x", [], [1, 2], Int32, Shape((None, 2)), [Shape(())]]


def random_graph(random):
    """Gives a GraphDef whose tensors all have the shape (2, 2) or are not used."""
    return _Maker(random).graph_def()


class _Maker:
    def __init__(self, random):
        self.random = random
        self.scope = Scope(Graph())
        self.names = []
        self.tensors = []

    def graph_def(self):
        random = self.random
        steps = [self.constant, self.binary, self.cast, self.split, self.select]
        steps += [self.transpose, self.binary, self.identities, self.large]
        self.constant()
        for _ in range(random.randint(1, 12)):
            random.choice(steps)()
        graph_def = self.scope.env.to_graph_def(
            strip_default_attrs=random.random() < 0.5
        )
        nodes = list(graph_def.node)
        random.shuffle(nodes)
        shuffled = type(graph_def)(node=nodes, versions=graph_def.versions)
        for node in shuffled.node:
            node.device = random.choice(_DEVICES) if random.random() < 0.3 else ""
        return shuffled

    def name(self):
        parts = self.random.choices(_PARTS, k=self.random.randint(1, 3))
        if self.names and self.random.random() < 0.4:
            parts = [self.random.choice(self.names), parts[0]]
        name = "/".join(parts)
        while name in self.names:
            name += "_1"
        return name

    def add(self, op_type, *inputs, **attrs):
        random, graph = self.random, self.scope.env
        builder = graph.op_builder(op_type, self.name())
        for each in inputs:
            add = builder.add_input_list if type(each) is tuple else builder.add_input
            add(each)
        if self.names and random.random() < 0.2:
            builder.add_control_input(graph.operation(random.choice(self.names)))
        if self.names and random.random() < 0.1:
            attrs["_class"] = [f"loc:@{random.choice(self.names)}"]
        if random.random() < 0.1:
            attrs["_note"] = random.choice(_NOTES)
        for name, value in attrs.items():
            builder.set_attr(name, value)
        op = builder.build()
        self.names = [each.name for each in graph.operations]
        return op.outputs

    def values(self, dtype, *shape):
        pool = {String: _STRINGS, Bool: [True, False], Int64: [0, -1, 2**40]}
        pool |= {Int32: [0, 1, -7], Float32: _FLOATS, Float64: _FLOATS}
        items = self.random.choices(pool[dtype], k=int(np.prod(shape)))
        return np.array(items, dtype.numpy_dtype).reshape(shape)

    def pick(self, dtypes=None):
        fitting = [x for x in self.tensors if dtypes is None or x.dtype in dtypes]
        return self.random.choice(fitting) if fitting else self.constant(dtypes)

    def constant(self, dtypes=None):
        dtype = self.random.choice(dtypes or [*_NUMBERS, Bool, String])
        self.tensors += self.add("Const", dtype=dtype, value=self.values(dtype, 2, 2))
        return self.tensors[-1]

    def large(self):
        dtype = self.random.choice([*_NUMBERS, Bool, String])
        (whole,) = self.add("Const", dtype=dtype, value=self.values(dtype, 5, 4))
        self.tensors += self.add("Slice", whole, [1, 1], [2, 2])

    def binary(self):
        x = self.pick(_NUMBERS)
        y = self.random.choice([self.pick([x.dtype]), self.values(x.dtype, 2, 2)])
        inputs = self.random.sample([x, y], 2)
        op_type = self.random.choice(["AddV2", "Mul", "Less", "MatMul"])
        attrs = (
            {"transpose_a": self.random.random() < 0.5} if op_type == "MatMul" else {}
        )
        self.tensors += self.add(op_type, *inputs, **attrs)

    def cast(self):
        x = self.pick([Int32, Bool])
        self.tensors += self.add("Cast", x, DstT=self.random.choice(_NUMBERS))

    def transpose(self):
        order = np.array([1, 0], self.random.choice([np.int32, np.int64]))
        self.tensors += self.add("Transpose", self.pick(), order)

    def split(self):
        halves = self.add("Split", 0, self.pick(), num_split=2)
        self.tensors += self.add(
            "ConcatV2", self.random.choice([halves, halves[::-1]]), 0
        )

    def select(self):
        x = self.pick()
        self.tensors += self.add("SelectV2", self.pick([Bool]), x, self.pick([x.dtype]))

    def identities(self):
        self.tensors += self.add("IdentityN", (self.pick(), self.pick()))
