"""Bindings for the op libraries of the real tensorflow-text package."""

import importlib.util
import json
from pathlib import Path

import pytest

from tests.support.child import run_python
from tests.support.cli import opsmith, opsmith_json

SENTENCES = ["they're the  greatest", "", "naïve\u3000café\tunknowable 東京"]
VOCABULARY = [
    "they",
    "##'",
    "##re",
    "the",
    "great",
    "##est",
    "na",
    "##ï",
    "##ve",
    "café",
    "[UNK]",
    "東",
    "##京",
]

# Tokens travel as hex, since the whitespace tokeniser cuts U+3000 in two.
THEIRS = f"""
import json, tensorflow as tf, tensorflow_text as text

def plain(ragged):
    return [[token.hex() for token in row] for row in ragged.to_list()]

vocabulary = {VOCABULARY}
ids = tf.range(len(vocabulary), dtype=tf.int64)
table = tf.lookup.StaticHashTable(
    tf.lookup.KeyValueTensorInitializer(vocabulary, ids), -1
)
splitter = text.WhitespaceTokenizer()
words = splitter.tokenize({SENTENCES})
pieces = text.WordpieceTokenizer(table, token_out_type=tf.string).tokenize(words.values)
print(json.dumps([splitter._config.hex(), plain(words), plain(pieces)]))
"""

OURS = f"""
import itertools, json, sys
import numpy as np
from opsmith import Graph, Int64, Session, String
from opsmith.ops import Ops
import text_ops

def plain(tokens, splits):
    return [[t.hex() for t in tokens[a:b]] for a, b in itertools.pairwise(splits)]

graph = Graph()
ops, text = Ops(graph), text_ops.Ops(graph)
vocabulary = {VOCABULARY}
init = ops.with_init_scope()
table = init.hash_table_v2(String, Int64)
init.lookup_table_import_v2(table, vocabulary, np.arange(len(vocabulary)))

sentences = ops.placeholder(String, shape=(None,))
spaces = bytes.fromhex(input())  # a table of which characters are white space
words, word_splits, _, _ = text.tf_text_whitespace_tokenize_with_offsets_v2(
    sentences, spaces
)
pieces = text.wordpiece_tokenize_with_offsets(
    words, table, "##", 100, True, "[UNK]", output_row_partition_type="row_splits"
)
with Session(graph) as session:
    results = session.run(
        [words, word_splits, *pieces[:2]], {{sentences: {SENTENCES}}}
    )
print(json.dumps([plain(*results[:2]), plain(*results[2:])]))
assert "tensorflow" not in sys.modules
for name in text_ops.__all__:
    getattr(text_ops, name)
"""


FUNCTIONS = f"""
import json, sys
sys.modules["opsmith"] = None
import tensorflow as tf, text_functions as ops

def plain(tokens, splits):
    ragged = tf.RaggedTensor.from_row_splits(tokens, splits)
    return [[token.hex() for token in row] for row in ragged.to_list()]

vocabulary, spaces = {VOCABULARY}, bytes.fromhex(input())
ids = tf.range(len(vocabulary), dtype=tf.int64)
table = tf.lookup.StaticHashTable(
    tf.lookup.KeyValueTensorInitializer(vocabulary, ids), -1
)

def tokenize(sentences):
    words = ops.tf_text_whitespace_tokenize_with_offsets_v2(sentences, spaces)
    pieces = ops.wordpiece_tokenize_with_offsets(
        words.output_tokens, table.resource_handle, "##", 100, True, "[UNK]",
        output_row_partition_type="row_splits",
    )
    return words[:2], (pieces.output_values, pieces.output_row_lengths)

sentences = tf.constant({SENTENCES})
ways = tokenize, tf.function(tokenize, autograph=False)
print(json.dumps([[plain(*each) for each in way(sentences)] for way in ways]))
assert sum(name.islower() for name in ops.__all__ if getattr(ops, name)) == 38
# Its own package still finds the libraries, which are loaded by now.
import tensorflow_text
assert tensorflow_text.case_fold_utf8(["A"]) == ops.case_fold_utf8(["A"]) == "a"
"""


@pytest.fixture(scope="module")
def expected():
    return json.loads(run_python(THEIRS).stdout)


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    home = Path(importlib.util.find_spec("tensorflow_text").origin).parent
    libraries = sorted((home / "python").rglob("*.so"))
    out = tmp_path_factory.mktemp("text") / "text_ops"
    opsmith("generate", *(f"--registry={path}" for path in libraries), "--out", out)
    recorded = json.loads((out / "registry.json").read_text())["libraries"]
    assert len(recorded) == len(libraries) > 20
    return out


def test_the_tokens_are_those_of_tensorflow_text(package, expected):
    spaces, *theirs = expected
    ours = json.loads(run_python(OURS, cwd=package.parent, input=spaces).stdout)
    assert ours == theirs
    pieces = [[bytes.fromhex(piece) for piece in word] for word in ours[1]]
    assert pieces[0] == [b"they", b"##'", b"##re"] and [b"[UNK]"] in pieces
    assert len(opsmith_json("list", "--registry", package)) == 38


def test_functions_on_tensors_give_the_same_tokens(package, expected):
    spaces, *theirs = expected
    out = package.with_name("text_functions")
    opsmith("generate", "--target=tensorflow", "--registry", package, "--out", out)
    ours = run_python(FUNCTIONS, cwd=package.parent, input=spaces).stdout
    assert json.loads(ours) == [theirs, theirs]
