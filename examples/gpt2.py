"""Runs, fine-tunes and exports GPT-2. See `python -m examples.gpt2 --help`."""

import json
import math
from pathlib import Path
from typing import Annotated, NamedTuple, TypeAlias

from huggingface_hub import snapshot_download
from safetensors import SafetensorError
from safetensors.numpy import load_file
from tokenizers import Tokenizer
from typer import BadParameter, Option, run

import opsmith
from opsmith import Bool, Float32, Int32, Operand, ResourceVariable, SavedModel, arrays
from opsmith.ops import Ops
from opsmith.training import AdamW

MODEL = "distilbert/distilgpt2"
FILES = ["config.json", "model.safetensors", "tokenizer.json"]
PROMPT = "The best way to learn a language is"
TEXT = "The best way to learn a language is to write a compiler for it."

Floats: TypeAlias = Operand[Float32]
Tokens: TypeAlias = Operand[Int32]
# A layer's keys and values so far, each of shape (heads, tokens, head size).
Cache: TypeAlias = tuple[Floats, Floats]


class State(NamedTuple):
    tokens: Tokens
    caches: tuple[Cache, ...]


class GPT2:
    """The model in a folder, whose weights go to the session and stay out of the graph."""

    def __init__(self, session: opsmith.Session, folder: Path) -> None:
        ops = Ops(session.graph)
        config = json.loads((folder / "config.json").read_text())
        if config.get("model_type") != "gpt2":
            raise ValueError("config.json does not have the model_type 'gpt2'")
        self.config: dict[str, int] = config
        self.epsilon: float = config["layer_norm_epsilon"]
        self.weights: dict[str, ResourceVariable[Float32]] = {}
        for key, array in load_file(folder / "model.safetensors").items():
            name = key.removeprefix("transformer.")
            # Some files also hold each layer's causal mask, which is no weight.
            if not name.endswith((".attn.bias", ".attn.masked_bias")):
                weight = ResourceVariable.declare(ops, Float32, array.shape, name=name)
                session.assign({weight: array})
                self.weights[name] = weight

    def dense(self, x: Floats, name: str) -> Floats:
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def norm(self, x: Floats, name: str) -> Floats:
        x -= arrays.mean(x, axis=-1, keepdims=True)
        variance = arrays.mean(x * x, axis=-1, keepdims=True)
        x /= (variance + self.epsilon) ** 0.5
        return x * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def attend(self, x: Floats, past: Cache, mask: Floats) -> tuple[Floats, Cache]:
        """`x` holds each new token's queries, keys and values, side by side."""
        heads, width = self.config["n_head"], self.config["n_embd"]
        parts = arrays.reshape(x, (-1, 3, heads, width // heads))
        queries, keys, values = arrays.unstack(arrays.moveaxis(parts, 0, 2))
        keys = arrays.concat([past[0], keys], axis=1)
        values = arrays.concat([past[1], values], axis=1)
        scores = queries @ arrays.matrix_transpose(keys) / math.sqrt(width // heads)
        mixed = arrays.moveaxis(arrays.softmax(scores + mask) @ values, 0, 1)
        return arrays.reshape(mixed, (-1, width)), (keys, values)

    def start(self, ops: Ops, tokens: Tokens) -> State:
        heads = self.config["n_head"]
        empty = arrays.zeros(ops, (heads, 0, self.config["n_embd"] // heads))
        return State(tokens, ((empty, empty),) * self.config["n_layer"])

    def read(self, ops: Ops, state: State) -> tuple[Floats, tuple[Cache, ...]]:
        """The logits after each token that the caches lack, and caches that have them."""
        seen = ops.shape(state.caches[0][0])[1]
        places = arrays.arange(ops, ops.size(state.tokens))
        mask = arrays.where(places <= places[seen:, None], 0.0, -1e30)
        # Indexing the variable itself would make the last product copy all of it.
        embedding = self.weights["wte.weight"].read(ops)
        x = embedding[state.tokens[seen:]] + self.weights["wpe.weight"][places[seen:]]
        caches = list(state.caches)
        for n, past in enumerate(state.caches):
            y = self.dense(self.norm(x, f"h.{n}.ln_1"), f"h.{n}.attn.c_attn")
            y, caches[n] = self.attend(y, past, mask)
            x += self.dense(y, f"h.{n}.attn.c_proj")
            y = self.dense(self.norm(x, f"h.{n}.ln_2"), f"h.{n}.mlp.c_fc")
            y *= (1 + ops.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y**3))) / 2
            x += self.dense(y, f"h.{n}.mlp.c_proj")
        logits = ops.mat_mul(self.norm(x, "ln_f"), embedding, transpose_b=True)
        return logits, tuple(caches)

    def loss(self, ops: Ops, tokens: Tokens) -> Floats:
        logits, _ = self.read(ops, self.start(ops, tokens[:-1]))
        losses = ops.sparse_softmax_cross_entropy_with_logits(logits, tokens[1:]).loss
        return arrays.mean(losses)

    def decode(self, ops: Ops, prompt: Tokens, count: Operand[Int32]) -> Tokens:
        """The prompt and `count` more tokens, or fewer if the text or the context ends."""

        def goes_on(ops: Ops, state: State) -> Operand[Bool]:
            has_room = ops.size(state.tokens) < self.config["n_positions"]
            added = state.tokens[ops.size(prompt) :]
            return has_room & arrays.all(added != self.config["eos_token_id"])

        def extend(ops: Ops, state: State) -> State:
            logits, caches = self.read(ops, state)
            best = ops.arg_max(logits[-1:], -1, output_type=Int32)
            return State(arrays.concat([state.tokens, best]), caches)

        start = self.start(ops, prompt)
        end = opsmith.while_loop(ops, goes_on, extend, start, maximum_iterations=count)
        return end.tokens


def main(
    model: Annotated[str, Option(help="A hub name or a folder.")] = MODEL,
    prompt: Annotated[str, Option(help="The text to continue.")] = PROMPT,
    count: Annotated[int, Option(min=0, help="The most tokens to add.")] = 8,
    text: Annotated[str, Option(help="The text to fine-tune on.")] = TEXT,
    steps: Annotated[int, Option(min=0, help="Steps of fine-tuning.")] = 5,
    export: Annotated[Path | None, Option(help="A folder for a SavedModel.")] = None,
) -> None:
    """Continues a prompt, fine-tunes the model on a text, and continues it again."""
    ops = Ops(graph := opsmith.Graph())
    session = opsmith.Session(graph)
    try:
        if not (folder := Path(model)).is_dir():
            folder = Path(snapshot_download(model, allow_patterns=FILES))
        gpt2 = GPT2(session, folder)
        tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()
    except (OSError, KeyError, ValueError, SafetensorError) as error:
        raise BadParameter(f"cannot load {model}: {error}") from None
    prompt_ids, text_ids = tokenizer.encode(prompt).ids, tokenizer.encode(text).ids
    most = gpt2.config["n_positions"]
    if not (1 <= len(prompt_ids) <= most and 2 <= len(text_ids) <= most):
        raise BadParameter(f"a prompt has 1 to {most} tokens, and a text 2 to {most}")

    tokens = ops.placeholder(Int32, shape=(None,), name="tokens")
    limit = ops.placeholder(Int32, shape=(), name="count")
    decoded = gpt2.decode(ops, tokens, limit)
    feeds = {tokens: prompt_ids, limit: count}
    print(tokenizer.decode(session.run(decoded, feeds).tolist()))
    if steps:
        loss = gpt2.loss(ops, tokens)
        step = AdamW(1e-4).minimize(ops, loss, max_norm=1.0)
        for n in range(1, steps + 1):
            before, _ = session.run((loss, step), {tokens: text_ids})
            print(f"Step {n}: loss {before:.4f}")
        print(tokenizer.decode(session.run(decoded, feeds).tolist()))
    if export:
        signature = {"tokens": tokens, "count": limit}, {"tokens": decoded}
        SavedModel.export(export, session, {"serving_default": signature}, prune=True)


if __name__ == "__main__":
    run(main)
