import math
import random
from dataclasses import astuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jitney_core.control.cost import CostFit, CostModel
from tests.core.control.traffic import RESNET

ENCODER = CostModel(fixed=0.003, per_token=0.0001)
DECODER = CostModel(fixed=0.02, per_row=0.001, per_token=0.0005, per_context_token=0.000002)


def fitted(truth, shapes, noise=0.0, fit=None):
    fit, rng = fit or CostFit(), random.Random(0)
    for shape in shapes:
        fit.add(*shape, truth.seconds(*shape) * rng.lognormvariate(0, noise))
    return fit


def steps(count):
    rng = random.Random(1)
    for _ in range(count):
        rows = rng.randint(1, 64)
        yield rows, rows + rng.choice([0, 0, rng.randint(1, 500)]), rows * rng.randint(10, 2000)


@pytest.mark.parametrize(
    ("truth", "shapes"),
    [
        (RESNET, [(1, 0, 0), (32, 0, 0)]),
        (ENCODER, [(1, 16, 0), (8, 128, 0), (32, 512, 0)]),  # rows and tokens are collinear
        (CostModel(fixed=0.05), [(1, 0, 0), (4, 0, 0), (8, 0, 0)]),
        (DECODER, list(steps(200))),
    ],
)
def test_exact_batches_give_the_exact_cost(truth, shapes):
    assert astuple(fitted(truth, shapes).model()) == pytest.approx(astuple(truth), abs=1e-8)


def test_noisy_batches_still_predict():
    model = fitted(DECODER, steps(2000), noise=0.15).model()
    for shape in steps(20):
        assert model.seconds(*shape) == pytest.approx(DECODER.seconds(*shape), rel=0.1)


def test_one_shape_promises_no_gain_from_batching():
    assert fitted(RESNET, [(1, 0, 0)] * 10).model().seconds(32) == pytest.approx(32 * RESNET.seconds(1))


def test_a_long_run_of_one_shape_keeps_the_slope_from_warm_up():
    fit = fitted(RESNET, [(1, 0, 0), (32, 0, 0)])
    model = fitted(RESNET, [(1, 0, 0)] * 50_000, noise=0.1, fit=fit).model()
    assert model.seconds(32) == pytest.approx(0.02, rel=0.1)


def test_the_fit_follows_a_device_that_became_slower():
    shapes = [(rows, 0, 0) for rows in (1, 4, 16)] * 200
    slower = CostModel(3 * RESNET.fixed, 3 * RESNET.per_row)
    model = fitted(slower, shapes, fit=fitted(RESNET, shapes)).model()
    assert model.seconds(8) == pytest.approx(slower.seconds(8), rel=0.05)


def test_one_stalled_batch_hardly_counts():
    fit = fitted(RESNET, [(1, 0, 0), (32, 0, 0)] * 50)
    fit.add(32, 0, 0, 60.0)
    assert fit.model().seconds(32) == pytest.approx(0.02, rel=0.15)


counts = st.integers(0, 10**6)
seconds = st.floats(1e-7, 1e4) | st.sampled_from([0.0, -1.0, math.nan, math.inf])


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(counts, counts, counts, seconds)))
def test_terms_are_never_negative(batches):
    fit = CostFit()
    for batch in batches:
        fit.add(*batch)
    assert all(0 <= term < math.inf for term in astuple(fit.model()))
