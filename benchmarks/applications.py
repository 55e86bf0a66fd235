"""Keras models whose weights and batch norm statistics are all random."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.mixed_graph import tensorflow
from opsmith import SavedModel, Session
from opsmith.transforms import fold_batch_norms, fold_constants, freeze

SIGNATURE = "serving_default"


def randomize(model: Any) -> None:
    """Keeps the signal's size from layer to layer, so that every weight tells."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        shape = tuple(weight.shape)
        if weight.name in ("gamma", "moving_variance"):
            weight.assign(rng.uniform(0.5, 1.5, shape))
        elif len(shape) == 1:
            weight.assign(rng.normal(0, 0.1, shape))
        elif shape:
            is_depthwise = "depthwise" in weight.path
            fan_in = np.prod(shape[: -2 if is_depthwise else -1])
            weight.assign(rng.normal(0, fan_in**-0.5, shape))


def export_application(name: str, path: str, **options: Any) -> None:
    """Writes one of `keras.applications`. It gives logits, which a softmax would blur."""
    applications = tensorflow().keras.applications
    model = getattr(applications, name)(
        weights=None, classifier_activation=None, **options
    )
    randomize(model)
    model.export(path, verbose=False)


def write_optimized(source: str, path: str) -> None:
    with SavedModel.load(source) as model:
        signature = model.signatures[SIGNATURE]
        graph = fold_batch_norms(
            fold_constants(freeze(model.session, signature.outputs))
        )
    inputs, outputs = (
        {key: graph.output(x.name) for key, x in side.items()}
        for side in (signature.inputs, signature.outputs)
    )
    with Session(graph) as session:
        SavedModel.export(path, session, {SIGNATURE: (inputs, outputs)})


def write_frozen(source: str, path: str) -> tuple[str, str]:
    """Freezes a model with TensorFlow, and gives the names of its input and output."""
    model = tensorflow().saved_model.load(source)
    freezing = import_module("tensorflow.python.framework.convert_to_constants")
    frozen = freezing.convert_variables_to_constants_v2(model.signatures[SIGNATURE])
    Path(path).write_bytes(frozen.graph.as_graph_def().SerializeToString())
    return frozen.inputs[0].name, frozen.outputs[0].name


def serving(path: str) -> Callable[[NDArray[Any]], NDArray[Any]]:
    """Runs a model that has one input and one output, as TensorFlow loads it."""
    tf = tensorflow()
    model = tf.saved_model.load(path)
    (name,) = model.signatures[SIGNATURE].structured_input_signature[1]

    def run(x: NDArray[Any]) -> NDArray[Any]:
        (result,) = model.signatures[SIGNATURE](**{name: tf.constant(x)}).values()
        return np.asarray(result)

    return run
