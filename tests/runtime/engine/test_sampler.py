from array import array

import pytest
import torch

from jitney_runtime.engine.messages import Sampling
from jitney_runtime.engine.sampler import Draw, sample

ODDS = [0.1, 0.4, 0.2, 0.3]
ROWS = 4000
CASES = [
    (Sampling(temperature=0), [0, 1, 0, 0]),
    (Sampling(temperature=1e-30), [0, 1, 0, 0]),
    (Sampling(temperature=1e-5), [0, 1, 0, 0]),
    (Sampling(temperature=1), ODDS),
    (Sampling(temperature=1, seed=2**70), ODDS),
    (Sampling(temperature=0.5), [1 / 30, 16 / 30, 4 / 30, 9 / 30]),
    (Sampling(temperature=1, top_p=0), [0, 1, 0, 0]),
    (Sampling(temperature=1, top_p=0.6), [0, 4 / 7, 0, 3 / 7]),
    (Sampling(temperature=1, top_k=3), [0, 4 / 9, 2 / 9, 3 / 9]),
    (Sampling(temperature=1, top_k=10**30), ODDS),
    (Sampling(temperature=1, top_k=2, top_p=0.5), [0, 1, 0, 0]),
]


@pytest.mark.parametrize("cases", [CASES, [CASES[3], CASES[8]]], ids=["all settings", "top_k alone"])
def test_each_row_of_a_mixed_batch_follows_its_own_settings(cases, device):
    torch.manual_seed(0)
    draws = [Draw(sampling, position, array("i")) for sampling, _ in cases for position in range(ROWS)]
    logits = torch.tensor(ODDS, device=device).log().repeat(len(draws), 1)
    tokens = sample(logits, draws, torch.zeros(len(draws), device=device)).view(len(cases), ROWS)
    for drawn, (sampling, expected) in zip(tokens, cases, strict=True):
        shares = (drawn.bincount(minlength=4) / ROWS).tolist()
        assert shares == pytest.approx(expected, abs=0.03), sampling
        assert [share == 0 for share in shares] == [share == 0 for share in expected], sampling
