"""Finding the layers that add more than rounding.

A pair of layers that differ is only a suspect, since two models may hold different things on the
way to one result. It is a fault if the models agree better once one goes on with the other's value.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from detsdk._verify.calls.layers import gaps
from detsdk._verify.calls.layers.recording import Step
from detsdk._verify.calls.layers.trials import Link, Pair, Trial, Trials

_MOST_FAULTS = 4
#: Each costs a run of the model.
_MOST_SUSPECTS, _MOST_GUESSES = 40, 16


@dataclass(frozen=True)
class Fault:
    """Two steps that should agree, and do not."""

    pair: Pair
    #: For the seen side and the led one: whether it has no layer here, and its step is earlier.
    is_idle: tuple[bool, bool] = (False, False)


@dataclass(frozen=True)
class Findings:
    """What a search has shown."""

    #: The last run, in which the faults were bridged.
    trial: Trial
    #: In the order of running.
    faults: tuple[Fault, ...]
    #: Whether every suspect was tried.
    is_complete: bool


def same_scope(a: Step, b: Step) -> bool:
    """Whether two steps have one path, apart from a wrapper round either model."""
    short, long = sorted((a.scope, b.scope), key=len)
    return bool(short) and f".{long}".endswith(f".{short}")


class Search:
    """The search for the faults between two recordings."""

    def __init__(self, trials: Trials) -> None:
        self._trials, self._seen, self._led = trials, trials.seen, trials.led
        self._imposed: dict[int, Link] = {}
        self._idle: dict[Link, tuple[bool, bool]] = {}
        #: Seen steps that agree with a led one which has been given a later step's values.
        self._displaced: set[int] = set()
        self._tried: set[Link] = set()
        self._trial = trials.run({})

    def findings(self) -> Findings:
        is_complete = True
        while len(self._imposed) < _MOST_FAULTS:
            suspect = next((each for each in self._suspects() if each not in self._tried), None)
            if suspect and len(self._tried) < _MOST_SUSPECTS and self._led.can_be_led:
                self._tried.add(suspect)
                trial = self._trials.run({**self._imposed, suspect.led: suspect})
                if self._confirms(trial, suspect):
                    earlier = self._trial.pairs.get(suspect.led)
                    self._imposed[suspect.led], self._trial = suspect, trial
                    if earlier:
                        self._displaced.add(earlier.link.seen)
                    else:
                        self._narrow(suspect)
                continue
            is_complete = suspect is None
            wrong = self._wrong_results()
            if suspect and wrong and not self._led.can_be_led:
                trial = self._trials.run({suspect.led: suspect})
                return Findings(trial, (Fault(trial.pairs[suspect.led]),), False)
            if not (wrong and self._led.can_be_led and self._narrow(wrong[0].link)):
                break
        faults = [self._trial.pairs[n] for n in sorted(self._imposed) if n in self._trial.pairs]
        faults = [each for each in faults if each.exceeded is not None]
        if len(self._imposed) < _MOST_FAULTS:
            faults += self._wrong_results()[:1]
        self._trial.seen |= self._displaced
        found = (Fault(each, self._idle.get(each.link, (False, False))) for each in faults)
        return Findings(self._trial, tuple(found), is_complete)

    def _wrong_results(self) -> list[Pair]:
        misses = self._trial.misses
        return [misses[each.led] for each in self._trials.results.values() if each.led in misses]

    def _suspects(self) -> list[Link]:
        """Unpaired steps that are each other's nearest, or have one name, the earliest first."""
        trial, nearest = self._trial, dict[int, Pair]()
        for pair in trial.misses.values():
            seen = pair.link.seen
            is_open = seen not in trial.seen and not self._seen.steps[seen].place
            if is_open and (seen not in nearest or pair.gap.error < nearest[seen].gap.error):
                nearest[seen] = pair
        links = [
            each.link
            for each in nearest.values()
            if not self._is_made_up_for(each.link.led, each.gap.error)
        ]
        near = {each.link.led for each in nearest.values()}
        links += [
            each
            for each in self._namesakes()
            if each.led not in near and each.seen not in nearest
            if not self._is_made_up_for(each.led, 1.0)
        ]
        links += self._misfits()
        return sorted(links, key=lambda each: each.led)

    def _misfits(self) -> Iterator[Link]:
        """Quantizers with a wrong range, each with the step that is paired with its input."""
        links = {pair.link.seen: pair.link for pair in self._trial.pairs.values()}
        for seen, step in enumerate(self._seen.steps):
            if step.rounding.is_misfit and step.read and seen not in links:
                for each in self._seen.before(seen, links)[:1]:
                    if (
                        self._seen.steps[each].shape == step.shape
                        and links[each].led not in self._imposed
                    ):
                        yield replace(links[each], seen=seen)

    def _is_made_up_for(self, led: int, error: float) -> bool:
        """Whether the next steps agree far better than they could after such a fault."""
        pairs = self._trial.pairs
        after = self._led.after(led, pairs)
        bound = min(error, 1.0) / 1000
        return bool(after) and all(pairs[each].gap.error < bound for each in after)

    def _namesakes(self) -> Iterator[Link]:
        """For a layer whose outputs are unrelated in the two models, its last step in each."""

        def open_ends(steps: list[Step], paired: Collection[int]) -> Iterator[tuple[int, Step]]:
            own = [(number, step) for number, step in enumerate(steps) if step.read]
            for _, grouped in itertools.groupby(own, lambda each: each[1].scope):
                group = list(grouped)
                if all(number not in paired for number, _ in group):
                    yield max(group, key=lambda each: (each[1].size, each[0]))

        others = list(open_ends(self._seen.steps, self._trial.seen))
        for led, step in open_ends(self._led.steps, self._trial.pairs):
            for place, (seen, other) in enumerate(others):
                if other.size == step.size and same_scope(step, other):
                    del others[place]
                    yield self._link(seen, led)
                    break

    def _link(self, seen: int, led: int) -> Link:
        """Two steps whose values do not show how their axes line up."""
        shape, wanted = self._seen.steps[seen].shape, self._led.steps[led].shape
        nearby = sorted(self._trial.pairs.values(), key=lambda each: abs(each.link.led - led))
        used = (
            e.link.axes
            for e in nearby
            if not e.link.split and len(self._seen.steps[e.link.seen].shape) == len(shape)
        )
        for axes in itertools.chain(itertools.islice(used, 1), gaps.layouts(shape)):
            sizes = [shape[each] for each in axes] if axes else shape
            if [each for each in sizes if each > 1] == [each for each in wanted if each > 1]:
                return Link(seen, led, axes)
        return Link(seen, led)

    def _confirms(self, trial: Trial, suspect: Link) -> bool:
        old, new = self._trial.pairs, trial.pairs
        if suspect.led not in new or new[suspect.led].exceeded is None:
            return False
        if self._seen.steps[suspect.seen].rounding.is_misfit and new[suspect.led].gap.error >= 1:
            return True  # it leaves nothing of its input, so the layers after it show nothing
        for each in self._led.after(suspect.led, old):
            # It can be nearer than before and yet no pair, since its limit is tighter now.
            now = new.get(each) or trial.misses.get(each)
            if now is None:
                return False
            by_chance = now.limit.error / 3
            if now.gap.error > max(1.2 * old[each].gap.error + 1e-6, by_chance):
                return False
        # A ReLU that is given the output of one gives it back, which shows nothing.
        further = {led for led, pair in new.items() if pair.link.seen != suspect.seen}
        after = self._led.after(suspect.led, further)
        if any(e not in old or new[e].gap.error < 0.7 * old[e].gap.error - 1e-7 for e in after):
            return True
        # Coarser rounding in the next layer can hide what it changes. Then the names decide.
        ends = self._seen.steps[suspect.seen], self._led.steps[suspect.led]
        return bool(after) and same_scope(*ends) and self._is_direct(suspect)

    def _is_direct(self, link: Link) -> bool:
        """Whether both steps are in a layer whose inputs are paired."""
        sides = (self._seen, link.seen, self._trial.seen), (self._led, link.led, self._trial.pairs)
        return all(
            recording.steps[each].scope == recording.steps[end].scope
            for recording, end, paired in sides
            for each in recording.stretch(end, paired)
            if recording.steps[each].read and recording.steps[each].parents
        )

    def _narrow(self, end: Link) -> bool:
        """Move a fault to an earlier place that explains it, and say whether there is one."""
        others = {led: link for led, link in self._imposed.items() if led != end.led}
        agreeing, explained = self._trial.agreeing(), self._trial.explained()
        for guess in itertools.islice(self._guesses(end), _MOST_GUESSES):
            trial = self._trials.run({**others, guess.led: guess})
            pair, now = trial.pairs.get(guess.led), trial.explained()
            # The guess takes one step out of the count, if only one model has a layer there.
            is_better = len(now) > len(explained) or (
                end.seen in now and len(now) == len(explained)
            )
            if pair and pair.exceeded is not None and is_better:
                self._idle[guess] = guess.seen in self._trial.seen, guess.led in agreeing
                if guess.led in agreeing:
                    self._displaced.add(self._trial.pairs[guess.led].link.seen)
                self._imposed, self._trial = {**others, guess.led: guess}, trial
                return True
        # Where the next layer is wrong too, mending one shows nothing. Then the names decide.
        seen = self._seen.stretch(end.seen, self._trial.seen, most=None)[1:]
        led = self._led.stretch(end.led, self._trial.pairs, most=None)[1:]
        for each in self._namesakes():
            sums = zip(self._seen.steps[each.seen].sums, self._led.steps[each.led].sums)
            if all(math.isclose(*both, rel_tol=1e-4) for both in sums):  # an unknown layout
                continue
            if each.seen in seen and each.led in led and self._is_direct(each):
                self._imposed[each.led] = each
                self._trial = self._trials.run(self._imposed)
                return True
        return False

    def _guesses(self, end: Link) -> Iterator[Link]:
        """Steps of one size in the stretches before two, the earliest first.

        Each stretch begins with the last paired step, for a layer that only one model has.
        """
        sides = (self._seen, end.seen, self._trial.seen), (self._led, end.led, self._trial.pairs)
        seen, led = (
            [
                *recording.before(number, paired)[:1],
                *sorted(
                    n for n in recording.stretch(number, paired)[1:] if recording.steps[n].read
                ),
            ]
            for recording, number, paired in sides
        )
        ranked = sorted(
            (i + j, a, b)
            for i, a in enumerate(seen)
            for j, b in enumerate(led)
            if self._seen.steps[a].size == self._led.steps[b].size
            and not (a in self._trial.seen and b in self._trial.pairs)
            and b not in self._imposed
        )
        return (self._link(a, b) for _, a, b in ranked)
