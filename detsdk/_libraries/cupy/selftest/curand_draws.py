"""CuPy's generators, and verify() on its arrays."""

import json

import cupy
import numpy as np

import detsdk
from detsdk._selftest.cases import SkipError, check, lock, repeats


def _require(device):
    if device != "cuda" or not cupy.cuda.is_available():
        raise SkipError("CuPy needs a GPU")


def _draws(source):
    """One of each way in which a `RandomState` draws."""
    drawn = (
        *(source.rand(5001), source.rand(7, dtype="f"), source.randn(4999)),
        *(source.randint(0, 1000, 77), source.lognormal(size=9), source.permutation(50)),
        source.beta(1.0, 2.0, 10),
    )
    return [each.get().tobytes() for each in drawn]


@repeats("cupy.seed")
def global_generator(device):
    _require(device)
    return [np.frombuffer(each, "u1") for each in _draws(cupy.random)]


@repeats("cupy.generators")
def unseeded_generators(device):
    _require(device)
    made = [cupy.random.default_rng().random(9) for _ in range(2)]
    made += [cupy.random.RandomState().rand(9) for _ in range(2)]
    assert len({each.get().tobytes() for each in made}) == len(made), "they repeat each other"
    return [each.get() for each in made]


@check("cupy.seed")
def explicit_seed_wins(device):
    _require(device)
    cupy.random.seed(7)
    plain = _draws(cupy.random)
    with lock():
        assert _draws(cupy.random) != plain
        cupy.random.seed(7)
        assert _draws(cupy.random) == plain


@check("cupy.snapshots")
def snapshots(device):
    _require(device)
    with lock():
        legacy, modern = cupy.random.RandomState(), cupy.random.default_rng()

        def draws():
            return _draws(cupy.random), _draws(legacy), modern.standard_normal(9).tolist()

        for moment in "before the first draw", "after", "after the program's own seed":
            state = json.loads(json.dumps(detsdk.snapshot()))
            assert not state["unsaved"], state["unsaved"]
            first = draws()
            assert draws() != first
            detsdk.restore(state)
            assert draws() == first, moment
            if moment == "after":
                cupy.random.seed(3)
                draws()


@check()
def verify_function(device):
    _require(device)
    with lock():
        rows = cupy.arange(12.0).reshape(4, 3)
        report = detsdk.verify(cupy.tanh, rows, checks=["rerun", "rows", "batch-size"])
        assert report.ok, str(report)

        def noisy(x):
            return x + cupy.random.rand(*x.shape)

        assert not detsdk.verify(noisy, rows).ok
        report = detsdk.verify(noisy, rows, reseed=True)
        assert report.ok, str(report)
