"""The GPT-2 example at a tiny size, with random weights in a folder."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import typer
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer
from typer.testing import CliRunner

from benchmarks.decoding import Config, write_random_model
from examples import gpt2
from opsmith import Graph, Int32, Session, gradients
from opsmith.ops import Ops
from tests.support import checkers
from tests.support.numpy_gpt2 import NumpyGPT2

CONFIG = Config(2, 3, 24, 20, eos_token_id=-1, layer_norm_epsilon=1e-3)
WORDS = [f"w{n}" for n in range(50)]
PROMPT = [3, 41, 7, 7, 19]


@pytest.fixture
def folder(tmp_path):
    write_random_model(tmp_path, CONFIG, len(WORDS), spread=0.4)
    vocabulary = {word: n for n, word in enumerate(WORDS)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "w0"},
    }
    Tokenizer.from_str(json.dumps(tokenizer)).save(tmp_path / "tokenizer.json")
    return tmp_path


def configure(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def run(folder, build, tokens, **options):
    ops = Ops(graph := Graph())
    fed = ops.placeholder(Int32, shape=(None,))
    with Session(graph, **options) as session:
        return session.run(build(gpt2.GPT2(session, folder), ops, fed), {fed: tokens})


def logits(model, ops, tokens):
    return model.read(ops, model.start(ops, tokens))[0]


def decode(folder, prompt, count):
    def build(model, ops, tokens):
        return model.decode(ops, tokens, ops.constant(count))

    return run(folder, build, prompt).tolist()


def command(folder, *arguments):
    app = typer.Typer(rich_markup_mode=None)
    app.command()(gpt2.main)
    arguments = map(str, ["--model", folder, *arguments])
    return CliRunner().invoke(app, list(arguments), catch_exceptions=False)


def spelt(tokens):
    return " ".join(WORDS[n] for n in tokens)


@pytest.mark.parametrize("check_numerics", [False, True])
def test_the_logits_match_numpys(folder, check_numerics):
    found = run(folder, logits, PROMPT, check_numerics=check_numerics)
    np.testing.assert_allclose(found, NumpyGPT2(folder).logits(PROMPT), atol=1e-4)


def test_a_file_may_lack_the_prefix_and_hold_masks(folder):
    expected = NumpyGPT2(folder).logits(PROMPT)
    path = folder / "model.safetensors"
    weights = {k.removeprefix("transformer."): x for k, x in load_file(path).items()}
    save_file(weights | {"h.0.attn.bias": np.tri(20, dtype=bool)}, path)
    found = run(folder, logits, PROMPT)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_reading_on_from_a_cache_gives_the_same_logits(folder):
    def build(model, ops, tokens):
        _, cache = model.read(ops, model.start(ops, tokens[:2]))
        return model.read(ops, gpt2.State(tokens, cache))[0]

    expected = NumpyGPT2(folder).logits(PROMPT)[2:]
    np.testing.assert_allclose(run(folder, build, PROMPT), expected, atol=1e-4)


@pytest.mark.parametrize("prompt, count", [(PROMPT, 12), ([9], 12), (PROMPT, 0)])
def test_cached_decoding_equals_uncached(folder, prompt, count):
    expected = NumpyGPT2(folder).decode(prompt, count)
    assert len(set(expected)) > 2
    assert decode(folder, prompt, count) == expected


def test_decoding_stops_where_the_context_ends(folder):
    room = CONFIG.n_positions - len(PROMPT)
    assert decode(folder, PROMPT, 99) == NumpyGPT2(folder).decode(PROMPT, room)


def test_only_a_new_end_of_text_stops_decoding(folder):
    whole = NumpyGPT2(folder).decode(PROMPT, 12)
    end = whole[len(PROMPT) + 2]
    configure(folder, eos_token_id=end)
    stopped = whole[: whole.index(end, len(PROMPT)) + 1]
    assert decode(folder, PROMPT, 12) == stopped
    assert len(decode(folder, stopped, 1)) == len(stopped) + 1


def test_the_gradients_match_numpys_differences(folder):
    def build(model, ops, tokens):
        return gradients(ops, model.loss(ops, tokens), model.weights)

    reference, random = NumpyGPT2(folder), np.random.default_rng(0)
    found = run(folder, build, PROMPT)
    for name, weight in reference.weights.items():
        direction = random.normal(size=weight.shape)
        before = reference.loss(PROMPT)
        weight += 1e-7 * direction
        slope = (reference.loss(PROMPT) - before) / 1e-7
        assert np.vdot(found[name], direction) == pytest.approx(slope, abs=1e-3), name


def test_the_command_fine_tunes_and_exports(folder):
    from tests.support.loaders import LOADERS

    text, export = [*PROMPT, 30, 31, 32], folder / "export"
    result = command(
        folder,
        *("--prompt", spelt(PROMPT), "--text", spelt(text), "--count", 3),
        *("--steps", 150, "--export", export),
    )
    before, *steps, after = result.stdout.splitlines()
    reference = NumpyGPT2(folder)
    losses = [float(line.split()[-1]) for line in steps]
    assert before == spelt(reference.decode(PROMPT, 3)) != after
    assert losses[0] == pytest.approx(reference.loss(text), abs=1e-3)
    assert len(losses) == 150 and (np.diff(losses) < 0).all()
    inputs = {"tokens": np.int32(PROMPT), "count": np.int32(3)}
    for load in LOADERS:
        assert spelt(load(export, inputs)["tokens"]) == after
    assert b"Adam" not in (export / "saved_model.pb").read_bytes()
    (saved,) = (export / "variables").glob("*.data-*")
    assert saved.stat().st_size == sum(4 * x.size for x in reference.weights.values())


@pytest.mark.parametrize(
    "option, value, message",
    [
        ("--prompt", "", "a prompt has 1 to 20 tokens"),
        ("--prompt", "w1 " * 21, "a prompt has 1 to 20 tokens"),
        ("--text", "w1", "a text 2 to 20"),
        ("--count", -1, "--count"),
    ],
)
def test_the_command_refuses_bad_arguments(folder, option, value, message):
    result = command(folder, option, value)
    assert result.exit_code == 2 and message in result.stderr


@pytest.mark.parametrize("name", gpt2.FILES)
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("{}")])
def test_the_command_refuses_a_damaged_folder(folder, name, damage):
    damage(folder / name)
    result = command(folder)
    assert result.exit_code == 2 and f"cannot load {folder}: " in result.stderr


@pytest.mark.parametrize("check", [checkers.mypy, checkers.pyright])
def test_the_checkers_pass_it_with_no_help(check, tmp_path_factory):
    source = Path(gpt2.__file__)
    assert not re.search(r"\b(cast|ignore|Any|noqa|pyright)\b", source.read_text())
    folder = tmp_path_factory.mktemp("typing")
    shutil.copy(source, folder)
    assert check(folder, source.name) == []
