"""`opsmith serve`."""

from pathlib import Path
from typing import Annotated

import typer

from opsmith.cli.terminal import say
from opsmith.errors import OpsmithValueError


def serve(
    cluster: Annotated[
        list[str],
        typer.Option(
            metavar="JOB=HOST:PORT,...",
            help="A job and the address of each of its tasks. Repeat for each job.",
        ),
    ],
    job: Annotated[str, typer.Option(help="The job that this task belongs to.")],
    task: Annotated[int, typer.Option(help="This task's number in its job.")] = 0,
    library: Annotated[
        list[Path] | None,
        typer.Option(help="An op library to load first. May be repeated."),
    ] = None,
    insecure: Annotated[
        bool,
        typer.Option(
            "--insecure",
            help="Accept that it listens on every interface and checks no credentials.",
        ),
    ] = False,
) -> None:
    """Serve one task of a cluster, until interrupted."""
    from opsmith.engine.op_libraries import load_op_library
    from opsmith.engine.server import Server

    jobs: dict[str, list[str]] = {}
    for entry in cluster:
        name, equals, addresses = entry.partition("=")
        if not equals:
            raise OpsmithValueError(f"--cluster {entry!r}: write JOB=HOST:PORT,...")
        jobs.setdefault(name, []).extend(part.strip() for part in addresses.split(","))
    for path in library or []:
        load_op_library(path)
    server = Server(jobs, job, task, insecure=insecure)
    say(f"Serving /job:{job}/task:{task} at {server.target}")
    server.join()
