"""What `detsdk.step()` and `detsdk.record()` make of the values that programs hand over."""

import random
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest
from support import fresh
from support.receipts import recorded_steps, records_of

import detsdk
from detsdk._receipt import digests


def step_of(**values):
    with recorded_steps() as records:
        detsdk.step(**values)
    return records[0]


def test_usual_names_and_generators_go_to_their_parts():
    w, rng = np.ones(2), np.random.default_rng(0)
    step = step_of(inputs=w, labels=w, grad=w, w=w, lr=0.5, rng=rng, random=random.Random(0))
    assert step.names["data"] == ("inputs", "labels")
    assert (step.names["gradients"], step.names["weights"]) == (("grad",), ("w",))
    assert step.names["random"][-2:] == ("rng", "random")
    assert step.numbers["learning_rate"] == 0.5
    assert step_of(loss=10**400).numbers == {}
    before = step_of(rng=rng).parts
    assert step_of(rng=rng).parts == before
    rng.random()
    assert step_of(rng=rng).parts != before


def test_a_loss_is_the_same_as_an_array_and_as_a_number():
    loss = np.float32(0.1)
    assert step_of(loss=loss).parts == step_of(loss=loss.item()).parts != step_of(loss=0.1).parts


@fresh
def test_a_loop_that_resumes_without_a_snapshot_is_found_by_the_step_that_it_takes_again():
    def train(path, first, last):
        with detsdk.lock(1, receipt=path):
            for step in range(first, last + 1):
                detsdk.step(loss=1 / step, weights=np.full(2, step))

    train("whole", 1, 8)
    train("parts", 1, 5)
    train("parts", 4, 8)
    assert records_of("parts") == records_of("whole")


@fresh
def test_keys_that_are_data_stay_out_of_a_receipt_which_does_not_grow_with_them():
    detsdk.lock(1, receipt="job")
    weights, states = defaultdict(float), {}
    for step in range(100):
        weights[f"patient{step}"] += 1
        states[step, "patient"] = np.ones(2)
        detsdk.step(data={f"patient{step}": 1}, weights=weights, states=states, b={"slope": 1.0})
        detsdk.record("counts", {"all": Counter(weights), "texts": {"the patient": 1}})
        detsdk.record("losses", [0.5] * (17 + step))
    assert records_of("job")[-1].names["weights"] == ("weights", "states", "b.slope")
    text = Path("job").read_text()
    assert "patient" not in text
    assert text.count('"parts":{"') < 10
    assert digests.of_arrays({"a patient": np.ones(1)}, "x", only_arrays=True).names == ("x[0]",)


@pytest.mark.parametrize(
    ("other", "is_same"),
    [({"b": 2, "a": 1}, True), ({"a": 1, "c": 2}, False), ({"a": 2, "b": 1}, False), ({}, False)],
)
def test_a_table_is_compared_by_its_keys_and_values(other, is_same):
    parts = []
    for table in Counter(a=1, b=2), Counter(other):
        with recorded_steps() as records:
            detsdk.step(data=table)
            detsdk.record("table", table)
        parts.append((records[0].parts["data"], records[1].parts["value"] if table else None))
    assert [a == b for a, b in zip(*parts)] == [is_same] * 2
