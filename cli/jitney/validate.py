"""`jitney validate`: checks manifests as the API server would, with no cluster."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from jitney.manifests import read_manifests
from jitney_core.spec import SpecError


def validate(paths: Sequence[Path]) -> bool:
    """Prints a line for each model or problem, and returns whether all is well."""
    verdicts = [verdict for path in paths for verdict in _check(path)]
    if not verdicts:
        verdicts = [(False, f"no BatchedModel in {', '.join(map(str, paths))}")]
    for valid, line in verdicts:
        print(line, file=sys.stdout if valid else sys.stderr)
    return all(valid for valid, _ in verdicts)


def _check(path: Path) -> Iterator[tuple[bool, str]]:
    try:
        manifests = read_manifests(path)
    except SpecError as error:
        yield False, f"{path}: {error}"
        return
    for manifest in manifests:
        try:
            yield True, f"{path}: {manifest.model().name} is valid"
        except SpecError as error:
            yield from ((False, f"{path}:{manifest.line}: {problem}") for problem in error.problems)
