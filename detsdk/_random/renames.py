"""Streams whose callers have been renamed: their old names, and finding those from two runs."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from detsdk._config.settings import renames_of
from detsdk._random.scopes import TOP_LEVEL, Caller, Stream

#: The old name of a helper that has been extracted: its streams are those of whoever calls it.
CALLER = Caller("", "<caller>")


@functools.lru_cache(maxsize=1024)
def former(caller: Caller, renamed: str) -> Caller:
    """Return what a caller used to be called, by the option `renamed`."""
    return _former(caller, renames_of(renamed))


def _former(caller: Caller, names: Mapping[str, str]) -> Caller:
    old = names.get(str(caller)) or names.get(caller.function) or caller.function
    module, _, function = old.rpartition(".")
    if module or function == CALLER.function:
        return Caller(module, function)
    package = caller.module
    while package and package not in names:
        package = package.rpartition(".")[0]
    return Caller(names.get(package, "") + caller.module[len(package) :], function)


class Renames(NamedTuple):
    """The callers that draw other numbers than in an earlier run, because of their names."""

    #: Each one's name in the later run's code, and the name that went into the earlier run's keys.
    callers: Mapping[Caller, Caller]
    #: All that the later run's `renamed` must hold.
    option: Mapping[str, str]

    @property
    def cause(self) -> str:
        """What has happened, as part of a sentence."""
        changes = " and ".join(_change(old, new) for new, old in self.callers.items())
        return f"{changes}, and random numbers without a seed follow the name of the code that asks"

    @property
    def keyword(self) -> str:
        """The option as an argument of lock()."""
        return f"renamed={json.dumps(self.option, ensure_ascii=False)}"

    @property
    def fix(self) -> str:
        """What brings the old numbers back."""
        variable = ",".join(f"{new}={old}" for new, old in self.option.items())
        variable = f"'{variable}'" if "<" in variable else variable
        return (
            f"to keep the old numbers, pass {self.keyword} to lock(), "
            f"or set DETSDK_RENAMED={variable}"
        )


def _change(old: Caller, new: Caller) -> str:
    if old == CALLER:
        return f"several functions now share the helper {new.function}"
    if old.function == new.function == TOP_LEVEL:
        return f"the module {old.module} is now {new.module}"
    if old.module == new.module and TOP_LEVEL not in (old.function, new.function):
        return f"the function {old.function} is now {new.function}"
    return f"what was in {old} is now in {new}"


def likely_renames(first: Iterable[object], second: Iterable[object]) -> Renames | None:
    """Return the renames that two runs' callers suggest, or None if there are none.

    Each run is given as the values of its facts of the kind "stream", in the order of the run.
    """
    before, after = (list(dict.fromkeys(map(Stream.from_fact, run))) for run in (first, second))
    found: dict[Caller, Caller] = {}
    for kind in dict.fromkeys(each.kind for each in after):
        old, new = ([each for each in run if each.kind == kind] for run in (before, after))
        old_names, new_names = ({each.named for each in run} for run in (old, new))
        gone = list(dict.fromkeys(each.named for each in old if each.named not in new_names))
        come = [each.caller for each in new if each.named not in old_names]
        found = {**dict(_paired(come, gone)), **found}
    return renames_for(found, after) if found else None


def _paired(come: list[Caller], gone: list[Caller]) -> Iterator[tuple[Caller, Caller]]:
    """Pair those that share a name or a module, and then the rest in their order."""
    likenesses: list[Callable[[Caller], object]] = [
        lambda each: each,  # the earlier run had no `renamed`, and the later needs none
        lambda each: each.function,
        lambda each: each.module,
        lambda each: None,
    ]
    for likeness in likenesses:
        for shared in dict.fromkeys(map(likeness, come)):
            new, old = ([each for each in run if likeness(each) == shared] for run in (come, gone))
            if shared is None and len(old) == 1:  # one function has been split
                old *= len(new)
            elif shared is None and len(new) == 1 and len(old) > 1:
                old = [CALLER]
            if len(new) == len(old):
                yield from zip(new, old)
                come = [each for each in come if each not in new]
                gone = [each for each in gone if each not in old]


def renames_for(callers: Mapping[Caller, Caller], streams: Sequence[Stream]) -> Renames:
    """Return the shortest option that renames these callers, and no other of a run's streams."""
    wanted = {**{each.caller: each.named for each in streams}, **callers}
    changed = {new: old for new, old in wanted.items() if new != old}
    short = dict(_shortened(new, old) for new, old in changed.items())
    if all(_former(new, short) == old for new, old in wanted.items()):
        return Renames(callers, short)
    return Renames(callers, {str(new): str(old).lstrip(".") for new, old in changed.items()})


def _shortened(new: Caller, old: Caller) -> tuple[str, str]:
    if old.module in (new.module, CALLER.module) and new.function != TOP_LEVEL:
        return new.function, old.function
    if new.function == old.function and "__main__" not in (new.module, old.module):
        return new.module, old.module
    return str(new), str(old)
