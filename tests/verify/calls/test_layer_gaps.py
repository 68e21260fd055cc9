"""The measures by which two layers' outputs are compared."""

import math

import numpy as np
import pytest
from support import refuses

import detsdk
from detsdk._verify.calls.layers import gaps


@pytest.mark.parametrize("seed", range(20))
def test_any_one_moved_axis_is_among_the_layouts(seed):
    rng = np.random.default_rng(seed)
    values = rng.standard_normal(rng.integers(1, 5, rng.integers(1, 6)))
    moved = np.moveaxis(values, *rng.integers(0, values.ndim, 2))
    samples = [gaps.sample_of(gaps.arranged(values, e)) for e in gaps.layouts(values.shape)]
    assert any(np.array_equal(each, gaps.sample_of(moved)) for each in samples)
    scale = rng.uniform(-0.1, 0.1)
    gap = gaps.gap_between(values * (1 + scale), values)
    assert (gap.error, gap.slope) == pytest.approx((abs(scale), scale))


def test_masks_hide_no_error_and_a_lone_nan_is_one():
    trusted = np.array([1.0, -3e38, np.nan])
    assert gaps.gap_between(np.array([1.5, -np.inf, np.nan]), trusted).error == 0.5
    assert gaps.gap_between(np.array([1.0, 0.0, np.nan]), trusted).error == math.inf
    assert gaps.gap_between(np.array([1.0, -3e38, 2.0]), trusted).error == math.inf


def test_rtol_is_for_a_second_model():
    x = np.arange(1.0, 4.0)
    assert detsdk.verify(lambda x: x * 1.01, x, reference=np.abs, rtol=0.02)
    assert not detsdk.verify(lambda x: x * 1.01, x, reference=np.abs, rtol=0.005)
    assert not detsdk.verify(lambda x: x * np.nan, x, reference=np.abs, rtol=0.5)
    with refuses("between 0 and 1"):
        detsdk.verify(np.abs, x, reference=np.abs, rtol=-1)
    with refuses("for a second model"):
        detsdk.verify(np.abs, x, rtol=0.1)
