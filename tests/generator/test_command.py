"""`opsmith generate`: what it writes, what it refuses, and what it says."""

import json
import os
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import pytest

import opsmith as runtime
from opsmith.files import drafts
from opsmith.generator import formatting, memo, render
from opsmith.generator.pipeline import generate
from opsmith.generator.sources import read_sources
from opsmith.generator.stamps import content_digest
from opsmith.protos.messages import ApiDef, OpDef
from tests.support.child import run_python
from tests.support.cli import opsmith
from tests.support.packages import catalog_of, import_folder, snapshot

OLD = "--only", "Abs,NoOp"
NEW = "--only", "Abs,Neg,Shape"


@pytest.fixture
def out(tmp_path):
    opsmith("generate", "--out", tmp_path / "my_ops", *OLD)
    return tmp_path / "my_ops"


def command(*arguments):
    return f"from opsmith.cli import app; app({list(map(str, arguments))})"


def test_the_committed_package_is_up_to_date_and_skips_no_public_op():
    folder = Path(runtime.__file__).with_name("ops")
    summary, left_out = opsmith(
        "generate", "--check", "--out", folder
    ).stdout.splitlines()
    assert "1,626 ops" in summary and summary.endswith("up to date")
    assert left_out.startswith("Left out 174 ops, internal to TensorFlow")


def test_the_summary_gives_a_reason_for_every_op(tmp_path):
    options = "--only", "MatMul", "--only", "Relu*", "--exclude", "*Grad"
    result = opsmith("generate", "--out", tmp_path / "my-ops", *options)
    assert "my-ops: 3 ops in 2 modules; 10 files changed" in result.stdout
    assert "Left out 1,621 ops, not matched by --only: Abort, Abs," in result.stdout
    assert "Left out 2 ops, matched by --exclude: Relu6Grad, ReluGrad" in result.stdout
    assert "`import my-ops` is not Python" in result.stdout
    assert dir(import_folder(tmp_path / "my-ops")) == ["MatMul", "Ops", "Relu", "Relu6"]
    verbose = opsmith("generate", "--out", tmp_path / "my-ops", *options, "--verbose")
    assert ", Zeta, " in verbose.stdout


@pytest.mark.parametrize(
    "options, message",
    [
        (["--only", "Matmul"], "--only 'Matmul' matches no op; did you mean MatMul"),
        (["--exclude", "Nothing*"], "--exclude 'Nothing*' matches no op"),
        (["--only", "Abs", "--exclude", "A*"], "no op is left to generate"),
    ],
)
def test_a_choice_of_nothing_is_an_error(tmp_path, options, message):
    result = opsmith("generate", "--out", tmp_path / "out", *options, exit_code=2)
    assert message in result.stderr and not list(tmp_path.iterdir())


def test_the_same_bytes_come_from_any_process_with_no_tensorflow_or_ops(tmp_path):
    for seed in "1", "2":
        # Large enough for workers, in the process that has more than one core.
        program = command(
            "generate", "--out", tmp_path / seed, "--only", "Sparse[A-M]*"
        )
        program = f"sys.modules['opsmith.ops'] = None; {program}"
        if seed == "2":
            program = f"import os; os.sched_getaffinity = lambda _: [0]; {program}"
        run_python(program, tensorflow=False, env=os.environ | {"PYTHONHASHSEED": seed})
    assert snapshot(tmp_path / "1") == snapshot(tmp_path / "2")


def test_a_rerun_formats_and_writes_only_what_changed(out, monkeypatch):
    def identities():
        return {p.name: (p.stat().st_ino, p.stat().st_mtime_ns) for p in out.iterdir()}

    before, formatted, format_piece = identities(), [], formatting._format
    monkeypatch.setattr(
        formatting, "_format", lambda p: formatted.append(p.file) or format_piece(p)
    )
    assert "up to date" in opsmith("generate", "--out", out, *OLD).stdout
    assert identities() == before and formatted == []
    opsmith("generate", "--out", out, "--only", "Abs")
    assert identities()["math_ops.py"] == before["math_ops.py"]
    assert sorted(formatted) == ["__init__.py", "__init__.pyi"]
    assert not (out / "control_flow_ops.py").exists()
    assert list(out.parent.iterdir()) == [out]


