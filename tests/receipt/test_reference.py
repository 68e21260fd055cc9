"""`verify --reference` for programs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import cli, environment, posix_only, python, script, slow, verified

import detsdk

TRAIN = """
import sys
import numpy as np
import detsdk
from schedule import rate

scale = float(open("scale.txt").read())
{lock}
weights = np.random.randn(4)
for step in range(1, {steps} + 1):
    batch = np.random.randn(8, 4) * scale
    weights = weights - rate(step) * batch.mean(0)
    detsdk.step(data=batch, loss=(weights**2).sum(), weights=weights)
    {after}
open("model.txt", "w").write(str(weights))
"""
SAME, CHANGED = "0.1 if step < 5 else 0.1", "0.1 if step < 5 else 0.2"
CHECK = "--reference", "old.receipt"


def write(rate=SAME, steps=8, lock="", after=""):
    script("2", "scale.txt")
    script(f"def rate(step):\n    return {rate}\n", "schedule.py")
    return script(TRAIN.format(lock=lock, steps=steps, after=after), "train.py")


def recorded(*flags, env=None, **changes):
    cli("run", "--receipt", "old.receipt", *flags, write(**changes), env=env)
    os.remove("model.txt")


def codes(report):
    return [each["code"] for each in report["caveats"]]


@slow
@pytest.mark.parametrize("maker", ["run", "lock", "update"])
def test_an_unchanged_program_matches_a_reference_of_any_origin(maker):
    if maker == "run":
        recorded("--seed", "7", "--threads", "3", "--worker-invariant")
    elif maker == "lock":
        python(write(lock="detsdk.lock(7, receipt='old.receipt')"))
        os.remove("model.txt")
    else:
        verified(*CHECK, "--update", "--seed", "7", write(), status=0)
    before = Path("old.receipt").read_bytes()
    report = verified(*CHECK, "train.py", status=0)
    assert report["steps"] == {"first": 1, "last": 8, "same_through": 8}
    assert (report["checks"][0]["changes"], report["caveats"]) == ([], [])
    assert ("seed=7" in str(report["notes"])) == (maker != "lock")
    assert Path("old.receipt").read_bytes() == before
    assert not os.path.exists("model.txt")


@slow
def test_the_references_options_count_unless_the_user_gives_others():
    recorded("--seed", "7", env={"OMP_NUM_THREADS": "5"})
    report = verified(*CHECK, "train.py", status=0, env={"OMP_NUM_THREADS": "1"})
    assert report["environment"]["lock"] == {"seed": 7, "threads": 5}
    assert verified(*CHECK, "--seed", "8", "train.py", status=1)["divergence"]["kind"] == "seed"
    script("[tool.detsdk]\nseed = 9\n", "pyproject.toml")
    assert verified(*CHECK, "train.py", status=1)["divergence"]["kind"] == "seed"


@slow
def test_a_programs_own_seed_is_left_to_it_while_it_locks_itself():
    python(write(lock="detsdk.lock(7, receipt='old.receipt')"))
    assert verified(*CHECK, write(lock="detsdk.lock()"), status=1)["divergence"]["kind"] == "seed"
    assert "seed=7" in str(verified(*CHECK, write(), status=0)["notes"])


@slow
@pytest.mark.parametrize(
    "after", ["if step == 5: __import__('time').sleep(900)", "assert step < 5"]
)
def test_the_first_difference_counts_whatever_would_follow(after):
    recorded()
    report = detsdk.verify_program(write(CHANGED, after=after), reference="old.receipt")
    found = report.divergence
    assert (report.ok, found.step, found.part, found.kind) == (False, 5, "loss", "code")


RANKS = """
import os, subprocess, sys, time
import numpy as np
import detsdk

if "RANK" not in os.environ:
    world = sys.argv[1]
    given = [{**os.environ, "RANK": str(n), "WORLD_SIZE": world} for n in range(int(world))]
    ranks = [subprocess.Popen([sys.executable, *sys.argv], env=each) for each in given]
    sys.exit(max(each.wait() for each in ranks))
for step in range(1, 9):
    is_off = os.environ["RANK"] == sys.argv[2] and step == 5
    detsdk.step(weights=np.ones(2) * step + is_off)
    time.sleep(900 * is_off)
