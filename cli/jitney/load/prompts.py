"""Prompts that no cache has seen, and how long they are."""

import random
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# Common enough to be one token each in the usual vocabularies.
_TEXT = """
time year people way day man thing woman life child world school state family student group country problem
hand part place case week company system program question work government number night point home water room
mother area money story fact month lot right study book eye job word business issue side kind head house
service friend father power hour game line end member law car city community name president team minute idea
body information back parent face level office door health person art war history party result change morning
reason research girl moment air teacher force education foot boy age policy music market sense nation plan
college interest death experience effect use class control care field development role effort rate heart show
leader light voice wife police mind price report decision son view town road arm value building action model
season society tax director position player record paper space ground form event matter center table court
good new first last long great little own other old big high small large next early young few public bad same
"""
_WORDS = (2 * _TEXT.split())[:256]  # one for each value of a byte


def fresh_text(words: int) -> str:
    """Random from the first word and under no seed, or a second run would find the first one's prefixes."""
    return " ".join([_WORDS[byte] for byte in random.randbytes(words)])


@dataclass(frozen=True)
class Lengths:
    prompt: int
    output: int
    spread: float = 0.0  # each is uniform within this share of its mean

    def draw(self, count: int, rng: np.random.Generator) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        factors = rng.uniform(1 - self.spread, 1 + self.spread, (count, 2))
        prompts, outputs = (factors * (self.prompt, self.output)).round().clip(min=1).astype(np.int32).T
        return prompts, outputs
