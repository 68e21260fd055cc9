"""The loaders' entries in a snapshot."""

from __future__ import annotations

from typing import Any

from detsdk._libraries.torch.loading import books, passes, streams
from detsdk._libraries.torch.loading.books import Book
from detsdk._libraries.torch.loading.passes import Entry, Numbers, Pass, Track
from detsdk._python.modules import loaded
from detsdk._python.objects import instance_dict, instances_of
from detsdk._random import cycles, lock_state, state_codec, unseeded
from detsdk._system import ranks
from detsdk.errors import UnsavableError

_POSITION, _WORKERS = "torch loader position", "torch loader workers"
_CYCLE = "torch loader cycle"
_TOO_MANY = (
    "{} draws from a generator that the training draws from too, in more than {} batches of this "
    "epoch; give it a generator of its own"
)


def save(unsaved: dict[str, str]) -> list[Any]:
    """Return an entry for each loader that has a state, and add to `unsaved` what is left out."""
    book = books.book()
    _name_untracked(book, unsaved)
    if book is None:
        return []
    tracks = sorted(book.tracks, key=books.last_use)
    lengths = {each.length for each in tracks if each.is_exhausted is not None and each.length}
    if any(each.passes for each in tracks) and cycles.any_over(_is_followed, lengths):
        unsaved[_CYCLE] = cycles.REASON
    # A program may keep the loader of each of its evaluations.
    latest = {name: [e for e in tracks if e.name == name][-4:] for name in {e.name for e in tracks}}
    entries = [
        _entry(each, book, unsaved)
        for each in tracks
        if each in latest[each.name] or any(one.is_live for one in each.passes)
    ]
    carried = [each for each in book.waiting if each["is_kept"]]
    kept = [each for each in [*carried, *entries] if each is not None]
    return [state_codec.encode({k: v for k, v in each.items() if k != "given"}) for each in kept]


def _is_followed(iterator: object) -> bool:
    return passes.PASS in (instance_dict(iterator) or ())


def _name_untracked(book: Book | None, unsaved: dict[str, str]) -> None:
    """Name the loaders that the lock has not followed, since it was off or came later."""
    module = loaded("torch.utils.data.dataloader")
    known = {id(entry.generator) for entry in lock_state.registered.values()}
    known |= {id(None), id(loaded("torch").default_generator)}
    is_followed = book is not None and "torch.loader" in lock_state.patches
    if book is not None and is_followed:
        if book.follows_all:  # the search takes most of a snapshot's time
            return
        book.follows_all = True
    for each in instances_of(module.DataLoader, module._BaseDataLoaderIter):
        values = vars(each)
        if "generator" in values and not is_followed:
            if id(own := values["generator"]) not in known and not unseeded.is_tracked(own):
                unsaved["torch loader generator"] = (
                    "a DataLoader has a generator of its own; register() it"
                )
        elif "_num_yielded" in values and passes.PASS not in values:
            books.note_unfollowed()
            if values.get("_persistent_workers") and not values.get("_shutdown", True):
                unsaved[_WORKERS] = "persistent workers were started without the lock"
            elif 0 < values["_num_yielded"] < (passes.length_of(each) or 0):
                unsaved[_POSITION] = "a pass over a DataLoader was begun without the lock"