@pytest.fixture
def renders(monkeypatch):
    calls, real = [], render.render_package
    monkeypatch.setattr(
        render, "render_package", lambda *given: calls.append(1) or real(*given)
    )
    return calls


def test_a_rerun_with_nothing_changed_renders_nothing(tmp_path, renders):
    catalog = catalog_of(tmp_path, 'op { name: "None" } op { name: "_Own" }')
    first = generate(catalog, tmp_path / "out")
    assert generate(catalog, tmp_path / "out") == replace(first, differences={})
    assert first.notes and first.left_out and len(renders) == 1
    generate(catalog, tmp_path / "out", check=True)
    assert len(renders) == 2


@pytest.mark.parametrize(
    "change",
    [
        {"op_def": OpDef(name="Tick", summary="Ticks.")},
        {"api_def": ApiDef(summary="Ticks.")},
        {"group": "clock"},
        {"in_raw_ops": True},
        {"library": Path("tick.so")},
    ],
)
def test_a_rerun_sees_any_change_to_an_op(tmp_path, change):
    catalog = catalog_of(tmp_path, 'op { name: "Tick" }')
    generate(catalog, tmp_path / "out")
    catalog = replace(catalog, ops=(replace(catalog.ops[0], **change),))
    assert generate(catalog, tmp_path / "out").differences
    assert not generate(catalog, tmp_path / "out", check=True).differences


@pytest.mark.parametrize("pattern", memo._GENERATOR_FILES)
def test_a_rerun_sees_a_change_to_the_generator(
    tmp_path, monkeypatch, renders, pattern
):
    real = next(memo._OPSMITH.glob(pattern))
    copy = tmp_path / real.relative_to(memo._OPSMITH)
    copy.parent.mkdir(parents=True)
    monkeypatch.setattr(memo, "_OPSMITH", tmp_path)
    catalog = catalog_of(tmp_path, 'op { name: "Tick" }')
    for text in "old", "old", "new":
        copy.write_text(text)
        generate(catalog, tmp_path / "out")
    assert len(renders) == 2


@pytest.mark.parametrize("damage", [b"", b"[]", b"\xff"])
def test_a_damaged_memo_only_costs_time(out, damage):
    (memo_file,) = (out / "__pycache__").iterdir()
    memo_file.write_bytes(damage)
    assert "up to date" in opsmith("generate", "--out", out, *OLD).stdout


def test_check_names_each_difference_and_writes_nothing(out):
    (out / "math_ops.py").write_text("# mine")
    (out / "notes.txt").write_text("mine")
    (out / "py.typed").unlink()
    before = snapshot(out)
    said = opsmith("generate", "--check", "--out", out, *NEW, exit_code=1).stdout
    for line in [
        "math_ops.py: edited",
        "notes.txt: not generated",
        "py.typed: missing",
        "array_ops.py: missing",
        "__init__.pyi: out of date",
        "control_flow_ops.py: no longer generated",
    ]:
        assert f"{out / line}\n" in said
    assert snapshot(out) == before


def test_check_is_not_fooled_by_a_stamp_that_was_edited_to_match(out):
    edited = (
        (out / "math_ops.py").read_bytes().replace(b"add_input(x)", b"add_input(1)")
    )
    (out / "math_ops.py").write_bytes(edited)
    record = json.loads((out / "generated.json").read_text())
    origin = record["files"]["math_ops.py"].split()[1]
    record["files"]["math_ops.py"] = f"{content_digest(edited)} {origin}"
    (out / "generated.json").write_text(json.dumps(record))
    result = opsmith("generate", "--check", "--out", out, *OLD, exit_code=1)
    assert "math_ops.py: out of date" in result.stdout


