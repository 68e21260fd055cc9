"""The report on two receipts."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from detsdk._blame.divergence import Divergence
from detsdk._receipt.mismatch import ALL_PARTS, PartDifference
from detsdk._receipt.reader import Receipt
from detsdk._receipt.resuming import digest_of
from detsdk._render.document import Section
from detsdk._render.page import Page
from detsdk._render.report import count
from detsdk._values.difference import Difference
from detsdk._verify.receipts import causes, wording
from detsdk._verify.receipts.coverage import Coverage, Shortfall
from detsdk._verify.receipts.curves import Curve, curves_of
from detsdk._verify.receipts.drift import drift_of
from detsdk._verify.receipts.next_commands import tracing_commands
from detsdk._verify.receipts.pairing import ENDLESS, Pair, start_of
from detsdk._verify.receipts.plotting import plot_of
from detsdk._verify.receipts.search import Search
from detsdk._verify.receipts.walk import Found, Remarks, Walk
from detsdk._verify.report import (
    KEPT_DIFFERENCES,
    RECEIPTS,
    Check,
    Drift,
    Omission,
    Status,
    StepRange,
    VerifyReport,
    changes_section,
    some,
)

_TRACE = "Apply the fix, or find the line by tracing that step alone in each version:"
_TRAINING = ("loss", "gradients", "weights")
_PART_OF = {"loss": "loss", "gradient_norm": "gradients"}


def compare_receipts(
    first: Receipt,
    second: Receipt,
    *,
    steps: int | None = None,
    is_stopped: bool = False,
    has_plot: bool = True,
    program: Sequence[str] | None = None,
) -> VerifyReport:
    """The report, which calls each receipt by its `path`.

    `is_stopped` says that the second run was stopped because it differs, so its end is no news.
    Without `has_plot`, runs that are the same need not be read again for their losses.
    `program` is what follows `detsdk verify` to start the second run, if the caller knows.
    """
    search = Search(first, second, steps)
    found = search.differences()
    coverage = Coverage((first, second), search.pairing, search.remarks, steps)
    answer = _Answer((first, second), search, coverage, found, is_stopped, has_plot)
    return answer.report(program)


def _begin_otherwise(found: Found) -> bool:
    """Whether both jobs have begun with the step that differs, and from other weights."""
    ours, theirs = map(start_of, found.pair.sides)
    if found.is_value or not (ours and theirs) or not ours[0] == theirs[0] == found.step:
        return False
    counts = {len(each.names.get("weights", ())) for each in found.records}
    return ours[1] != theirs[1] and len(counts) == 1  # or else some are frozen


@dataclass
class _Answer:
    receipts: tuple[Receipt, Receipt]
    search: Search
    coverage: Coverage
    by_digests: Sequence[Found]
    is_stopped: bool
    has_plot: bool

    @property
    def names(self) -> tuple[str, str]:
        return self.receipts[0].path, self.receipts[1].path

    @cached_property
    def shown(self) -> Pair | None:
        """The steps whose numbers are looked at."""
        differing = (each.pair for each in self.by_digests if not each.is_value)
        return next(differing, next(iter(self.search.pairing.of_steps), None))

    @cached_property
    def curves(self) -> Mapping[str, Curve]:
        is_wanted = self.has_plot or self.by_digests or self.search.remarks.on_device
        return curves_of(self.shown, self.shows_from) if self.shown and is_wanted else {}

    @cached_property
    def in_training(self) -> tuple[Found | None, Collection[str]]:
        """The first difference in `_TRAINING`, and which of those parts it was looked for in."""
        first = next((each for each in self.by_digests if each.pair is self.shown), None)
        if first is not None and first.difference.part in _TRAINING:
            return first, ()
        if not (self.by_digests and self.shown) or self.search.remarks.on_device:
            return None, ()
        pair = self.shown._replace(first=max(self.shown.first, self.by_digests[0].step))
        return Walk(pair, remarks := Remarks(), _TRAINING).advance(), remarks.parts

    @property
    def shows_from(self) -> int:
        """The first step whose numbers can differ. Before it, a norm can be summed otherwise."""
        if found := self.in_training[0]:
            return found.step + (found.difference.part == "weights")
        return 1 if self.search.remarks.on_device else ENDLESS

    @cached_property
    def found(self) -> list[Found]:
        """The differences. Where the digests cannot be compared, the numbers show them."""
        found = list(self.by_digests)
        if self.search.remarks.on_device and self.shown:
            for name, curve in self.curves.items():
                difference = PartDifference(_PART_OF[name], None)
                steps = curve.steps[curve.gaps() > 0][:1]
                found += [Found(self.shown, int(step), difference) for step in steps]
        return sorted(found, key=Found.order)

    @cached_property
    def measured_drift(self) -> Drift | None:
        first = next((each for each in self.found if not each.is_value), None)
        return drift_of(self.curves, first, self.shows_from) if first else None

    @cached_property
    def why(self) -> causes.Causes:
        if not (self.found or self.search.pairing.pairs or self.search.pairing.pools):
            return causes.Causes()  # what one run has not come to note is no change
        return causes.causes_of(
            *self.receipts, self._symptom(self.found[0]) if self.found else None
        )

    @cached_property
    def drift(self) -> Drift | None:
        drift = self.measured_drift
        if drift and drift.kind == "rounding" and self.why.changes_formula:
            return replace(drift, kind="jump", leap_step=None)
        return drift

    @cached_property
    def shortfalls(self) -> list[Shortfall]:
        is_expected = self.is_stopped and bool(self.found)
        return [e for e in self.coverage.shortfalls() if not (is_expected and e.code == "shorter")]

    @cached_property
    def steps(self) -> StepRange | None:
        pairs = [each for each in self.search.pairing.of_steps if each.first <= each.last]
        if not pairs:
            return None
        first, last = min(each.first for each in pairs), max(each.last for each in pairs)
        ends = [each.after for each in self.shortfalls] + [each.step - 1 for each in self.found]
        same = min([last, *ends])
        return StepRange(first, last, same if same >= first else None)

    def report(self, program: Sequence[str] | None) -> VerifyReport:
        first = next(iter(self.found), None)
        why, divergence = self.why, first and self._divergence(first)
        blocking = [each.as_caveat() for each in self.shortfalls]
        caveats = [*blocking, *self.coverage.caveats()]
        heading = "Changed between the runs" + (", the likeliest cause first" if first else "")
        rows = list(self._rows(first)) if first else []
        is_traceable = first is not None and why.kind != "not-repeatable"
        commands = tracing_commands(first, program) if first and is_traceable else ()
        return VerifyReport(
            self._verdict(),
            (self._check(),),
            causes.environment_of(self.receipts[1]),
            tuple(dict.fromkeys([*self._notes(), *self.coverage.notes(), *why.notes])),
            divergence,
            Page(
                plot=plot_of(
                    self.curves, self.names, divergence.step if divergence else None, self.drift
                )
            ),
            excused=tuple(self._excused()),
            not_compared=tuple(dict.fromkeys(self.coverage.omissions())),
            caveats=tuple(caveats),
            _next=_TRACE if commands else self._next_step(first),
            _commands=commands,
            steps=self.steps,
            drift=self.drift,
            _findings=(Section("", rows), changes_section(heading, why.changes)),
        )

    def _check(self) -> Check:
        status: Status = "identical"
        if self.found:
            status = "rounding" if self.drift and self.drift.kind == "rounding" else "different"
        elif self.shortfalls:
            status = "skipped"
        reason = str(self.shortfalls[0].as_caveat()) if status == "skipped" else None
        pairing = self.search.pairing
        return Check(
            RECEIPTS,
            status,
            2,
            len(pairing.pairs) + len(pairing.pools),
            reason,
            tuple(map(self._difference, self.found[:KEPT_DIFFERENCES])),
            sides=self.names,
            changes=self.why.changes,
            ok=status == "identical",
        )

    def _difference(self, found: Found) -> Difference:
        part, key = found.difference.part, found.pair.key
        what = f"the record {key.name!r}" if found.is_value else wording.NOUNS[part]
        title = f"{what} {wording.when(found)}{self.coverage.whose(key)}"
        texts = (digest_of(each.parts.get(part, "")) for each in found.records)
        return Difference(title, "different", "contents", next(texts), next(texts))

    def _symptom(self, found: Found) -> causes.Symptom:
        drift = self.measured_drift
        kind = drift.kind if drift and not found.is_value else "none"
        shift = found.pair.step_shifts[0] if found.is_value else found.pair.sides[0].shift
        return causes.Symptom(
            found.step - shift + found.is_value,
            found.difference.part,
            found.pair.key.rank or "0",
            wording.tensor_of(found),
            None if kind == "none" else kind == "rounding",
            (found.records[0].numbers, found.records[1].numbers),
        )

    def _divergence(self, found: Found) -> Divergence:
        key, difference, why = found.pair.key, found.difference, self.why
        return Divergence(
            *(None, None, None),
            cause=why.text,
            kind=why.kind,
            cure=why.fix,
            differing=len(difference.tensors) or None,
            total=difference.total or None,
            step=found.step or (self.steps.first if self.steps else None),
            rank=key.rank if self.coverage.has_ranks else None,
            part=difference.part,
            tensor=wording.tensor_of(found),
        )

    def _peers(self, first: Found) -> list[str]:
        """The ranks on which the same part differs in the same step."""
        alike = (each for each in self.found if each.order()[:2] == first.order()[:2])
        return list(dict.fromkeys(each.pair.key.rank or "0" for each in alike))

    def _verdict(self) -> str:
        both = " and ".join(self.names)
        if self.found:
            first = self.found[0]
            ranks = self._peers(first) if self.coverage.has_ranks else []
            where = f" on rank{'s' * (len(ranks) > 1)} {some(ranks)}" * bool(ranks)
            size = ", by rounding" * (self._check().status == "rounding")
            what = wording.what(first)
            return f"{both} diverge {wording.when(first)}, first in {what}{where}{size}."
        if self.shortfalls:
            if self.steps and (last := self.steps.same_through):
                return f"{both} agree up to step {last:,}, but {self.shortfalls[0].text}."
            return f"{both} are not shown to be the same run: {self.shortfalls[0].text}."
        if self.steps is None:
            return f"{both} are the same run: all that they have recorded has the same bits."
        world = len({each.key.rank for each in self.search.pairing.of_steps})
        where = f" on {world:,} ranks" * (world > 1)
        start, last = self.steps.first, self.steps.last
        limits = f" from step {start:,}" * (start > 1)
        limits += f" up to step {last:,}" * any(
            e.code == "cut-short" for e in self.coverage.caveats()
        )
        steps = count(last + 1 - start, "step")
        return f"{both} are the same run{limits}: {steps}{where} gave the same bits."

    def _rows(self, first: Found) -> Iterator[tuple[str, str]]:
        yield from wording.rows_of(first)
        if _begin_otherwise(first):
            yield "start:", "the weights already differ before this step"
        if later := self._what_follows(first):
            yield "then:", later
        if self.drift is not None:
            yield "gap:", wording.of_drift(self.drift, self.curves)
        yield from (("cause:", self.why.text), ("fix:", self.why.fix))

    def _what_follows(self, first: Found) -> str | None:
        """Whether a difference that training can be blind to ever reaches it."""
        later, compared = self.in_training
        if later is not None:
            return None if later is first else f"{wording.what(later)} {wording.when(later)}"
        if not (self.shown and compared):
            return None
        parts = ", ".join(each for each in _TRAINING if each in compared)
        return f"no difference in the {parts} up to step {self.shown.last:,}"

    def _next_step(self, first: Found | None) -> str | None:
        if first is not None:
            return "Apply the fix, record the run again into a new receipt, and compare."
        return self.shortfalls[0].fix if self.shortfalls else None

    def _excused(self) -> Iterator[Omission]:
        if names := tuple(sorted(self.search.remarks.idle)):
            reason = "neither run draws from that while it trains"
            yield Omission("Another state", names, len(names), reason)

    def _notes(self) -> Iterator[str]:
        if not self.found and (parts := self.search.remarks.parts):
            yield f"Compared: {', '.join(wording.NOUNS[e] for e in ALL_PARTS if e in parts)}."
