"""A worker remembers its generators after each of its last batches, and tells them when asked.

It runs ahead of the program, so its present state is of no use to a snapshot. Nothing is sent
until one is taken.
"""

from __future__ import annotations

import _thread
import contextlib
import functools
import multiprocessing
import pickle
import threading
import time
from collections.abc import Callable
from typing import Any

from detsdk._libraries.torch.loading import invariance, streams
from detsdk._python.modules import LazyModule
from detsdk.errors import UnsavableError, describe

torch = LazyModule("torch")
#: A worker's "streams", whether it "has_drawn" from them, its "numbers", and the own states of its
#: "dataset" and "iterator".
State = dict[str, Any]
_PATIENCE = 60.0  # seconds
#: A dataset's own state of more bytes, such as a shuffle buffer, is not copied after each batch.
_LARGEST_STATE = 256_000


class Recorder:
    """Takes the place of a `worker_init_fn`, and calls it. Each worker has a copy.

    `orders` says, for each worker of a resumed pass, the state to "begin" with, the "count" of
    batches that it has made already, the states "at" some counts, and that for its "next" pass.
    """

    def __init__(
        self, initialize: Any, pipes: list[Any], orders: list[Any], depth: int, saves_dataset: bool
    ) -> None:
        self._initialize, self._pipes = initialize, pipes
        self._orders, self._depth = orders, depth
        #: Whether to save the dataset's own state, which another kind of loader does itself.
        self._saves_dataset, self._is_large = saves_dataset, False

    def __call__(self, worker: int) -> None:
        self._order = self._orders[worker] if worker < len(self._orders) else {}
        self._changed, self._passes = threading.Condition(), 0
        # Not a `threading.Thread`, which would take a key and show in the program's lists.
        _thread.start_new_thread(self._serve, (self._pipes[worker],))
        if self._initialize is not None:
            self._initialize(worker)
        copies = getattr(self._initialize, "copies", None)
        self._unseeded = copies.in_worker if copies else []
        kinds = torch.utils.data._DatasetKind
        kinds.create_fetcher = functools.partial(self._first_fetcher, kinds.create_fetcher)

    def _first_fetcher(self, create: Any, kind: int, dataset: Any, *rest: Any) -> Any:
        kinds = torch.utils.data._DatasetKind
        kinds.create_fetcher = create
        self._dataset, self._collate = dataset, rest[1]
        self._streams = streams.Streams(streams.kept_by_dataset(dataset, self._collate))
        self._numbers, self._first = streams.numbers_of_dataset(dataset), self._streams.read()
        known = {id(generator) for generator, _ in self._streams.kept.values()}
        self._hidden = [(h, h.position()) for each, h in self._unseeded if id(each) not in known]
        fetcher = self._fetcher(create, kind, dataset, *rest)
        kinds.create_fetcher = functools.partial(self._fetcher, kinds.create_fetcher)
        return fetcher

    def _fetcher(self, create: Any, kind: int, dataset: Any, *rest: Any) -> Any:
        if dataset is not self._dataset:  # of a loader that the dataset itself runs
            return create(kind, dataset, *rest)
        order = self._order
        self._order = {"begin": order["next"]} if order.get("next") else {}
        count, at = order.get("count", 0), dict(order.get("at", {}))
        self._put(order.get("begin"), None)
        begin = self._read(None)
        self._put(at.get(count), None)
        fetcher = create(kind, dataset, *rest)
        self._put(at.get(count), fetcher)
        with self._changed:
            self._begin, self._at, self._count = begin, at, count
            self._has_ended, self._passes = False, self._passes + 1
            self._states = {**at, count: self._read(fetcher)}
            self._latest = self._states[count]
            self._changed.notify()
        fetch = functools.partial(invariance.fetch, self._streams, fetcher.fetch)
        fetcher.fetch = functools.partial(self._fetch, fetcher, fetch)
        return fetcher

    def _fetch(self, fetcher: Any, fetch: Callable[[Any], Any], indices: Any) -> Any:
        has_ended = False
        try:
            return fetch(indices)
        except StopIteration:
            has_ended = streams.is_iterable(self._dataset)
            raise
        finally:
            if not has_ended and self._count + 1 in self._at:
                self._streams.put(self._at[self._count + 1]["streams"])
            state = self._read(fetcher, is_whole=not self._is_large)
            if not (self._is_large or self._count & (self._count - 1)):  # ever more seldom
                own = state.get("dataset"), state.get("iterator")
                self._is_large = len(pickle.dumps(own)) > _LARGEST_STATE
            with self._changed:
                self._latest, self._has_ended = state, has_ended
                if not has_ended:
                    self._count += 1
                    self._states[self._count] = state
                    self._states.pop(self._count - self._depth, None)
                self._changed.notify()

    def _read(self, fetcher: Any, *, is_whole: bool = True) -> State:
        numbers = streams.numbers_of_dataset(self._dataset).items() - self._numbers.items()
        state: State = {"streams": self._streams.read(), "numbers": dict(sorted(numbers))}
        state["has_drawn"] = bool(streams.moved(self._first, state["streams"]))
        if self._saves_dataset and is_whole:
            state["dataset"] = streams.own_state(self._dataset)
            state["iterator"] = streams.own_state(getattr(fetcher, "dataset_iter", None))
        return state

    def _put(self, state: State | None, fetcher: Any) -> None:
        if state is None:
            return
        if fetcher is not None:
            streams.put_own_state(getattr(fetcher, "dataset_iter", None), state.get("iterator"))
        elif state.get("dataset") is not None:
            streams.put_own_state(self._dataset, state["dataset"])
        elif state["numbers"]:
            vars(self._dataset).update(state["numbers"])
        self._streams.put(state["streams"])

    def _serve(self, pipe: Any) -> None:
        while True:
            try:
                number, question = pipe.recv()
            except (EOFError, OSError):  # the loader is gone
                return
            try:
                pipe.send((number, self._answer(**question)))
            except Exception as error:  # noqa: BLE001  # the snapshot names it
                pipe.send((number, describe(error)))

    def _answer(
        self, passes: int, at: tuple[int, ...] | None = (), until: int | None = None
    ) -> dict[str, Any]:
        def is_ready() -> bool:
            return self._passes >= passes and (self._has_ended or self._count >= (until or 0))

        with self._changed:
            if not self._changed.wait_for(is_ready, _PATIENCE):
                raise TimeoutError("it is still busy")
            if at == ():
                return {"count": self._count}
            states = {n: each for n, each in self._states.items() if at is None or n in at}
            if self._is_large:
                states = {}
                if until is not None:  # so the worker is idle
                    self._latest = {**self._latest, "dataset": streams.own_state(self._dataset)}
            answer = {
                "count": self._count,
                "begin": _to_send(self._begin),
                "idle": _to_send(self._latest),
            }
        # One that was made since the start cannot be given its state in a new worker.
        is_new = streams.kept_by_dataset(self._dataset, self._collate).keys() - self._streams.kept
        is_hidden = any(handle.position() != position for handle, position in self._hidden)
        sent = {count: _to_send(state) for count, state in states.items()}
        return {**answer, "at": sent, "is_whole": not (is_new or is_hidden)}


