"""Each way that TensorFlow and Keras write a model, with each thing that one may hold.

A model maps a batch `x` of shape (None, 2) to one float tensor.
"""

import keras
import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
X = np.float32([[0.5, -1.0], [2.0, 0.25]])
SPEC = tf.TensorSpec([None, 2], name="x")
NAME = "serving_default"


def weights(seed, *shape):
    return np.random.default_rng(seed).uniform(0.5, 1.5, shape).astype(np.float32)


class Plain(tf.Module):
    """Its variables are unnamed and alike, so only their paths tell them apart."""

    def __init__(self, folder, seed=0):
        self.w = self.variable(weights(seed, 2))
        self.parts = [self.variable(weights(seed + 1, 2))]
        self.add_more(folder, seed)

    def variable(self, value, **options):
        return (tf.Variable if tf.executing_eagerly() else v1.Variable)(
            value, **options
        )

    def add_more(self, folder, seed):
        pass

    def __call__(self, x):
        return self.more(x * self.w + self.parts[0])

    def more(self, y):
        return y * y


class Frozen(Plain):
    def add_more(self, folder, seed):
        self.fixed = self.variable(weights(seed + 2, 2), trainable=False)

    def more(self, y):
        return y * self.fixed


class Tables(Plain):
    is_anonymous = False

    def add_more(self, folder, seed):
        pairs = tf.lookup.KeyValueTensorInitializer(["a", "b"], [2.0, 3.0])
        how = {"experimental_is_anonymous": self.is_anonymous}
        self.static = tf.lookup.StaticHashTable(pairs, -1.0, **how)
        self.counts = tf.lookup.experimental.MutableHashTable(
            tf.string, tf.float32, 0, **how
        )
        self.fill = self.counts.insert("b", 4.0 + seed)

    def more(self, y):
        key = tf.constant("b")
        return y * self.static.lookup(key) + self.counts.lookup(key)


class AnonymousTables(Tables):
    is_anonymous = True


class Assets(Plain):
    def add_more(self, folder, seed):
        (words := folder / "words.txt").write_text("red\ngreen\nblue\n")
        lines = tf.lookup.TextFileInitializer(str(words), tf.string, -2, tf.int64, -1)
        self.ids = tf.lookup.StaticHashTable(lines, -1)

    def more(self, y):
        return y * tf.cast(self.ids.lookup(tf.constant("blue")), tf.float32)


class CustomGradients(Plain):
    """No gradient here is the true one, so none is right by accident."""

    def more(self, y):
        @tf.custom_gradient
        def scaled(count, a):
            inner = tf.exp(a / 4)

            def slope(first, second, variables):
                to_a = first * inner * self.w + second * 3 + a
                return (None, to_a), [tf.reduce_sum(first, 0) * 11]

            return (inner * self.w, a * tf.cast(count, tf.float32)), slope

        return scaled(tf.constant(2), y)[0]


class InControlFlow(Plain):
    """The gradient captures a tensor from two functions further out."""

    def more(self, y):
        outer = tf.sin(y)

        @tf.custom_gradient
        def bent(a):
            return a * tf.stop_gradient(outer), lambda grad: grad * outer * 5 + a

        def branch(a):
            return tf.cond(tf.reduce_sum(a) > -99, lambda: bent(a), lambda: a)

        call = (
            branch if tf.executing_eagerly() else tf.function(branch, autograph=False)
        )
        return call(y * 2)


class InLoop(Plain):
    def more(self, y):
        def turn(i, a):
            return i + 1, tf.nn.silu(a) * self.w

        return tf.while_loop(lambda i, _: i < 2, turn, [0, y])[1]


class HoldsKeras(Plain):
    def add_more(self, folder, seed):
        self.model = keras_model(seed)

    def more(self, y):
        return self.model(y)


class HoldsExport(Plain):
    def add_more(self, folder, seed):
        keras_model(seed).export(str(folder / "inner"), verbose=False)
        self.model = tf.saved_model.load(str(folder / "inner"))

    def more(self, y):
        return self.model.serve(y)


class HoldsVersion1(Plain):
    def add_more(self, folder, seed):
        save_in_session(Assets, folder, folder / "inner", by_builder)
        self.model = tf.saved_model.load(str(folder / "inner"))
        for variable in self.model.variables:
            variable.assign_add([1.0, 1.0])

    def more(self, y):
        return self.model.signatures[NAME](y)["y"]


def keras_model(seed=0):
    """Has a frozen layer, a custom gradient, statistics and a generator's state."""
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input([2], name="x"),
            layers.Dense(3, activation="swish", name="first"),
            layers.BatchNormalization(name="norm"),
            layers.Dropout(0.5, seed=1),
            layers.Dense(3, trainable=False, name="frozen"),
            layers.Dense(2, name="last"),
        ],
        name="net",
    )
    model.set_weights(
        [weights([seed, n], *x.shape) for n, x in enumerate(model.weights)]
    )
    return model


def save_module(module, path):
    module.serve = tf.function(
        lambda x: {"y": module(x)}, input_signature=[SPEC], autograph=False
    )
    tf.saved_model.save(module, str(path), module.serve)


def start_in_session(session, module):
    session.run([v1.global_variables_initializer(), v1.tables_initializer()])
    session.run(getattr(module, "fill", []))


def save_in_session(kind, folder, path, write):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 2], name="x")
        module = kind(folder)
        y = tf.identity(module(x), name="y")
        start_in_session(session, module)
        write(session, str(path), x, y)


def by_simple_save(session, path, x, y):
    v1.saved_model.simple_save(
        session, path, {"x": x}, {"y": y}, v1.tables_initializer()
    )


def by_builder(session, path, x, y):
    """Names no init op, so only a collection says how the tables are filled."""
    builder = v1.saved_model.Builder(path)
    builder.add_meta_graph_and_variables(
        session,
        ["serve"],
        {NAME: v1.saved_model.predict_signature_def({"x": x}, {"y": y})},
        v1.get_collection("asset_filepaths"),
    )
    builder.save()
