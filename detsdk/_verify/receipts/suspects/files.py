"""Other data or configuration files. One that was only moved or renamed is no change."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping
from typing import Any

from detsdk._receipt.facts import ALL_FILES, LAUNCH
from detsdk._verify.receipts.suspects import Runs, Suspect, changed, job, shown, without_moved

_MOST_INSIDE = 5
_OF_SETTINGS = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".conf", ".gin")


def find(runs: Runs) -> Iterator[Suspect]:
    """See the package."""
    if not all(runs.both("environment")):  # a receipt without facts has not read other files
        return
    all_old, all_new = runs.both("file")
    digests = without_moved(*({k: v["digest"] for k, v in e.items()} for e in (all_old, all_new)))
    old, new = ({k: e[k] for k in kept} for e, kept in zip((all_old, all_new), digests))
    gone, come = _only_in(old, all_new, all_old), _only_in(new, all_old, all_new)
    # What a job reads as it is resumed is its own checkpoint, as a rule.
    checkpoints = {
        fact.name
        for run in (runs.old, runs.new)
        for steps in [job.resumes_of(run)]
        for fact in run.facts
        if fact.kind == "file" and fact.step in steps
    }
    gone, come = _seen_by_both(runs, gone, come)
    edited = [name for name, *both in changed(*digests) if None not in both]
    for name in edited:
        inside = _edited_inside(name, old[name], new[name])
        for path, values in (inside or {name: (_brief(old[name]), _brief(new[name]))}).items():
            if path == name or path not in edited:
                what = f"the {_noun(path)} {shown(path)}"
                fix = f"restore {shown(path)} as the first run read it"
                clause = f"{what} {'have' if ALL_FILES in path else 'has'} other contents"
                yield _suspect(_score(runs, name), what, *values, fix, clause)
    for name in [each for each in gone if each not in checkpoints]:
        alike = (e for e in come if _suffix(e) == _suffix(name) and e not in checkpoints)
        if other := next(alike, None):
            gone.remove(name)
            come.remove(other)
            first, second = shown(name), shown(other)
            clause = f"{second} was read in place of {first}, and has other contents"
            fix = f"give the program {first}, as in the first run"
            yield _suspect(
                _score(runs, name) - 4, f"the {_noun(name)} read", first, second, fix, clause
            )
    for names, which in (gone, "first"), (come, "second"):
        for name in names:
            what = f"the {_noun(name)} {shown(name)}"
            read = (
                _brief(old[name]) if name in old else None,
                _brief(new[name]) if name in new else None,
            )
            fix = f"find out why only the {which} run reads it"
            clause = f"only the {which} run has read {what}"
            yield _suspect(10 if name in checkpoints else 38, what, *read, fix, clause)


def _seen_by_both(runs: Runs, *names: list[str]) -> Iterator[list[str]]:
    """A receipt that lock() has begun lacks the files that were read before that."""
    starts = [each.get("from the start") for each in runs.both(LAUNCH)]
    for own, run, (ours, theirs) in zip(names, (runs.old, runs.new), (starts, starts[::-1])):
        yield [e for e in own if not (ours and theirs is False) or run.since("file", e) > 1]


def _edited_inside(
    name: str, old: Mapping[str, Any], new: Mapping[str, Any]
) -> dict[str, tuple[str, str]]:
    """The few files of a small folder that have changed, if it has the same ones as before."""
    first, second, folder = old.get("each", {}), new.get("each", {}), name.partition(ALL_FILES)[0]
    found = list(changed(first, second))
    if first.keys() != second.keys() or len(found) > _MOST_INSIDE:
        return {}
    return {
        posixpath.normpath(f"{folder}/{path}"): (shown(f"digest {a}"), shown(f"digest {b}"))
        for path, a, b in found
    }


def _suspect(
    score: int, what: str, old: str | None, new: str | None, fix: str, clause: str
) -> Suspect:
    return Suspect(score, "file", what, old, new, "the program reads it", fix, clause)


def _score(runs: Runs, name: str) -> int:
    """A file that was read in that very step is likelier than one that has done no harm so far."""
    is_new = runs.symptom and runs.new.since("file", name) == runs.symptom.step > 1
    if name.endswith(_OF_SETTINGS):
        return runs.by_part(77, data=84) + 4 * bool(is_new)
    return runs.by_part(60, data=89, loss=82, value=89) + 4 * bool(is_new)


def _only_in(
    own: Mapping[str, Any], other: Mapping[str, Any], whole: Mapping[str, Any]
) -> list[str]:
    """The names that the other run lacks. Which of a folder's files get named is by chance."""
    folders = [name for name in (*whole, *other) if ALL_FILES in name]
    return [
        name
        for name in own
        if name not in other
        and not any(_covers(each, name) for each in folders if ALL_FILES not in name)
        and not any(_covers(name, each) or _covers(each, name) for each in other)
    ]


def _covers(folder: str, name: str) -> bool:
    path, mark, suffix = folder.partition(ALL_FILES)
    is_inside = path == "." or name.startswith(f"{path}/")
    return bool(mark) and is_inside and name.endswith(suffix)


def _suffix(name: str) -> tuple[bool, str]:
    return ALL_FILES in name, posixpath.splitext(name)[1]


def _noun(name: str) -> str:
    return "files" if ALL_FILES in name else "file"


def _brief(value: Mapping[str, Any]) -> str:
    size = f"{value['files']} files" if "files" in value else f"{value['size']} bytes"
    return shown(f"{size}, digest {value['digest'][:8]}")
