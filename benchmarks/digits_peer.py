"""The digits example's training step, written with TensorFlow's Python."""

from collections.abc import Callable
from typing import Any

from benchmarks.mixed_graph import quickest_tensorflow, tensorflow
from examples import digits


def _loss(weights: dict[str, Any], images: Any, labels: Any) -> Any:
    tf = tensorflow()
    x = images
    for n in (1, 2):
        x = tf.nn.conv2d(x, weights[f"filter{n}"], 1, "SAME")
        x = tf.nn.relu(tf.nn.bias_add(x, weights[f"bias{n}"]))
    x = tf.reshape(tf.nn.max_pool2d(x, 2, 2, "VALID"), [-1, 4 * 4 * 32])
    logits = tf.nn.bias_add(x @ weights["weights"], weights["bias3"])
    return tf.reduce_mean(
        tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
    )


def session_step() -> Callable[[digits.Digits], float]:
    """Trains on one batch through `tf.compat.v1.Session`, and gives its loss."""
    tf = tensorflow()
    v1 = tf.compat.v1
    with tf.Graph().as_default():
        weights = {name: tf.Variable(x) for name, x in digits.initial_weights().items()}
        images = v1.placeholder(tf.float32, (None, 8, 8, 1))
        labels = v1.placeholder(tf.int64, (None,))
        loss = _loss(weights, images, labels)
        step = v1.train.AdamOptimizer(digits.LEARNING_RATE).minimize(loss)
        session = v1.Session()
        session.run(v1.global_variables_initializer())
    return lambda batch: float(
        session.run([loss, step], {images: batch.images, labels: batch.labels})[0]
    )


def function_step(
    example: digits.Digits, jit_compile: bool
) -> Callable[[digits.Digits], float]:
    """The same through `tf.function`, which XLA may compile."""
    tf = quickest_tensorflow()
    weights = {name: tf.Variable(x) for name, x in digits.initial_weights().items()}
    optimizer = tf.compat.v1.train.AdamOptimizer(digits.LEARNING_RATE)

    def step(images: Any, labels: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = _loss(weights, images, labels)
        variables = list(weights.values())
        optimizer.apply_gradients(
            zip(tape.gradient(loss, variables), variables, strict=True)
        )
        return loss

    traced = tf.function(step, jit_compile=jit_compile, autograph=False)
    concrete = traced.get_concrete_function(*example)
    return lambda batch: float(concrete(*map(tf.constant, batch)))
