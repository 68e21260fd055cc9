"""A function and its reference, each called with the user's arguments in the way that it needs."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from detsdk._contracts.model import Function
from detsdk._values.batching import Arguments
from detsdk._values.flatten import Leaves, Plain
from detsdk._verify.calls.pairs import matching
from detsdk._verify.calls.pairs.conversion import template_of
from detsdk._verify.calls.pairs.outputs import pairing
from detsdk._verify.calls.pairs.sides import Side, Way
from detsdk._verify.report import Omission, some
from detsdk.errors import UsageError

_MOST_PLACES = 1000


class Pair:
    """The two sides, and what the report should say about their inputs and outputs."""

    def __init__(
        self, fn: Function, reference: Function, given: Arguments, fresh: Callable[[], Arguments]
    ) -> None:
        self.own, self.trusted = Side(fn, "The function"), Side(reference, "The reference")
        self._fresh, self._ways = fresh, dict[Side, Way]()
        signatures = self.own.signature, self.trusted.signature
        self._given = matching.given_in(template_of(given), signatures)
        self.notes = [*self.own.notes, *self.trusted.notes]
        self.not_compared: list[Omission] = []

    def fit(self, side: Side, run: Callable[[Function], object]) -> Function:
        """The side as a function of the user's arguments, with which `run` has succeeded."""
        other = self.trusted if side is self.own else self.own
        way = self._ways[side] = side.fit(self._given, other, self._fresh, run)
        self.notes += way.notes(self._given, side.title)
        if other in self._ways and (unknown := list(self._unknown())):
            message = f"Neither model takes {some(unknown)}. Check the name, or leave it out."
            raise UsageError(message, code="bad-model-input")
        return way.fn

    def _unknown(self) -> Iterator[str]:
        """The arguments that both ran without. A tokenizer may give arrays that neither needs."""
        for entry in self._given.entries:
            is_spare = not entry.is_positional and matching.holds_arrays(entry.value)
            if not (is_spare or any(way.takes(entry) for way in self._ways.values())):
                yield entry.label

    def paired(self, trusted: Leaves, own: Leaves) -> tuple[Leaves, Leaves]:
        """The outputs that both sides have, in the function's places and dtypes."""
        sides, tops = (self.own, self.trusted), (own.get("output"), trusted.get("output"))
        kinds = {each.kind if isinstance(each, Plain) else "array" for each in tops}
        # Between two functions of one library, a missing output is a difference like any other.
        is_port = self.own.used.keys() != self.trusted.used.keys() or len(kinds) > 1
        may_omit = is_port or any(each.signature.inputs is not None for each in sides)
        moves = any(way.moves_channels for way in self._ways.values())
        found = pairing(trusted, own, may_omit=may_omit, moves_channels=moves)
        if found.guessed:
            pairs = some([f"{ours} with its {theirs}" for ours, theirs in found.guessed])
            self.notes.append(f"The reference names its outputs otherwise. Compared: {pairs}.")
        self.not_compared = [
            Omission(
                "output", tuple(places[:_MOST_PLACES]), len(places), f"only {who} returns this"
            )
            for who, places in (
                ("the function", found.only_own),
                ("the reference", found.only_trusted),
            )
            if places
        ]
        return found.trusted, found.own
