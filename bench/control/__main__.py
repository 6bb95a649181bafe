"""Prints Markdown tables, and exits with 1 if a target is missed."""

import argparse
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from bench.control import delay, replicas

_PARTS = {"delay": delay.report, "replicas": replicas.report}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.control")
    parser.add_argument("--only", choices=list(_PARTS))
    parser.add_argument("--seed", type=int, default=0)
    arguments, passed = parser.parse_args(), True
    with ProcessPoolExecutor() as pool:
        for name in [arguments.only] if arguments.only else _PARTS:
            began = time.monotonic()
            passed &= _PARTS[name](pool, arguments.seed)
            print(f"({name}: {(time.monotonic() - began) / 60:.1f} minutes)", flush=True)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
