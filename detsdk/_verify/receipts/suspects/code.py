"""Edited code. What was only moved, also to another file or under another name, is no change."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from detsdk._receipt.facts import GIT, NOTEBOOK, TOP_LEVEL
from detsdk._verify.receipts.suspects import (
    IDLE,
    Runs,
    Suspect,
    changed,
    shown,
    shown_if_any,
    without_moved,
)

_UPDATE = r"optim|\bopt\b|sched|\blr\b|rate|warm|decay|update|step|eps|beta|momentum"
_DATA = r"data|load|batch|sampl|augment|transform|getitem|collate|shuffle|noise|crop|flip|token"
#: By the part that differs first, what the names of the likeliest code hold.
_HINTS = {
    "data": _DATA,
    "random": rf"{_DATA}|drop|seed|rand|rng|init|forward",
    "loss": r"loss|forward|call|model|net|layer|init|criterion|drop|norm|eps",
    "gradients": r"grad|backward|clip|scal|loss|step",
    "weights": _UPDATE,
    "buffers": r"norm|\bbn|momentum|ema|buffer|init|model|net",
}
_ASIDE = re.compile(r"\b(eval\w*|test|valid\w*|plot|log|logger|save|print|report|show|repr)\b")
#: Stands between a file's name and that of one of its parts.
_IN = "\0"


def find(runs: Runs) -> Iterator[Suspect]:
    """See the package."""
    old, new = runs.both("code")
    commits = [_commit(each.pop(GIT, None)) for each in (old, new)]
    if commits[0] != commits[1]:
        reason = "the files that the program has loaded are compared one by one"
        yield Suspect(IDLE, "code", "the commit", commits[0], commits[1], reason)
    if not (old and new):
        return
    old = _under_new_names(old, new)
    digests = without_moved(*({k: v["digest"] for k, v in each.items()} for each in (old, new)))
    names = [name for name, *_ in changed(*digests)]
    # Past a limit a file has only one digest, and then the other run's parts are of no use.
    values = {name: [each[name] for each in (old, new) if name in each] for name in names}
    whole = {name for name in names if not all("parts" in each for each in values[name])}
    first, second = without_moved(*(_parts(each, names, whole) for each in (old, new)))
    for name, before, after in changed(first, second):
        file, _, part = name.partition(_IN)
        if len({"is_of_text" in each for each in values[file]}) == 1:
            yield _suspect(runs, file, part, (before, after), commits)


def _under_new_names(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """A file that is gone goes with a new one that defines most of the same names."""
    found, added = (
        dict(old),
        {name: {*new[name].get("parts", ())} for name in sorted(new.keys() - old.keys())},
    )
    for name in sorted(old.keys() - new.keys()):
        parts = {*old[name].get("parts", ())}
        shares = {each: len(parts & own) / max(len(parts | own), 1) for each, own in added.items()}
        likest = max(shares, key=shares.__getitem__, default="")
        if shares.get(likest, 0) >= 0.5:
            found[likest] = found.pop(name)
            del added[likest]
    return found


def _parts(files: Mapping[str, Any], names: list[str], whole: set[str]) -> dict[str, Any]:
    found = {}
    for name in (each for each in names if each in files):
        parts = {"": files[name]["digest"]} if name in whole else files[name]["parts"]
        found.update({f"{name}{_IN}{part}": digest for part, digest in parts.items()})
    return found


def _commit(value: Mapping[str, Any] | None) -> str | None:
    if value is None:
        return None
    return shown(value["commit"][:10]) + (" with uncommitted changes" if value["dirty"] else "")


def _described(file: str, part: str) -> str:
    where = "the notebook" if file == NOTEBOOK else file
    if part.endswith("<imports>"):
        return f"what {where} imports"
    if part.endswith(" ="):
        return f"the assignment to {part[:-2]} in {where}"
    return {"": where, TOP_LEVEL: f"the top level of {where}"}.get(part, f"{part} in {where}")


def _suspect(
    runs: Runs, file: str, part: str, digests: tuple[Any, Any], commits: list[str | None]
) -> Suspect:
    what, words = shown(_described(file, part)), part.lower().replace("_", " ")
    verb = "added" if digests[0] is None else "removed" if digests[1] is None else "edited"
    score, reason = 72, "it is the program's own code"
    if part.endswith("<imports>"):
        score = 34
    elif _ASIDE.search(words) and runs.part != "value":
        score, reason = 44, "by its name, it does not train"
    elif re.search(_HINTS.get(runs.part, "(?!)"), words):
        score, reason = 76, f"by its name, it has to do with the {runs.part}"
    elif part == TOP_LEVEL:
        score = 70
    if verb != "edited":  # what uses it has been edited too, as a rule
        score -= 20
    old, new = commits
    between = f", between commit {old} and {new}" if old and new and old != new else ""
    if old and new and new.startswith(old.partition(" ")[0]):
        between = f", in changes to commit {old.partition(' ')[0]} that are not committed"
    fix = f"look at the change to {what}, and undo it or accept the new numbers"
    before, after = map(shown_if_any, digests)
    return Suspect(score, "code", what, before, after, reason, fix, f"{what} was {verb}{between}")
