"""Why a benchmark cannot run."""


class BenchError(ValueError):
    """Its text names the option or the server's answer, and the fix."""