def _entry(track: Track, book: Book, unsaved: dict[str, str]) -> Entry | None:
    loader = track.loader()
    if unsettled := [plan.entry for plan in track.plans if plan.may_be_skipping()]:
        return dict(unsettled[0])  # the last restore() has not run its course
    is_asked_for = any(each["name"] == track.name for each in book.waiting)
    if loader is None and (not track.passes or book.twins(track.name)):
        return None
    if track.restores != book.restores and is_asked_for:
        return None
    kept = {} if loader is None else track.find_streams(loader, again=True).kept
    twins = book.twins(track.name)
    if not (track.passes or kept):
        return None
    numbers = track.passes[-1].numbers if loader is None else passes.numbers_of(loader)
    moving = _moving(track, numbers)
    under_way = _under_way(track, book)
    last = track.passes[-1] if track.passes else None
    entry: Entry = {
        "name": track.name,
        "dataset": track.dataset_name,
        "rank": ranks.label(),
        "place": (twins.index(track) if track in twins else len(twins), len({*twins, track})),
        "workers": last and last.workers,
        "is_invariant": bool(last and last.keys),
        "total": track.total,
        "length": track.length,
        "is_exhausted": track.is_exhausted,
        "is_trained_on": track.is_trained_on,
        "generators": track.streams.read_kept() if track.streams else track.left,
        "origins": book.origins_of(track.streams) if track.streams else track.origins,
        "copies": track.streams.counters_of_copies() if track.streams else track.copies,
        # What a sampler or a dataset has counted by itself, and the program cannot know.
        "counted": differences(numbers, last.numbers) if last else {},
        "dataset_state": None,
        "creation": None,
        "idle": [],
        "passes": [_pass_entry(each, moving, unsaved) for each in under_way],
    }
    if loader is not None and last and not (last.workers or last.is_stateful):
        entry["dataset_state"] = _plain(streams.own_state(loader.dataset))
    if track.creation and last and last.is_live:
        entry["creation"] = {**track.creation, "numbers": only(track.creation["numbers"], moving)}
        entry["idle"] = _idle_states(last, unsaved)
    entry["is_kept"] = bool(entry["generators"] or entry["creation"] or entry["passes"])
    return entry


def _under_way(track: Track, book: Book) -> list[Pass]:
    """Return the passes that a resumed program may take up."""

    def is_replaced(old: Pass) -> bool:
        later = [each for each in track.passes if each.began > old.used and each.taken]
        return any(each.is_trained_on or not old.is_trained_on for each in later)

    if live := [e for e in track.passes if e.is_live and not e.has_ended and not is_replaced(e)]:
        return live
    if not track.passes or (last := track.passes[-1]).is_live:
        return track.passes[-1:]
    # A loop that was left with `break`, and not a look at a batch or a short validation.
    work = passes.work_done()
    is_latest = last.used == max(map(books.last_use, book.tracks))
    is_training = last.is_trained_on or (
        is_latest and (work != last.work or work == book.work_at_start)
    )
    return [last] if is_training and last.taken and not last.has_ended else []


def differences(numbers: Numbers, other: Numbers) -> Numbers:
    return {
        owner: dict(sorted(values.items() - other.get(owner, {}).items()))
        for owner, values in numbers.items()
    }


def _moving(track: Track, now: Numbers) -> set[tuple[int, str]]:
    """Return the integer attributes that have changed, and so are no settings."""
    first = track.first_numbers
    seen = [now, *(each.numbers for each in track.passes)]
    seen += [track.creation["numbers"]] if track.creation else []
    return {
        (o, name) for each in seen for o, new in differences(each, first).items() for name in new
    }


def only(numbers: Numbers, names: set[tuple[int, str]]) -> Numbers:
    return {
        owner: {name: value for name, value in values.items() if (owner, name) in names}
        for owner, values in numbers.items()
    }


def _plain(state: Any) -> Any:
    """Return a dataset's own state if a snapshot can hold it. Otherwise it is read again."""
    try:
        state_codec.encode(state)
    except UnsavableError:
        return None
    return state


