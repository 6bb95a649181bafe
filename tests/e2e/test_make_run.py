"""What `make run` starts, in a folder of its own so that a cluster in use is left alone."""

import os
import re
import signal
import sys

from dev.process import Process
from dev.programs import ROOT
from dev.waiting import wait_for
from tests.dev.processes import descendants, living

TABLE_ROW = re.compile(r"^ +[\d.]+ +\d+ +\S+ +\d+ +[\d.]+ ms +1/1 +\d+$", re.MULTILINE)


def test_it_answers_shows_traffic_and_leaves_no_process_after_ctrl_c(tmp_path):
    def shows_traffic():
        assert run.exit_code() is None, run.log.read_text()
        return TABLE_ROW.search(run.log.read_text())

    run = Process([sys.executable, "-u", "-m", "dev", "--folder", tmp_path], tmp_path / "output", cwd=ROOT)
    try:
        wait_for(shows_traffic, "the first line of traffic", timeout=540)
        assert (tmp_path / "kubeconfig").exists()
        started = descendants(run.pid)
        assert {"etcd", "kube-apiserver", "redis-server"} <= set(started.values())

        os.kill(run.pid, signal.SIGINT)

        wait_for(lambda: run.exit_code() is not None, "the exit")
        wait_for(lambda: not living(started), "every process to end")
    finally:
        run.kill()
    assert run.exit_code() == 0
    assert re.findall(r"\(cache (\w+),", run.log.read_text()) == ["miss", "hit", "miss", "hit"]
