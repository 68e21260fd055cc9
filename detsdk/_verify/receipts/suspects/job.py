"""Another way to run the job: its ranks, workers, hyperparameters, streams, or a resume."""

from __future__ import annotations

from collections.abc import Iterator

from detsdk._random.renames import likely_renames
from detsdk._receipt.facts import RESUME
from detsdk._verify.receipts.suspects import IDLE, Run, Runs, Suspect, changed, shown, shown_if_any

_RATES = ("learning_rate", "lr")


def find_ranks(runs: Runs) -> Iterator[Suspect]:
    """Another world size. Where no launcher has told it, the ranks that have steps are counted."""
    old, new = (each.get("ranks", 1) for each in runs.both("environment"))
    if old == new == 1:
        old, new = (len({key.rank for key in e.receipt.series}) for e in (runs.old, runs.new))
    if old != new and old and new:
        reason = "it decides each rank's samples, and the order in which gradients are summed"
        fix = f"run with a world size of {shown(old)}"
        yield Suspect(92, "world-size", "the world size", shown(old), shown(new), reason, fix)


def find_workers(runs: Runs) -> Iterator[Suspect]:
    """Another number of workers."""
    locks = [each.get("lock") or {} for each in runs.both("environment")]
    is_invariant = all(each.get("worker_invariant") for each in locks)
    for name, old, new in changed(*runs.both("workers")):
        score = runs.by_part(34, data=87, random=87, value=87, loss=55)
        reason = "random numbers in a worker depend on which samples or tasks that worker gets"
        if is_invariant:
            score, reason = IDLE, "worker_invariant is on, so the draws do not depend on it"
        elif old is None or new is None:
            score -= 20
        fix = "pass lock(worker_invariant=True) in both runs, or use the same number of workers"
        what = f"the worker count {shown(name)}"
        yield Suspect(score, "workers", what, shown_if_any(old), shown_if_any(new), reason, fix)


def find_settings(runs: Runs) -> Iterator[Suspect]:
    """Another hyperparameter. The optimizer's act last, so they explain only the weights."""
    old, new = runs.both("setting")
    rates = [each.get("learning_rate") for each in runs.symptom.numbers] if runs.symptom else []
    if rates and None not in rates and repr(rates[0]) != repr(rates[1]):
        old, new = ({k: v for k, v in e.items() if not k.endswith(_RATES)} for e in (old, new))
        old["the learning rate"], new["the learning rate"] = rates
    for name, before, after in changed(old, new):
        score = runs.by_part(20, weights=96, buffers=50, gradients=45, value=70)
        score = score if None not in (before, after) else score * 3 // 4
        is_rate = name == "the learning rate"
        fix = "check the learning rate and its schedule" if is_rate else f"set {shown(name)} back"
        what = name if is_rate else f"the hyperparameter {shown(name)}"
        values = shown_if_any(before), shown_if_any(after)
        yield Suspect(score, "setting", what, *values, "it goes into the update", fix)


def find_renames(runs: Runs) -> Iterator[Suspect]:
    """A function whose name has gone into a stream of random numbers, and has changed."""
    streams = ([e.value for e in run.facts if e.kind == "stream"] for run in (runs.old, runs.new))
    if found := likely_renames(*streams):
        old, new = (", ".join(map(str, e)) for e in (found.callers.values(), found.callers))
        score = runs.by_part(95, gradients=80, weights=80, buffers=80)
        reason = "random numbers without a seed follow the name of the code that asks"
        what = "the name of the code that draws"
        fix, clause = shown(found.fix, 10_000), shown(found.cause, 600)
        yield Suspect(score, "renamed", what, shown(old), shown(new), reason, fix, clause)


def find_resumes(runs: Runs) -> Iterator[Suspect]:
    """A resume, which is the likelier the shorter before the difference it was."""
    old, new = resumes_of(runs.old), resumes_of(runs.new)
    if runs.symptom is None:
        steps = old ^ new
    else:  # an inexact resume can differ from itself
        steps = {each for each in old ^ new if each <= runs.symptom.step}
        steps |= (old & new) & {runs.symptom.step}
    if not steps:
        return
    step = max(steps)
    is_recent = runs.symptom is not None and step == runs.symptom.step
    score = 97 if is_recent else runs.by_part(32, data=64, random=64)
    score = 58 if step in old & new else score
    who = "both runs were" if step in old & new else "the first run was"
    who = who if step in old else "the second run was"
    when = f"after step {step - 1:,}"
    yield Suspect(
        score,
        "resume",
        "a resume",
        when if step in old else None,
        when if step in new else None,
        reason="whatever the checkpoint lacks begins anew",
        fix="save detsdk.snapshot() with each checkpoint and pass it to detsdk.restore(), and "
        "restore the optimizer, the schedule and the place in the data too",
        clause=f"{who} resumed {when}",
    )


def resumes_of(run: Run) -> set[int]:
    """The steps with which a resumed job has begun."""
    steps = {each.step for each in run.receipt.facts if each.kind == RESUME}
    for key, series in run.receipt.series.items():
        if key.name is None and key.scope is None:
            steps.update(series.forks, series.steps[:1])
    return {each for each in steps if each > 1}
