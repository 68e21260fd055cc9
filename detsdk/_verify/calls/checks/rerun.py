"""The `rerun` check: call it again and change nothing."""

from __future__ import annotations

from collections.abc import Callable

from detsdk._blame.divergence import Divergence
from detsdk._values.compare import compare
from detsdk._values.difference import Difference
from detsdk._values.flatten import Leaves, detached, flatten
from detsdk._verify.calls.call_under_test import CallUnderTest
from detsdk._verify.report import RERUN, Check, check_from, some

NAME = RERUN
_TRIES_FOR_NEW_NOISE = 4
_THE_GENERATORS = "The runs agree when they start from the same random state."
_NOT_THE_GENERATORS = (
    "The runs differ even from the same random state. Look for state kept between calls, a "
    "generator made without a seed, the clock, threads, or a kernel that is not deterministic."
)
_SETTLED = (
    "Later runs agree with each other, so something changes during the first calls: a cache, lazy "
    "initialisation or autotuning. Warm the function up before you rely on it."
)


def check(call: CallUnderTest) -> Check:
    """Compare plain calls, and find out whether the generators explain a difference."""

    def run() -> Leaves:
        """One call. The model is not put back: state that it keeps between calls is a finding."""
        args, kwargs = call.inputs.fresh()
        call.rewind()
        return flatten(call.fn(*args, **kwargs))

    compared, number, differences = call.require_results(), 1, list[Difference]()
    while number < call.options.runs and not differences:
        number += 1
        differences = list(compare(call.baseline, run()))
    if not differences:
        return Check(NAME, "identical", number, compared)

    call.explainers[NAME] = lambda: _divergence(call)
    if call.options.reseed:
        return check_from(NAME, number, compared, differences, _NOT_THE_GENERATORS)
    with call.randomness.watching_training() as layers:
        cause = _cause(run, call.randomness.replayable())
    if cause is not _THE_GENERATORS:
        return check_from(NAME, number, compared, differences, cause)
    return check_from(NAME, number, compared, differences, _random_reason(layers), tuple(layers))


def _divergence(call: CallUnderTest) -> Divergence:
    from detsdk._verify.calls.traced_calls import find_divergence

    return find_divergence(call)


def _cause(run: Callable[[], Leaves], rewind: Callable[[], object]) -> str:
    """The cause: the generators only if the output both follows their state and changes with it."""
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
    return (
        f"{_THE_GENERATORS} Left in training mode: {some(layers)}. Switch to inference "
        "(model.eval(), training=False), or pass reseed=True if the noise is meant."
    )
