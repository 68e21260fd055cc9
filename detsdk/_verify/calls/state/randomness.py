"""Saving and replaying every generator that a callable can be seen to reach."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from detsdk._contracts import Library
from detsdk._contracts.controls import Undo, in_order
from detsdk._contracts.steps import Layers
from detsdk._libraries import loaded_libraries
from detsdk._python.object_graph import reachable
from detsdk._random import lock_state, scopes
from detsdk.errors import describe

T = TypeVar("T")


class Randomness:
    """The global generators, and those that can be reached from `roots`."""

    def __init__(self, roots: Iterable[object]) -> None:
        self._roots = list(roots)
        #: What could not be looked into, for the report.
        self.notes: dict[str, str] = {}

    def saved(self, values: Sequence[object]) -> Undo:
        """What puts the global generators, and those among `values`, back to where they are now."""
        return self._gather(lambda library: library.generators.save_random(), values)

    def replayable(self) -> Undo:
        """What starts the generators from one and the same state each time."""
        for library in loaded_libraries():
            if cost := self._ask(library, library.generators.cost_of_replay):
                self.notes.setdefault(f"replaying {library.name}", cost)
        values = reachable(self._roots)
        return self._gather(lambda library: library.generators.replay_random(), values)

    @contextmanager
    def watching_training(self) -> Iterator[list[str]]:
        """A context whose list afterwards names the layers that were in training mode."""
        names: list[str] = []
        with ExitStack() as stack:
            watched = []
            for value in reachable(self._roots):
                for library in loaded_libraries():
                    watch = self._ask(library, functools.partial(_watch, stack, library, value))
                    if watch is not None:
                        watched.append(watch)
                        break
            yield names
        # A layer is reached again by itself, and keeps the name that its model gave it.
        layers: Layers = {}
        for watch in watched:
            layers.update({key: name for key, name in watch.items() if key not in layers})
        names += layers.values()

    def _gather(self, ask: Callable[[Library], Undo | None], values: Sequence[object]) -> Undo:
        undos: list[Undo | None] = [
            entry.handle.saved() for entry in lock_state.registered.values()
        ]
        if process := scopes.root():  # or each run would get new unseeded generators
            for scope in process, scopes.current(process):
                undos.append(functools.partial(scope.set_counts, scope.get_counts()))
        for library in loaded_libraries():
            undos.append(self._ask(library, functools.partial(ask, library)))
            save = library.generators.save_generator
            undos += [self._ask(library, functools.partial(save, value)) for value in values]
        return in_order(undos)

    def _ask(self, library: Library, question: Callable[[], T]) -> T | None:
        try:
            return question()
        except Exception as error:  # noqa: BLE001  # a release that detsdk does not know
            note = f"The random state of {library.name} is unsupported: {describe(error)}."
            self.notes.setdefault(library.name, note)
            return None


def _watch(stack: ExitStack, library: Library, value: object) -> Layers | None:
    watch = library.steps.watch_training(value)
    return None if watch is None else stack.enter_context(watch)
