"""Stopping a run's threads at chosen system calls with ptrace, and changing those calls.

A seccomp listener would be quicker to wake. But it cannot change a call's path, which chdir,
execve and bind need, and a signal makes a call that waits for it fail with EINTR.
"""

from __future__ import annotations

import ctypes
import errno
import os

from . import family, libc, machine
from .machine import ARGUMENTS, CALL, RESULT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    #: Gives the call's result, or None to let the kernel make the call.
    Handler = Callable[["Call"], "int | None"]

_CONTINUE, _UNTIL_RETURN, _EVENT, _GET, _SET, _SEIZE, _LISTEN = (
    7, 24, 0x4201, 0x4204, 0x4205, 0x4206, 0x4208,
)  # fmt: skip
#: Mark returns; follow fork, vfork, clone, exec and seccomp; kill them all if the tracer dies.
_OPTIONS = 0x1 | 0x2 | 0x4 | 0x8 | 0x10 | 0x80 | 0x100000
_AT_CALL, _AT_RETURN, _AT_EXEC, _GROUP_STOP = 0x7057F, 0x857F, 0x4057F, 128
_TRAP = 5
_GENERAL_REGISTERS, _ARM_CALL = 1, 0x404
_PATH_MAX, _SCRATCH_BYTES, _MOST_OPEN = 4096, 16384, 256
_READ_WRITE, _PRIVATE_ANONYMOUS = 3, 0x22
CWD, WRITING = -100, os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
#: From `Call.after`: make the same call once more.
AGAIN = 1 << 62

_ptrace = libc.library.ptrace
_registers: Any = (ctypes.c_long * machine.REGISTER_COUNT)()
_vector = (ctypes.c_size_t * 2)(ctypes.addressof(_registers), ctypes.sizeof(_registers))


class RefusalError(Exception):
    """A write cannot be kept aside. The text says what was tried and why it failed."""


class Call:
    """A thread of the run, and the system call at which it has stopped."""

    def __init__(self, thread: int) -> None:
        self.thread = thread
        #: New values for arguments. Bytes are put in the thread's memory, as are lists of them.
        self.replaced: dict[int, int | bytes | list[bytes | int]] = {}
        #: Is given the kernel's result, and gives the one that the program gets.
        self.after: Callable[[int], int] | None = None
        self.saved: list[int] = []
        self.scratch = self.scratch_bytes = 0
        self._memory = -1

    def __getitem__(self, position: int) -> int:
        value: int = _registers[ARGUMENTS[position]]
        return value

    def descriptor(self, position: int) -> int:
        return (self[position] + (1 << 31)) % (1 << 32) - (1 << 31)

    def link(self, descriptor: int) -> bytes:
        """The link in /proc to what the thread has open, or to its working folder."""
        if descriptor == CWD:
            return b"/proc/%d/cwd" % self.thread
        return b"/proc/%d/fd/%d" % (self.thread, descriptor)

    def folder(self, descriptor: int) -> bytes:
        """The kernel's path for the folder from which a relative path starts."""
        try:
            path = os.readlink(self.link(descriptor))
        except FileNotFoundError:
            raise OSError(errno.EBADF, "bad descriptor") from None
        if path[:1] != b"/":
            raise OSError(errno.ENOTDIR, "not a folder")
        return path

    def read(self, address: int, size: int) -> bytes:
        try:
            return os.pread(self._memory if self._memory >= 0 else self._open(), size, address)
        except OSError:
            raise OSError(errno.EFAULT, "bad address") from None

    def write(self, address: int, data: bytes) -> None:
        try:
            os.pwrite(self._memory if self._memory >= 0 else self._open(), data, address)
        except OSError:
            raise OSError(errno.EFAULT, "bad address") from None

    def text(self, position: int) -> bytes:
        address = _registers[ARGUMENTS[position]]
        text, end, _ = self.read(address, 256).partition(b"\0")
        if not end:
            text, end, _ = self.read(address, _PATH_MAX).partition(b"\0")
        if not end:
            raise OSError(errno.ENAMETOOLONG, "name too long")
        return text

    def close(self) -> None:
        if self._memory >= 0:
            os.close(self._memory)
            self._memory = -1
            _with_open_memory.discard(self)

    def _open(self) -> int:
        if len(_with_open_memory) >= _MOST_OPEN:
            _with_open_memory.pop().close()
        try:
            self._memory = os.open(b"/proc/%d/mem" % self.thread, os.O_RDWR)
        except PermissionError:
            raise RefusalError("one of its processes does not let itself be traced") from None
        _with_open_memory.add(self)
        return self._memory


_with_open_memory: set[Call] = set()


def attach(pid: int) -> None:
    machine.check()
    libc.call("ptrace", _SEIZE, pid, 0, _OPTIONS)


