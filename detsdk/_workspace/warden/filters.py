"""What the kernel enforces on a traced run: which calls stop, and where it may write at all."""

from __future__ import annotations

import ctypes
import errno
import os
import stat
import struct

from . import libc, machine

_LOAD, _IF_EQUAL, _IF_ABOVE, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x25, 0x45, 0x06
_ALLOW, _TRACE, _FAIL = 0x7FFF0000, 0x7FF00000, 0x50000
_SET_FILTER, _KEEP_SPECULATION = 1, 4
#: These reach files in ways that a tracer cannot follow. Libraries do without them.
_MISSING = ("io_uring_setup", "openat2", "open_by_handle_at")
_SET_ATTRIBUTES = (0x40086602, 0x401C5820)  # the ioctls of chattr, which need no write access

#: An argument's position, some bits, and whether a call stops when it has any of them or none.
Condition = tuple[int, int, bool]
_Step = tuple[int, int, int, int]


def stop_at(calls: dict[str, Condition | None], *, is_only_guard: bool) -> None:
    """Make these system calls, of this process and its descendants, stop for the tracer."""
    foreign = _FAIL | errno.ENOSYS if is_only_guard else _ALLOW
    steps = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, machine.AUDIT_ARCH), _answer(foreign)]
    steps.append((_LOAD, 0, 0, 0))
    for name, condition in calls.items():
        steps += _for_call(name, _stop_if(*condition) if condition else [_answer(_TRACE)])
    if is_only_guard:
        steps += [(_IF_ABOVE, 0, 1, machine.NEWEST_KNOWN), _answer(_FAIL | errno.ENOSYS)]
        for name in _MISSING:
            steps += _for_call(name, [_answer(_FAIL | errno.ENOSYS)])
        ioctls = [_load_argument(1)]
        for request in _SET_ATTRIBUTES:
            ioctls += [(_IF_EQUAL, 0, 1, request), _answer(_FAIL | errno.ENOTTY)]
        steps += _for_call("ioctl", [*ioctls, _answer(_ALLOW)])
    steps.append(_answer(_ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    libc.prctl(libc.SET_NO_NEW_PRIVS, 1)
    libc.call("syscall", machine.NUMBERS["seccomp"], _SET_FILTER, _KEEP_SPECULATION, program)


def _answer(action: int) -> _Step:
    return _RETURN, 0, 0, action


def _load_argument(position: int) -> _Step:
    return _LOAD, 0, 0, 16 + 8 * position


def _stop_if(position: int, bits: int, when_set: bool) -> list[_Step]:
    test = _IF_ANY_BIT, int(not when_set), int(when_set), bits
    return [_load_argument(position), test, _answer(_TRACE), _answer(_ALLOW)]


def _for_call(name: str, steps: list[_Step]) -> list[_Step]:
    number = machine.NUMBERS.get(name)
    return [] if number is None else [(_IF_EQUAL, 0, len(steps), number), *steps]


_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _CHANGE_FOLDER, _MOVE_BETWEEN_FOLDERS, _TRUNCATE = 2, 0x1FF0, 1 << 13, 1 << 14


def landlock_version() -> int:
    try:
        return libc.call("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def write_only_in(folders: list[bytes]) -> None:
    """With Landlock, deny this thread and its descendants all other writes except to devices."""
    version = landlock_version()
    to_files = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    rights = to_files | _CHANGE_FOLDER | (_MOVE_BETWEEN_FOLDERS if version >= 2 else 0)
    rules = libc.call("syscall", _CREATE_RULESET, struct.pack("Q", rights), 8, 0)
    devices = [each.path for each in os.scandir(b"/dev") if each.name != b"shm"]
    for path in (*folders, *devices):
        try:
            opened = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except FileNotFoundError:
            continue
        mode = os.fstat(opened).st_mode
        if stat.S_ISDIR(mode) or stat.S_ISCHR(mode):
            allowed = rights if path in folders else to_files
            libc.call("syscall", _ADD_RULE, rules, 1, struct.pack("=Qi", allowed, opened), 0)
        os.close(opened)
    libc.prctl(libc.SET_NO_NEW_PRIVS, 1)
    libc.call("syscall", _RESTRICT_SELF, rules, 0)
    os.close(rules)
