"""What mypy --strict and pyright make of calls through `create` and through `Ops`."""

import shutil
from collections import Counter
from pathlib import Path

import pytest

from opsmith.generator.sources import read_sources
from tests.support import checkers, typed_calls

HABITS = Path(__file__).with_name("habits.py")
DEPRECATED = {"deprecated", "reportDeprecated"}
WRONG_TYPE = {"arg-type", "type-var", "list-item", "misc", "reportArgumentType"}


@pytest.fixture(scope="module")
def op_defs():
    ops = [source.op_def for source in read_sources([]).ops]
    return [op for op in ops if not op.name.startswith("_")]


@pytest.fixture(scope="module")
def lines(op_defs):
    return typed_calls.program(op_defs)


@pytest.fixture(scope="module", params=[checkers.mypy, checkers.pyright])
def findings(request, lines, tmp_path_factory):
    folder = tmp_path_factory.mktemp("typing")
    (folder / "calls.py").write_text("".join(f"{line.text}\n" for line in lines))
    shutil.copy(HABITS, folder)
    found = request.param(folder, "calls.py", "habits.py")
    assert {finding.file for finding in found} == {"calls.py", "habits.py"}
    return found


def flagged(findings, file, rules=None):
    return {
        finding.line
        for finding in findings
        if finding.file == file and (rules is None or finding.rule in rules)
    }


def test_every_op_with_a_constrained_dtype_has_a_bad_call(op_defs, lines):
    constrained = {
        op.name for op in op_defs for attr in op.attr if attr.allowed_values.list.type
    }
    kinds = typed_calls.CONSTRAINTS
    assert constrained == {line.op for line in lines if line.mistake in kinds}
    counts = Counter(line.mistake for line in lines)
    assert len(constrained) > 700 and len(counts) == 7 and min(counts.values()) > 10


def test_good_calls_pass_and_give_each_output_its_dtype(findings, lines):
    assert [
        (lines[finding.line - 1].text, finding.message)
        for finding in findings
        if finding.file == "calls.py"
        and finding.rule not in DEPRECATED
        and not lines[finding.line - 1].mistake
    ] == []


@pytest.mark.parametrize("check", [checkers.mypy, checkers.pyright])
def test_a_star_import_gives_the_public_names(check, tmp_path_factory):
    folder = tmp_path_factory.mktemp("typing")
    program = "from opsmith import *\nGraph().output('x').dtype is Float32\nOpGraph\n"
    (folder / "star.py").write_text(program)
    rules = {"name-defined", "reportUndefinedVariable"}
    assert flagged(check(folder, "star.py"), "star.py", rules) == {3}


def test_bad_calls_are_rejected(findings, lines):
    rejected = flagged(findings, "calls.py", WRONG_TYPE)
    assert [
        (line.mistake, line.text)
        for number, line in enumerate(lines, 1)
        if line.mistake and number not in rejected
    ] == []


def test_just_the_removed_ops_are_deprecated(findings, lines):
    deprecated = flagged(findings, "calls.py", DEPRECATED)
    assert deprecated
    assert [
        line.text
        for number, line in enumerate(lines, 1)
        if not line.mistake and line.is_deprecated != (number in deprecated)
    ] == []


def test_an_unannotated_variable_can_be_reassigned_with_mypys_option(tmp_path_factory):
    folder = tmp_path_factory.mktemp("redefinition")
    (folder / "network.py").write_text(
        "# mypy: allow-redefinition\n"
        "from opsmith import Float32, Graph\n"
        "from opsmith.ops import Ops\n"
        "ops = Ops(Graph())\n"
        "h = ops.placeholder(Float32)\n"
        "for _ in range(3):\n"
        "    h = ops.relu(h)\n"
        "    h += 1\n"
        "ops.abs(h)\n"
        "ops.logical_not(h)\n"
    )
    assert {finding.line for finding in checkers.mypy(folder, "network.py")} == {10}


def test_everyday_code_is_flagged_just_where_it_is_wrong(findings):
    said = {each.line: each.message for each in findings if each.file == "habits.py"}
    assert [
        (text, said.get(number))
        for number, text in enumerate(HABITS.read_text().splitlines(), 1)
        if text.endswith("# error") != (number in said)
    ] == []
