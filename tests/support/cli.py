"""Runs the `opsmith` command in this process."""

import json

from typer.testing import CliRunner

from opsmith.cli import app


def opsmith(*arguments, exit_code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def opsmith_json(*arguments, exit_code=0):
    return json.loads(opsmith(*arguments, "--json", exit_code=exit_code).stdout)
