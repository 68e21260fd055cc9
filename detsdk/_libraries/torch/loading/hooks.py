"""The patches by which the lock follows DataLoaders."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

from detsdk._libraries.torch.loading import books, invariance, passes, resuming
from detsdk._libraries.torch.loading.passes import CREW, PASS, starting
from detsdk._libraries.torch.loading.workers import Crew
from detsdk._python.modules import loaded
from detsdk._python.patches import Change, Patch
from detsdk._python.wrappers import Function, around
from detsdk._random import scopes


def _names_used(kind: type) -> tuple[str, ...]:
    function = inspect.unwrap(vars(kind).get("__init__", kind))
    return function.__code__.co_names if isinstance(function, FunctionType) else ()


class OnAssignment:
    """Has `hook(object, value)` choose what an attribute is set to, in the midst of `__init__`."""

    def __init__(self, kind: type, name: str, hook: Callable[[Any, Any], Any]) -> None:
        if not any(name in _names_used(base) for base in kind.__mro__):
            raise AttributeError(f"{kind.__name__} no longer has {name}")
        self._kind, self._name, self._hook = kind, name, hook
        setattr(kind, name, self)

    def __set__(self, owner: Any, value: Any) -> None:
        vars(owner)[self._name] = self._hook(owner, value)

    def in_place(self) -> bool:
        return vars(self._kind).get(self._name) is self

    def undo(self) -> None:
        delattr(self._kind, self._name)


def active_book() -> books.Book | None:
    """Return the book of the active lock."""
    book, process = books.book(), scopes.root()
    if (
        book is not None
        and process is not None
        and (saved := process.waiting.pop("torch progress", None))
    ):
        resuming.load(saved["saved"])()  # restore() came before the import
    return book


def forget(dataset: str) -> None:
    """Drop the restored entries for a class of dataset, which a trainer resumes by itself."""
    if book := active_book():
        book.waiting = [each for each in book.waiting if each["dataset"] != dataset]


def _noting_loader(loader: Any, iterator: Any) -> Any:
    is_new = "_DataLoader__initialized" in vars(loader) and "_iterator" not in vars(loader)
    if is_new and (book := active_book()):
        book.track(loader)
    return iterator


def _attaching(iterator: Any, sampler: Any) -> Any:
    if (begun := starting.current) is None or (begun.is_live and begun.iterator() is not iterator):
        books.note_unfollowed()
        return sampler
    passes.attach(begun, iterator)
    return sampler if begun.keys is None or begun.is_stateful else invariance.OneAhead(sampler)


def _following(iterator: Any, seed: int) -> int:
    if (begun := vars(iterator).get(PASS)) and begun.keys is not None:
        begun.keys.follow(seed)
    return seed


def recording(iterator: Any, initialize: Any) -> Any:
    """Return the `worker_init_fn` that lets a snapshot reach an iterator's workers."""
    if (begun := vars(iterator).get(PASS)) is None or CREW in vars(iterator):
        return initialize
    context = getattr(begun.track.loader(), "multiprocessing_context", None)
    if context is not None and not hasattr(context.Process, "sentinel"):  # they are threads
        return initialize
    crew = vars(iterator)[CREW] = Crew(begun.workers)
    return crew.recorder(initialize, begun.orders, begun.prefetch, not begun.is_stateful)


@around
def dismissing(original: Function, iterator: Any, worker: int, /, shutdown: bool = False) -> None:
    """Ask a worker for its states before it ends, since some of its batches are still to come."""
    if not shutdown and (crew := vars(iterator).get(CREW)):
        crew.keep_last_words(worker, iterator._workers[worker])
    original(iterator, worker, shutdown)


def begin(loader: Any, make: Callable[[], Any]) -> Any:
    """Return the iterator for a loader's next pass, which `make` starts unless it is resumed."""
    if (book := active_book()) is None or (
        (outer := starting.current) and outer.track.loader() is loader
    ):
        return make()
    track = book.track(loader)
    book.note_workers(track, loader.num_workers)
    invariance.say_if_uncovered(loader)
    if (plan := resuming.plan_for(loader)) is None:
        book.restored = None
        return passes.begin(track, loader, make)
    return (plan.begin_stateful if passes.is_stateful(loader) else plan.begin)(loader, make)


@around
def _beginning(original: Function, loader: Any, /) -> Any:
    return begin(loader, functools.partial(original, loader))


def _sampling(original: Function) -> Function:
    @functools.wraps(original)
    def _next_index(iterator: Any) -> Any:
        begun = iterator.__dict__.get(PASS)
        return original(iterator) if begun is None else begun.next_index(original, iterator)

    return _next_index


def _taking(original: Function) -> Function:
    @functools.wraps(original)
    def take(iterator: Any) -> Any:
        if (begun := iterator.__dict__.get(PASS)) is None:
            return original(iterator)
        if begun.restores != begun.track.book.restores:
            resuming.adopt(begun)
            begun = iterator.__dict__[PASS]
        return (begun.plan or begun).next_batch(original, iterator)

    return take


def patch_passes() -> Iterator[Change]:
    module = loaded("torch.utils.data.dataloader")
    passes.work_done()
    yield OnAssignment(module.DataLoader, "_iterator", _noting_loader)
    yield OnAssignment(module._BaseDataLoaderIter, "_index_sampler", _attaching)
    yield OnAssignment(module._BaseDataLoaderIter, "_base_seed", _following)
    yield Patch(module._MultiProcessingDataLoaderIter, "_mark_worker_as_unavailable", dismissing)
    yield Patch(module.DataLoader, "__iter__", _beginning)
    yield Patch(module._BaseDataLoaderIter, "_next_index", _sampling)
    yield Patch(module._BaseDataLoaderIter, "__next__", _taking)
