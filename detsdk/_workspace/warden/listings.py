"""Listing a real folder together with what the stage adds to it and hides of it."""

from __future__ import annotations

import errno
import os
import struct

from .tracer import AGAIN, Call
from .view import View

_FOLDER, _FILE, _LINK = 4, 8, 10  # d_type


class Listings:
    """The folder listings that are under way.

    The kernel lists the real folder. Hidden names are taken out, and new ones follow its end.
    """

    def __init__(self, view: View) -> None:
        self._view = view
        #: By process, descriptor and folder: the names to take out, and the entries yet to add.
        self._open: dict[tuple[int, int, bytes], tuple[set[bytes], list[bytes]]] = {}

    def read(self, call: Call, *, is_old_format: bool) -> None:
        descriptor = call.descriptor(0)
        try:
            stored = os.readlink(call.link(descriptor))
        except FileNotFoundError:  # the kernel knows the right error
            return
        path = self._view.known_as(stored).rstrip(b"/")
        merged = self._view.merged.get(path)
        if not merged or merged.lower != stored.rstrip(b"/"):
            return
        key = _field(b"/proc/%d/status" % call.thread, b"Tgid:"), descriptor, path
        if not _field(b"/proc/%d/fdinfo/%d" % (call.thread, descriptor), b"pos:"):
            own = list(os.scandir(self._view.upper(path)))
            hidden = merged.hidden | {each.name for each in own}
            self._open[key] = hidden, [_record(each, is_old_format) for each in own]
        if key in self._open:
            call.after = lambda size: self._amend(call, key, size, 18 if is_old_format else 19)

    def _amend(self, call: Call, key: tuple[int, int, bytes], size: int, name_at: int) -> int:
        if size < 0 or key not in self._open:
            return size
        (hidden, added), records = self._open[key], bytearray()
        if size:
            data, start = call.read(call[1], size), 0
            while start < size:
                end = start + int.from_bytes(data[start + 16 : start + 18], "little")
                if data[start + name_at : data.index(0, start + name_at)] not in hidden:
                    records += data[start:end]
                start = end
        elif not added:
            del self._open[key]
            return 0
        while not size and added and len(records) + len(added[-1]) <= call[2] & 0xFFFFFFFF:
            records += added.pop()
        call.write(call[1], bytes(records))
        return len(records) or (AGAIN if size else -errno.EINVAL)


def _field(path: bytes, label: bytes) -> int:
    with open(path, "rb", buffering=0) as file:
        return int((b"\n" + file.read(4096)).partition(b"\n" + label)[2].split(None, 1)[0])


def _record(entry: os.DirEntry[bytes], is_old_format: bool) -> bytes:
    kind = _LINK if entry.is_symlink() else _FOLDER if entry.is_dir() else _FILE * entry.is_file()
    room = (len(entry.name) + 27) // 8 * 8 - 19
    name = entry.name.ljust(room, b"\0")
    rest = name + bytes([kind]) if is_old_format else bytes([kind]) + name
    return struct.pack("=QqH", entry.inode(), (1 << 63) - 1, room + 19) + rest
