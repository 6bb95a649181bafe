from contextlib import suppress

import psutil


def living(processes: list[psutil.Process]) -> list[psutil.Process]:
    """Those that still run. An orphan stays a zombie for as long as the machine's init leaves it."""
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found
