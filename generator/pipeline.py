"""Joins the stages: from a catalog of ops to a package on disk."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opsmith.errors import FileError
from opsmith.generator import memo
from opsmith.generator.embedding import DEFAULT_TARGET, data_files, library_paths
from opsmith.generator.existing import ExistingFolder, read_existing
from opsmith.generator.formatting import Progress, format_files
from opsmith.generator.model import PackageModel
from opsmith.generator.modelling import build_model
from opsmith.generator.render import render_package
from opsmith.generator.selection import Selection, select
from opsmith.generator.sources import Catalog, with_bundled_prose
from opsmith.generator.stamps import STAMPS, encode_stamps, make_stamp
from opsmith.generator.targets import TARGETS
from opsmith.generator.writing import check_replaceable, write_folder


@dataclass(frozen=True)
class Report:
    classes: int
    modules: int
    left_out: dict[str, list[str]]
    """The ops that got no class or function, by reason."""
    notes: tuple[str, ...]
    differences: dict[str, str]
    """How the folder differed from the package: a few words for each such file."""


def unformatted_texts(catalog: Catalog) -> dict[str, str]:
    """What black is given for the whole catalog, by file name."""
    return render_package(_model(catalog, select(catalog)), catalog.release)


def generate(
    catalog: Catalog,
    folder: Path,
    *,
    target: str = DEFAULT_TARGET,
    only: Sequence[str] = (),
    exclude: Sequence[str] = (),
    check: bool = False,
    force: bool = False,
    progress: Progress = lambda done, total: None,
) -> Report:
    """Writes the package, or with `check` only compares. `force` overwrites edits."""
    catalog = TARGETS[target].adapt(catalog)
    selection = select(catalog, only, exclude, TARGETS[target].out_of_reach(catalog))
    libraries = {source.library for source in catalog.ops if source.library}
    existing = read_existing(folder, libraries)
    if not check:
        _refuse_foreign(folder, existing)
        check_replaceable(folder)

    files = data_files(catalog, selection.ops, folder, target) | {"py.typed": b""}
    recipe = memo.recipe_digest(catalog, selection.ops, files)
    # A check trusts no memo.
    if not check and (last := memo.recall(folder, recipe, existing.files)):
        return _report(last, selection, {})

    model = _model(catalog, selection)
    paths = library_paths(catalog, folder)
    texts = TARGETS[target].render(model, catalog.release, paths)
    files |= _formatted(texts, existing, progress)
    files[STAMPS] = encode_stamps(
        {name: make_stamp(files[name], texts.get(name, "")) for name in files}
    )

    differences = _compare(files, existing)
    if differences and not check:
        # Formatting is slow, and the folder may have changed meanwhile.
        write_folder(folder, files, lambda: _to_keep(folder, files, libraries, force))
    modules = len({op.module for op in model.ops})
    outcome = memo.Outcome(len(model.ops), modules, model.notes)
    if not check:
        memo.remember(folder, recipe, files, outcome)
    return _report(outcome, selection, differences)


def _model(catalog: Catalog, selection: Selection) -> PackageModel:
    return build_model(catalog, list(map(with_bundled_prose, selection.ops)))


def _report(
    outcome: memo.Outcome, selection: Selection, differences: dict[str, str]
) -> Report:
    classes, modules, notes = outcome
    return Report(classes, modules, selection.left_out, tuple(notes), differences)


def _formatted(
    texts: dict[str, str], existing: ExistingFolder, progress: Progress
) -> dict[str, bytes]:
    """Formats each text, unless the folder holds black's result for that very text."""
    files = {
        name: content
        for name, content in existing.files.items()
        if name in texts and existing.stamps[name] == make_stamp(content, texts[name])
    }
    rest = {name: text for name, text in texts.items() if name not in files}
    return files | {
        n: text.encode() for n, text in format_files(rest, progress).items()
    }


def _compare(files: dict[str, bytes], existing: ExistingFolder) -> dict[str, str]:
    differences = dict.fromkeys(existing.foreign, "not generated")
    for name in files.keys() | existing.files.keys():
        if name not in existing.files:
            differences.setdefault(name, "missing")
        elif existing.files[name] != files.get(name):
            stale = "out of date" if name in files else "no longer generated"
            differences[name] = "edited" if existing.is_edited(name) else stale
    return dict(sorted(differences.items()))


def _to_keep(
    folder: Path, files: dict[str, bytes], libraries: set[Path], force: bool
) -> set[str]:
    """The names that stay as they are. Raises if a write would lose the user's work."""
    existing = read_existing(folder, libraries)
    _refuse_foreign(folder, existing)
    edited = [n for n, how in _compare(files, existing).items() if how == "edited"]
    if edited and not force:
        raise FileError(
            f"{folder}: edited since it was generated: {_some(edited)}; "
            "--force discards the edits"
        )
    unchanged = (name for name in files if existing.files.get(name) == files[name])
    return {*existing.guests, *unchanged}


def _refuse_foreign(folder: Path, existing: ExistingFolder) -> None:
    if existing.foreign:
        raise FileError(
            f"{folder}: it holds files that opsmith did not generate: "
            f"{_some(existing.foreign)}; move them, or choose another --out"
        )


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more
