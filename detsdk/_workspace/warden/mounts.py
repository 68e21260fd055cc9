"""Entering a mount namespace in which overlays cover the file systems."""

from __future__ import annotations

import errno
import os

from . import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _MOVE, _RECURSIVE, _PRIVATE = 1, 32, 1 << 12, 1 << 13, 1 << 14, 1 << 18
#: statvfs and mount give these the same bits, and a user namespace may not drop them.
_LOCKED = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC if hasattr(os, "ST_NODEV") else 0


def enter(plan: dict[str, Any]) -> None:
    """Follow the steps that `overlays.py` planned, and make the result this process's root."""
    home, root = os.getcwd(), plan["root"]
    _unshare(as_user=plan["as_user"])
    _mount("none", "/", _RECURSIVE | _PRIVATE)
    # Without redirects, an existing folder cannot be renamed. They need privileges.
    options = "userxattr" if plan["as_user"] else "redirect_dir=on,metacopy=off,index=off"
    for action, path, *folders in plan["overlays"]:
        target = root + path
        if action == "overlay":
            _overlay(target, folders, options)
        elif action == "socket":
            _share_socket(path, target)
        else:
            _mount(folders[0] if folders else path, target, _BIND | _RECURSIVE)
        if action == "read-only":
            _mount(
                "none", target, _REMOUNT | _BIND | _READ_ONLY | os.statvfs(path).f_flag & _LOCKED
            )
    os.chdir(root)
    _mount(".", "/", _MOVE)
    os.chroot(".")
    os.chdir(home)


def _unshare(*, as_user: bool) -> None:
    user, group = os.geteuid(), os.getegid()
    libc.call("unshare", _NEW_MOUNTS | (_NEW_USERS if as_user else 0))
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items() if as_user else ():
        with open(f"/proc/self/{name}", "wb", buffering=0) as file:
            file.write(text.encode())


def _overlay(target: str, folders: list[str], options: str) -> None:
    # By descriptor, so that commas and colons in names need no escaping.
    opened = [os.open(each, os.O_PATH) for each in folders]
    lower, upper, work = (f"/proc/self/fd/{each}" for each in opened)
    options += f",lowerdir={lower},upperdir={upper},workdir={work}"
    try:  # volatile, or unmounting would wait for the whole disk to be flushed
        _mount("overlay", target, 0, options + ",volatile")
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        _mount("overlay", target, 0, options)
    for each in opened:
        os.close(each)


def _share_socket(path: str, target: str) -> None:
    try:
        _mount(path, target, _BIND)
    except FileNotFoundError:  # its server has just removed it
        return


def _mount(source: str, target: str, flags: int, options: str = "") -> None:
    try:
        names = os.fsencode(source), os.fsencode(target), b"overlay" if options else None
        libc.call("mount", *names, flags, options.encode() or None)
    except OSError as error:
        raise OSError(error.errno, error.strerror, target) from None
