"""The bundled prose is complete, our own, and true where it can be run."""

import doctest
import functools
import json
import math
import re
from pathlib import Path

import numpy as np
import pytest

import opsmith
from opsmith.engine.probing import probe_kernels
from opsmith.generator.naming import snake_case
from opsmith.generator.sources import BUNDLED_REGISTRY, read_sources
from opsmith.generator.sources.api_defs import read_api_defs
from opsmith.ops import Ops
from opsmith.protos.op_defs import parameter_attrs

GROUPS = json.loads((BUNDLED_REGISTRY / "groups.json").read_text())
NUMBER = re.compile(r"-?\d+\.\d*(?:e[-+]?\d+)?")
DOCSTRING = re.compile(r'"""(.*?)"""', re.DOTALL)
RUN = 8

each_group = pytest.mark.parametrize("group", GROUPS)


@functools.cache
def api_defs_of(group):
    return read_api_defs(BUNDLED_REGISTRY / "api_defs" / f"{group}.pbtxt")


@pytest.fixture(scope="module")
def op_defs():
    return {op.op_def.name: op.op_def for op in read_sources([]).ops}


def parts_of(api_def):
    return [*api_def.in_arg, *api_def.out_arg, *api_def.attr]


def runs_of(text):
    words = re.findall(r"[a-z][a-z0-9_']*", text.lower())
    return {" ".join(words[i : i + RUN]) for i in range(len(words) - RUN + 1)}


@pytest.fixture(scope="module")
def runs_in_the_wheel():
    """From the docstrings of the ops' wrappers, and of the functions built on them."""
    wheel = Path(probe_kernels("NoOp", None).wheel_folder)
    files = {*wheel.rglob("gen_*.py"), *(wheel / "python" / "ops").rglob("*.py")}
    runs = set()
    for file in files:
        for docstring in DOCSTRING.findall(file.read_text()):
            runs.update(map(hash, runs_of(docstring)))
    assert len(runs) > 100_000
    return runs


@each_group
def test_each_op_has_one_sentence(group, op_defs):
    api_defs = api_defs_of(group)
    public = [name for name in GROUPS[group] if name[0] != "_"]
    assert sorted(each.graph_op_name for each in api_defs) == sorted(public)
    sentence = re.compile(r"[A-Z](?:(?!\. [A-Z]).){15,180}\.")
    assert [x.summary for x in api_defs if not sentence.fullmatch(x.summary)] == []
    summaries = [each.summary for each in api_defs]
    assert [each for each in summaries if summaries.count(each) > 1] == []
    advised = re.findall(r"[Uu]se `([A-Z]\w+)`", " ".join(summaries))
    assert [name for name in advised if name not in op_defs] == []


@each_group
def test_no_run_of_eight_words_is_tensorflows(group, runs_in_the_wheel):
    shared = [
        (api_def.graph_op_name, run)
        for api_def in api_defs_of(group)
        for text in (
            api_def.summary,
            *(part.description for part in (api_def, *parts_of(api_def))),
        )
        for run in runs_of(text)
        if hash(run) in runs_in_the_wheel
    ]
    assert shared == []


@each_group
def test_an_op_with_an_example_explains_each_argument(group, op_defs):
    for api_def in api_defs_of(group):
        op_def = op_defs[api_def.graph_op_name]
        described = {part.name for part in parts_of(api_def) if part.description}
        arguments = {each.name for each in (*op_def.input_arg, *op_def.output_arg)}
        assert described <= arguments | {attr.name for attr in op_def.attr}, op_def.name
        if ">>> " in api_def.description:
            assert arguments | parameter_attrs(op_def) <= described, op_def.name
            assert f"ops.{snake_case(op_def.name)}" in api_def.description


class RoundedOutput(doctest.OutputChecker):
    """Examples show floats to four places, and CPUs differ in the last bits."""

    def check_output(self, want, got, optionflags):
        texts = ["".join(NUMBER.sub("#", text).split()) for text in (want, got)]
        numbers = zip(NUMBER.findall(want), NUMBER.findall(got), strict=True)
        return texts[0] == texts[1] and all(
            math.isclose(float(shown), float(found), rel_tol=1e-4, abs_tol=1e-4)
            for shown, found in numbers
        )


@each_group
def test_examples_give_what_they_show(group, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    public = {name: getattr(opsmith, name) for name in opsmith.__all__}
    runner, report = doctest.DocTestRunner(RoundedOutput(), verbose=False), []
    for api_def in api_defs_of(group):
        if ">>> " in api_def.description:
            names = public | {"np": np, "ops": Ops(opsmith.Eager())}
            example = doctest.DocTestParser().get_doctest(
                api_def.description, names, api_def.graph_op_name, None, 0
            )
            assert any(step.want for step in example.examples), example.name
            with np.printoptions(suppress=True, linewidth=10_000):
                runner.run(example, out=report.append)
    assert not report, "".join(report)