def test_check_passes_in_a_clone_with_crlf(out, tmp_path):
    clone = shutil.copytree(out, tmp_path / "clone")
    for path in [*clone.glob("*.py*"), *clone.glob("*.json")]:
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    opsmith("generate", "--check", "--out", clone, *OLD)


@pytest.mark.parametrize("options", [OLD, NEW, ("--only", "NoOp")])
def test_an_edit_is_lost_only_by_force(out, options):
    (out / "math_ops.py").write_text("# mine")
    before = snapshot(out)
    said = opsmith("generate", "--out", out, *options, exit_code=2).stderr
    assert "edited since it was generated: 'math_ops.py'" in said
    assert snapshot(out) == before
    opsmith("generate", "--out", out, *options, "--force")
    opsmith("generate", "--out", out, *options, "--check")


@pytest.mark.parametrize("name", ["mine.py", "array_ops.py", "sub/x.py", ".git/HEAD"])
def test_a_foreign_file_is_refused_even_by_force(out, name):
    (out / name).parent.mkdir(exist_ok=True)
    (out / name).write_text("mine")
    said = opsmith("generate", "--out", out, *NEW, "--force", exit_code=2).stderr
    assert f"opsmith did not generate: {name.split('/')[0]!r}" in said
    assert (out / name).read_text() == "mine"


@pytest.mark.parametrize(
    "stamps",
    [None, "<<<<<<< HEAD", "[]", '{"generator": "opsmith", "files": {"a": 1}}'],
)
def test_without_its_stamps_nothing_in_a_folder_is_ours(out, stamps):
    (out / "generated.json").unlink()
    if stamps is not None:
        (out / "generated.json").write_text(stamps)
    before = snapshot(out)
    assert str(out) in opsmith("generate", "--out", out, *NEW, exit_code=2).stderr
    assert snapshot(out) == before


@pytest.mark.parametrize("name", ["generated.json", ".ruff_cache"])
def test_a_users_file_with_a_familiar_name_is_not_ours(tmp_path, name):
    (tmp_path / name).write_text('{"files": {}}')
    assert name in opsmith("generate", "--out", tmp_path, *OLD, exit_code=2).stderr
    assert snapshot(tmp_path) == {name: b'{"files": {}}'}


def test_litter_is_no_obstacle_and_is_kept(tmp_path):
    (tmp_path / "out" / "__pycache__").mkdir(parents=True)
    (tmp_path / "out" / ".gitignore").write_text("mine")
    (tmp_path / "link").symlink_to("out")
    for options in OLD, NEW:
        opsmith("generate", "--out", tmp_path / "link", *options)
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "out" / ".gitignore").read_text() == "mine"


@pytest.mark.parametrize("place, path", [("", "../a.so"), ("out", "a.so")])
def test_a_library_is_recorded_by_its_path_from_the_package(tmp_path, place, path):
    library = tmp_path / place / "a.so"
    library.parent.mkdir(exist_ok=True)
    library.write_text("kernels")
    catalog = catalog_of(tmp_path, 'op { name: "Mine" }')
    catalog = replace(catalog, ops=(replace(catalog.ops[0], library=library),))
    generate(catalog, tmp_path / "out")
    manifest = json.loads((tmp_path / "out" / "registry.json").read_text())
    assert manifest["libraries"] == {path: ["Mine"]}
    assert library.read_text() == "kernels"


def test_a_file_or_the_current_folder_is_no_place_for_a_package(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "current folder" in opsmith("generate", "--out", ".", exit_code=2).stderr
    Path("file").write_text("mine")
    assert "Not a directory" in opsmith("generate", "--out", "file", exit_code=2).stderr
    assert snapshot(tmp_path) == {"file": b"mine"}


@pytest.mark.parametrize("options", [[], ["--check"]])
@pytest.mark.parametrize("path", ["loop", "loop/ops", "file/ops"])
def test_a_path_that_leads_nowhere_is_named(tmp_path, path, options):
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "file").touch()
    said = opsmith("generate", "--out", tmp_path / path, *options, exit_code=2).stderr
    assert said.startswith(f"error: {tmp_path / path}: cannot read: ")


