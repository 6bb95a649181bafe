"""The `jitney` command. Each command imports its own code, so that `validate` never waits for torch."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """Batched inference, tuned for a latency objective."""


@app.command()
def validate(
    files: Annotated[list[Path], typer.Argument(help="YAML or JSON manifests; - is standard input.")],
) -> None:
    """Check BatchedModel manifests as the API server would, with no cluster."""
    from jitney.validate import validate as check

    raise typer.Exit(0 if check(files) else 1)
