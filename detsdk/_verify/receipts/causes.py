"""What has changed between two runs that could explain their first difference."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from detsdk._environment import formats
from detsdk._environment.diff import EnvironmentChange
from detsdk._receipt.facts import UNKNOWN
from detsdk._receipt.reader import DAMAGE, Receipt
from detsdk._verify.receipts.suspects import (
    LIKELY,
    POSSIBLE,
    Run,
    Runs,
    Suspect,
    Symptom,
    arguments,
    code,
    environment,
    files,
    job,
    shown,
)

__all__ = ["Causes", "Symptom", "causes_of", "environment_of"]

_FINDERS: Mapping[str, Callable[[Runs], Iterable[Suspect]]] = {
    "environments": environment.find,
    "arguments": arguments.find,
    "files": files.find,
    "code": code.find,
    "ranks": job.find_ranks,
    "workers": job.find_workers,
    "hyperparameters": job.find_settings,
    "streams": job.find_renames,
    "resumes": job.find_resumes,
}
#: What is known where the facts are not, by the part that differs first.
_BY_PART = {
    "data": ("the model was given another batch", "check the data's order and its preparation"),
    "random": ("a generator was drawn from otherwise", "look for a draw that was added or moved"),
    "loss": ("the same batch gave another loss", "check the forward pass and the loss"),
    "gradients": ("the same loss gave other gradients", "check the backward pass and clipping"),
    "weights": ("the update gave other weights", "check the optimizer and its schedule"),
    "buffers": ("only the buffers differ", "check the layers that keep statistics"),
    "value": ("a recorded value differs", "check the code that computes it"),
}
#: The kinds of change by which a hyperparameter gets another value.
_ORIGINS = ("argument", "file", "code")
_NOT_COVERED = (
    "Receipts end with the last step, and lack a model that is not trained, such as a moving "
    "average. To compare such a result too, pass it to detsdk.record()."
)
_MOST_CHANGES, _MOST_IDLE_CHANGES = 30, 10


@dataclass(frozen=True)
class Causes:
    """The likeliest cause, and all that has changed."""

    #: For `Divergence.kind`, `.cause` and `.cure`. Empty without a symptom.
    kind: str = ""
    text: str = ""
    fix: str = ""
    #: The likeliest cause first.
    changes: tuple[EnvironmentChange, ...] = ()
    notes: tuple[str, ...] = ()
    #: Whether a likely cause changes what is computed, so that even a narrow gap is no rounding.
    changes_formula: bool = False


def causes_of(first: Receipt, second: Receipt, symptom: Symptom | None) -> Causes:
    """What explains a symptom. Without one, only what has changed."""
    runs = Runs(first, second, symptom)
    suspects: list[Suspect] = []
    notes = list(_gaps(runs))
    for subject, find in _FINDERS.items():
        try:
            suspects += find(runs)
        except DAMAGE:
            notes.append(f"The runs' {subject} were not compared, since a fact cannot be read.")
    suspects.sort(key=lambda each: -each.score)
    is_complete = not notes and all(each.values("environment") for each in (runs.old, runs.new))
    most = _MOST_CHANGES if symptom else _MOST_IDLE_CHANGES
    if suspects[most:]:
        notes.append(f"{len(suspects) - most:,} further changes are not listed.")
    if not symptom and any(each.kind in _ORIGINS and each.score for each in suspects):
        notes.append(_NOT_COVERED)
    changes = tuple(_listed(each, symptom) for each in suspects[:most])
    cause = _cause(suspects, symptom, is_complete=is_complete) if symptom else ("", "", "")
    is_formula = any(each.changes_formula and each.score >= LIKELY for each in suspects)
    return Causes(*cause, changes, tuple(notes), is_formula)


def environment_of(receipt: Receipt) -> Mapping[str, Any]:
    """A report's `environment`, in the layout of `formats.for_verify`. Empty if it is not known."""
    sections = {name: each[0] for name, each in Run(receipt, None).values("environment").items()}
    try:
        found = formats.for_verify(environment.environment_in(sections))
        lock = found["lock"] and {name: found["lock"][name] for name in ("seed", "threads")}
        texts = [*found["python"].values(), *found["system"].values()]
        texts += [text or "" for each in found["libraries"] for text in each.values()]
        is_whole = all(type(each) is str for each in texts)
        is_whole &= all(type(each) in (int, type(None)) for each in (lock or {}).values())
    except DAMAGE:
        return {}
    return {**found, "lock": lock or None} if is_whole else {}


def _gaps(runs: Runs) -> Iterator[str]:
    for run, which in (runs.old, "first"), (runs.new, "second"):
        for kind, (why, *_) in run.values(UNKNOWN).items():
            yield f"The {which} receipt lacks facts of the kind {shown(kind)} ({shown(why)})."


def _listed(suspect: Suspect, symptom: Symptom | None) -> EnvironmentChange:
    score = suspect.score if symptom else 0
    likelihood = "high" if score >= LIKELY else "medium" if score >= POSSIBLE else "low"
    reason = suspect.reason if symptom else "no effect on what was compared"
    return EnvironmentChange(suspect.what, suspect.old, suspect.new, likelihood, reason)


def _clause(suspect: Suspect) -> str:
    old, new = (each or "absent" for each in (suspect.old, suspect.new))
    return suspect.clause or f"{suspect.what} was {old} and is now {new}"


def _cause(
    suspects: Sequence[Suspect], symptom: Symptom, *, is_complete: bool
) -> tuple[str, str, str]:
    """The kind, the text and the fix. That a change came before a difference proves nothing."""
    possible = [each for each in suspects if each.score >= POSSIBLE]
    if not possible:
        if not is_complete:
            return symptom.part, *_BY_PART.get(symptom.part, _BY_PART["value"])
        text = "nothing that the receipts hold has changed"
        text += " that is likely to matter" if suspects else ""
        text += ", so the program probably does not repeat"
        fix = (
            "run `detsdk verify` on the program, which finds the line that varies; if that passes, "
            "look for an input that a receipt cannot see, such as a file read before lock()"
        )
        return "not-repeatable", text, fix
    best, *others = possible
    text = f"{'probably' if best.score >= LIKELY else 'possibly'} that {_clause(best)}"
    origin = next((each for each in others if each.kind in _ORIGINS), None)
    if best.kind == "setting" and origin:
        text += f", which may be because {_clause(origin)}"
    elif rivals := [each.what for each in others if each.score >= best.score - 6]:
        more = f" and {len(rivals) - 2:,} more" if rivals[2:] else ""
        text += f"; about as likely: {', '.join(rivals[:2])}{more}"
    return best.kind, text, best.fix