def follow(program: int, handlers: dict[str, Handler]) -> None:
    """Serve the run's threads until none is left. A refusal leaves its thread stopped."""
    by_number = {machine.NUMBERS.get(name): handler for name, handler in handlers.items()}
    calls: dict[int, Call] = {}
    while True:
        try:
            thread, status = os.waitpid(-1, family.ALL_THREADS)
        except ChildProcessError:
            return
        if status == _AT_CALL:
            call = calls.get(thread) or calls.setdefault(thread, Call(thread))
            if not _ptrace(_GET, thread, _GENERAL_REGISTERS, _vector):
                _enter(call, by_number.get(_registers[CALL]))
        elif status == _AT_RETURN:
            _leave(calls[thread])
        elif status == _AT_EXEC or not os.WIFSTOPPED(status):
            _forget(calls, thread, status, program)
        elif status >> 16 == _GROUP_STOP and os.WSTOPSIG(status) != _TRAP:
            _ptrace(_LISTEN, thread, None, None)
        else:
            _ptrace(_CONTINUE, thread, None, 0 if status >> 16 else os.WSTOPSIG(status))


def _forget(calls: dict[int, Call], thread: int, status: int, program: int) -> None:
    former = ctypes.c_ulong(thread)
    if status == _AT_EXEC:  # a thread that calls exec takes over its process's number
        _ptrace(_EVENT, thread, None, ctypes.byref(former))
        _ptrace(_CONTINUE, thread, None, None)
    for each in {thread, former.value} & calls.keys():
        calls.pop(each).close()
    if thread == program and status == _AT_EXEC:
        family.tell("started")
    elif thread == program:
        family.tell("exit", os.waitstatus_to_exitcode(status))


def _enter(call: Call, handler: Handler | None) -> None:
    try:
        result = handler(call) if handler else -errno.ENOSYS
        if result is None and (call.replaced or call.after):
            _change(call)
            _ptrace(_UNTIL_RETURN, call.thread, None, None)
            return
    except OSError as error:
        result = -(error.errno or errno.EIO)
    if result is not None:
        call.replaced, call.after = {}, None
        _registers[RESULT] = result
        _store(call, instead=-1)
    _ptrace(_CONTINUE, call.thread, None, None)


def _change(call: Call) -> None:
    call.saved, values, data = _registers[:], {}, b""
    for position, value in call.replaced.items():
        if isinstance(value, list):
            pointers = b""
            for item in value:
                address = call.scratch + len(data) if isinstance(item, bytes) else item
                pointers += address.to_bytes(8, "little")
                data += item + b"\0" if isinstance(item, bytes) else b""
            value = pointers
        values[position] = call.scratch + len(data) if isinstance(value, bytes) else value
        data += value + b"\0" if isinstance(value, bytes) else b""
    call.replaced = {}
    if len(data) > call.scratch_bytes:
        _map_scratch(call, max(len(data), _SCRATCH_BYTES))
    elif values:
        call.write(call.scratch, data)
        for position, number in values.items():
            _registers[ARGUMENTS[position]] = number
        _store(call)


def _map_scratch(call: Call, size: int) -> None:
    """Have the thread map memory for new arguments first. Go's stacks have no room to spare."""

    def note(address: int) -> int:
        if address < 0:
            raise RefusalError("one of its processes ran out of address space")
        call.scratch, call.scratch_bytes = address, size
        return AGAIN

    for register, value in zip(ARGUMENTS, (0, size, _READ_WRITE, _PRIVATE_ANONYMOUS, -1, 0)):
        _registers[register] = value
    call.after = note
    _store(call, instead=machine.NUMBERS["mmap"])


def _leave(call: Call) -> None:
    after, call.after = call.after, None
    if _ptrace(_GET, call.thread, _GENERAL_REGISTERS, _vector):  # it was killed meanwhile
        return
    result = _registers[RESULT]
    _registers[:] = call.saved
    try:
        result = after(result) if after else result
    except OSError as error:
        result = -(error.errno or errno.EIO)
    if result != AGAIN:
        _registers[RESULT] = result
    else:
        _registers[machine.COUNTER] -= machine.CALL_INSTRUCTION_BYTES
        if machine.IS_X86:
            _registers[RESULT] = _registers[CALL]
    _store(call)
    _ptrace(_CONTINUE, call.thread, None, None)


def _store(call: Call, instead: int | None = None) -> None:
    """Set the thread's registers, and perhaps another call to make: -1 is none."""
    if instead is not None and machine.IS_X86:
        _registers[CALL] = instead
    elif instead is not None:
        number = ctypes.c_int(instead)
        vector = (ctypes.c_size_t * 2)(ctypes.addressof(number), ctypes.sizeof(number))
        _set(call, _ARM_CALL, vector)
    _set(call, _GENERAL_REGISTERS, _vector)


def _set(call: Call, kind: int, vector: object) -> None:
    if _ptrace(_SET, call.thread, kind, vector) and ctypes.get_errno() != errno.ESRCH:
        raise RefusalError("a system call could not be redirected")
