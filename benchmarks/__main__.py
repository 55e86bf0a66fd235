"""Prints a Markdown table of the rows named on the command line, or of all."""

import importlib
import os
import subprocess
import sys

from benchmarks.measuring import Result

ROWS = {
    "build": "building",
    "shapes": "building",
    "written": "building",
    "release": "first_release",
    "memory": "building",
    "start": "building",
    "run": "running",
    "eager": "running",
    "functions": "tensorflow_target",
    "gradient": "building",
    "train": "running",
    "embedding": "running",
    "models": "serving",
    "first_result": "serving",
    "gpt2": "decoding",
    "transfer": "running",
    "generate": "generating",
    "check_types": "generating",
    "scale": "scaling",
    "optimize": "transforming",
    "convert": "transforming",
    "rewrite": "transforming",
}


def _line(result: Result) -> str:
    work, ours, peer, unit, target = result
    ratio = peer / ours
    verdict = "" if target is None else f"{target:.3g}" + ", missed" * (ratio < target)
    figures = (
        f"{x:,.0f} {unit}" if x >= 100 else f"{x:.3g} {unit}" for x in (ours, peer)
    )
    return f"| {work} | {' | '.join(figures)} | {ratio:.3g} | {verdict} |"


def measure(row: str) -> None:
    for result in getattr(importlib.import_module(f"benchmarks.{ROWS[row]}"), row)():
        print(_line(result), flush=True)


def main(rows: list[str]) -> None:
    if unknown := set(rows) - ROWS.keys():
        raise SystemExit(f"no row {min(unknown)!r}; the rows are {', '.join(ROWS)}")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    print(
        "| Work | opsmith | Peer | Ratio | Target |\n|---|---|---|---|---|", flush=True
    )
    for row in rows or ROWS:
        # A process for each row, so that none inherits another's heap or threads.
        program = f"from benchmarks.__main__ import measure; measure({row!r})"
        subprocess.run([sys.executable, "-c", program], check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
