"""One of the two models, and the search for the way in which it can be called.

A graph declares its inputs. Of a Python function only a call tells what it takes, so the ways are
tried in turn, and the first that does not raise holds for every later call.
"""

from __future__ import annotations

import contextlib
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from detsdk._contracts import Library
from detsdk._contracts.model import Function, Model, Signature
from detsdk._libraries import computing_libraries
from detsdk._python.object_graph import reachable
from detsdk._values.batching import Arguments
from detsdk._verify.calls import libraries_used
from detsdk._verify.calls.pairs import matching
from detsdk._verify.calls.pairs.conversion import (
    Fitted,
    Slot,
    family,
    layouts,
    outline,
    slots_in,
    with_slots,
)
from detsdk._verify.calls.pairs.matching import Given, Match
from detsdk.errors import UsageError, describe

_WIDE, _HALF = ("float32", "float64"), ("bfloat16", "float16")


@dataclass(frozen=True)
class Way:
    """A way to call a model with the user's arguments."""

    fn: Function
    match: Match

    @property
    def moves_channels(self) -> bool:
        return any(slot.axes for slot in slots_in(self.match.template))

    def takes(self, entry: matching.Entry) -> bool:
        taken = {slot.index for slot in slots_in(self.match.template)}
        return any(slot.index in taken for slot in slots_in(entry.value))

    def notes(self, given: Given, title: str) -> Iterator[str]:
        """What was done to the inputs, where the user might have expected something else."""
        if renamed := self.match.renamed:
            yield f"{title} got {', '.join(f'{old} as {new}' for old, new in renamed)}."
        if unused := [each.label for each in given.entries if not self.takes(each)]:
            yield f"{title} does not take {', '.join(unused)}, and ran without."
        slots = slots_in(self.match.template)
        for axes in dict.fromkeys(slot.axes for slot in slots if slot.axes):
            yield f"{title} has its channels at the other end, so it got the axes as {axes}."
        narrowed = (slot.target for slot in slots if slot.dtype in _WIDE and slot.target in _HALF)
        yield from (
            f"{title} got its inputs rounded to {name}." for name in dict.fromkeys(narrowed)
        )


