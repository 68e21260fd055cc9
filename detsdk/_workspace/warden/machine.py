"""The numbers by which this processor's Linux knows system calls and registers."""

from __future__ import annotations

import os
import sys

NAME = os.uname().machine
IS_X86 = NAME == "x86_64"

#: On x86-64 and on AArch64, which has only the newer form of many calls.
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "access": (21, None), "bind": (49, 200), "chdir": (80, 49), "chmod": (90, None),
    "chown": (92, None), "chroot": (161, 51), "connect": (42, 203), "creat": (85, None),
    "execve": (59, 221), "execveat": (322, 281), "faccessat": (269, 48),
    "faccessat2": (439, 439), "fchmod": (91, 52), "fchmodat": (268, 53), "fchmodat2": (452, 452),
    "fchown": (93, 55), "fchownat": (260, 54), "fremovexattr": (199, 16), "fsetxattr": (190, 7),
    "futimesat": (261, None), "getcwd": (79, 17), "getdents": (78, None), "getdents64": (217, 61),
    "getpeername": (52, 205), "getsockname": (51, 204), "getxattr": (191, 8),
    "inotify_add_watch": (254, 27), "ioctl": (16, 29), "io_uring_setup": (425, 425),
    "lchown": (94, None), "lgetxattr": (192, 9), "link": (86, None), "linkat": (265, 37),
    "listxattr": (194, 11), "llistxattr": (195, 12), "lremovexattr": (198, 15),
    "lsetxattr": (189, 6), "lstat": (6, None), "mkdir": (83, None), "mkdirat": (258, 34),
    "mknod": (133, None), "mknodat": (259, 33), "mmap": (9, 222), "newfstatat": (262, 79),
    "open": (2, None), "openat": (257, 56), "openat2": (437, 437),
    "open_by_handle_at": (304, 265), "readlink": (89, None), "readlinkat": (267, 78),
    "removexattr": (197, 14), "rename": (82, None), "renameat": (264, 38),
    "renameat2": (316, 276), "rmdir": (84, None), "seccomp": (317, 277), "sendto": (44, 206),
    "setxattr": (188, 5), "stat": (4, None), "statfs": (137, 43), "statx": (332, 291),
    "symlink": (88, None), "symlinkat": (266, 36), "truncate": (76, 45), "unlink": (87, None),
    "unlinkat": (263, 35), "utime": (132, None), "utimensat": (280, 88), "utimes": (235, None),
}  # fmt: skip
NUMBERS = {
    name: number for name, both in _NUMBERS.items() if (number := both[not IS_X86]) is not None
}
#: Later calls, from setxattrat on, may take paths. Programs fall back when they are missing.
NEWEST_KNOWN = 462
AUDIT_ARCH = 0xC000003E if IS_X86 else 0xC00000B7

# Positions in the general registers, as ptrace lays them out.
REGISTER_COUNT = 27 if IS_X86 else 34
ARGUMENTS = (14, 13, 12, 7, 9, 8) if IS_X86 else (0, 1, 2, 3, 4, 5)
CALL, RESULT, COUNTER = (15, 10, 16) if IS_X86 else (8, 0, 32)
CALL_INSTRUCTION_BYTES = 2 if IS_X86 else 4

#: Where `struct stat` and `struct statx` hold the mode and the time of the last change.
STAT_FIELDS, STATX_FIELDS = (24 if IS_X86 else 16, 88), (28, 112)


def check() -> None:
    if NAME not in ("x86_64", "aarch64") or sys.maxsize < 1 << 32:
        raise OSError(f"system calls cannot be traced on {NAME}")
