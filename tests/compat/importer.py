"""TensorFlow's own verdict on a GraphDef."""

import tensorflow as tf
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph

v1 = tf.compat.v1

_ERRORS = (ValueError, TypeError, LookupError, RuntimeError, tf.errors.OpError)
_NO_OPTIMIZER = v1.ConfigProto(
    graph_options={"rewrite_options": {"disable_meta_optimizer": True}}
)


def refusal_of(graph_def):
    """Why TensorFlow does not take the graph or one of its functions, or None.

    The importer leaves a function's body for later, and drops the device of a node
    that is colocated, so this goes on to read those too.
    """
    graph_def = v1.GraphDef.FromString(graph_def.SerializeToString())
    try:
        with tf.Graph().as_default():
            tf.import_graph_def(graph_def, name="")
        # Python's side of the importer loses a function that is its own gradient.
        graph_def.library.ClearField("gradient")
        with tf.Graph().as_default():
            tf.import_graph_def(v1.GraphDef(library=graph_def.library))
            for function in graph_def.library.function:
                function_def_to_graph(function)  # as `tf.saved_model.load` does
        for owner in (
            graph_def.node,
            *(f.node_def for f in graph_def.library.function),
        ):
            for node in owner:
                tf.DeviceSpec.from_string(node.device).to_string()
        _instantiate(graph_def.library)
    except _ERRORS as error:
        return f"{type(error).__name__}: {error}"
    return None


def is_about_shapes(refusal):
    """Whether it took shape inference, which only TensorFlow's own code can do."""
    return "with input shapes" in refusal or "inconsistent with the GraphDef" in refusal


def _instantiate(library):
    """A `Case` prepares all its branches to run, and here runs only an empty one."""
    if not library.function:
        return
    graph_def = v1.GraphDef(library=library)
    graph_def.library.function.add().signature.name = "empty_branch"
    with tf.Graph().as_default() as graph:
        tf.constant(0, name="index")
    graph_def.MergeFrom(graph.as_graph_def())
    case = graph_def.node.add(name="case", op="Case", input=["index"])
    case.attr["Tin"].list.SetInParent()
    case.attr["Tout"].list.SetInParent()
    for function in reversed(graph_def.library.function):
        case.attr["branches"].list.func.add(name=function.signature.name)
    with tf.Graph().as_default(), v1.Session(config=_NO_OPTIMIZER) as session:
        tf.import_graph_def(graph_def, name="")
        session.run("case")
