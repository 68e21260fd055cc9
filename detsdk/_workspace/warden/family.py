"""What `verify` and the warden both need: their messages, and a process's descendants."""

from __future__ import annotations

import marshal
import os
import stat

_LENGTH = 4  # bytes
ALL_THREADS = 0x40000000  # for waitpid


def send(descriptor: int, message: bytes) -> None:
    rest = len(message).to_bytes(_LENGTH, "little") + message
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def receive(descriptor: int) -> bytes:
    """The next message, or nothing if the sender has gone."""
    length, message = int.from_bytes(os.read(descriptor, _LENGTH), "little"), b""
    while len(message) < length:
        if not (part := os.read(descriptor, length - len(message))):
            return b""
        message += part
    return message


def tell(word: str, value: object = True, descriptor: int = 1) -> None:
    """Report to `verify`."""
    try:
        send(descriptor, marshal.dumps((word, value)))  # type: ignore[arg-type]
    except BrokenPipeError:  # it was killed, which the warden's other thread deals with
        return


def descendants(ancestor: int) -> list[int]:
    """Return the ids of a process's descendants that are alive."""
    children: dict[int, list[int]] = {}
    dead = set()
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        try:
            with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
                fields = file.read(1024).rpartition(b")")[2].split()
            children.setdefault(int(fields[1]), []).append(pid)
        except (OSError, IndexError):  # it has just ended
            continue
        if fields[0] == b"Z" and fields[17] == b"1":  # other threads can outlive the first
            dead.add(pid)
    found = children.pop(ancestor, [])
    for pid in found:
        found += children.pop(pid, [])
    return [pid for pid in found if pid not in dead]


def kill_descendants() -> None:
    """Kill until the kernel says that no child is left, which a scan cannot be sure of."""
    while True:
        for pid in descendants(os.getpid()):
            try:
                os.kill(pid, 9)
            except ProcessLookupError:
                continue
        try:
            while os.waitpid(-1, os.WNOHANG | ALL_THREADS)[0]:
                pass
        except ChildProcessError:
            return


def remove_tree(top: str) -> None:
    """Remove a tree, also with folders that were made read-only, unlike `shutil.rmtree`."""
    folders = [top] if os.path.lexists(top) else []
    for folder in folders:
        os.chmod(folder, stat.S_IRWXU)
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            else:
                os.unlink(entry.path)
    for folder in reversed(folders):
        os.rmdir(folder)
