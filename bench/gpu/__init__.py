"""Checks and times the engine on a GPU, on random weights: no network, no install and no web stack."""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCES = [str(ROOT / "core"), str(ROOT / "runtime")]
sys.path += SOURCES
