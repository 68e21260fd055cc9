"""snapshot() and restore()."""

from __future__ import annotations

import gc
import os
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

from detsdk._contracts import Library
from detsdk._libraries import by_name, loaded_libraries
from detsdk._lock import other_ranks, snapshot_format
from detsdk._lock.engine import ENGINE
from detsdk._lock.generators import handle_on
from detsdk._python import was_pulled_in
from detsdk._python.objects import type_name
from detsdk._random import checkpoints, lock_state, scopes
from detsdk._random.keys import Key
from detsdk._random.managed import ManagedGenerator
from detsdk._receipt.keeping import KEEPER
from detsdk._system import ranks
from detsdk.errors import Message, UnsavableError, UsageError, UsageTypeError, describe

_UNSEEDED, _PROGRESS = "unseeded ", " progress"
_NOT_SAVED = Message(
    "snapshot() cannot save {}, so a resumed run may differ: {}. "
    "If that state does not matter, pass ignore=[{!r}].",
    code="state-not-saved",
)
_taken_here: set[str] = set()
_restored_in: weakref.WeakSet[scopes.ProcessScope] = weakref.WeakSet()


class _Generators:
    """Every generator in reach now, by name, and what is out of reach."""

    def __init__(self, *, to_restore: bool = False) -> None:
        self.handles: dict[str, list[ManagedGenerator]] = {}
        self.unsaved: dict[str, str] = {}
        self._find()
        if self._has_copies(that_differ=not to_restore):
            self.handles.clear()
            _drop_leftovers()
            self._find()

    def _has_copies(self, *, that_differ: bool) -> bool:
        twins = [each for each in self.handles.values() if len(each) > 1]
        return any(not that_differ or len({e.position() for e in each}) > 1 for each in twins)

    def _find(self) -> None:
        for name, entry in lock_state.registered.items():
            self.handles[name] = [entry.handle]
        for library in loaded_libraries():
            try:
                self._add(library)
            except Exception as error:  # noqa: BLE001  # a release that detsdk does not know
                self.unsaved[library.name] = describe(error)

    def _add(self, library: Library) -> None:
        if (handle := library.generators.global_generator) is not None:
            self.handles[handle.name] = [handle]
        self.unsaved.update(library.generators.unsaved())
        known = {id(entry.generator) for entry in lock_state.registered.values()}
        for key, generator in library.generators.unseeded_generators():
            if id(generator) not in known:
                name = f"{_UNSEEDED}{library.name} {key}"
                self.handles.setdefault(name, []).append(handle_on(generator, name))

    def states(self) -> dict[str, Any]:
        saved = {}
        for name, copies in sorted(self.handles.items()):
            try:
                first, *others = (handle.dump() for handle in copies)
                if any(other != first for other in others):
                    raise UnsavableError("its copies cannot be told apart; register() each")
                saved[name] = first
            except UnsavableError as error:
                if not _is_bystander(copies[0]):
                    self.unsaved[name] = str(error)
            except Exception as error:  # noqa: BLE001  # the snapshot names it
                self.unsaved[name] = describe(error)
        return saved

    def progress(self, waiting: Mapping[str, Any]) -> dict[str, Any]:
        """Return where each library's loaders stand."""
        saved = {}
        for library in loaded_libraries():
            try:
                saved[library.name] = library.generators.save_progress(self.unsaved)
            except Exception as error:  # noqa: BLE001  # the snapshot names it
                self.unsaved[library.name + _PROGRESS] = describe(error)
        kept = (name for name in waiting if name.endswith(_PROGRESS))
        saved.update({name.removesuffix(_PROGRESS): waiting[name]["saved"] for name in kept})
        return {name: each for name, each in saved.items() if each}


def _drop_leftovers() -> None:
    """Free the generators of an earlier lock, which have the same names as this one's."""
    for earlier in (each for each in _restored_in if each is not scopes.root()):
        earlier.restored = []
    gc.collect()
    for library in loaded_libraries():
        library.generators.forget_unused()


def _is_bystander(handle: ManagedGenerator) -> bool:
    """Whether its library is loaded only because another imports it, as Keras does OpenCV."""
    library = by_name().get(handle.name)
    return bool(library and not handle.is_user_seeded() and was_pulled_in(library.module))