def _pass_entry(each: Pass, moving: set[tuple[int, str]], unsaved: dict[str, str]) -> Entry:
    iterator, name = each.iterator(), each.track.dataset_name
    each.saved_at = each.taken
    entry: Entry = {
        "taken": each.taken,
        "has_ended": each.has_ended,
        "is_live": each.is_live,
        "is_trained_on": each.is_trained_on,
        "is_first": each.is_first,
        "start": streams.unmarked(each.start),
        "numbers": only(each.numbers, moving),
        "dataset_state": _plain(each.dataset_state),
        "iterator_state": None,
        "jumps": dict(each.jumps),
        "has_all_jumps": each.has_all_jumps,
        "recent": [(number, streams.unmarked(states)) for number, states in each.recent],
        "workers": [],
    }
    if each.is_busy and not each.workers:
        unsaved[_POSITION] = f"{name} is loading a batch; take the snapshot between two steps"
    if not (each.has_all_jumps or each.has_ended):
        unsaved[_POSITION] = _TOO_MANY.format(name, passes.MOST_JUMPS)
    if not each.is_live or each.has_ended:
        return entry
    if not getattr(iterator, "_in_order", True):
        unsaved[_POSITION] = "in_order=False hands out batches as they come; pass in_order=True"
    elif each.workers and each.keys is None:
        try:
            entry["workers"] = _worker_entries(each)
        except UnsavableError as error:  # reading the batches again leads other workers there
            if not each.is_first or each.is_stateful:
                unsaved[_WORKERS] = str(error)
    elif not each.workers and not each.is_stateful:
        source = getattr(iterator._dataset_fetcher, "dataset_iter", None)
        entry["iterator_state"] = _plain(streams.own_state(source))
    return entry


def shares(batches: int, made: list[int]) -> list[int]:
    """Return how many of the first batches each worker made.

    Workers take turns, and one that has run out is passed over.
    """
    low, high = 0, max(made)
    while low < high:  # the last whole round
        middle = (low + high + 1) // 2
        is_whole = sum(min(each, middle) for each in made) <= batches
        low, high = (middle, high) if is_whole else (low, middle - 1)
    counts = [min(each, low) for each in made]
    for worker, each in enumerate(made):
        if each > low and sum(counts) < batches:
            counts[worker] += 1
    return counts


def _ask_all(each: Pass, questions: list[dict[str, Any]]) -> list[dict[str, Any]]:
    if (crew := each.crew) is None:
        raise UnsavableError("the workers were started without the lock")
    processes = each.iterator()._workers
    return [crew.ask(n, processes[n], **question) for n, question in enumerate(questions)]


def _shares_taken(each: Pass) -> list[int]:
    made = [answer["count"] for answer in _ask_all(each, [{}] * each.workers)]
    return shares(each.taken, made)


def _plain_state(state: dict[str, Any]) -> dict[str, Any]:
    return {**state, **{key: _plain(state.get(key)) for key in ("dataset", "iterator")}}


def _worker_entries(each: Pass) -> list[Entry]:
    counts = _shares_taken(each)
    earlier = shares(max(each.taken - 1, 0), counts)
    answers = _ask_all(each, [{"at": pair} for pair in zip(counts, earlier)])
    is_whole = all(answer["is_whole"] for answer in answers)
    if not is_whole and each.is_stateful:
        raise UnsavableError("a worker has made a generator after its start; make it in __init__")
    return [
        {
            "count": count,
            "begin": None if each.is_first else _plain_state(answer["begin"]),
            "at": {
                n: _plain_state(state)
                for n, state in answer["at"].items()
                if is_whole and n in (count, count - 1)
            },
        }
        for count, answer in zip(counts, answers)
    ]


def _idle_states(last: Pass, unsaved: dict[str, str]) -> list[Any]:
    """Return the states with which persistent workers would begin a new pass."""
    asked = [info[0] for info in list(last.iterator()._task_info.values())]
    try:
        untils = [count + asked.count(n) for n, count in enumerate(_shares_taken(last))]
        answers = _ask_all(last, [{"at": (0,), "until": until} for until in untils])
    except UnsavableError as error:
        unsaved[_WORKERS] = str(error)
        return []
    if not all(answer["is_whole"] for answer in answers):
        unsaved[_WORKERS] = (
            "a persistent worker has made a generator after its start; make it in the dataset's "
            "__init__ or in worker_init_fn"
        )
    return [_plain_state(answer["idle"]) for answer in answers]
