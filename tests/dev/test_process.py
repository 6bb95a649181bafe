import os
import signal
import sys

import pytest

from dev.process import Process
from dev.programs import ROOT
from dev.waiting import wait_for
from tests.dev.processes import descendants, living

PARENT = """
import signal, sys
from pathlib import Path
from dev.process import Process

child = Process(["sh", "-c", "sleep 600 & sleep 600 & wait"], Path(sys.argv[1]))
signal.pause()
"""


@pytest.mark.parametrize(
    ("script", "code"), [("exit 3", 3), ("kill -TERM $$", 143), ("no-such-program", 127)]
)
def test_exit_codes_are_a_shells(tmp_path, script, code):
    process = Process(["sh", "-c", script], tmp_path / "log")
    assert wait_for(process.exit_code, "the exit") == code
    process.kill()


def test_nothing_outlives_a_killed_parent(tmp_path):
    process = Process([sys.executable, "-c", PARENT, tmp_path / "child"], tmp_path / "parent", cwd=ROOT)
    wait_for(lambda: list(descendants(process.pid).values()).count("sleep") == 2, "grandchildren")
    family = descendants(process.pid)

    os.kill(process.pid, signal.SIGKILL)

    wait_for(lambda: not living(family), "the family to end", timeout=30)
    process.kill()
