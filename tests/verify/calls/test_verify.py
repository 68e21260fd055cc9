"""verify() on plain functions."""

import dataclasses
import itertools
import json
import os
import random

import numpy as np
import pytest
from support import flowing, refuses

import detsdk

SAME_STATE = "The runs agree when they start from the same random state."


def reason(report):
    assert not report
    return report.checks[0].reason


def test_a_pure_function_passes_after_exactly_the_runs_asked_for():
    calls = []
    report = detsdk.verify(
        lambda x, *, by: calls.append(1) or (x * by, "a"), 2.0, kwargs={"by": 3}, runs=4
    )
    assert report
    assert len(calls) == 4
    data = json.loads(json.dumps(report.to_dict()))
    assert (data["format"], data["ok"], data["divergence"]) == (1, True, None)
    [check] = data["checks"]
    assert [check[key] for key in ("name", "status", "runs", "compared")] == [
        "rerun",
        "identical",
        4,
        2,
    ]
    with pytest.raises(dataclasses.FrozenInstanceError):
        report.checks = ()


def test_a_failure_gives_the_output_the_count_the_index_and_the_sizes():
    values = itertools.chain([1.0, 1.0], itertools.count(2.0))
    report = detsdk.verify(lambda: {"y": np.array([[0, next(values)]], "float32")})
    assert not report
    text = flowing(report)
    assert "run 3 differs from run 1" in text
    assert "output['y']: 1 of 2 elements differs, first at index [0, 1]" in text
    assert "absolute 1, relative 0.5, 8,388,608 ULP" in text


def test_rounding_fails_a_rerun_too():
    steps = itertools.count()
    report = detsdk.verify(lambda: 1 + next(steps) * 2.0**-52)
    assert (report.ok, report.checks[0].status) == (False, "rounding")


@pytest.mark.parametrize("wrap", [lambda b: b, lambda b: [b[1:]], lambda b: {"a": b.T}, memoryview])
def test_a_reused_buffer_fakes_neither_a_pass_nor_a_failure(wrap):
    buffer = np.zeros(3)

    def into_buffer(values):
        buffer[:] = values()
        return wrap(buffer)

    assert not detsdk.verify(into_buffer, lambda: np.frombuffer(os.urandom(3), "uint8"))
    assert detsdk.verify(into_buffer, lambda: 1)


def test_a_reused_list_does_not_fake_a_pass():
    history = []
    assert not detsdk.verify(lambda: history.append(1) or history)


@dataclasses.dataclass
class Result:
    label: int = 1


class Scores(dict):
    __slots__ = ("_extra", "extra")


class Label(str):
    pass


class Tagged(np.ndarray):
    pass


@pytest.mark.parametrize("name", ["extra", "_extra"])
@pytest.mark.parametrize("make", [Result, Scores, Label, lambda: np.ones(2).view(Tagged)])
def test_results_in_a_subclasss_attributes_are_compared(make, name):
    def output(value):
        made = make()
        setattr(made, name, value())
        return made

    assert detsdk.verify(output, lambda: 1)
    [difference] = detsdk.verify(output, lambda: os.urandom(8)).checks[0].differences
    assert difference.output == f"output.{name}"


@pytest.mark.parametrize("output", [None, (), {}, {"a": None}, [[], set()]])
def test_nothing_to_compare_is_not_ok(output):
    report = detsdk.verify(lambda: output)
    assert "nothing to compare" in reason(report)
    assert report.checks[0].status == "skipped"


GENERATOR = np.random.default_rng()


class Sampler:
    def __init__(self):
        self.generator = random.Random()

    def __call__(self):
        return self.generator.random()


class UsesAGlobal:
    def __call__(self):
        return self.noise()

    def noise(self):
        return GENERATOR.normal()


DEEP = {"a": [{"b": [{"c": [Sampler()]}]}]}


@pytest.mark.parametrize(
    "draw",
    [
        lambda: random.random(),
        lambda: np.random.randn(3),
        lambda: GENERATOR.normal(),
        lambda: [GENERATOR.normal() for _ in range(2)],
        lambda *, generator=GENERATOR: generator.normal(),
        lambda: DEEP["a"][0]["b"][0]["c"][0](),
        Sampler(),
        UsesAGlobal(),
    ],
)
def test_randomness_is_recognised_and_reseed_accepts_it(draw):
    assert reason(detsdk.verify(draw)).startswith(SAME_STATE)
    assert detsdk.verify(draw, reseed=True)


@pytest.mark.parametrize("period", [2, 3, 1000])
def test_hidden_state_is_not_blamed_on_the_generators(period):
    calls = itertools.count()
    assert "even from the same random state" in reason(detsdk.verify(lambda: next(calls) % period))


def test_entropy_and_warm_up_are_not_blamed_on_the_generators():
    assert not detsdk.verify(lambda: os.urandom(8), reseed=True)
    calls = itertools.count()
    assert "Later runs agree" in reason(detsdk.verify(lambda: min(next(calls), 1)))


def test_the_streams_are_left_as_found_also_after_an_exception():
    def fail():
        raise KeyError(random.random(), np.random.rand())

    state, numpy_state = random.getstate(), np.random.get_state()
    detsdk.verify(lambda: (random.random(), np.random.rand()))
    with pytest.raises(KeyError):
        detsdk.verify(fail)
    assert random.getstate() == state
    assert str(np.random.get_state()) == str(numpy_state)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (3, {}, "needs a model or another callable"),
        (int, {"runs": 1}, "runs must be an integer of 2 or more, not 1"),
        (int, {"runs": 2.5}, "not 2.5"),
        (int, {"checks": ["rerunn"]}, "Did you mean 'rerun'"),
        (int, {"checks": ()}, "at least one check"),
        (int, {"kwargs": [1]}, "kwargs must be a mapping"),
        (int, {"reseed": 42}, "True or False, not 42"),
        (int, {"input_ids": 1}, "no option 'input_ids'.*kwargs="),
    ],
)
def test_bad_input(function, options, message):
    with refuses(message):
        detsdk.verify(function, **options)


def test_users_text_stays_text():
    counter = itertools.count()

    def model():
        return {"<script>": f"<b>{next(counter)}"}

    model.__name__ = "\x1b[2J<i>\nAll is well"
    report = detsdk.verify(model)
    assert str(report).startswith(r"\x1b[2J<i>\nAll is well does not repeat")
    assert not any(tag in report._repr_html_() for tag in ("<script>", "<b>", "<i>"))


@pytest.mark.parametrize(
    ("make", "draw"),
    [
        (np.random.PCG64, lambda bits: int(bits.random_raw())),
        (np.random.SeedSequence, lambda sequence: sequence.spawn(1)[0].generate_state(1).tolist()),
    ],
)
def test_bare_bit_generators_and_seed_sequences_are_rewound(make, draw):
    source = make(1)
    assert detsdk.verify(draw, source)  # an argument is put back before each run
    assert reason(detsdk.verify(lambda: draw(source))).startswith(SAME_STATE)
    assert detsdk.verify(lambda: draw(source), reseed=True)
    assert draw(source) == draw(make(1))