"""


@slow
def test_ranks_are_stopped_at_a_difference_also_if_there_are_fewer():
    verified(*CHECK, "--update", script(RANKS), 2, "none", status=0)
    for world, rank in (2, "1"), (1, "0"):
        found = verified(*CHECK, "script.py", world, rank, status=1)["divergence"]
        assert (found["step"], found["rank"]) == (5, rank)


@slow
def test_a_run_must_have_the_steps_of_a_finished_reference():
    recorded()
    assert codes(verified(*CHECK, write(steps=7), status=1)) == ["shorter"]
    assert "takes more steps" in verified(*CHECK, write(steps=10**9), status=1)["verdict"]
    assert codes(verified(*CHECK, write(steps=0), status=1)) == ["nothing-compared"]
    assert codes(verified(*CHECK, "--steps", 4, write(CHANGED), status=0)) == ["cut-short"]
    assert codes(verified(*CHECK, "--steps", 20, write(), status=0)) == []


@slow
def test_a_reference_that_was_cut_short_is_ok_only_for_its_steps():
    catches = "sys.excepthook = lambda *_: delattr(sys, 'last_value')"  # as if it had ended well
    verified(*CHECK, "--update", "--steps", 4, write(lock=catches), status=0)
    report = verified(*CHECK, write(CHANGED, steps=10**9), status=0)
    assert report["steps"]["last"] == 4
    assert "the reference stops there" in report["caveats"][0]["text"]
    assert codes(verified(*CHECK, write(steps=3), status=1)) == ["shorter"]


@slow
def test_update_accepts_a_change_only_from_a_run_that_has_succeeded():
    recorded()
    before = Path("old.receipt").read_bytes()
    verified(*CHECK, "--update", write(CHANGED, after="assert step < 7"), status=3)
    assert verified(*CHECK, "--update", write(steps=0), status=2)["code"] == "no-steps"
    assert Path("old.receipt").read_bytes() == before
    report = verified(*CHECK, "--update", write(CHANGED), status=0)
    assert report["divergence"]["step"] == 5
    assert report["verdict"].startswith("Stored 8 steps")
    verified(*CHECK, "train.py", status=0)


@slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_update_leaves_a_receipt_alone_that_a_job_is_writing():
    write(after="if sys.argv[1:]: print(flush=True); input()")
    command = [sys.executable, "-m", "detsdk", "run", "--receipt", "old.receipt", "train.py", "1"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(), **pipes) as job:
        job.stdout.readline()
        code = verified(*CHECK, "--update", "train.py", status=2)["code"]
        job.communicate(b"\n" * 8)
    assert code == "receipt-in-use"
    write(lock="open('old.receipt', 'a').write('\\n')")
    report = verified(*CHECK, "--update", "--allow-overwrite", "train.py", status=2)
    assert report["code"] == "receipt-in-use"


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        (CHECK, "no-reference"),
        (["--reference", "scale.txt"], "foreign-file"),
        (["--reference", "scale.txt", "--update"], "foreign-file"),
        (["--reference", ".", "--update"], "foreign-file"),
        (["--reference", "scale.txt/a", "--update"], "cannot-write"),
        (["--update"], "conflicting-options"),
        ([*CHECK, "--runs", "3"], "conflicting-options"),
        ([*CHECK, "--no-lock"], "conflicting-options"),
        ([*CHECK, "--trace", "a.trace"], "conflicting-options"),
    ],
)
def test_bad_usage_is_refused_before_anything_runs(flags, code):
    assert verified(*flags, write(lock="1 / 0"), status=2)["code"] == code
    assert Path("scale.txt").read_text() == "2"


@slow
def test_stale_bytecode_does_not_hide_a_change():
    recorded(env={"PYTHONDONTWRITEBYTECODE": ""})
    stamp = os.stat("schedule.py").st_mtime_ns
    write(CHANGED)
    os.utime("schedule.py", ns=(stamp, stamp))
    assert python("-c", "import schedule; print(schedule.rate(5))").stdout == "0.1\n"
    assert verified(*CHECK, "train.py", status=1)["divergence"]["step"] == 5


def git(*words):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *words]
    return subprocess.check_output(command, env=environment(), text=True)


@slow
@posix_only
@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_git_bisect_skips_the_commits_that_cannot_be_judged():
    def commit(message):
        git("add", "--all", "--", "*.py", "*.txt")
        git("commit", "--allow-empty", "-qm", message)

    git("init", "-q")
    recorded()
    commit("first")
    for message, change in [
        ("crashes", lambda: write(lock="1 / 0")),
        ("has no script", lambda: os.remove("train.py")),
        ("has no steps", lambda: write(steps=0)),
        ("mended", write),
        ("culprit", lambda: write(CHANGED)),
    ]:
        change()
        commit(message)
    git("bisect", "start", "HEAD", "HEAD~5")
    for back in 2, 3, 4:
        git("checkout", "-q", f"bisect/bad~{back}")
        verified(*CHECK, "train.py", status=125)
    git("bisect", "run", sys.executable, "-m", "detsdk", "verify", *CHECK, "train.py")
    assert git("log", "-1", "--format=%s", "bisect/bad") == "culprit\n"
    git("bisect", "reset")
    verified(*CHECK, write(lock="1 / 0"), status=3)
