"""From the step in which two receipts diverge to the line, by tracing that step alone."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import PROGRAMS, cli, environment, needs, posix_only, script, slow, verified

import detsdk

TRAIN = """
import os, sys
import numpy as np
import detsdk
from settings import DECAY

def batches(data):
    while True:
        yield data[np.random.randint(len(data), size=4)]

def main():
    data = np.loadtxt("data.txt").reshape(-1, 2)
    rate, boost, weights, done = float(sys.argv[1]), 1.0, np.zeros(2), 0
    warmup = 40
    title = "run"
    if os.path.exists("state.json"):
        weights, done = np.load("weights.npy"), 20
        detsdk.restore("state.json")
    for step, batch in zip(range(done + 1, 10**9), batches(data)):
        late = step > warmup
        gradient = weights - batch.mean(0) * (data[0, 0] if late else 1) + late * DECAY * weights
        weights = weights - (rate if late else 0.1) * gradient
        detsdk.step(weights=weights)
        if step == 20 and "--save" in sys.argv:
            np.save("weights.npy", weights)
            detsdk.snapshot("state.json")
        if step == 50:
            return

main()
"""
CLASSIFIER = (PROGRAMS / "jobs/classifier_job.py").read_text()
HARMLESS = "Dropout(0.2)", "Dropout(p=0.2)"
WORKERS = "sampler=sampler)", "sampler=sampler, num_workers=1)"


def edited(source, *replacements):
    for old, new in zip(replacements[::2], replacements[1::2]):
        assert old in source
        source = source.replace(old, new)
    return script(source, "train.py")


def write(*replacements, decay="0.25", data="1 2 3 4 5 6"):
    script(f"DECAY = {decay}\n", "settings.py")
    script(data, "data.txt")
    return edited(TRAIN, *replacements)


def traced(name, step, *words):
    verified("--trace", name, "--step", step, "--threads", 1, *words, status=0)
    return name


def blamed(found):
    return found.file and Path(found.file).read_text().splitlines()[found.line - 1].strip()


@slow
def test_the_edit_is_named_whether_it_runs_in_the_step_or_before():
    traced("old.trace", 41, write(), 0.5)
    with zipfile.ZipFile("old.trace") as archive:
        (name,) = json.loads(archive.read("manifest.json"))["traces"]
        events = list(map(json.loads, archive.read(name).splitlines()))
    assert {each[10]["number"] for each in events if each[7] == "step"} == {41}
    assert len(events) < 20

    def divergence(script, rate=0.5):
        return detsdk.compare("old.trace", traced("new.trace", 41, script, rate)).divergence

    title = '"run"', '"trial"'
    found = divergence(write("late * DECAY", "late * 2 * DECAY", *title))
    assert (found.step, found.kind, "2 * DECAY" in blamed(found)) == (41, "code", True)
    found = divergence(write(*title, decay="0.75"))
    assert blamed(found) == "DECAY = 0.75"
    assert "`DECAY` already differed as step 41 began (0.25 is now 0.75)" in found.cause
    assert blamed(divergence(write("warmup = 40", "warmup = 45", *title))) == "warmup = 45"
    found = divergence(write(*title), rate=0.7)
    assert (found.kind, found.line, "`rate` already" in found.cause) == ("argument", None, True)
    found = divergence(write(*title, data="7 2 3 4 5 6"))
    assert (found.kind, found.line, "data.txt" in found.cause) == ("file", None, True)
    report = detsdk.compare("old.trace", traced("new.trace", 41, write(*title), 0.5))
    assert (report.ok, report.caveats[0].text) == (True, "Only step 41 was compared.")
    with pytest.raises(detsdk.DetsdkError, match="the same --step"):
        detsdk.compare("old.trace", traced("new.trace", 1, write(), 0.5))


@slow
def test_steps_are_counted_as_in_the_receipt_of_a_resumed_job():
    cli("run", "--receipt", "old.receipt", write(), 0.5, "--save")
    for step in 21, 41:
        traced("old.trace", step, write(), 0.5)
        traced("new.trace", step, write("- batch.mean(0)", "- batch.max(0)"), 0.5)
        found = detsdk.compare("old.trace", "new.trace").divergence
        assert (found.step, "batch.max(0)" in blamed(found)) == (step, True)
    for step in 20, 51:
        report = verified("--trace", "none.trace", "--step", step, "train.py", 0.5, status=2)
        assert (report["code"], os.path.exists("none.trace")) == ("step-not-taken", False)


@slow
@posix_only
@pytest.mark.parametrize("command", ["compare", "verify"])
def test_the_commands_in_a_report_lead_to_the_line(command):
    words = "-m", "train", "0.5", "it's; $(a b)"
    write()
    cli("run", "--seed", 3, "--worker-invariant", "--receipt", "old.receipt", *words)
    write(decay="0.125")
    if command == "compare":
        cli("run", "--seed", 3, "--worker-invariant", "--receipt", "new.receipt", *words)
        report = detsdk.compare("old.receipt", "new.receipt")
    else:
        report = detsdk.verify_program(words, reference="old.receipt")
    old, new, compare = str(report).splitlines()[-3:]
    assert "--seed 3 --trace old.trace --step 41 -m train" in old
    variables = environment(PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    for decay, line in ("0.25", old), ("0.125", new), ("0.125", compare):
        write(decay=decay)
        result = subprocess.run(line, shell=True, env=variables, capture_output=True, text=True)
    assert "settings.py:1" in result.stdout, result


@pytest.mark.parametrize("flags", [(), ("--steps", 3), ("--runs", 3), ("--no-lock",)])
def test_a_step_needs_a_trace_and_one_locked_run(flags):
    trace = ("--trace", "a.trace") * bool(flags)
    report = verified("--step", 3, *trace, *flags, write(), status=2)
    assert report["code"] == "conflicting-options"


@needs("torch")
@slow
@pytest.mark.parametrize(
    ("step", "base", "edits"),
    [
        (5, (), [("optimizer, 6,", "optimizer, 4,")]),
        *(
            pytest.param(*each, marks=pytest.mark.extended)
            for each in [
                (
                    *(5, ()),
                    [
                        ("+ 0.1 *", "+ (0.2 if self.epoch else 0.1) *"),
                        ("model(images), labels)", "model(images), labels) * (1 + epoch)"),
                        ("# the end of an epoch", "net.norm.running_var.fill_(1)"),
                        ("momentum=0.1", "momentum=0.9"),
                    ],
                ),
                (1, (), [("eps=1e-8", "eps=1e-4"), ("momentum=0.1", "momentum=0.9")]),
                (6, WORKERS, [("+ 0.1 *", "+ (0.2 if index < 0 else 0.3) *")]),
            ]
        ),
    ],
)
def test_the_edited_line_of_a_torch_job_is_named(step, base, edits):
    traced("old.trace", step, edited(CLASSIFIER, *base))
    for old, new in edits:
        others = () if base else HARMLESS
        traced("new.trace", step, edited(CLASSIFIER, *base, *others, old, new))
        report = detsdk.compare("old.trace", "new.trace")
        assert new in (blamed(report.divergence) or ""), str(report)
