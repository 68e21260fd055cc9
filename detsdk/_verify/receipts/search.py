"""The first difference between two receipts, over all their ranks, threads and values."""

from __future__ import annotations

from detsdk._receipt.reader import Receipt
from detsdk._verify.receipts.pairing import ENDLESS, Pair, Pairer, Pairing
from detsdk._verify.receipts.walk import Found, Remarks, Walk, first_in_pool


class Search:
    """Compares two receipts, of which the second may still grow.

    To follow a running job, call its `Receipt.read_on()` and then `has_differed()`, which looks
    only at the new lines. `verdicts.compare_receipts()` gives the report.
    """

    def __init__(self, first: Receipt, second: Receipt, steps: int | None = None) -> None:
        self._pairer, self._limit = Pairer(first, second, steps), steps or ENDLESS
        self._walks: dict[object, Walk] = {}
        self.remarks = Remarks()
        self.pairing = Pairing()

    def has_differed(self) -> bool:
        """Whether a difference has shown, and every rank has come far enough to say whose it is."""
        if not (found := self._in_pairs()):
            return False
        step = found[0].step + found[0].is_value
        awaited = (
            each.series.key
            for each in self.pairing.lone
            if each.receipt is self._pairer.receipts[0] and self._has_same_ranks()
        )
        return not any(key.name is None and key.scope is None for key in awaited) and all(
            theirs.last >= min(step, ours.last, self._limit)
            for ours, theirs in (each.sides for each in self.pairing.of_steps)
            if theirs.series.key.scope is None
        )

    def _has_same_ranks(self) -> bool:
        facts = (fact for each in self._pairer.receipts for fact in each.facts)
        return (
            len({str(e.value) for e in facts if (e.kind, e.name) == ("environment", "ranks")}) < 2
        )

    def differences(self) -> list[Found]:
        """Each series' first difference, the earliest first. Later ones may be missing."""
        found = self._in_pairs()
        pooled = (first_in_pool(each, self.remarks, self._limit) for each in self.pairing.pools)
        return sorted([*found, *filter(None, pooled)], key=Found.order)

    def _in_pairs(self) -> list[Found]:
        self.pairing = self._pairer.pairing()
        found: list[Found] = []
        last = ENDLESS
        for pair in self.pairing.pairs:
            is_value = pair.key.name is not None
            if first := self._walk_of(pair).advance(ENDLESS if is_value else last):
                found.append(first)
                last = last if is_value else min(last, first.number)
        return sorted(found, key=Found.order)

    def _walk_of(self, pair: Pair) -> Walk:
        """One begins anew if the pair has changed, as when a resumed job has gone another way."""
        sides = [(each.series.key, each.shift, len(each.series.forks)) for each in pair.sides]
        identity = (*sides, pair.first)
        if identity not in self._walks:
            self._walks[identity] = Walk(pair, self.remarks)
        self._walks[identity].pair = pair
        return self._walks[identity]
