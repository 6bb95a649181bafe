"""python -m bench.cpu [--only G E] [--rounds 3]"""

import argparse
import os
import statistics
import sys

import transformers

from bench.cpu import embeddings, generation

WORKLOADS = {"G": generation, "E": embeddings}
TARGET = 2.0


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.cpu", description=sys.modules["bench.cpu"].__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    ratios = []
    for name in options.only:
        workload, rates = WORKLOADS[name], []
        print(f"{name}: {workload.UNIT}, Jitney against {workload.BASELINE}", flush=True)
        for ours, theirs in workload.rounds(options.rounds):
            print(f"  {ours:.1f} against {theirs:.1f}", flush=True)
            rates.append((ours, theirs))
        ours, theirs = map(statistics.median, zip(*rates, strict=True))
        ratios.append(ours / theirs)
        print(f"  median: {ours:.1f} against {theirs:.1f}, {ours / theirs:.2f}x (target {TARGET:.0f}x)")
    if min(ratios) < TARGET:
        sys.exit("A target was missed")


if __name__ == "__main__":
    main()
