"""Which statement of a program's new version is which of its old one, and what has changed."""

from __future__ import annotations

import difflib
import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from detsdk._blame.pairs import Edit
from detsdk._blame.trace import Location
from detsdk._blame.versions.shapes import (
    NAME,
    Shape,
    Statement,
    Version,
    fits,
    is_literal,
    leaves_of,
    parts_of,
)

#: The least score of a pair, where having one shape gives 2.
_LIKELY = 2.0
#: How many of the nearest candidates are scored.
_NEAREST = 25
_GROUPS = (("Tuple",), ("",))


@dataclass
class Usage:
    """How a run has used a statement."""

    count: int = 0
    first_start: int = 2**63
    last_start: int = 0
    #: The digests of what it read and wrote the first time.
    reads: set[str] = field(default_factory=set)
    writes: set[str] = field(default_factory=set)


class Matching:
    """Pairs statements by their text, then by their shape, and then by how alike they are."""

    def __init__(self, old: Version, new: Version, usages: Mapping[Statement, Usage]) -> None:
        self.old, self.new, self._usages = old, new, usages
        #: Each paired statement's counterpart in the other version.
        self.partners: dict[Statement, Statement] = {}
        # The order in which they first ran survives the moving of functions and files.
        orders = [sorted(each.statements, key=self._start) for each in (old, new)]
        self._positions = {s: n / len(order) for order in orders for n, s in enumerate(order)}
        self._neighbours = {
            each: (order[n - 1] if n else None, order[n + 1] if n + 1 < len(order) else None)
            for order in ([s for s in order if s.role != "inert"] for order in orders)
            for n, each in enumerate(order)
        }
        self._pair_by(lambda s: (s.place.file, s.function, _wording(s)), in_order=True)
        self._pair_by(lambda s: (s.shape, *s.names), least=_LIKELY + 0.5)
        self._pair_by(lambda s: s.shape, least=_LIKELY + 1)
        self._pair_by(lambda s: (s.role, s.role == "inert" and s.shape[0]))
        self._pair_by(lambda s: (s.role, s.role == "inert" and s.shape[0]))  # by new neighbours
        self._add_copies()
        #: The statements that are not word for word the same.
        self.edits = {**dict(self._edits(old, new)), **dict(self._edits(new, old))}
        #: Where each old statement is now. One that is gone has the place of the next.
        self.new_places: dict[Statement | None, Location] = {}
        place = None
        for each in reversed(old.statements):
            place = self.partners[each].place if each in self.partners else place
            self.new_places[each] = place or each.place

    def _start(self, statement: Statement) -> int:
        return self._usages[statement].first_start

    def _pair_by(
        self,
        likeness: Callable[[Statement], Hashable],
        least: float = _LIKELY,
        *,
        in_order: bool = False,
    ) -> None:
        groups: dict[Hashable, tuple[list[Statement], list[Statement]]] = {}
        for side, version in enumerate((self.old, self.new)):
            for each in self._unpaired(version):
                groups.setdefault(likeness(each), ([], []))[side].append(each)
        for ours, theirs in groups.values():
            if not in_order:
                self._pair_best(ours, theirs, least)
            elif len(ours) == len(theirs):
                for old, new in zip(ours, theirs):
                    self.partners.update({old: new, new: old})

    def _unpaired(self, version: Version) -> list[Statement]:
        return [each for each in version.statements if each not in self.partners]

    def _pair_best(self, ours: list[Statement], theirs: list[Statement], least: float) -> None:
        scored = []
        for old in ours:
            distances = {new: abs(self._positions[old] - self._positions[new]) for new in theirs}
            for new in sorted(theirs, key=distances.__getitem__)[:_NEAREST]:
                if (score := self._score(old, new)) >= least:
                    scored.append((distances[new] - score, old, new))
        for _, old, new in sorted(scored, key=lambda each: each[0]):
            if old not in self.partners and new not in self.partners:
                self.partners.update({old: new, new: old})

    def _score(self, old: Statement, new: Statement) -> float:
        ours, theirs = self._usages[old], self._usages[new]
        around = zip(self._neighbours.get(old, ()), self._neighbours.get(new, ()))
        is_alike = old.shape == new.shape
        return (
            2 * (1 if is_alike else _similarity(_tokens(old), _tokens(new)))
            + _similarity(old.names, new.names)
            + (bool(old.targets) and old.targets == new.targets)
            + (not ours.writes.isdisjoint(theirs.writes))
            + 1.5 * len(ours.reads & theirs.reads) / (len(ours.reads | theirs.reads) or 1)
            + 0.5 * sum(self.partners.get(a) is b if a and b else a is b for a, b in around)
            + 0.25 * (ours.count == theirs.count)
            - 0.75 * (_only_calls(old) != _only_calls(new))
            - 3 * (old.targets != new.targets and (_lies_in(old, new) or _lies_in(new, old)))
            - 1.5 * (is_alike and self._substitutes(old, new))
        )

    def _add_copies(self) -> None:
        """Pair the copies of a statement with the one that stands for them all, in a helper."""
        for version in self.old, self.new:
            missing: dict[Hashable, dict[Statement, int]] = defaultdict(dict)
            for each in filter(self.partners.__contains__, version.statements):
                partner = self.partners[each]
                surplus = self._usages[partner].count - self._usages[each].count
                missing[each.shape][partner] = surplus
            for each in self._unpaired(version):
                count, candidates = self._usages[each].count, missing[each.shape]
                if found := next((s for s, n in candidates.items() if 0 < count <= n), None):
                    self.partners[each] = found
                    candidates[found] -= count

    def has_changed_use(self, word: str) -> bool:
        """Whether one version's names and strings have a word more often than the other's."""
        return not word.isdigit() and self.old.words[word] != self.new.words[word]

    def representative(self, statement: Statement) -> Statement:
        """The one statement that stands for this one, its partner and their copies."""
        if (partner := self.partners.get(statement)) is None:
            return statement
        both = partner, self.partners[partner]
        return next(each for each in both if self.new.by_place.get(each.place) is each)

    def _substitutes(self, old: Statement, new: Statement) -> bool:
        """Whether a name has given way to another that both versions have, which is no rename."""
        known = self.old.attributes & self.new.attributes
        parameters = self.old.parameters & self.new.parameters
        visible = old.visible & new.visible if bool(old.function) == bool(new.function) else set()
        for ours, theirs in (*zip(old.names, new.names), *zip(old.targets, new.targets)):
            (a, *inside), (b, *other) = ours.split("."), theirs.split(".")
            if a != b and ({a, b} <= visible or ("=" in a and {a[1:], b[1:]} <= parameters)):
                return True
            if any(x != y and {x, y} <= known for x, y in zip(inside[::-1], other[::-1])):
                return True
        return False

    def _edits(self, own: Version, other: Version) -> Iterator[tuple[Statement, Edit]]:
        changed = [
            each
            for each in other.statements
            if each not in self.partners or self.partners[each].shape != each.shape
        ]
        parts = {part for each in changed for part in parts_of(each.shape)} - {NAME}
        moved = {version: _leaves(self._unpaired(version)) for version in (own, other)}
        for each in own.statements:
            if (partner := self.partners.get(each)) is None:
                lone = Edit.REMOVED if own is self.old else Edit.ADDED
                yield each, Edit.PIECE if _is_piece(each, parts) else lone
            elif _wording(each) == _wording(partner):
                continue
            elif each.shape == partner.shape:
                pair = (each, partner) if own is self.old else (partner, each)
                yield each, Edit.EDITED if self._substitutes(*pair) else Edit.REWORDED
            else:
                is_split = _is_split(each, partner, moved[own])
                is_split |= _is_split(partner, each, moved[other])
                yield each, Edit.REWORDED if is_split else Edit.EDITED


