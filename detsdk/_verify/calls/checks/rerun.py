"""The `rerun` check: call it again and change nothing."""

from __future__ import annotations

from collections.abc import Callable

from detsdk._blame.divergence import Divergence
from detsdk._values.compare import compare
from detsdk._values.difference import Difference
from detsdk._values.flatten import Leaves, count_results, detached, flatten
from detsdk._verify.calls.call_under_test import NOTHING, CallUnderTest
from detsdk._verify.report import Check, check_from

NAME = "rerun"
_NAMED_LAYERS = 5
_TRIES_FOR_NEW_NOISE = 4

Run = Callable[[], Leaves]


def check_rerun(trial: CallUnderTest, runs: int) -> Check:
    function, inputs, randomness = trial.fn, trial.inputs, trial.randomness
    reseed, rewind = trial.reseed, trial.rewind

    def run() -> Leaves:
        """The model is not put back: state that it keeps between calls is a finding."""
        args, kwargs = inputs.fresh()
        rewind()
        return flatten(function(*args, **kwargs))

    first = trial.baseline
    compared = count_results(first)
    number, differences = 1, list[Difference]()
    while number < runs and not differences:
        number += 1
        differences = list(compare(first, run()))
    if not differences:
        if compared:
            return Check(NAME, "identical", runs, compared)
        return Check(NAME, "skipped", runs, 0, reason=NOTHING)

    trial.explainers[NAME] = lambda: _divergence(trial)
    if reseed:
        return check_from(NAME, number, compared, differences, _NOT_THE_GENERATORS)
    with randomness.watching_training() as layers:
        cause = _cause(run, randomness.replayable())
    if cause is not _THE_GENERATORS:
        return check_from(NAME, number, compared, differences, cause)
    return check_from(NAME, number, compared, differences, _random_reason(layers), tuple(layers))


def _divergence(trial: CallUnderTest) -> Divergence:
    from detsdk._verify.calls.traced_calls import find_divergence

    return find_divergence(trial)


_THE_GENERATORS = "The runs agree when they start from the same random state."
_NOT_THE_GENERATORS = (
    "The runs differ even from the same random state. Look for state kept between calls, a "
    "generator made without a seed, the clock, threads, or a kernel that is not deterministic."
)
_SETTLED = (
    "Later runs agree with each other, so something changes during the first calls: a cache, lazy "
    "initialisation or autotuning. Warm the function up before you rely on it."
)


def _cause(run: Run, rewind: Callable[[], object]) -> str:
    """Blame the generators only if the output both follows their state and changes with it."""
    rewind()
    reference = detached(run())

    def matches(*, rewound: bool) -> bool:
        if rewound:
            rewind()
        return next(compare(reference, run()), None) is None

    if not matches(rewound=True):
        return _NOT_THE_GENERATORS
    if all(matches(rewound=False) for _ in range(_TRIES_FOR_NEW_NOISE)):
        return _SETTLED
    return _THE_GENERATORS if matches(rewound=True) else _NOT_THE_GENERATORS


def _random_reason(layers: list[str]) -> str:
    if not layers:
        return f"{_THE_GENERATORS} If it is meant to draw random numbers, pass reseed=True."
    names = ", ".join(layers[:_NAMED_LAYERS])
    more = f" and {len(layers) - _NAMED_LAYERS} more" if len(layers) > _NAMED_LAYERS else ""
    return (
        f"{_THE_GENERATORS} Left in training mode: {names}{more}. Switch to inference "
        "(model.eval(), training=False), or pass reseed=True if the noise is meant."
    )
