"""Decoding with the GPT-2 example, on random weights."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import save_file

from benchmarks.measuring import Result, medians
from benchmarks.mixed_graph import tensorflow
from examples.gpt2 import GPT2
from opsmith import Graph, Int32, SavedModel, Session
from opsmith.ops import Ops


class Config(NamedTuple):
    n_layer: int
    n_head: int
    n_embd: int
    n_positions: int
    eos_token_id: int
    layer_norm_epsilon: float


# No token ends the text, so every run decodes as many as it is asked for.
_DISTILGPT2 = Config(6, 12, 768, 1024, eos_token_id=-1, layer_norm_epsilon=1e-5)
_PROMPT_SIZE, _COUNT = 8, 32


def write_random_model(
    folder: Path, config: Config, vocabulary: int, spread: float
) -> None:
    """Writes a configuration and weights, as the hub has them."""
    width = config.n_embd
    shapes: dict[str, tuple[int, ...]] = {
        "wte.weight": (vocabulary, width),
        "wpe.weight": (config.n_positions, width),
    }
    block = {
        "ln_1": (width,),
        "attn.c_attn": (width, 3 * width),
        "attn.c_proj": (width, width),
        "ln_2": (width,),
        "mlp.c_fc": (width, 4 * width),
        "mlp.c_proj": (4 * width, width),
    }
    layers = {f"h.{n}.{x}": block[x] for n in range(config.n_layer) for x in block}
    for name, shape in {**layers, "ln_f": (width,)}.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    random = np.random.default_rng(0)
    weights = {}
    for name, shape in shapes.items():
        is_gain = "ln_" in name and name.endswith("weight")
        noise = random.standard_normal(shape, np.float32)
        weights[f"transformer.{name}"] = spread * noise + is_gain
    save_file(weights, folder / "model.safetensors")
    settings = {"model_type": "gpt2", **config._asdict()}
    (folder / "config.json").write_text(json.dumps(settings))


def gpt2() -> Iterator[Result]:
    tf = tensorflow()
    ops = Ops(graph := Graph())
    tokens = ops.placeholder(Int32, shape=(None,))
    prompt = np.arange(_PROMPT_SIZE, dtype=np.int32)
    with tempfile.TemporaryDirectory() as name, Session(graph) as session:
        folder = Path(name)
        write_random_model(folder, _DISTILGPT2, vocabulary=50257, spread=0.02)
        decoded = GPT2(session, folder).decode(ops, tokens, ops.constant(_COUNT))
        signatures = {"decode": ({"tokens": tokens}, {"tokens": decoded})}
        SavedModel.export(folder / "export", session, signatures, prune=True)
        loaded = tf.saved_model.load(str(folder / "export"))
        peer = tf.function(
            lambda x: loaded.signatures["decode"](tokens=x)["tokens"], autograph=False
        )
        times = medians(
            lambda: session.run(decoded, {tokens: prompt}),
            lambda: peer(prompt).numpy(),
            rounds=15,
            scale=1e3 / _COUNT,
        )
    yield Result("A token from distilgpt2, against `tf.function`", *times, "ms", 1)