class Side:
    """A model or a function, with what is known of how it is called."""

    def __init__(self, fn: Function, title: str) -> None:
        self.fn, self.title, self.objects = fn, title, reachable([fn])
        self.used = libraries_used.used_by(self.objects, ())
        #: The library whose model it is. None for a plain function.
        self.owner: Library | None = None
        self.signature, self.notes = Signature(), list[str]()
        for name, library in computing_libraries().items():
            try:
                if self.owner is None and (signature := library.model.signature(fn)):
                    self.owner, self.signature = library, signature
            except Exception as error:  # noqa: BLE001  # a release that detsdk does not know
                self.notes.append(f"What {name}'s models take is unsupported: {describe(error)}.")
        if self.signature.inputs is None and self.signature.parameters is None:
            with contextlib.suppress(TypeError, ValueError):  # a native function has none
                self.signature = Signature(parameters=inspect.signature(fn))

    def fit(
        self,
        given: Given,
        other: Side,
        fresh: Callable[[], Arguments],
        run: Callable[[Function], object],
    ) -> Way:
        """The first way for which `run` does not raise. If none is, an error says why."""
        errors: list[Exception] = []
        as_given, tried = outline(fresh()), set[object]()
        plain = as_given, _order(given.template)
        for way in self._ways(given, other, errors):
            try:
                made = outline(way.fn.arguments(fresh())) if type(way.fn) is Fitted else as_given
                key = made, _order(way.match.template)
                if key not in tried:
                    tried.add(key)
                    # Wrapped without need, it would be hidden from the checks that rebuild it.
                    chosen = replace(way, fn=self.fn) if key == plain else way
                    run(chosen.fn)
                    return chosen
            except Exception as error:
                if isinstance(error, UsageError) and error.code == "cannot-compare":
                    raise
                errors.append(error)
        raise self._failure(given, errors)

    def _ways(self, given: Given, other: Side, errors: list[Exception]) -> Iterator[Way]:
        untouched = Way(self.fn, Match(given.template))
        if self.owner and self.signature.inputs is not None:
            try:
                yield self._for_graph(given, self.owner)
            except UsageError as error:
                if error.code == "ambiguous-inputs":
                    raise
                errors.append(error)
            yield untouched  # it may take what is no plain array
            return
        matches = matching.for_function(given, self.signature.parameters)
        libraries = [self.owner] if self.owner else list({**self.used, **other.used}.values())
        held = {slot.library for slot in slots_in(given.template) if slot.library}
        is_foreign = self.owner is not None and not held <= _own_arrays(self.owner)
        for match in matches:
            if not is_foreign:
                yield self._way(match, None)
            for library in libraries:
                yield from self._converted(match, library, None)
            yield self._way(match, None)
        if self.used.keys() != other.used.keys():  # libraries differ in where the channels go
            for match, library, layout in itertools.product(matches, libraries, (0, -1)):
                yield from self._converted(match, library, layout)

    def _way(self, match: Match, library: Library | None) -> Way:
        if library is None:
            return Way(Fitted(self.fn, match.template, "", None), match)
        model = next(iter(library.model.layers_among(self.objects)), None)
        return Way(Fitted(self.fn, match.template, library.name, model), match)

    def _for_graph(self, given: Given, library: Library) -> Way:
        match = matching.for_graph(given, self.signature, self.title)
        slots = [slot for _, slot in match.inputs]
        held = {slot.library for slot in slots}  # Keras takes no mixture
        is_own = len(held) == 1 and held <= _own_arrays(library)
        is_ready = is_own and all(slot.target == slot.dtype and not slot.axes for slot in slots)

        def needed(slot: Slot) -> Slot:
            target = slot.target or (slot.dtype if slot.library else None)
            return replace(slot, target=None if is_ready else target)

        return self._way(replace(match, template=with_slots(match.template, needed)), library)

    def _converted(self, match: Match, library: Library, layout: int | None) -> Iterator[Way]:
        """The match with the library's arrays, in each dtype that the model may want."""
        slots = slots_in(match.template)
        sources = {slot.dtype for slot in slots if family(slot.dtype) == "float" and slot.shape}
        own = set(library.model.precisions(self.objects))
        wide = [] if sources <= own else [name for name in _WIDE if name in own]
        floats = dict.fromkeys([*wide, None, *(name for name in _HALF if name in own), "float32"])
        has_lists = any(slot.shape and not slot.library for slot in slots)

        def converted(slot: Slot, lists: bool, real: str | None, whole: str | None) -> Slot:
            if not (slot.library or (lists and slot.shape and slot.dtype != "object")):
                return slot
            is_real = family(slot.dtype) == "float"
            wanted = real if is_real else whole if slot.dtype.startswith("int") else None
            orders = layouts(len(slot.shape or ()))
            axes = orders[layout] if layout is not None and orders else None
            return replace(slot, target=wanted or slot.dtype, axes=axes)

        choices = itertools.product(sorted({False, has_lists}), floats, (None, "int64", "int32"))
        for choice in [(False, None, None)] if library.always_used else choices:
            template = with_slots(match.template, lambda slot: converted(slot, *choice))  # noqa: B023
            yield self._way(replace(match, template=template), library)

    def _failure(self, given: Given, errors: Sequence[Exception]) -> Exception:
        """The error to raise. The user's own passes through, unless the inputs cannot fit."""
        parameters, first = self.signature.parameters, errors[0] if errors else None
        if isinstance(first, UsageError):
            return first
        problem = None
        if self.signature.inputs is not None:
            problem = self._misfit(given)
        elif matching.binding(parameters, given.template) is None and not matching.by_name(
            given, parameters
        ):
            names = ", ".join(parameters.parameters) if parameters else ""
            got = ", ".join(each.label for each in given.entries) or "nothing"
            problem = (
                f"{self.title} takes ({names}), and was given {got}. Wrap it in a function that "
                "takes the same arguments as the other model."
            )
        if problem or first is None:
            error = UsageError(problem or f"{self.title} cannot be called.", code="bad-model-input")
            error.__cause__ = first
            return error
        # Arrays of the wrong library mostly give these, and say less than the error behind them.
        first = next((e for e in errors if not isinstance(e, (TypeError, AttributeError))), first)
        if other := next((each for each in errors if describe(each) != describe(first)), None):
            note = f"{self.title} was tried on other forms of the inputs: {describe(other)[:300]}"
            vars(first).setdefault("__notes__", []).append(note)
        return first

    def _misfit(self, given: Given) -> str | None:
        match = matching.for_graph(given, self.signature, self.title)
        for spec, slot in match.inputs:
            if not (slot.axes or matching.fits(slot.shape or (), spec)):
                shape = ", ".join("any" if size is None else str(size) for size in spec.shape)
                return (
                    f"{self.title} takes {spec.name} in the shape ({shape}), and got {slot.shape}. "
                    "Pass that shape, or export the model with open sizes."
                )
        return None


def _order(template: Arguments) -> tuple[object, ...]:
    """Where the inputs and their axes go, which their types and shapes need not show."""
    return tuple((slot.index, slot.axes) for slot in slots_in(template))


def _own_arrays(library: Library) -> set[str]:
    """The libraries whose arrays its models take as they are."""
    backend = library.model.runs_on()
    has_own = type(library.model).as_input is not Model.as_input
    return {library.name} if has_own else {"numpy", backend or "numpy"}
