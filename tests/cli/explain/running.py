"""Runs the real command, where it can find no kubeconfig but the one that it is given."""

import json
import os
import subprocess

from tests.cli.test_serve import JITNEY

ENVIRONMENT = {"PATH": os.defpath, "HOME": "/nonexistent", "COLUMNS": "110", "PYTHONUTF8": "1"}


def explain(*arguments):
    command = [JITNEY, "explain", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT)


def report(*arguments):
    result = explain(*arguments, "--json")
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def refusal(*arguments):
    result = explain(*arguments)
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    return line
