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


@app.command()
def serve(
    target: Annotated[
        str, typer.Argument(metavar="FILE|URI", help="A BatchedModel manifest, hf://org/name or a folder.")
    ],
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="FIELD=VALUE", help="Overrides a field: batching.maxBatchSize=8."),
    ] = None,
    redis: Annotated[
        str | None, typer.Option(metavar="URL", help="Keep the cache in this Redis, not in the process.")
    ] = None,
) -> None:
    """Serve one model with no cluster, on a GPU if there is one."""
    from jitney.serve import serve as run

    run(target, host, port, overrides or [], redis)


@app.command()
def explain(
    target: Annotated[
        str, typer.Argument(metavar="NAME|URL", help="A BatchedModel's name, or a server's address.")
    ],
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Redraw until Ctrl-C.")] = False,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NAME", help="Default: the context's.")
    ] = None,
    context: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the current one.")] = None,
    kubeconfig: Annotated[
        str | None, typer.Option(metavar="FILE", help="Default: KUBECONFIG, or ~/.kube/config.")
    ] = None,
    in_json: Annotated[bool, typer.Option("--json", help="Print JSON, with times in seconds.")] = False,
) -> None:
    """Show where a model's time goes, what was decided, and what to change."""
    from jitney.explain.command import explain as run

    run(target, namespace, context, kubeconfig, watch=watch, in_json=in_json)
