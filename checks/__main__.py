"""Checks the checkout in the current folder. `--list` also prints the uses that pass."""

import sys
from pathlib import Path

from checks.hidden_imports import hidden_imports
from checks.private_members import private_uses
from checks.sources import read_levels, read_sources

MAX_PRIVATE_USES = 40


def main(root: Path, lists_all: bool = False) -> int:
    sources, levels = read_sources(root), read_levels(root)
    imports, uses = hidden_imports(sources, levels), private_uses(sources, levels)
    is_over, writes = len(uses) > MAX_PRIVATE_USES, sum(use.is_write for use in uses)
    shown = [use.finding for use in uses if use.is_write or is_over or lists_all]
    for finding in (*imports, *shown):
        print(finding)
    print(
        f"{len(imports)} hidden upward imports. {len(uses)} uses of another package's "
        f"private members (at most {MAX_PRIVATE_USES}), of which {writes} are writes."
    )
    return int(bool(imports or writes or is_over))


if __name__ == "__main__":
    sys.exit(main(Path(), "--list" in sys.argv))
