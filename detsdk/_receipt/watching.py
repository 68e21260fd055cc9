"""Following a process's steps, for `detsdk verify` and for a receipt alike."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Protocol

from detsdk._contracts.steps import Digests, Step
from detsdk._libraries import all_libraries
from detsdk._python import thread_basics
from detsdk._python.patches import Change
from detsdk._receipt import api, digests
from detsdk._receipt.hooking import Hooks
from detsdk._receipt.packing import packed
from detsdk._receipt.records import VALUE, StepRecord
from detsdk._receipt.tables import holds_table
from detsdk._values.digest import number_of_text
from detsdk.errors import describe


class Follower(Protocol):
    """Takes records, which it gives their number, rank and scope."""

    def on_step(self, record: StepRecord, step: Step) -> None: ...
    def on_record(self, record: StepRecord, value: object) -> None: ...

    def on_gap(self, what: str, reason: str) -> None:
        """Hear that something, such as "the gradients", could not be looked at."""

    def untraced(self) -> AbstractContextManager[object]:
        """A block in which the process's work is not the program's."""


class _Thread(thread_basics.local):
    #: Whether a library has reported a step since the program last marked one.
    has_found_step = False


class Watch:
    """Hooks into each library that trains, and makes a record of each step."""

    def __init__(self) -> None:
        self.followers: list[Follower] = []
        self._libraries = {each.module: each for each in all_libraries() if each.has("steps")}
        self.hooks, self._thread = Hooks(self._libraries, self._follow), _Thread()
        self._describers: dict[str, Callable[[], object]] = {}
        #: By library, the step that was under way in the last snapshot that was restored.
        self.restored: dict[str, object] = {}

    def _follow(self, module: str) -> Iterator[Change]:
        with self.guarded(f"the steps of {module}"):
            yield from self._libraries[module].steps.watch_steps(self)

    def digests_of(self, value: object, name: str = "", *, only_arrays: bool = False) -> Digests:
        """See `StepListener`."""
        return digests.of_arrays(value, name, only_arrays=only_arrays)

    @contextlib.contextmanager
    def _untraced(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for follower in self.followers:
                stack.enter_context(follower.untraced())
            yield

    @contextlib.contextmanager
    def guarded(self, what: str) -> Iterator[None]:
        """See `StepListener`."""
        try:
            with self._untraced():
                yield
        except Exception as error:  # noqa: BLE001  # a release or a value that detsdk does not know
            for follower in self.followers:
                follower.on_gap(what, describe(error))

    def carry(self, library: str, describe: Callable[[], object]) -> None:
        """See `StepListener`."""
        self._describers[library] = describe

    def carried(self, library: str) -> object:
        """See `StepListener`."""
        return self.restored.pop(library, None)

    def under_way(self) -> dict[str, object]:
        """By library, what a snapshot has to hold of the step that is under way."""
        with self.guarded("the step that a snapshot interrupts"):
            return {name: found for name, each in self._describers.items() if (found := each())}
        return {}

    def on_step(self, step: Step) -> None:
        """Take a step that a library has found."""
        self._thread.has_found_step = True
        self._hand_on(step)

    def on_marked_step(self, values: Mapping[str, object]) -> None:
        """Take the values of `detsdk.step()`."""
        from detsdk._receipt.marked_steps import step_of

        if self._thread.has_found_step:
            self._thread.has_found_step = False
            for name, value in values.items():
                self.on_record(name, value)
        else:
            with self._untraced():
                step = step_of(values)
            self._hand_on(step)

    def _hand_on(self, step: Step) -> None:
        parts = dict(step.parts)
        # Another thread's draws fall between steps by chance.
        if thread_basics.is_main_thread() and not step.is_inner:
            with self.guarded("the generators"):
                found, own = digests.of_generators(), parts.get("random", Digests((), ()))
                names, values = found.names + own.names, [*found.values, *own.values]
                parts["random"] = Digests(names, values, own.is_on_device)
        record = _record_of({str(part): each for part, each in parts.items() if each.names})
        for follower in list(self.followers):
            follower.on_step(record._replace(numbers=step.numbers), step)

    def on_record(self, name: str, value: object) -> None:
        """Take a value of `detsdk.record()`, unless it holds no result."""
        with self._untraced():
            stored = texts = dict(digests.of_value(value))
            if holds_table(value):
                stored = {"": ascii(sorted(texts.items()))}
        if texts:
            hidden = Digests(tuple(stored), list(map(number_of_text, stored.values())))
            record = _record_of({VALUE: hidden})._replace(name=name, digests=texts)
            for follower in list(self.followers):
                follower.on_record(record, value)


def _record_of(parts: Mapping[str, Digests]) -> StepRecord:
    texts = {part: packed(each) for part, each in parts.items()}
    return StepRecord(0, None, parts=texts, names={part: parts[part].names for part in parts})


def follow(follower: Follower) -> None:
    """Hand this process's records to a follower from now on."""
    is_new, watch = api.watch is None, api.watch or Watch()
    watch.followers.insert(0, follower)  # `detsdk verify`, which may stop the process, stays last
    api.watch = watch
    if is_new:
        watch.hooks.start()


def unfollow(follower: Follower) -> None:
    """Hand it no more. The hooks go with the last follower."""
    if (watch := api.watch) is not None:
        watch.followers.remove(follower)
        if not watch.followers:
            api.watch = None
            watch.hooks.stop()


def scope_of(name: str | None) -> str | None:
    """What a record has for the lock's name of a thread or task."""
    return name and f"{number_of_text(os.fsencode(name)):016x}"
