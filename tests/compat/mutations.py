"""Valid graphs, and small changes to them, of which some do harm and some do not."""

import functools

import tensorflow as tf

from opsmith.protos.messages import GraphDef
from opsmith.protos.parsing import copy_of

v1 = tf.compat.v1

DTYPES = [0, 1, 1, 2, 3, 3, 7, 9, 10, 20, 101]
DEVICES = [
    *[
        "/cpu:0",
        "gpu:1",
        "/CPU",
        "/device:GPU:*",
        "/job:ps/task:3",
        "/",
        "/job:a/job:b",
    ],
    *["/device:XLA_CPU:0", "/job:w/replica:0/task:1/device:CPU:0", "/cpu:0/"],
    *["cpu0", "/device:CPU", "/cpu:x", "/task:one", "/cpu:0/gpu:0", "/job", "/xpu:0"],
    *["/task:*", "/device:CPU:0:0", "/job:a:b", "/device:CPU:"],
]
OPS = [
    *["Identity", "RefIdentity", "Neg", "NoOp", "Merge", "RefMerge", "NextIteration"],
    *["Assign", "AddV2", "Less", "Switch", "RefSwitch", "BatchFFT", "Missing", ""],
]


def _with_references():
    with v1.device("/cpu:0"):
        weight = v1.Variable(1.0, name="w", use_resource=False)
    x = v1.placeholder(tf.float32, name="x")
    update = v1.assign_add(weight, tf.add_n(tf.unstack(x, 3)))
    with tf.control_dependencies([update]), v1.colocate_with(weight):
        values, _ = tf.unique(x)
    tf.identity_n([tf.cast(values, tf.int32), tf.as_string(weight)])


def _with_a_cycle():
    v1.disable_control_flow_v2()
    try:
        x = v1.placeholder(tf.float32, name="x")
        v1.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, y * x), (0, x))
    finally:
        v1.enable_control_flow_v2()


def _with_functions():
    weight = tf.Variable(1.0, name="w")

    @tf.function(autograph=False)
    def step(x, count):
        weight.assign_add(x)
        parts = tf.unstack(x, 2)
        return tf.cond(count > 0, lambda: parts[0], lambda: -parts[1]), count

    step(v1.placeholder(tf.float32), v1.placeholder(tf.int32))


GRAPHS = {
    "references": _with_references,
    "cycle": _with_a_cycle,
    "functions": _with_functions,
}


@functools.cache
def valid_graph(name):
    with tf.Graph().as_default() as graph:
        GRAPHS[name]()
    graph_def = GraphDef.FromString(graph.as_graph_def().SerializeToString())
    # The names of TensorFlow's functions depend on what else the process has traced.
    graph_def.library.function.sort(key=lambda f: f.signature.name.rstrip("0123456789"))
    return graph_def


def mutated(graph_def, random):
    """A changed copy, and the name of the change."""
    graph_def = copy_of(graph_def)
    functions = graph_def.library.function
    if functions and random.random() < 0.4:
        change = random.choice(LIBRARY_CHANGES)
        change(graph_def.library, random.choice(functions), random)
    else:
        function = random.choice([None, *functions])
        nodes = graph_def.node if function is None else function.node_def
        change, node = random.choice(NODE_CHANGES), random.choice(nodes)
        change(node, nodes, _some_tensor(nodes, function, random), random)
    return graph_def, change.__name__


def _some_tensor(nodes, function, random):
    if function is None:
        return random.choice(nodes).name + random.choice(["", "", ":0", ":1", ":3"])
    used = [x for node in nodes for x in node.input if x[0] != "^"]
    name = random.choice([*used, *sorted(function.ret.values())])
    if random.random() < 0.7:
        return name
    return random.choice([name[:-1] + "1", name.replace(":", ":z", 1), "gone"])


def rewire(node, nodes, tensor, random):
    node = random.choice([each for each in nodes if each.input] or [node])
    if node.input:
        node.input[random.randrange(len(node.input))] = tensor


def add_input(node, nodes, tensor, random):
    node.input.insert(random.randint(0, len(node.input)), tensor)


def drop_input(node, nodes, tensor, random):
    del node.input[-1:]


def add_control(node, nodes, tensor, random):
    node.input.append("^" + random.choice([*(x.name for x in nodes), "gone"]))


def rename(node, nodes, tensor, random):
    node.name = random.choice([random.choice(nodes).name, "fresh", "", "a b"])


def drop_node(node, nodes, tensor, random):
    nodes.remove(node)


def reorder(node, nodes, tensor, random):
    nodes.reverse()


def change_op(node, nodes, tensor, random):
    node.op = random.choice(OPS)


def change_attr(node, nodes, tensor, random):
    for name in random.sample(sorted(node.attr), min(1, len(node.attr))):
        value = node.attr[name]
        if value.HasField("type"):
            value.type = random.choice(DTYPES)
        elif value.list.type:
            value.list.type[-1] = random.choice(DTYPES)
        elif name in ("N", "num"):
            value.i = random.choice([0, 1, 2, 4])
        elif name[0] != "_":
            value.f = 1


def drop_attr(node, nodes, tensor, random):
    for name in random.sample(sorted(node.attr), min(1, len(node.attr))):
        del node.attr[name]


def place(node, nodes, tensor, random):
    node.device = random.choice(DEVICES)


def colocate(node, nodes, tensor, random):
    name = random.choice([random.choice(nodes).name, "gone"])
    node.attr["_class"].list.s.append((random.choice(["loc:@", ""]) + name).encode())


def note_shapes(node, nodes, tensor, random):
    shapes = node.attr["_output_shapes"].list
    shapes.Clear()
    for _ in range(random.randrange(4)):
        shape = shapes.shape.add(unknown_rank=True)
        if random.random() < 0.2:
            shape.dim.add(size=1)


NODE_CHANGES = [
    *[rewire, rewire, rewire, add_input, drop_input, add_control, add_control, rename],
    *[drop_node, reorder, change_op, change_attr, change_attr, drop_attr, place],
    *[colocate, note_shapes],
]


def repeat_function(library, function, random):
    library.function.append(function)
    if random.random() < 0.5:
        library.function[-1].node_def.add(name="more", op="NoOp")


def add_function(library, function, random):
    library.function.append(function)
    library.function[-1].signature.name = random.choice(["Neg", "fresh"])


def change_result(library, function, random):
    name = random.choice(sorted(function.ret))
    if random.random() < 0.2:
        del function.ret[name]
    else:
        function.ret[name] = _some_tensor(function.node_def, function, random)


def change_argument(library, function, random):
    signature = function.signature
    arg = random.choice([*signature.input_arg, *signature.output_arg])
    if random.random() < 0.7:
        arg.type = random.choice(DTYPES[:-1])
    else:
        arg.name = random.choice(["fresh", random.choice(function.node_def).name])


def add_control_result(library, function, random):
    function.signature.control_output.append("effect")
    name = random.choice([random.choice(function.node_def).name, "gone"])
    function.control_ret["effect"] = name


def add_gradients(library, function, random):
    names = [each.signature.name for each in library.function] + ["gone"]
    for _ in range(random.randint(1, 3)):
        library.gradient.add(
            function_name=random.choice(names), gradient_func=random.choice(names)
        )


LIBRARY_CHANGES = [
    *[repeat_function, add_function, change_result, change_result, change_argument],
    *[add_control_result, add_gradients],
]
