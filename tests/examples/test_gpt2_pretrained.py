"""The GPT-2 example with the real weights of distilgpt2, which it loads by name."""

import re
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from examples import gpt2
from opsmith import Graph, Session
from opsmith.ops import Ops
from tests.support.child import run_python
from tests.support.numpy_gpt2 import NumpyGPT2

pytestmark = pytest.mark.pretrained

# A child's ru_maxrss starts from that of its parent, while VmHWM is its own.
COMMAND = """
import atexit, pathlib, runpy, sys
atexit.register(lambda: sys.stderr.write(pathlib.Path("/proc/self/status").read_text()))
sys.argv[1:] = {arguments!r}
runpy.run_module("examples.gpt2", run_name="__main__")
"""


def command(*arguments):
    """The lines that the example prints, and its peak resident set in bytes."""
    program = COMMAND.format(arguments=list(map(str, arguments)))
    result = run_python(program, cwd=Path(gpt2.__file__).parent.parent, timeout=900)
    peak = 1024 * int(re.search(r"VmHWM:\s*(\d+) kB", result.stderr)[1])
    return result.stdout.splitlines(), peak


@pytest.fixture(scope="module")
def folder():
    return Path(snapshot_download(gpt2.MODEL, allow_patterns=gpt2.FILES))


@pytest.fixture(scope="module")
def tokenizer(folder):
    return Tokenizer.from_file(folder / "tokenizer.json").compile()


@pytest.fixture(scope="module")
def reference(folder):
    return NumpyGPT2(folder)


def test_the_logits_match_numpys(folder, tokenizer, reference):
    tokens = tokenizer.encode(gpt2.TEXT).ids
    ops = Ops(graph := Graph())
    with Session(graph) as session:
        model = gpt2.GPT2(session, folder)
        logits, _ = model.read(ops, model.start(ops, ops.constant(tokens)))
        found = session.run(logits)
    error = np.abs(found - reference.logits(tokens)).max()
    print(f"The logits differ by at most {error:.1e}.")
    assert error <= 1e-3


def test_loading_and_decoding_fit_in_memory(tokenizer, reference):
    lines, peak = command("--steps", 0, "--count", 32)
    print(f"Loading and decoding peak at {peak / 1e9:.2f} GB.")
    expected = reference.decode(tokenizer.encode(gpt2.PROMPT).ids, 8)
    assert lines[0] == tokenizer.decode(expected)
    assert peak <= 1.5e9


def test_tensorflow_decodes_alike_from_a_small_export(tokenizer, tmp_path):
    from tests.support.loaders import by_tensorflow_2

    (before, *steps, after), peak = command("--count", 7, "--export", tmp_path)
    losses = [float(line.split()[-1]) for line in steps]
    size = (tmp_path / "saved_model.pb").stat().st_size
    print(
        f"Fine-tuning peaks at {peak / 1e9:.2f} GB, and the graph has {size:,} bytes."
    )
    assert (np.diff(losses) < 0).all() and losses[-1] < losses[0] / 2
    assert before != after == gpt2.TEXT
    prompt = np.int32(tokenizer.encode(gpt2.PROMPT).ids)
    found = by_tensorflow_2(tmp_path, {"tokens": prompt, "count": np.int32(7)})
    assert found["tokens"].tolist() == tokenizer.encode(after).ids
    assert size < 2e6
