"""Another way to run the job: its ranks, workers, hyperparameters, streams, or a resume."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

from detsdk._random.renames import likely_renames
from detsdk._receipt.facts import RESUME
from detsdk._verify.receipts.suspects import IDLE, Run, Runs, Suspect, changed, shown, shown_if_any

FOR_WORKERS = "pass lock(worker_invariant=True) in both runs, or use the same number of workers"
_RATE, _RANKS = "the learning rate", "world size"
_IS_RATE = re.compile(r"(.*[. ])?(learning_rate|lr)")
#: The settings that are not a layer's, beyond those that begin with the optimizer's name.
_OF_UPDATE = re.compile(
    r"the learning rate|optim.*|(SGD|\w*Ada[a-z]*W?|RMS[pP]rop|Lion|Lamb)\..*"
    r"|(.*\.)?(lr|learning_rate|weight_decay)|beta.*|eps(ilon)?|momentum"
)
_OF_GRADIENTS = re.compile(r"backward.*|loss scaling|.*clip.*")


def find_ranks(runs: Runs) -> Iterator[Suspect]:
    """Another world size. Where no launcher has told it, the ranks that have steps are counted."""
    tables = zip(runs.both("environment"), runs.both("setting"))
    old, new = (settings.get(_RANKS, own.get("ranks", 1)) for own, settings in tables)
    if old == new == 1:
        old, new = (len({key.rank for key in e.receipt.series}) for e in (runs.old, runs.new))
    if old != new and old and new:
        reason = "it decides each rank's samples, and the order in which gradients are summed"
        fix = f"run with a world size of {shown(old)}"
        yield Suspect(92, "world-size", "the world size", shown(old), shown(new), reason, fix)


def is_invariant(runs: Runs) -> bool:
    """Whether both runs had the option `worker_invariant`."""
    return all((e.get("lock") or {}).get("worker_invariant") for e in runs.both("environment"))


def find_workers(runs: Runs) -> Iterator[Suspect]:
    """Another number of workers."""
    for name, old, new in changed(*runs.both("workers")):
        score = runs.by_part(34, data=87, random=87, value=87, loss=55)
        reason = "random numbers in a worker depend on which samples or tasks that worker gets"
        if is_invariant(runs):
            score, reason = IDLE, "worker_invariant is on, so the draws do not depend on it"
        elif old is None or new is None:
            score -= 20
        what = f"the worker count {shown(name)}"
        yield Suspect(
            score, "workers", what, shown_if_any(old), shown_if_any(new), reason, FOR_WORKERS
        )


def find_settings(runs: Runs) -> Iterator[Suspect]:
    """Another hyperparameter of a layer or of the optimizer."""
    old, new = runs.both("setting")
    owners = tuple(f"{each.get('optimizer')}." for each in (old, new))
    rates = [each.get("learning_rate") for each in runs.symptom.numbers] if runs.symptom else []
    if rates and None not in rates and repr(rates[0]) != repr(rates[1]):
        old, new = ({k: v for k, v in e.items() if not _IS_RATE.fullmatch(k)} for e in (old, new))
        old[_RATE], new[_RATE] = rates
    for name, before, after in changed(old, new):
        if name == _RANKS:
            continue
        if name.startswith(owners) or _OF_UPDATE.fullmatch(name):
            score = runs.by_part(20, weights=96, gradients=40, buffers=40, value=70)
            reason = "it goes into the update, which is the last thing in a step"
        elif _OF_GRADIENTS.fullmatch(name):
            score, reason = 90, "it decides what goes into a step's gradients"
        else:
            score = runs.by_part(90, data=25, buffers=94, weights=80)
            reason = "it goes into the model"
        if name not in old or name not in new:  # a new release or a refactor can bring a name
            score //= 2
        what = name if name == _RATE else f"the hyperparameter {shown(name)}"
        values = (shown(each[name]) if name in each else None for each in (old, new))
        before, after = values
        fix = f"set {shown(name)} back to {before}" if before else f"go back to no {shown(name)}"
        fix = "check the learning rate and its schedule" if name == _RATE else fix
        is_formula = _has_fraction(old.get(name)) or _has_fraction(new.get(name))
        if name == _RATE:  # another way to compute a schedule can round otherwise
            is_formula = not math.isclose(old[name], new[name], rel_tol=1e-6)
        yield Suspect(score, "setting", what, before, after, reason, fix, "", is_formula)


def _has_fraction(value: object) -> bool:
    """Whether it is like an epsilon, and not a switch or a count, which can choose a kernel."""
    return any(map(_has_fraction, value)) if isinstance(value, list) else isinstance(value, float)


def find_renames(runs: Runs) -> Iterator[Suspect]:
    """A function whose name has gone into a stream of random numbers, and has changed."""
    streams = ([e.value for e in run.facts if e.kind == "stream"] for run in (runs.old, runs.new))
    if found := likely_renames(*streams):
        old, new = (", ".join(map(str, e)) for e in (found.callers.values(), found.callers))
        files = [name.removesuffix(".py").split("/") for name in runs.new.values("code")]
        own = {"__main__", *(word for words in files for word in words)}
        # Most of what a library draws for itself, as for names, goes into no result.
        is_own = any(each.module.rpartition(".")[2] in own for each in found.callers)
        score = runs.by_part(95, gradients=80, weights=80, buffers=80) if is_own else 45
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
