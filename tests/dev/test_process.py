import os
import sys

import psutil
import pytest

from dev.process import Process
from dev.programs import ROOT
from dev.waiting import wait_for
from tests.dev.processes import living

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
    parent = psutil.Process(process.pid)
    wait_for(lambda: [each.name() for each in parent.children(True)].count("sleep") == 2, "grandchildren")
    # The parent's own watcher is in its process group, and belongs to this test.
    family = [each for each in parent.children(True) if os.getpgid(each.pid) != parent.pid]

    parent.kill()

    wait_for(lambda: not living(family), "the family to end", timeout=30)
    process.kill()
