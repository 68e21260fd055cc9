"""Appending to a receipt, which all the processes of a job share. Nothing is ever overwritten."""

from __future__ import annotations

import contextlib
import errno
import os
import sys
from collections.abc import Iterator

from detsdk._python import thread_basics
from detsdk._random import lock_state
from detsdk._receipt.file_format import HEADER, LONGEST_LINE, RECEIPT, check_header
from detsdk._system import JOB_START_VARIABLE
from detsdk.errors import Message, UsageError

_FLAGS = os.O_RDWR | os.O_APPEND | getattr(os, "O_BINARY", 0)
_TAIL = 1 << 20
_WITHOUT_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
_CANNOT_WRITE = Message(
    "The receipt {} lacks some steps, since it could not be written: {}. Free some space, and "
    "leave the file in place while the job runs.",
    code="cannot-write",
)


class _Held(thread_basics.local):
    descriptor: int | None = None


class ReceiptWriter:
    """Opens the file for each write, since a program may close any descriptor."""

    def __init__(self, path: str) -> None:
        """Make the receipt, or raise if the file is there and is something else."""
        self.path, self._held, self._has_failed = path, _Held(), False
        if os.path.exists(path) and not os.path.isfile(path):
            raise RECEIPT.foreign(path)
        try:
            self._begin()
        except OSError as error:
            message = f"Cannot write the receipt {path}: {error.strerror}. Choose another path."
            raise UsageError(message, code="cannot-write") from None

    def _begin(self) -> None:
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        with self._opened(os.O_CREAT) as descriptor, open(descriptor, "rb", closefd=False) as file:
            if not os.fstat(descriptor).st_size:
                os.write(descriptor, HEADER)
            file.seek(0)
            check_header(file, self.path)

    def first_record(self) -> int | None:
        """An offset in the line of the first step or recorded value, if there is one."""
        with open(self.path, "rb") as file:
            lines = iter(lambda: file.readline(LONGEST_LINE), b"")
            return file.tell() - 1 if any(b'"digests":' in line for line in lines) else None

    @contextlib.contextmanager
    def _opened(self, flags: int = 0) -> Iterator[int]:
        """The file, locked, since appending is not atomic on a network's file system."""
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

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Keep other writers out meanwhile."""
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(self._opened())
            except OSError as error:
                self._report(error)
            yield

    def lines_since(self, offset: int) -> tuple[bytes, int]:
        """The latest of what has been appended from an offset on, and the offset after that."""
        try:
            with self._opened() as descriptor:
                start = max(offset - 1, os.fstat(descriptor).st_size - _TAIL)
                os.lseek(descriptor, start, os.SEEK_SET)
                return (tail := os.read(descriptor, _TAIL)), start + len(tail)
        except OSError as error:
            self._report(error)
            return b"", offset

    def append(self, lines: bytes, *, unless: bytes | None = None) -> bool:
        """Add whole lines, `unless` that text has come lately. Return False if the write failed."""
        try:
            with self._opened() as descriptor:
                if not (size := os.fstat(descriptor).st_size):
                    raise OSError(errno.ESTALE, "it has been emptied")
                os.lseek(descriptor, max(0, size - (_TAIL if unless else 1)), os.SEEK_SET)
                tail = os.read(descriptor, _TAIL if unless else 1)
                if unless and unless in tail:
                    return True
                if not tail.endswith(b"\n"):  # a killed process has left its line unfinished
                    lines = b"\n" + lines
                while lines:
                    lines = lines[os.write(descriptor, lines) :]
        except OSError as error:
            self._report(error)
            return False
        return True

    def _report(self, error: OSError) -> None:
        """Warn, since a full disk must not end the job."""
        if not self._has_failed:
            self._has_failed = True
            lock_state.report_problem(_CANNOT_WRITE.format(self.path, error.strerror))


def begin_job(path: str) -> int:
    """Return a receipt's size, and tell the children that all beyond it is this job's."""
    size = os.path.getsize(path)
    os.environ[JOB_START_VARIABLE] = f"{size}:{path}"
    return size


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
