"""Step records: made without `verify`, compared as data, and read from stored traces."""

import json
import zipfile

import numpy as np
import pytest
from support import ROOT, script, slow, verified
from support.receipts import recorded_steps

import detsdk
from detsdk._receipt.mismatch import first_mismatch, unordered_mismatch
from detsdk._receipt.records import StepRecord
from detsdk._verify.programs.trace_comparison import compare_saved


def steps(*values, scope=None):
    with recorded_steps() as records:
        for value in values:
            detsdk.step(weights=[np.ones(2), np.full(3, value)])
    return [each._replace(rank="1", scope=scope) for each in records]


def test_the_first_step_that_differs_is_found():
    assert [(each.step, each.rank) for each in steps(0.5, 0.25)] == [(1, "1"), (2, "1")]
    assert first_mismatch(steps(0.5, 0.25), steps(0.5, 0.25)) is None
    assert first_mismatch(steps(0.5, 0.0, 1.0), steps(0.5, -0.0, 2.0)).step == 2


def test_a_run_that_ends_early_differs_at_its_first_missing_step():
    found = first_mismatch(steps(0.5), steps(0.5, 0.25))
    assert (found.step, found.first, found.second.step) == (2, None, 2)


def test_a_recorded_value_has_a_digest_for_each_part():
    def recorded(loss):
        with recorded_steps() as records:
            detsdk.record("batch", {"x": np.ones(2), "loss": loss})
        return records

    assert first_mismatch(recorded(0.5), recorded(0.25)).first.name == "['loss']"


def test_tasks_may_finish_in_any_order_but_not_swap_their_results():
    a, b = steps(1.0, 2.0, scope="a"), steps(3.0, scope="b")
    assert unordered_mismatch([*a, *b], [*b, *a]) is None
    swapped = [*steps(1.0, 2.0, scope="b"), *steps(3.0, scope="a")]
    assert unordered_mismatch([*a, *b], swapped).step == 1
    assert unordered_mismatch(a, steps(2.0, 1.0, scope="a")).step == 1


def test_of_threads_without_a_key_only_the_values_count():
    ours = steps(1.0, 2.0, scope="")
    assert unordered_mismatch(ours, steps(2.0, 1.0, scope="")) is None
    assert unordered_mismatch(ours, steps(1.0, 2.0, 2.0, scope="")).step is None


def trace_with(path, stored, entry, text):
    """A copy of a stored trace with one more listing."""
    with zipfile.ZipFile(ROOT / "tests/stored" / stored) as old, zipfile.ZipFile(path, "w") as new:
        manifest = json.loads(old.read("manifest.json"))
        entry = {"mode": "ordered", "file": "listing-99", "digest": "", **entry}
        if "listings" in manifest:
            manifest["listings"].append(entry)
        else:
            manifest["results"][entry.pop("title")] = entry
        new.writestr("manifest.json", json.dumps(manifest))
        new.writestr("listing-99", text)
        for name in set(old.namelist()) - {"manifest.json"}:
            new.writestr(name, old.read(name))
    return path


SCOPE = "0123456789abcdef"


@pytest.mark.parametrize(
    ("title", "text", "key", "record", "output"),
    [
        (
            "the weights of rank 1",
            "step 1: aa\n",
            {"kind": "weights", "rank": "1"},
            StepRecord(1, "1", {"weights": "aa"}),
            "step 1 of the weights of rank 1",
        ),
        (
            "the record 'of rank' in threads or children",
            f"value 1['a: b']: 1 int ({SCOPE})\nvalue 1['c']: aa ({SCOPE})\n",
            {"kind": "record", "name": "of rank", "origin": "workers"},
            StepRecord(1, None, {"['a: b']": "1 int", "['c']": "aa"}, "of rank", SCOPE),
            "value 1 of the record 'of rank' in threads or children",
        ),
    ],
)
def test_steps_that_were_stored_as_text_pair_with_records(
    tmp_path, title, text, key, record, output
):
    entry = {"title": title, "kind": key["kind"], "rank": record.rank, "mode": "exact"}
    old = trace_with(tmp_path / "old", "trace-1.zip", entry, text)
    for line, is_same in (record.as_line(), True), (record.as_line().replace("aa", "ab"), False):
        new = trace_with(tmp_path / "new", "trace-2.zip", {"key": key}, line)
        report = compare_saved((old, new))
        outputs = [each.output for each in report.checks[0].differences]
        assert (report.ok, outputs) == (is_same, [] if is_same else [output])


@slow
def test_verify_names_the_part_that_differs_first_and_lets_the_data_alone_pass():
    source = """
        import os, numpy as np, detsdk
        for step in 1, 2, 3:
            noise = np.frombuffer(os.urandom(8), "u1") * (step > 1)
            detsdk.step(data=noise * {}, weights=np.ones(2), buffers={{"mean": noise * {}}})
        del noise
    """
    report = verified("--runs", 2, script(source.format(0, 1)), status=1)
    found = report["divergence"]
    assert (found["step"], found["part"], found["tensor"]) == (2, "buffers", "buffers.mean")
    assert report["checks"][0]["differences"][0]["output"] == "step 2 of the buffers"
    verified("--runs", 2, script(source.format(1, 0)), status=0)


def test_an_old_traces_steps_pair_with_new_ones_also_in_threads():
    new = [each._replace(digests={"weights": "aa"}) for each in steps(1.0, scope="a")]
    other = [each._replace(digests={"weights": "aa"}) for each in steps(2.0, scope="a")]
    for find in first_mismatch, unordered_mismatch:
        assert find([StepRecord(1, "1", {"weights": "aa"}, scope="a")], new) is None
        assert find(new, [StepRecord(1, "1", {"weights": "ab"}, scope="a")]).step == 1
        assert find(new, other).difference.part == "weights"
