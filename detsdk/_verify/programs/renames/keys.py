"""Keys and attributes that have been renamed, in a variable or a checkpoint."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Sequence

from detsdk._blame.versions.matching import Matching
from detsdk._blame.versions.shapes import words_in

#: The keys that lead to a value, and the value.
Entry = tuple[str, str]
_Names = tuple[str, ...]
_NAME = re.compile(r"[\w.]+")


def with_new_keys(old: Sequence[Entry], new: Sequence[Entry], matching: Matching) -> list[Entry]:
    """The old entries under the new keys, where the code shows that keys were renamed.

    A key can be a result too, such as a predicted class. Then the code has no word that changed.
    """
    ours, theirs = (
        {name for keys, _ in each for name in _NAME.findall(keys)} for each in (old, new)
    )
    before, after = _grouped(old, ours - theirs), _grouped(new, theirs - ours)
    pairs: dict[_Names, _Names] = {(): ()}
    for compares_values in True, False:
        free = defaultdict[tuple[object, ...], list[_Names]](list)
        for names in [each for each in before if each not in {*pairs.values()}]:
            free[_outline(before[names], names, has_values=compares_values)].append(names)
        for names in [each for each in after if each not in pairs]:
            candidates = free[_outline(after[names], names, has_values=compares_values)]
            if found := next(
                (each for each in candidates if _is_rename(each, names, matching)), ()
            ):
                pairs[names] = found
                candidates.remove(found)
    if len(pairs) == 1:
        return list(old)
    waiting, entries = {names: deque(each) for names, each in before.items()}, []
    for keys, _ in new:
        names = _among(keys, theirs, ours)
        if queue := waiting.get(pairs.get(names, ("",))):
            own, value = queue.popleft()
            entries.append((keys if names else own, value))
    return entries + [entry for queue in waiting.values() for entry in queue]


def _among(keys: str, own: set[str], other: set[str]) -> _Names:
    return tuple(name for name in _NAME.findall(keys) if name in own and name not in other)


def _grouped(entries: Sequence[Entry], lone: set[str]) -> dict[_Names, list[Entry]]:
    """The entries by those names among their keys that the other version lacks."""
    groups: dict[_Names, list[Entry]] = defaultdict(list)
    for entry in entries:
        groups[_among(entry[0], lone, set())].append(entry)
    return groups


def _outline(entries: Sequence[Entry], names: _Names, *, has_values: bool) -> tuple[object, ...]:
    return tuple(
        (
            _NAME.sub(lambda found: "\0" if found[0] in names else found[0], keys),
            has_values and value,
        )
        for keys, value in entries
    )


def _is_rename(old: _Names, new: _Names, matching: Matching) -> bool:
    """Whether each pair of names differs in a word whose use in the code has changed."""
    differing = (set(words_in(a)) ^ set(words_in(b)) for a, b in zip(old, new))
    return all(any(map(matching.has_changed_use, words)) for words in differing)