def test_the_current_folder_is_not_dropped_as_a_cache(out, monkeypatch):
    monkeypatch.chdir(out / "__pycache__")
    assert "current folder" in opsmith("generate", "--out", "..", exit_code=2).stderr


def test_without_fcntl_a_check_works_and_a_write_says_why_not(out):
    def run(*options):
        program = command("generate", "--out", out, *options)
        program = f"import sys; sys.modules['fcntl'] = None; {program}"
        return run_python(program, check=False)

    before = snapshot(out)
    assert "up to date" in run("--check", *OLD).stdout
    assert run(*NEW).stderr == (
        f"error: {out}: cannot write: it takes POSIX file locks; on Windows, use WSL\n"
    )
    assert snapshot(out) == before


def test_a_system_that_cannot_swap_folders_renames_them(out, monkeypatch):
    monkeypatch.setattr(drafts, "exchange", lambda one, other: False)
    opsmith("generate", "--out", out, *NEW)
    opsmith("generate", "--out", out, *NEW, "--check")
    assert list(out.parent.iterdir()) == [out]


def test_a_run_that_waited_for_another_takes_none_of_its_files(out, monkeypatch):
    def after_another_run(target):
        monkeypatch.undo()
        generate(read_sources([]), out, only=["Neg"])
        return drafts.draft_folder(target)

    monkeypatch.setattr(drafts, "draft_folder", after_another_run)
    generate(read_sources([]), out, only=["Abs"])
    opsmith("generate", "--out", out, "--only", "Abs", "--check")


def test_a_full_disk_leaves_the_old_package_whole(out):
    before = snapshot(out)
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)); "
    program = "import sys; sys.dont_write_bytecode = True; " + limit
    result = run_python(program + command("generate", "--out", out, *NEW), check=False)
    assert result.returncode == 2
    assert result.stderr == f"error: {out}: cannot write: File too large\n"
    assert snapshot(out) == before and list(out.parent.iterdir()) == [out]


def test_a_kill_at_any_step_leaves_one_package_or_the_other(out, tmp_path):
    opsmith("generate", "--out", tmp_path / "new", *NEW)
    # Each child is killed at a later call that touches the disk, until one finishes.
    result = run_python(f"""
        import itertools, os, shutil, sys
        from pathlib import Path
        from opsmith.generator import pipeline, sources

        def contents(folder):
            return {{path.name: path.read_bytes() for path in folder.glob("*.*")}}

        out, new = Path({str(out)!r}), Path({str(tmp_path / "new")!r})
        names = {{"old": contents(out), "new": contents(new)}}
        write_folder = pipeline.write_folder

        def write_with_kills(*arguments, **options):
            for last in itertools.count():
                if os.fork() == 0:
                    steps = itertools.count()
                    sys.addaudithook(
                        lambda *_: next(steps) == last and os.kill(os.getpid(), 9)
                    )
                    write_folder(*arguments, **options)
                    os._exit(0)
                status = os.waitstatus_to_exitcode(os.wait()[1])
                state = [name for name in names if names[name] == contents(out)]
                print(status, *state)
                if status == 0:
                    return
                shutil.rmtree(out)
                out.mkdir()
                for name, content in names["old"].items():
                    (out / name).write_bytes(content)

        pipeline.write_folder = write_with_kills
        pipeline.generate(sources.read_sources([]), out, only=[{NEW[1]!r}])
    """)
    killed = -signal.SIGKILL
    outcomes = set(result.stdout.splitlines())
    assert outcomes == {f"{killed} old", f"{killed} new", "0 new"}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["my_ops", "new"]