def snapshot(
    path: str | os.PathLike[str] | None = None, *, ignore: Iterable[str] = ()
) -> dict[str, Any]:
    """Return the state of every generator that can be saved, for `restore()` now or later.

    It covers the libraries' global generators, those that were made without a seed under the lock,
    those passed to `register()`, the counters behind the streams still to be made, and where each
    DataLoader and its workers stand. Its key "unsaved" names whatever it could not save, with the
    reason. Each of those makes `status()` not ok, and is an error under `strict`.

    Args:
        path: A file to write it to as well, as JSON.
        ignore: Names to leave out of "unsaved", because you save that state or never draw from it.
            "other ranks" says that every rank has drawn the same, so that all can restore this one.

    Returns:
        A dict of plain data, which `torch.load(weights_only=True)` accepts inside a checkpoint.
    """
    if path is not None and not isinstance(path, (str, os.PathLike)):
        raise UsageTypeError(
            f"snapshot() takes a path or nothing, not {type_name(path)}.", code="bad-option"
        )
    ignored = list(ignore) if isinstance(ignore, Iterable) else [ignore]
    if isinstance(ignore, str) or not all(isinstance(name, str) for name in ignored):
        raise UsageTypeError(f"ignore must be a list of names, not {ignore!r}.", code="bad-option")
    taken, problems = take(ignored)
    if path is not None:
        snapshot_format.write(taken, os.fsdecode(path))
    for problem in problems:
        lock_state.report_problem(problem)
    return taken


def take(ignored: Collection[str] = ()) -> tuple[dict[str, Any], list[Message]]:
    """Return a snapshot, and what is to be said about it once it is stored."""
    with ENGINE.mutex:
        generators, process = _Generators(), scopes.root()
        states, waiting = generators.states(), process.waiting if process else {}
        progress = generators.progress(waiting)
        unsaved = {name: why for name, why in generators.unsaved.items() if name not in ignored}
        taken = snapshot_format.sealed(
            {
                "rank": ranks.label(),
                **other_ranks.save(ignored),
                "unsaved": unsaved,
                "lock": process and _save_counters(process),
                **KEEPER.save(),
                **({"progress": progress} if progress else {}),
                "generators": {
                    **{name: waiting[name] for name in waiting if name in by_name()},
                    **states,
                },
            }
        )
    _taken_here.add(taken["sha256"])
    return taken, [_NOT_SAVED.format(n, why.rstrip("."), n) for n, why in unsaved.items()]


def _save_counters(process: scopes.ProcessScope) -> dict[str, Any]:
    caller = scopes.current(process)
    return {
        "origin": process.name,
        "key": process.key and list(process.key),
        "split": process.is_split,
        "counts": process.get_counts(),
        "threads": {
            name: each.get_counts() for name, each in list(process.foreign_threads.items())
        },
        "caller": None if caller is process else [caller.name, caller.get_counts()],
    }


def _restore_counters(process: scopes.ProcessScope, saved: Mapping[str, Any]) -> None:
    caller = scopes.current(process)
    process.name, process.is_split = saved["origin"], saved["split"]
    process.key = saved["key"] and Key(*saved["key"])
    process.set_counts(saved["counts"])
    process.foreign_threads.clear()
    for name, counts in saved["threads"].items():
        process.foreign_thread(name).set_counts(counts)
    if saved["caller"] and caller is not process:
        caller.name = saved["caller"][0]
        caller.set_counts(saved["caller"][1])


def restore(snapshot: Mapping[str, Any] | str | os.PathLike[str]) -> None:
    """Put the generators back to where `snapshot()` found them.

    Call it once the model and the generators exist again, just before training goes on.

    Args:
        snapshot: What `snapshot()` returned, or the file that it wrote.

    Raises:
        DetsdkError: If it is damaged or does not fit this process. Nothing has changed then.
    """
    if isinstance(snapshot, (str, os.PathLike)):
        saved = snapshot_format.read(os.fsdecode(snapshot))
    else:
        saved = snapshot_format.check(snapshot, f"The {type_name(snapshot)} passed to restore()")
    if checkpoints.has_just_restored(saved):
        return
    with ENGINE.mutex:
        generators, process = _Generators(to_restore=True), scopes.root()
        try:
            _refuse_foreign(saved, generators, process)
            progress = _load_progress(saved.get("progress", {}), process)
            _restore_all(saved, generators, process)
            for follow in progress:
                follow()
            KEEPER.go_on_from(saved)
        except (LookupError, TypeError, AttributeError) as error:
            raise UsageError(
                f"The snapshot is malformed: {describe(error)}.", code="damaged-file"
            ) from error
    for text in _left_out(saved, generators):
        lock_state.report_problem(Message(text, code="state-not-restored"))


def _load_progress(
    saved: Mapping[str, Any], process: scopes.ProcessScope | None
) -> list[Callable[[], None]]:
    """Return what makes the loaders follow a snapshot, also those of libraries imported later."""
    here = {library.name: library for library in loaded_libraries()}
    later = {name + _PROGRESS: {"saved": saved[name]} for name in saved.keys() - here.keys()}
    steps = [each.generators.load_progress(saved.get(name)) for name, each in here.items()]
    return [*steps, lambda: process.waiting.update(later) if process else None]


