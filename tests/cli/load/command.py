"""Runs `jitney bench` as a user does."""

import json
from typing import Any

from typer.testing import CliRunner, Result

from jitney.main import app


def bench(url: str, *options: object) -> Result:
    brief = () if {"--duration", "--trace"} & set(options) else ("--duration", "50ms")
    return CliRunner().invoke(app, ["bench", url, *map(str, options), *brief], catch_exceptions=False)


def figures(url: str, *options: object) -> dict[str, Any]:
    result = bench(url, "--json", *options)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def complaint(url: str, *options: object) -> str:
    result = bench(url, *options)
    assert (result.exit_code, result.stdout) == (1, "")
    return result.stderr