def _to_send(state: State) -> State:
    return {**state, "streams": streams.unmarked(state["streams"])}


class Crew:
    """The parent's side of one iterator's workers."""

    def __init__(self, count: int) -> None:
        pipes = [multiprocessing.Pipe() for _ in range(count)]
        self._ours, self._theirs = [each[0] for each in pipes], [each[1] for each in pipes]
        self._asked, self._last_words = 0, dict[int, dict[str, Any]]()
        #: How many passes they have begun.
        self.passes = 0

    def recorder(
        self, initialize: Any, orders: list[Any], prefetch: int, saves_dataset: bool
    ) -> Recorder:
        """Return what records in the workers."""
        depth = (prefetch + 1) * len(self._ours) + 2
        return Recorder(initialize, self._theirs, orders, depth, saves_dataset)

    def keep_last_words(self, worker: int, process: Any) -> None:
        """Keep the states of a worker that has run out of samples and is about to end."""
        with contextlib.suppress(UnsavableError):  # a snapshot will find that it has ended
            self._last_words[worker] = self.ask(worker, process, at=None)

    def ask(self, worker: int, process: Any, **question: Any) -> dict[str, Any]:
        """Return a worker's answer, or raise UnsavableError."""
        if worker in self._last_words:
            return self._last_words[worker]
        self._asked += 1
        pipe, deadline = self._ours[worker], time.monotonic() + 2 * _PATIENCE
        pipe.send((self._asked, {"passes": self.passes, **question}))
        while process.is_alive() and time.monotonic() < deadline:
            number, answer = pipe.recv() if pipe.poll(0.1) else (None, None)
            if number == self._asked and isinstance(answer, dict):
                return answer
            if number == self._asked:
                raise UnsavableError(f"worker {worker} cannot tell its state: {answer}")
        raise UnsavableError(f"worker {worker} has ended, or does not answer")
