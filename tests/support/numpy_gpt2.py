"""GPT-2 in NumPy and float64, with no cache and no code from the example."""

import json

import numpy as np
from safetensors.numpy import load_file


class NumpyGPT2:
    def __init__(self, folder):
        self.config = json.loads((folder / "config.json").read_text())
        self.weights = {
            key.removeprefix("transformer."): array.astype(np.float64)
            for key, array in load_file(folder / "model.safetensors").items()
        }

    def _affine(self, x, name):
        return np.dot(x, self.weights[name + ".weight"]) + self.weights[name + ".bias"]

    def _normalised(self, x, name):
        spread = np.sqrt(x.var(1, keepdims=True) + self.config["layer_norm_epsilon"])
        x = (x - x.mean(1, keepdims=True)) / spread
        return self.weights[name + ".weight"] * x + self.weights[name + ".bias"]

    def _attention(self, x):
        """Each token of each head looks at the rows up to its own, so nothing is masked."""
        heads = [np.hsplit(part, self.config["n_head"]) for part in np.hsplit(x, 3)]
        columns = []
        for queries, keys, values in zip(*heads, strict=True):
            rows = []
            for end, query in enumerate(queries, 1):
                shares = np.exp(_log_softmax(keys[:end] @ query / np.sqrt(query.size)))
                rows.append(shares @ values[:end])
            columns.append(rows)
        return np.hstack(columns)

    def logits(self, tokens):
        table = self.weights["wte.weight"]
        x = table[tokens] + self.weights["wpe.weight"][: len(tokens)]
        for layer in (f"h.{n}." for n in range(self.config["n_layer"])):
            h = self._affine(self._normalised(x, layer + "ln_1"), layer + "attn.c_attn")
            x = x + self._affine(self._attention(h), layer + "attn.c_proj")
            h = self._affine(self._normalised(x, layer + "ln_2"), layer + "mlp.c_fc")
            h = 0.5 * h * (1 + np.tanh((2 / np.pi) ** 0.5 * h * (1 + 0.044715 * h * h)))
            x = x + self._affine(h, layer + "mlp.c_proj")
        return self._normalised(x, "ln_f") @ table.T

    def loss(self, tokens):
        pairs = zip(self.logits(tokens), tokens[1:], strict=False)
        return -np.mean([_log_softmax(row)[token] for row, token in pairs])

    def decode(self, prompt, count):
        tokens = list(prompt)
        for _ in range(count):
            tokens.append(int(self.logits(tokens)[-1].argmax()))
        return tokens


def _log_softmax(row):
    return row - np.logaddexp.reduce(row)
