"""Run a command where namespaces and mounts are denied, as they are in a default container.

Usage: python tests/support/without_namespaces.py [--only-mounts] COMMAND...

With --only-mounts, a namespace can be made but nothing mounted in it, as on Ubuntu 24.04.
The seccomp filter holds for the command and its children alone.
"""

import ctypes
import errno
import os
import platform
import struct
import sys

NUMBERS = {
    "x86_64": {"mount": 165, "unshare": 272, "setns": 308, "clone": 56},
    "aarch64": {"mount": 40, "unshare": 97, "setns": 268, "clone": 220},
}
NEW_MOUNT_CALLS, CLONE3, NEW_NAMESPACES = range(428, 434), 435, 0x7E020000
LOAD, IF_EQUAL, IF_ANY_BIT, RETURN = 0x20, 0x15, 0x45, 0x06
ALLOW, FAIL = 0x7FFF0000, 0x50000
SET_SECCOMP, SET_NO_NEW_PRIVS, FILTER = 22, 38, 2


def deny(*, only_mounts):
    numbers = NUMBERS[platform.machine()]
    denied = dict.fromkeys([numbers["mount"], *NEW_MOUNT_CALLS], errno.EPERM)
    if not only_mounts:
        denied |= {numbers["unshare"]: errno.EPERM, numbers["setns"]: errno.EPERM}
        denied[CLONE3] = errno.ENOSYS  # its flags are out of a filter's sight
    steps = [(LOAD, 0, 0, 0)]
    for number, error in denied.items():
        steps += [(IF_EQUAL, 0, 1, number), (RETURN, 0, 0, FAIL | error)]
    if not only_mounts:
        steps += [(IF_EQUAL, 0, 3, numbers["clone"]), (LOAD, 0, 0, 16)]
        steps += [(IF_ANY_BIT, 0, 1, NEW_NAMESPACES), (RETURN, 0, 0, FAIL | errno.EPERM)]
    steps.append((RETURN, 0, 0, ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    prctl.argtypes = [ctypes.c_int, ctypes.c_long, ctypes.c_char_p, ctypes.c_long, ctypes.c_long]
    if prctl(SET_NO_NEW_PRIVS, 1, None, 0, 0) or prctl(SET_SECCOMP, FILTER, program, 0, 0):
        raise OSError(ctypes.get_errno(), "The filter could not be installed")


if __name__ == "__main__":
    only_mounts = sys.argv[1:2] == ["--only-mounts"]
    if not (command := sys.argv[1 + only_mounts :]):
        sys.exit(__doc__)
    deny(only_mounts=only_mounts)
    os.execvp(command[0], command)