def _refuse_foreign(
    saved: Mapping[str, Any], generators: _Generators, process: scopes.ProcessScope | None
) -> None:
    if saved["lock"] and process is None:
        raise UsageError(
            "The snapshot was taken under the lock. Call detsdk.lock(seed) first.",
            code="not-locked",
        )
    if saved["lock"] and saved["lock"]["split"] and saved["rank"] != ranks.label():
        raise UsageError(
            f"The snapshot is that of rank {saved['rank'] or 0} after split_ranks(), and this is "
            f"rank {ranks.label() or 0}. Have each rank save and restore its own.",
            code="snapshot-mismatch",
        )
    for name in saved["generators"].keys() - generators.handles.keys():
        if name.startswith("registered "):
            raise UsageError(
                f"The snapshot holds the generator {name!r}. register() it first.",
                code="snapshot-mismatch",
            )
        if name.startswith(_UNSEEDED):
            continue  # most belong to a step that is over
        if name not in by_name() or not by_name()[name].is_installed:
            raise UsageError(
                f"The snapshot holds the state of {name}, which is not installed here.",
                code="snapshot-mismatch",
            )
        if process is None:
            raise UsageError(
                f"The snapshot holds the state of {name}. Import it first.",
                code="snapshot-mismatch",
            )


def _restore_all(
    saved: Mapping[str, Any], generators: _Generators, process: scopes.ProcessScope | None
) -> None:
    with ExitStack() as rollback:
        if process is not None and saved["lock"]:
            rollback.callback(_restore_counters, process, _save_counters(process))
            _restore_counters(process, saved["lock"])
        if process is not None:
            rollback.callback(setattr, process, "waiting", process.waiting)
            absent = saved["generators"].keys() - generators.handles.keys()
            process.waiting = {
                name: saved["generators"][name] for name in absent & by_name().keys()
            }
        for name, entry in saved["generators"].items():
            for handle in generators.handles.get(name, ()):
                try:
                    rollback.callback(handle.saved())
                    handle.load(entry)
                except Exception as error:
                    reason = f"{name} refuses its saved state: {describe(error)}"
                    raise UsageError(
                        f"The snapshot does not fit this process. {reason}.",
                        code="snapshot-mismatch",
                    ) from error
        rollback.pop_all()
    if process is not None:
        objects = (saved["generators"].keys() & generators.handles.keys()) - by_name().keys()
        _restored_in.add(process)
        process.restored = [handle for name in objects for handle in generators.handles[name]]


def _draws(library: Library, entries: Mapping[str, Any]) -> Counter[int | None]:
    """How far each of the library's unseeded generators has come."""
    prefix = f"{_UNSEEDED}{library.name} "
    own = {name[len(prefix) :]: each for name, each in entries.items() if name.startswith(prefix)}
    return Counter(library.generators.draws_from(name, each) for name, each in own.items())


def _in_step(saved: Mapping[str, Any], generators: _Generators) -> Iterator[str]:
    """The libraries whose unseeded generators have come as far as those of another rank.

    SymPy, which torch imports, makes some for each rank and draws from them only at its import.
    """
    here = generators.states()
    for library in loaded_libraries():
        there = _draws(library, saved["generators"])
        if None not in there and there == _draws(library, here):
            yield library.name


def _left_out(saved: Mapping[str, Any], generators: _Generators) -> Iterator[str]:
    named = {*saved["generators"], *saved["unsaved"]}
    if saved["unsaved"] and saved["sha256"] not in _taken_here:
        names = ", ".join(saved["unsaved"])
        yield f"The snapshot could not save {names}, so this run may differ from an unbroken one."
    yield from other_ranks.doubts(saved)
    if missing := [name for name in lock_state.registered if name not in named]:
        yield f"The snapshot has no state for: {', '.join(missing)}. It is left as it is."

    def libraries(names: Iterable[str]) -> set[str]:
        return {name.split()[1] for name in names if name.startswith(_UNSEEDED)}

    # Either kind alone is usual: a generator of a step that is over, or one made for this run only.
    here, there = generators.handles.keys() - named, named - generators.handles.keys()
    both = libraries(here) & libraries(there)
    if both and saved["rank"] != ranks.label():
        both -= set(_in_step(saved, generators))
    if both and saved["sha256"] not in _taken_here:
        yield (
            f"Unseeded generators of {' and '.join(sorted(both))} were not restored: the snapshot "
            "has others than this process. Resume with the same seed and rank, and make them in "
            "the same functions and order, or register() them."
        )
