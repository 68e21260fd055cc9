"""A receipt is appended as the job goes, is continued by a resumed job, and is never replaced."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import cli, environment, fresh, posix_only, python, refuses, script, slow, warns
from support.receipts import records_of

import detsdk
from detsdk._receipt.reader import Receipt

JOB = """
    import os, sys
    import numpy as np
    import detsdk

    first, last = map(int, sys.argv[1:3])
    weights = np.random.randn(4)
    detsdk.record("start", weights)
    if first:
        weights = np.load("weights.npy")
        detsdk.restore("random.json")
    for step in range(first + 1, last + 1):
        batch = np.random.rand(4)
        weights = weights - batch * (0.2 if f"rate@{step}" in sys.argv else 0.1)
        detsdk.step(batch=batch, loss=weights @ weights, weights=weights)
        detsdk.record("sum", weights.sum())
        if step % 3 == 0:
            np.save("weights.npy", weights)
            detsdk.snapshot("random.json")
    if "kill" in sys.argv:
        os._exit(9)
"""


def run(receipt, *arguments, status=0):
    env = {"DETSDK_RECEIPT": receipt}
    return python(script(f"    import detsdk.auto{JOB}"), *arguments, status=status, env=env)


def contents(path):
    with Receipt(path) as receipt:
        return {key: list(receipt.records(each)) for key, each in receipt.series.items()}


def train(count, rate=0.1):
    import numpy as np

    weights = np.ones(3)
    for _ in range(count):
        weights = weights - rate * np.random.rand(3)
        detsdk.step(loss=float(weights.sum()), weights=weights)


@slow
@pytest.mark.by_version
def test_a_killed_job_leaves_its_steps_and_a_resumed_one_continues_them():
    run("whole", 0, 8)
    run("parts", 0, 5, "kill", status=9)
    assert records_of("parts") == records_of("whole")[:5]
    with open("parts", "ab") as file:  # as if the kill had come in the middle of a write
        file.write(b'{"step":6,"rank":"0","loss":1.')
    assert run("parts", 3, 8).stderr == ""
    assert contents("parts") == contents("whole")
    assert Path("parts").read_text().count('{"step":4,"rank":"0","loss"') == 1


@slow
def test_a_job_that_resumes_into_a_new_receipt_goes_on_counting():
    run("whole", 0, 8)
    run("first", 0, 3)
    run("second", 3, 8)
    assert records_of("first") + records_of("second") == records_of("whole")


@slow
def test_a_resume_that_goes_another_way_says_so_and_keeps_the_old_lines():
    run("job", 0, 5, "kill", status=9)
    before, steps = Path("job").read_bytes(), records_of("job")
    assert "for step 5, first in the loss" in run("job", 3, 6, "rate@5").stderr
    assert Path("job").read_bytes().startswith(before)
    assert [a == b for a, b in zip(records_of("job"), steps)] == [True] * 4 + [False]


@slow
def test_a_job_that_was_killed_may_begin_anew_only_as_the_same_run():
    run("whole", 0, 4)
    run("job", 0, 2, "kill", status=9)
    before = Path("job").read_bytes()
    assert "differs at step 2" in run("job", 0, 4, "rate@2", status=2).stderr
    assert Path("job").read_bytes() == before
    run("job", 0, 4)
    assert contents("job") == contents("whole")
    assert "resume" not in str(detsdk.compare("whole", "job"))


@slow
def test_detsdk_run_replaces_neither_a_finished_receipt_nor_another_file():
    name = script(JOB)
    cli("run", "--receipt", "runs/job", name, 0, 2)
    before = Path("runs/job").read_bytes()
    refused = cli("run", "--receipt", "runs/job", name, 0, 2, status=2).stderr
    assert refused.startswith("detsdk: error:")
    assert "that run has ended, after step 2" in refused
    assert "receipt-exists" in cli("run", "--receipt", "runs/job", name, 0, 0).stderr
    assert Path("runs/job").read_bytes() == before
    source = Path(name).read_bytes()
    assert "is not a receipt" in cli("run", "--receipt", name, name, 0, 2, status=2).stderr
    assert Path(name).read_bytes() == source


@slow
@posix_only
def test_the_stages_of_one_command_follow_each_other():
    stage = f"{sys.executable} {script(JOB)} 0 2"
    cli("run", "--receipt", "job", "--", "sh", "-c", f"{stage} && {stage} rate@1")
    assert [each.step for each in records_of("job")] == [1, 2, 3, 4]
    assert [each.step for each in records_of("job", name="start")] == [1, 2]


@slow
def test_of_two_jobs_that_begin_together_one_is_refused():
    name, env = script(f"    import detsdk.auto{JOB}"), environment(DETSDK_RECEIPT="job")
    jobs = [
        subprocess.Popen([sys.executable, name, "0", "2", f"rate@{step}"], env=env)
        for step in (1, 9)
    ]
    assert sorted(each.wait() for each in jobs) == [0, 2]
    with Receipt("job") as receipt:
        assert receipt.series["0", None, None].forks == []


def recording(count, steps):
    for number in range(count):
        detsdk.record("row", number)
    train(steps)


@slow
@fresh
def test_any_number_of_values_wait_for_the_first_step_outside_the_memory():
    import gc

    detsdk.lock(1, receipt="whole")
    recording(10_500, 2)
    detsdk.lock(1, receipt="")
    lines = Path("whole").read_bytes().splitlines(keepends=True)
    Path("job").write_bytes(b"".join(lines[:500]))  # it was killed before its first step
    detsdk.lock(1, receipt="job")
    before = len(gc.get_objects())
    recording(10_500, 0)
    gc.collect()
    assert len(gc.get_objects()) < before + 5000
    train(2)
    assert contents("job") == contents("whole")
    assert sorted(os.listdir()) == ["job", "whole"]


@fresh
def test_waiting_values_that_cannot_be_stored_are_reported():
    with detsdk.lock(1, receipt="runs/job"):
        recording(1, 1)
    detsdk.lock(1, receipt="runs/job")
    os.rename("runs", "moved")
    with warns("may lack some recorded values"):
        recording(1000, 0)
    assert not detsdk.status().ok


@fresh
def test_a_job_that_repeats_a_running_one_is_refused_once_that_goes_on():
    with detsdk.lock(1, receipt="whole"):
        train(4)
    lines = Path("whole").read_bytes().splitlines(keepends=True)
    Path("job").write_bytes(b"".join(lines[:-3]))
    detsdk.lock(1, receipt="job")
    train(1)
    with open("job", "ab") as file:  # the other job's third step
        file.write(lines[-3])
    with refuses("Another job is still writing"):
        train(1)
    assert Path("job").read_bytes() == b"".join(lines[:-2])


@fresh
def test_a_job_with_other_ranks_or_threads_adds_nothing_to_a_receipt():
    from concurrent.futures import ThreadPoolExecutor

    with detsdk.lock(1, receipt="job"):
        train(2)
    before = Path("job").read_bytes()
    with detsdk.lock(1, receipt="job"), ThreadPoolExecutor(1) as pool, refuses("in a thread"):
        pool.submit(train, 1).result()
    os.environ.update(RANK="1", WORLD_SIZE="2")
    with detsdk.lock(1, receipt="job"), refuses("that run has no rank 1"):
        train(1)
    assert Path("job").read_bytes() == before


@fresh
def test_the_variable_without_a_lock_is_not_passed_over():
    os.environ["DETSDK_RECEIPT"] = "job"
    with warns("no receipt is kept"):
        train(1)


@fresh
def test_a_receipt_follows_the_locks():
    detsdk.lock(1, receipt="outer")
    train(1)
    with detsdk.lock(2, receipt=Path("inner")):
        train(3)
    detsdk.lock(1)
    train(1)
    detsdk.lock(receipt="")
    train(1)
    assert [len(records_of(each)) for each in ("outer", "inner")] == [2, 3]
    detsdk.lock(2, receipt="inner")
    for _ in range(2):
        with refuses("already holds a run"):
            train(1)


@fresh
def test_a_restore_between_steps_loses_none():
    detsdk.lock(1, receipt="job")
    train(1)
    saved = detsdk.snapshot()
    for rate in 0.1, 0.2:
        detsdk.restore(saved)
        train(2, rate)
    assert [each.step for each in records_of("job")] == [1, 2, 3, 4, 5]


@fresh
def test_a_bad_receipt_leaves_the_process_unlocked():
    Path("newer").write_text('{"kind": "detsdk-receipt", "format": 2}\n')
    Path("model").write_bytes(b"\x80\x04weights")
    cases = {
        "newer": "Upgrade",
        "model": "not a receipt",
        ".": "not a receipt",
        "model/x": "Cannot",
    }
    for path, text in {**cases, 5: "must be a file's path"}.items():
        with refuses(text):
            detsdk.lock(1, receipt=path)
        assert detsdk.status().seed is None
    assert Path("model").read_bytes() == b"\x80\x04weights"


@fresh
def test_a_receipt_that_cannot_be_written_does_not_end_the_job():
    detsdk.lock(1, receipt="job")
    train(1)
    os.rename("job", "moved")
    with warns("lacks some steps"):
        train(2)
    os.rename("moved", "job")
    train(1)
    assert [each.step for each in records_of("job")] == [1, 4]
    assert not detsdk.status().ok


@fresh
def test_a_run_without_steps_says_so():
    with warns("No training step was found"), detsdk.lock(1, receipt="job"):
        train(0)


@fresh
def test_marked_values_go_to_their_parts_and_never_into_the_file():
    import numpy as np

    detsdk.lock(1, receipt="job")
    batch = {"text": ["patient zero"], "ids": np.array([987654321])}
    gradients = [np.array([3.0]), np.array([4.0], "f4")]
    detsdk.step(batch=batch, loss=np.float32("nan"), grads=gradients, w=1.5, learning_rate=0.5)
    detsdk.record("sample", {"name": "patient zero", "age": np.array(987654321)})
    [step] = records_of("job")
    assert step.names["data"] == ("batch.text", "batch.ids")
    assert (step.names["weights"], len(step.names["gradients"])) == (("w",), 2)
    assert (step.numbers["gradient_norm"], step.numbers["learning_rate"]) == (5, 0.5)
    text = Path("job").read_text()
    assert "patient" not in text
    assert "987654321" not in text
    for line in text.splitlines():
        json.loads(line, parse_constant=pytest.fail)
    with refuses("Cannot compare the object at w"):
        detsdk.step(w=object())
    with refuses("needs something to compare"):
        detsdk.step()


@slow
def test_tasks_keep_series_of_their_own_also_when_their_keys_come_again():
    source = """
        import detsdk
        detsdk.lock(0, receipt="job")
        import multiprocessing, numpy as np

        def task(rate):
            detsdk.step(weights=np.random.rand(2) * rate)
            detsdk.record("rate", rate)

        if __name__ == "__main__":
            for rates in (1, 2, 3), (4, 5, 6):
                detsdk.lock(0)
                with multiprocessing.get_context("spawn").Pool(2) as pool:
                    pool.map(task, rates)
    """
    assert python(script(source)).stderr == ""
    assert [len(each) for each in contents("job").values()] == [2] * 6


@slow
def test_a_verified_program_leaves_its_receipt_alone():
    name = script(f"    import detsdk; detsdk.lock(0, receipt='job'){JOB}")
    python(name, 0, 2)
    before = Path("job").read_bytes()
    cli("verify", "--runs", 2, "--allow-overwrite", name, 0, 2)
    assert Path("job").read_bytes() == before


@fresh
def test_memory_does_not_grow_with_the_steps():
    import gc
    import sys
    import tracemalloc

    detsdk.lock(1, receipt="job")
    train(50)
    tracemalloc.start()
    sizes = []
    for count in 300, 600:
        train(count)
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()  # they hold names
        gc.collect()  # it empties Python's lists of free objects too
        sizes.append(tracemalloc.get_traced_memory()[0])
    assert sizes[1] - sizes[0] < 600 * 8
