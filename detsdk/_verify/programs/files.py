"""Which files a run has written."""

from __future__ import annotations

import os
import stat
import tempfile
from collections.abc import Iterator
from fnmatch import fnmatch

from detsdk._core.modules import is_user_file
from detsdk._verify.programs import contents
from detsdk._verify.programs.journals import Journals
from detsdk._verify.programs.outcome import Listing, Outcome
from detsdk._verify.watch.guard import LIST
from detsdk._verify.watch.plan import shown_path

_MOST_FILES = 200_000
_TRACKERS = ("*.tfevents.*", "wandb", "mlruns")
_ABOUT_TRACKERS = "an experiment tracker's own; record() what matters"

Stamps = dict[str, tuple[int, int, int]]


class Files:
    def __init__(self) -> None:
        self._before = self._old = _stamps()
        #: The latest state of each file that some run has written.
        self._written: dict[str, Listing] = {}

    def old(self) -> list[str]:
        return [os.path.abspath(path) for path in self._old or ()]

    def begin_run(self) -> None:
        self._before = None if self._old is None else _stamps()

    def end_run(self, journals: Journals, *, allows_overwrite: bool) -> None:
        outcome, before = journals.outcome, self._before
        after = None if before is None else _stamps()
        changed = {
            path
            for path, stamp in (after or {}).items()
            if before is not None and before.get(path) != stamp
        }
        if after is None:
            outcome.problems.append(
                f"The working directory holds over {_MOST_FILES:,} files, so only those that "
                "Python or a known library opened were compared."
            )
        announced = {
            shown_path(path, outcome.home): size for path, size in journals.written.items()
        }
        if after is not None and not allows_overwrite:
            self._note_losses(outcome, after, announced)
        nearby = (each for each in announced.keys() - changed if not os.path.isabs(each))
        if hidden := [each for each in nearby if os.path.isfile(each) and not _is_result(each)]:
            outcome.ignored["hidden"] = sorted(hidden)
        earlier = [os.path.abspath(path) for path in self._written]
        outcome.leftovers = {
            shown_path(p, outcome.home): at for p, at in journals.leftovers(earlier).items()
        }
        # A file that is written under one name and then renamed is announced under both.
        for path in sorted(changed | set(filter(_is_result, announced))):
            if any(fnmatch(part, each) for part in path.split(os.sep) for each in _TRACKERS):
                outcome.ignored.setdefault(_ABOUT_TRACKERS, []).append(path)
            else:
                self._add(outcome, path, announced)

    def _note_losses(self, outcome: Outcome, now: Stamps, announced: dict[str, int | None]) -> None:
        def is_lost(path: str, changed: int, size: int) -> bool:
            if path not in now:
                return True
            return now[path][0] != changed and (path not in announced or now[path][2] <= size)

        old = (self._old or {}).items()
        if lost := [
            path for path, (changed, _, size) in old if size and is_lost(path, changed, size)
        ]:
            outcome.problems.append(
                f"Old files have changed or gone, unseen by the guard: {', '.join(lost[:5])}."
            )

    def _add(self, outcome: Outcome, path: str, announced: dict[str, int | None]) -> None:
        try:
            start = announced.get(path) or 0
            last = self._written.get(path)
            if path not in announced and last is not None and contents.has_grown_from(path, last):
                start = last.size
            outcome.files[path] = self._written[path] = contents.listing_of(path, start, outcome)
        except OSError as error:
            outcome.ignored.setdefault(f"unreadable: {error.strerror}", []).append(path)


def _is_result(path: str) -> bool:
    """Libraries keep their own files in hidden folders, and beside their code."""
    parts = path.removeprefix(tempfile.gettempdir()).split(os.sep)
    is_hidden = any(part.startswith(".") for part in parts) or path.endswith((".lock", ".py"))
    return os.path.isfile(path) and not is_hidden and is_user_file(os.path.abspath(path))


def _stamps() -> Stamps | None:
    """None if there are too many files to watch."""
    found: Stamps = {}
    for path in _walk():
        try:
            status = os.stat(path)
        except OSError:  # a broken link, or deleted meanwhile
            continue
        if stat.S_ISREG(status.st_mode):
            found[os.path.normpath(path)] = status.st_mtime_ns, status.st_ctime_ns, status.st_size
        if len(found) > _MOST_FILES:
            return None
    return found


def _walk() -> Iterator[str]:
    for folder, subfolders, names in os.walk(os.curdir):
        # Another environment, or verify's own folder where TMPDIR is here.
        if ("pyvenv.cfg" in names or LIST in names) and folder != os.curdir:
            subfolders.clear()
            continue
        subfolders[:] = [
            name
            for name in subfolders
            if not name.startswith((".", "__pycache__", "torchinductor_", "torchelastic_"))
        ]
        yield from (os.path.join(folder, name) for name in names if not name.startswith("."))