def _wording(statement: Statement) -> Hashable:
    return statement.shape, tuple(statement.names), tuple(statement.targets)


@functools.lru_cache(maxsize=4096)
def _tokens(statement: Statement) -> list[str]:
    parts = (each if isinstance(each, str) else each[:1] for each in parts_of(statement.shape))
    tokens = [str(each) for each in parts if each not in ((), ("",))]
    # Two constants are more alike than a constant and a name.
    return [token for each in tokens for token in ("Constant", each)[not is_literal(each) :]]


def _similarity(ours: Sequence[str], theirs: Sequence[str]) -> float:
    return difflib.SequenceMatcher(None, ours, theirs).ratio() if ours and theirs else 0


def _leaves(statements: Iterable[Statement]) -> set[str]:
    return {leaf for each in statements for leaf in leaves_of(each.shape)}


def _only_calls(statement: Statement) -> bool:
    """Whether its value is that of a function of the program's, which may hold its counterpart."""
    return statement.shape[0] == "Value" and statement.shape[1][:2] == ("Call", NAME)


def _lies_in(part: Statement, whole: Statement) -> bool:
    """Whether its value is only on the way to the other's, so that they are no counterparts."""
    if not (part.shape[0] == whole.shape[0] == "Value" and leaves_of(part.shape)):
        return False
    inner, outer = part.shape[1], whole.shape[1]
    return not fits(inner, outer) and any(fits(inner, e) for e in parts_of(outer))


def _is_piece(statement: Statement, parts: set[Shape]) -> bool:
    """Whether it only passes values on, or computes a part of a statement of the other version."""

    def is_known(shape: Shape) -> bool:
        if isinstance(shape, tuple) and (shape[:2] == ("Call", NAME) or shape[:1] in _GROUPS):
            return all(map(is_known, shape[1:]))
        return shape in (NAME, ()) or any(fits(shape, part) for part in parts)

    if statement.role == "several":
        return all(each in parts for each in _on_line(statement.shape))
    if statement.shape in parts and statement.role != "inert":
        return True
    if statement.role == "inert":  # but for the defaults of a function
        defaults = leaves_of(statement.shape) if "FunctionDef" in statement.shape[0] else ()
        return all(each in parts for each in defaults if is_literal(each))
    return statement.shape[0] == "Value" and is_known(statement.shape[1])


def _on_line(shape: Shape) -> list[Shape]:
    return [*_on_line(shape[1]), shape[2]] if shape[:1] == ("Line",) else [shape]


def _is_split(short: Statement, long: Statement, moved: set[str]) -> bool:
    """Whether one is the other, with parts of it moved into statements of their own."""
    own, whole = set(leaves_of(short.shape)), set(leaves_of(long.shape))
    return fits(short.shape, long.shape) and own <= whole <= own | moved
