"""Trains a small convolutional network on scikit-learn's digits, and exports it.

Run it with `python -m examples.digits FOLDER`.
"""

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rich.progress import track
from sklearn.datasets import load_digits

from opsmith import (
    Float32,
    Graph,
    Int64,
    Operand,
    ResourceVariable,
    SavedModel,
    Session,
)
from opsmith.ops import Ops
from opsmith.training import Adam

BATCH_SIZE = 32
STEPS = 600
LEARNING_RATE = 0.005
SHAPES = {
    "filter1": (3, 3, 1, 16),
    "bias1": (16,),
    "filter2": (3, 3, 16, 32),
    "bias2": (32,),
    "weights": (4 * 4 * 32, 10),
    "bias3": (10,),
}

Weights = dict[str, ResourceVariable[Float32]]


class Digits(NamedTuple):
    images: NDArray[np.float32]
    labels: NDArray[np.int64]


def load_data() -> tuple[Digits, Digits]:
    """1,437 images to train on, and 360 held out."""
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images = (digits.images[order, :, :, None] / 16).astype(np.float32)
    labels = digits.target[order].astype(np.int64)
    return Digits(images[360:], labels[360:]), Digits(images[:360], labels[:360])


def batches(data: Digits, steps: range) -> Iterator[Digits]:
    """Each batch depends only on its step, so training can resume at any."""
    for step in steps:
        rows = np.random.default_rng(step).choice(len(data.labels), BATCH_SIZE)
        yield Digits(data.images[rows], data.labels[rows])


def initial_weights() -> dict[str, NDArray[np.float32]]:
    random = np.random.default_rng(0)

    def initial(shape: tuple[int, ...]) -> NDArray[Any]:
        spread = np.sqrt(2 / np.prod(shape[:-1])) if len(shape) > 1 else 0
        return random.normal(0, spread, shape).astype(np.float32)

    return {name: initial(shape) for name, shape in SHAPES.items()}


def make_weights(ops: Ops) -> Weights:
    return {
        name: ResourceVariable.create(ops, value, name=name)
        for name, value in initial_weights().items()
    }


def logits_of(ops: Ops, weights: Weights, images: Operand[Float32]) -> Operand[Float32]:
    x = images
    for n in (1, 2):
        layer = ops.with_sub_scope(f"conv{n}")
        x = layer.conv2d(x, weights[f"filter{n}"], [1, 1, 1, 1], "SAME")
        x = layer.relu(layer.bias_add(x, weights[f"bias{n}"]))
    x = ops.max_pool(x, [1, 2, 2, 1], [1, 2, 2, 1], "VALID")
    dense = ops.with_sub_scope("dense")
    x = dense.mat_mul(dense.reshape(x, [-1, 4 * 4 * 32]), weights["weights"])
    return dense.bias_add(x, weights["bias3"])


class Network:
    def __init__(self, ops: Ops, weights: Weights) -> None:
        self.images = ops.placeholder(Float32, shape=(None, 8, 8, 1), name="images")
        self.labels = ops.placeholder(Int64, shape=(None,), name="labels")
        logits = logits_of(ops, weights, self.images)
        self.digit = ops.arg_max(logits, 1, name="digit")
        losses = ops.sparse_softmax_cross_entropy_with_logits(logits, self.labels).loss
        self.loss = ops.mean(losses, 0, name="loss")

    def feeds(self, batch: Digits) -> dict[Operand[Any], NDArray[Any]]:
        return {self.images: batch.images, self.labels: batch.labels}


def main(folder: str) -> None:
    training, held_out = load_data()
    graph = Graph()
    ops = Ops(graph)
    network = Network(ops, make_weights(ops))
    step = Adam(LEARNING_RATE).minimize(ops, network.loss)
    with Session(graph) as session:
        for batch in track(batches(training, range(STEPS)), "Training", total=STEPS):
            session.run(step, network.feeds(batch))
        guesses = session.run(network.digit, {network.images: held_out.images})
        print(f"Accuracy on held-out images: {np.mean(guesses == held_out.labels):.1%}")
        signature = ({"images": network.images}, {"digit": network.digit})
        SavedModel.export(folder, session, {"serving_default": signature}, prune=True)
    print(f"Exported to {folder}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "digits_model")
