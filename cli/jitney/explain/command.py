"""`jitney explain`: once, or again and again."""

import json
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from importlib.util import find_spec

from rich.live import Live
from rich.text import Text

from jitney.explain.report import as_json, as_text
from jitney.explain.rules import advise
from jitney.explain.server import ServerReader
from jitney.explain.situation import ExplainError, Situation
from jitney.terminal import printable
from jitney_core.spec.resource import NAME_PATTERN

_INTERVAL = 2.0
_WIDEST = 110


def explain(
    target: str,
    namespace: str | None,
    context: str | None,
    kubeconfig: str | None,
    *,
    watch: bool,
    in_json: bool,
) -> None:
    def render(now: Situation) -> str:
        if in_json:
            return json.dumps(as_json(now, advise(now)), indent=None if watch else 2)
        return as_text(now, advise(now), datetime.now(UTC), min(shutil.get_terminal_size().columns, _WIDEST))

    try:
        read = _reader(target, namespace, context, kubeconfig)
        first = render(read())
    except ExplainError as error:
        sys.exit(printable(str(error)))
    if not watch:
        print(first)
        return
    with suppress(KeyboardInterrupt):
        reports = _reports(first, lambda: render(read()))
        if sys.stdout.isatty() and not in_json:
            _redraw(reports)
        else:
            _append(reports, end="\n" if in_json else "\n\n")


def _reader(
    target: str, namespace: str | None, context: str | None, kubeconfig: str | None
) -> Callable[[], Situation]:
    if ":" in target:
        options = {"--namespace": namespace, "--context": context, "--kubeconfig": kubeconfig}
        if given := [option for option, value in options.items() if value]:
            raise ExplainError(f"{given[0]} applies to a model's name, not to a URL; remove it")
        return ServerReader(target if "://" in target else f"http://{target}").read
    name = re.sub(r"^(bm|batchedmodels?(\.jitney\.dev)?)/", "", target)
    if not re.fullmatch(NAME_PATTERN, name):
        raise ExplainError(f"{target!r} is neither a model's name nor a URL, such as http://127.0.0.1:8000")
    if not find_spec("kubernetes"):
        raise ExplainError("reading a cluster needs the Kubernetes client: pip install 'jitney[operator]'")
    from jitney.explain.cluster import ClusterReader

    return ClusterReader(name, namespace, context, kubeconfig).read


def _reports(first: str, refresh: Callable[[], str]) -> Iterator[str | ExplainError]:
    yield first
    while True:
        time.sleep(_INTERVAL)
        try:
            yield refresh()
        except ExplainError as error:
            # A watch is most wanted just when things restart.
            yield error


def _redraw(reports: Iterator[str | ExplainError]) -> None:
    with Live(auto_refresh=False) as live:
        for report in reports:
            text = report if isinstance(report, str) else f"{printable(str(report))} (still trying)"
            live.update(Text(text), refresh=True)


def _append(reports: Iterator[str | ExplainError], end: str) -> None:
    for report in reports:
        if isinstance(report, str):
            print(report, end=end, flush=True)
        else:
            print(printable(str(report)), file=sys.stderr)
