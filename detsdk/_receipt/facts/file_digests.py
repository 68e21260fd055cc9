"""The size and the digest of a file, or of a folder's files, with a limit on what is read."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator

from xxhash import xxh3_64

from detsdk._receipt.facts.reads import Read, shown_path
from detsdk._receipt.facts.secrecy import holds_credentials
from detsdk._receipt.file_format import HEADER

#: How many bytes are read of a file, and of all the files of a folder.
MOST_BYTES = 128 << 20
#: How many of a folder's entries are listed, and how many of its files are read.
MOST_LISTED, MOST_READ = 50_000, 2048
#: In a folder of no more files, each has its name and the beginning of its digest.
MOST_NAMED = 100
_OF_A_RECEIPT = HEADER.partition(b",")[0]
_BLOCK, _LARGEST_SECRET = 1 << 16, 1 << 16


def value_of(read: Read, is_input: Callable[[str], bool]) -> dict[str, object] | None:
    """The value of its fact. None if it cannot or may not be read, or the run has changed it."""
    if read.suffix is None:
        own = _digest(read.path, MOST_BYTES) if is_input(read.path) else None
        return own and _value(*own, is_sampled=own[0] > MOST_BYTES)
    listed = list(itertools.islice(_paths_under(read.path), MOST_LISTED))
    paths = list(filter(read.covers, listed))
    chosen = list(filter(is_input, paths[:: len(paths) // (MOST_READ + 1) + 1]))
    share = max(_BLOCK, MOST_BYTES // max(1, len(chosen)))
    by_path = {each: found for each in chosen if (found := _digest(each, share))}
    digests = list(by_path.values())
    sizes = [size for size, _ in digests]
    is_some = len(listed) == MOST_LISTED or len(paths) > MOST_READ
    count = len(paths) if is_some else len(digests)
    whole = xxh3_64(f"{count} {digests}".encode()).hexdigest()
    value = _value(sum(sizes), whole, is_sampled=is_some or max(sizes, default=0) > share)
    if count <= MOST_NAMED and not is_some:
        tags = {shown_path(path, read.path): each[1][:4] for path, each in by_path.items()}
        value["each"] = tags
    return {**value, "files": count} if digests else None


def _value(size: int, digest: str, *, is_sampled: bool) -> dict[str, object]:
    return {"size": size, "digest": digest, **({"sampled": True} if is_sampled else {})}


def _paths_under(folder: str) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(each for each in folders if not each.startswith("."))
        yield parent
        yield from (os.path.join(parent, each) for each in sorted(files))


def _digest(path: str, most: int) -> tuple[int, str] | None:
    """A file's size, and the digest of all of it or of evenly spread blocks."""
    with contextlib.suppress(OSError):  # the program's own read has failed too
        size, digest = os.path.getsize(path), xxh3_64()
        names = (path, os.path.realpath(path)) if size < _LARGEST_SECRET else ()
        if any(map(holds_credentials, names)):
            return None
        count = max(2, most // _BLOCK)
        spread = ((size - _BLOCK) * each // (count - 1) for each in range(count))
        with open(path, "rb", buffering=0) as file:
            if file.read(len(_OF_A_RECEIPT)) == _OF_A_RECEIPT:  # another run's
                return None
            for start in spread if size > most else range(0, size, _BLOCK):
                file.seek(start)
                digest.update(file.read(_BLOCK))
        return size, digest.hexdigest()
    return None
