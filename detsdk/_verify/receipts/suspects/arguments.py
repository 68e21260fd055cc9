"""Another argument, or another value of a variable that the program reads."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Sequence

from detsdk._receipt.facts import ALL_FILES
from detsdk._receipt.facts.secrecy import HIDDEN
from detsdk._verify.receipts.suspects import IDLE, Runs, Suspect, changed, job, shown, shown_if_any

_FLAG = re.compile(r"--?[A-Za-z][\w.-]*")
_PAIR = re.compile(r"([-+$]*[A-Za-z][\w./-]*)=(.*)", re.DOTALL)
_PATH = re.compile(r".*[/\\].*|.*\.[A-Za-z][A-Za-z\d]{0,10}")
#: By their words: the names that say where results go, how a run is called, or how much it says.
_OF_OUTPUT = re.compile(
    r"(.* )?(out(put)?s?|save|log(s|ging)?|results?|export|run|work|exp(eriment)?|ckpt"
    r"|checkpoints?) ?(dir|path|file|folder|to|root|name|id|every|interval|freq|steps|level)"
    r"|o|out(put)?|save|log|name|tags?|notes?|project|v|verbose|quiet|receipt|(.* )?port"
    r"|(.* )?(wandb|tensorboard|progress|tqdm|print|rank)( .*)?"
)
_OF_LENGTH = re.compile(
    r"((num|n|max|total|train) )*(epochs?|steps?|iter(ation)?s?)|stop.*|resume.*"
)
_OF_FORMULA = re.compile(
    r"(.* )?(eps(ilon)?|lr|learning rate|wd|decay|momentum|betas?|dropout|smoothing|temperature)"
)
_OF_WORKERS = re.compile(r"j|.*(workers?|jobs|procs?|processes)")


def find(runs: Runs) -> Iterator[Suspect]:
    """See the package."""
    old, new = runs.both("arguments")
    commands = [each.pop("command", None) for each in (old, new)]
    if None not in commands:
        for name, before, after in changed(*map(_by_name, commands)):
            yield _suspect(runs, f"the argument {name}", name, before, after)
    for name, before, after in changed(old, new):
        if name in old and name in new:  # or else the code has changed
            yield _suspect(runs, f"the variable {name.lstrip('$')}", name, before, after)


def _by_name(command: Sequence[object]) -> dict[str, str]:
    """The value of each flag, so that order is no change. Any other is named by its place."""
    found: dict[str, list[str]] = {}
    flag, place = None, 0
    for word in map(str, command[1:]):
        if pair := _PAIR.fullmatch(word):
            flag = None
            found.setdefault(pair[1], []).append(pair[2])
        elif _FLAG.fullmatch(word):
            found.setdefault(flag := word, [])
        else:
            found.setdefault(flag or f"number {(place := place + 1)}", []).append(word)
    return {name: " ".join(values) if values else "given" for name, values in found.items()}


def _suspect(runs: Runs, what: str, name: str, old: object, new: object) -> Suspect:
    before, after = shown_if_any(old), shown_if_any(new)
    words = " ".join(re.findall(r"[a-z]+", name.lower()))
    values = [str(each) for each in (old, new) if each is not None]
    counts = [(str(a), str(b)) for _, a, b in changed(*runs.both("workers"))]
    # One without a name may as well say where to write.
    score, reason = 69 if words == "number" else 78, "the program reads it"
    if _OF_OUTPUT.fullmatch(words):
        score, reason = IDLE, "by its name, it only says what to write, or where"
    elif values == [HIDDEN] * len(values):
        score, reason = 20, "it seems to be a secret"
    elif "seed" in words.split():
        score, reason = 98, "random numbers follow it"
    elif _OF_LENGTH.fullmatch(words):
        score = runs.by_part(28, weights=55)
        reason = "it says where to begin or end, which matters only if a schedule follows it"
    elif _OF_WORKERS.fullmatch(words) or (words == "number" and (before, after) in counts):
        score, reason = runs.by_part(34, data=66, random=66), "it seems to set a worker count"
        if counts or job.is_invariant(runs):
            score = IDLE
        return Suspect(score, "workers", shown(what), before, after, reason, job.FOR_WORKERS)
    elif "threads" in words.split():
        score = 36
    elif all(map(_PATH.fullmatch, values)) or _names_input(runs, values):
        score, reason = 25, "it is a path, and no file was seen to be read from it"
        if _names_input(runs, values):
            score, reason = IDLE, "it names files, which are compared by their contents"
    fix = f"run with {shown(what)} as it was, {before}"
    fix = f"run without {shown(what)}" if before is None else fix
    is_formula = bool(_OF_FORMULA.fullmatch(words))
    return Suspect(score, "argument", shown(what), before, after, reason, fix, "", is_formula)


def _names_input(runs: Runs, paths: Sequence[str]) -> bool:
    """Whether each path is that of a file that was read, or of its folder."""
    names = [name.partition(ALL_FILES)[0] for each in runs.both("file") for name in each]
    # An absolute path is given from the working directory in the file's fact.
    ends = (posixpath.basename(posixpath.normpath(each)) for each in paths)
    return all(any(end in name.split("/") for name in names) for end in ends)
