"""Running Keras models on one image, frozen and as SavedModels."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.applications import SIGNATURE, export_application, serving, write_frozen
from benchmarks.measuring import Result, against_fastest, medians, python
from benchmarks.mixed_graph import tensorflow
from opsmith import Graph, SavedModel, Session

_WARM_UP = 10  # runs; a session optimises a frozen model in the fifth

_START = "import numpy as np; image = np.ones((1, 224, 224, 3), np.float32)\n"
_FROZEN_OURS = """
from opsmith import Graph, Session
Session(Graph.load({frozen!r})).run({output!r}, {{{input!r}: image}})
"""
# Grappler would only delay the first result, so TensorFlow goes without it too.
_FROZEN_PEER = """
import tensorflow as tf
v1 = tf.compat.v1
config = v1.ConfigProto()
config.graph_options.rewrite_options.disable_meta_optimizer = True
with tf.Graph().as_default(), open({frozen!r}, "rb") as file:
    tf.import_graph_def(v1.GraphDef.FromString(file.read()), name="")
    v1.Session(config=config).run({output!r}, {{{input!r}: image}})
"""
_SAVED_OURS = """
from opsmith import SavedModel
SavedModel.load({saved!r}).signatures["serving_default"](**{{{key!r}: image}})
"""
_SAVED_PEER = """
import tensorflow as tf
model = tf.saved_model.load({saved!r})
model.signatures["serving_default"](**{{{key!r}: tf.constant(image)}})
"""


class _Files(NamedTuple):
    """One model in both forms, as TensorFlow writes them."""

    saved: str
    key: str
    """The name of the signature's input."""
    frozen: str
    input: str
    output: str


def _write(name: str, folder: str) -> _Files:
    saved, frozen = f"{folder}/model", f"{folder}/frozen.pb"
    export_application(name, saved)
    input, output = write_frozen(saved, frozen)
    return _Files(saved, input.removesuffix(":0"), frozen, input, output)


def _frozen_peers(files: _Files, image: NDArray[Any]) -> list[Callable[[], Any]]:
    """A session and a concrete function. Both have Grappler."""
    tf = tensorflow()
    graph_def = tf.compat.v1.GraphDef.FromString(Path(files.frozen).read_bytes())
    load = partial(tf.import_graph_def, graph_def, name="")
    with tf.Graph().as_default():
        load()
        session = tf.compat.v1.Session()
    function = tf.compat.v1.wrap_function(load, []).prune(files.input, files.output)
    return [
        partial(session.run, files.output, {files.input: image}),
        lambda: function(tf.constant(image)).numpy(),
    ]


def _compare(
    work: str, ours: Callable[[], Any], peers: list[Callable[[], Any]]
) -> Result:
    for run in [ours, *peers] * _WARM_UP:
        run()
    for peer in peers:
        np.testing.assert_allclose(ours(), peer(), rtol=1e-4, atol=1e-4)
    times = against_fastest(ours, peers, rounds=31, repeats=4, scale=1e3)
    return Result(work, *times, "ms", 1)


def _frozen(name: str, files: _Files, image: NDArray[Any]) -> Result:
    with Session(Graph.load(files.frozen)) as session:
        ours = partial(session.run, files.output, {files.input: image})
        peers = _frozen_peers(files, image)
        return _compare(f"A frozen {name}, one image", ours, peers)


def _saved(name: str, files: _Files, image: NDArray[Any]) -> Result:
    with SavedModel.load(files.saved) as model:

        def ours() -> NDArray[Any]:
            (result,) = model.signatures[SIGNATURE](**{files.key: image}).values()
            return result

        peer = partial(serving(files.saved), image)
        return _compare(f"{name} as a SavedModel, one image", ours, [peer])


def models() -> Iterator[Result]:
    image = np.random.default_rng(0).random((1, 224, 224, 3), np.float32)
    for name in "ResNet50", "MobileNetV2":
        with tempfile.TemporaryDirectory() as folder:
            files = _write(name, folder)
            yield _frozen(name, files, image)
            yield _saved(name, files, image)


def first_result() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        names = _write("ResNet50", folder)._asdict()
        for form, programs in [
            ("frozen", (_FROZEN_OURS, _FROZEN_PEER)),
            ("as a SavedModel", (_SAVED_OURS, _SAVED_PEER)),
        ]:
            ours, peer = (partial(python, _START + x.format(**names)) for x in programs)
            work = f"New process to the first result of ResNet50, {form}"
            yield Result(work, *medians(ours, peer, rounds=3), "s", 3)
