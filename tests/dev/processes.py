import os
from collections.abc import Iterable
from contextlib import suppress

import psutil


def descendants(pid: int) -> dict[psutil.Process, str]:
    """With their names. Those in the process's own group are left out: that is its tether's watcher."""
    found = {}
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess, ProcessLookupError):
            if os.getpgid(process.pid) != os.getpgid(pid):
                found[process] = process.name()
    return found


def living(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    """Those that still run. An orphan stays a zombie for as long as the machine's init leaves it."""
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found
