"""Appending to a receipt, which all the processes of a job share. Nothing is ever overwritten."""

from __future__ import annotations

import contextlib
import errno
import os
import sys
from collections.abc import Iterator

from detsdk._python import thread_basics
from detsdk._receipt.file_format import HEADER, LONGEST_LINE, RECEIPT, check_header
from detsdk.errors import UsageError

_FLAGS = os.O_RDWR | os.O_APPEND | getattr(os, "O_BINARY", 0)
_TAIL = 1 << 20
_WITHOUT_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


class _Held(thread_basics.local):
    descriptor: int | None = None


class ReceiptWriter:
    """Opens the file for each write, since a program may close any descriptor."""

    def __init__(self, path: str) -> None:
        """Make the receipt, or raise if the file is there and is something else."""
        self.path, self._held = path, _Held()
        if os.path.exists(path) and not os.path.isfile(path):
            raise RECEIPT.foreign(path)
        try:
            self._begin()
        except OSError as error:
            message = f"Cannot write the receipt {path}: {error.strerror}. Choose another path."
            raise UsageError(message, code="cannot-write") from None

    def _begin(self) -> None:
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        with self.alone(os.O_CREAT) as descriptor, open(descriptor, "rb", closefd=False) as file:
            if not os.fstat(descriptor).st_size:
                os.write(descriptor, HEADER)
            file.seek(0)
            check_header(file, self.path)
            lines = iter(lambda: file.readline(LONGEST_LINE), b"")
            #: Whether a step or a value was recorded in it before this process came.
            self.had_records = any(line.startswith(b'{"step"') for line in lines)

    @contextlib.contextmanager
    def alone(self, flags: int = 0) -> Iterator[int]:
        """Keep other writers out meanwhile. Appending is not atomic on a network's file system."""
        if self._held.descriptor is not None:
            yield self._held.descriptor
            return
        descriptor = self._held.descriptor = os.open(self.path, _FLAGS | flags, 0o666)
        try:
            with _locked(descriptor):
                yield descriptor
        finally:
            self._held.descriptor = None
            os.close(descriptor)

    def tail(self) -> bytes:
        """What has been appended lately."""
        with self.alone() as descriptor:
            os.lseek(descriptor, max(0, os.fstat(descriptor).st_size - _TAIL), os.SEEK_SET)
            return os.read(descriptor, _TAIL)

    def append(self, lines: bytes) -> None:
        """Add whole lines, after ending one that a killed process has left unfinished."""
        with self.alone() as descriptor:
            if not os.fstat(descriptor).st_size:
                raise OSError(errno.ESTALE, "it has been emptied")
            os.lseek(descriptor, -1, os.SEEK_END)
            if os.read(descriptor, 1) != b"\n":
                lines = b"\n" + lines
            while lines:
                lines = lines[os.write(descriptor, lines) :]


@contextlib.contextmanager
def _locked(descriptor: int) -> Iterator[None]:
    if sys.platform == "win32":
        yield
        return
    import fcntl

    def lock(operation: int) -> None:
        try:
            fcntl.flock(descriptor, operation)
        except OSError as error:
            if error.errno not in _WITHOUT_LOCKS:  # Lustre is often mounted so
                raise

    lock(fcntl.LOCK_EX)
    try:
        yield
    finally:
        lock(fcntl.LOCK_UN)  # closing would not do it, if another thread has forked meanwhile
