"""`multiprocessing.Pool`, the executors, and the libraries that copy their interfaces."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from typing import Any

from detsdk._python.modules import is_user_file, loaded
from detsdk._python.patches import Patch
from detsdk._python.wrappers import around
from detsdk._random import lock_state, scopes
from detsdk._random.keys import Key
from detsdk._random.pool_tasks import Mapped, Task, WorkerStart, lazily

Method = Callable[..., Any]
_PLUMBING = (
    *("multiprocessing.pool", "multiprocess.pool", "concurrent.futures"),
    *("loky", "joblib.externals.loky"),
)
_MOST_COUNTS = 16
_MAKERS = "multiprocessing", "multiprocess"
_IS_STARTED_BY_LOCK, _CHECKER = "_detsdk_started", "_detsdk_checker"


def is_invariant() -> bool:
    """Return whether results must not follow the number of workers."""
    return bool(lock_state.settings and lock_state.settings.worker_invariant and scopes.root())


def note_count(name: str, count: Any) -> None:
    """Tell the receipt of a number of workers, if results can follow it. Several make a list."""
    if lock_state.on_fact is None or not hasattr(count, "__index__") or is_invariant():
        return
    counts = _counts_noted(lock_state.on_fact, name)
    if count not in counts and len(counts) < _MOST_COUNTS:
        counts.append(int(count))
        lock_state.note_fact("workers", name, list(counts) if counts[1:] else counts[0])


@functools.lru_cache(maxsize=8)
def _counts_noted(receipt: object, name: str) -> list[int]:
    return []


def _key(pool: Any, kind: str) -> Key | None:
    # In an older pool, nothing tells whether the initializer has set seeds that must be kept.
    is_older = getattr(pool, "_initializer", None) and not vars(pool).get(_IS_STARTED_BY_LOCK)
    if is_older and not is_invariant():
        return None
    caller = scopes.site(*_PLUMBING)
    # joblib's batches follow the clock, and the tasks inside have keys already.
    return None if caller.is_in(["joblib"]) else scopes.next_key(kind, caller)


def _one_task(
    pool: Any, function: Method, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Method:
    if (key := _key(pool, "task")) is None:
        return function
    if not is_invariant():
        return Task(key, function)
    from detsdk._libraries.python import invariant_tasks

    checker = vars(pool).setdefault(_CHECKER, invariant_tasks.Checker())
    return invariant_tasks.InvariantTask(key, checker.checked(function, args, kwargs))


def _starting(original: Method) -> Method:
    signature = inspect.signature(original)

    @functools.wraps(original)
    def init(self: Any, *args: Any, **kwargs: Any) -> Any:
        vars(self)[_IS_STARTED_BY_LOCK] = True
        kinds = {kind.__name__ for kind in type(self).__mro__}
        has_threads = not kinds.isdisjoint(("ThreadPool", "ThreadPoolExecutor"))
        if has_threads and not (lock_state.on_fact or is_invariant()):
            return original(self, *args, **kwargs)
        try:
            call = signature.bind(self, *args, **kwargs)
        except TypeError:
            return original(self, *args, **kwargs)  # let it raise its own error
        given, caller = call.arguments.get, scopes.site(*_PLUMBING, *_MAKERS)
        initializer = given("initializer")
        is_own = not caller.is_in(["joblib", "datasets", "detsdk"])  # they name their own counts
        if callable(initializer) and is_own and is_invariant():
            from detsdk._libraries.python import invariant_tasks

            key = scopes.next_key("initializer", caller)
            initializer = invariant_tasks.Initializer(initializer, key) if key else initializer
            call.arguments["initializer"] = initializer
        if not has_threads and (initializer is None or callable(initializer)):
            sizes = "processes", "max_workers", "maxtasksperchild", "max_tasks_per_child"
            has_one_order = any(given(name) == 1 for name in sizes)
            call.arguments["initializer"] = WorkerStart(initializer, has_one_order=has_one_order)
        original(*call.args, **call.kwargs)
        if lock_state.on_fact and is_own and (not has_threads or _is_made_by_user()):
            name = "processes" if "processes" in signature.parameters else "max_workers"
            note_count(name, getattr(self, f"_{name}", None))
        return None

    return init


def _is_made_by_user() -> bool:
    frame = scopes.asking_frame(*_PLUMBING, *_MAKERS)
    return frame is not None and is_user_file(frame.f_code.co_filename)


@around
def _applying(original: Method, pool: Any, func: Method, *args: Any, **kwargs: Any) -> Any:
    given = {**dict(zip(("args", "kwds"), args)), **kwargs}
    task = _one_task(pool, func, given.get("args", ()), given.get("kwds", {}))
    return original(pool, task, *args, **kwargs)


def _numbered(number: int, item: object) -> tuple[int, object]:
    return number, item


@around
def _mapping(
    original: Method, pool: Any, func: Method, iterable: Any, *args: Any, **kwargs: Any
) -> Any:
    if key := _key(pool, "map"):
        is_star = original.__name__.startswith("star")
        convert: Method = _numbered
        if is_invariant():
            from detsdk._libraries.python import invariant_tasks

            func, convert = (
                invariant_tasks.InvariantMapped(key),
                invariant_tasks.calls(func, spread=is_star),
            )
            if original.__name__.startswith("imap") and not isinstance(iterable, Sized):
                iterable = invariant_tasks.taken_apart(iterable, key)
        else:
            func = Mapped(key, func, spread=is_star)
        iterable = lazily(iterable, key, (lambda *pair: (convert(*pair),)) if is_star else convert)
    return original(pool, func, iterable, *args, **kwargs)


def patch_pool(module: str) -> Iterator[Patch]:
    """Give a key to each task of a module's `Pool`."""
    pool = loaded(module).Pool
    yield Patch(pool, "__init__", _starting)
    yield Patch(pool, "apply_async", _applying)
    for name in "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered":
        yield Patch(pool, name, _mapping)


def _is_mapped(function: object) -> bool:
    """Return whether it is part of a `map`, whose chunks a process pool submits as partials."""
    held = function.args if isinstance(function, functools.partial) else (function,)
    return any(isinstance(each, Mapped) for each in held)


@around
def _submitting(original: Method, pool: Any, /, *args: Any, **kwargs: Any) -> Any:
    if args and not _is_mapped(args[0]):
        args = _one_task(pool, args[0], args[1:], kwargs), *args[1:]
    return original(pool, *args, **kwargs)


@around
def _mapping_in_executor(
    original: Method, pool: Any, fn: Method, *iterables: Any, **kwargs: Any
) -> Any:
    # A subclass's own submit() must see the program's function and arguments.
    is_plain = hasattr(type(pool).submit, "__wrapped__") or "loky" in type(pool).__module__
    if is_plain and (key := _key(pool, "map")):
        items: Iterator[Any] = enumerate(zip(*iterables))
        if is_invariant():
            from detsdk._libraries.python import invariant_tasks

            items = itertools.starmap(invariant_tasks.calls(fn, spread=True), items)
            fn = invariant_tasks.InvariantMapped(key)
        else:
            fn = Mapped(key, fn, spread=True)
        iterables = (items,)
    return original(pool, fn, *iterables, **kwargs)


def patch_executor(module: str, name: str) -> Iterator[Patch]:
    """Give a key to each task of an executor class."""
    executor = getattr(loaded(module), name)
    yield Patch(executor, "__init__", _starting)
    yield Patch(executor, "submit", _submitting)
    yield Patch(executor, "map", _mapping_in_executor)
