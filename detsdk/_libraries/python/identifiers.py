"""The functions that hand a program a name or a number that is new in every run."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from detsdk._python.modules import attribute_at
from detsdk._python.patches import Patch

#: Takes the kind of identifier, and its text or number.
OnIdentifier = Callable[[str, object], None]

UUIDS, TOKENS, TEMPORARY, LIBRARY_NAMES = "UUIDs", "tokens", "temporary names", "generated names"
WORKERS, PROCESSES, PORTS = "names of threads and workers", "process ids", "ports"


class Maker(NamedTuple):
    """A function that makes identifiers."""

    #: As "module:attribute".
    function: str
    kind: str
    #: Takes the call's first argument and its result, and gives what the program was handed.
    handed: Callable[[Any, Any], Iterable[object]] = lambda _, result: [result]


def _started_process(process: Any, _: None) -> Iterable[object]:
    return [process.name]


def _port(_: Any, address: Any) -> Iterable[object]:
    return address[1:2] if isinstance(address, tuple) else ()


#: The standard library's. Other libraries list theirs in their manifests, as `name_makers`.
MAKERS = (
    *(Maker(f"uuid:uuid{n}", UUIDS, lambda _, made: [made.hex]) for n in (1, 4, 6, 7)),
    Maker("secrets:token_bytes", TOKENS, lambda _, made: [made.hex()]),
    Maker("secrets:token_urlsafe", TOKENS),
    Maker("tempfile:_RandomNameSequence.__next__", TEMPORARY),
    Maker("threading:Thread.start", WORKERS, _started_process),
    Maker("multiprocessing.process:BaseProcess.start", WORKERS, _started_process),
    Maker("subprocess:Popen._execute_child", PROCESSES, lambda child, _: [child.pid]),
    Maker("socket:socket.getsockname", PORTS, _port),
)


def watch(maker: Maker, on_identifier: OnIdentifier) -> None:
    owner, name = attribute_at(maker.function)
    if hasattr(owner, name):  # without it, its names count as differences
        Patch(owner, name, _reporting(maker, on_identifier))


def _reporting(maker: Maker, on_identifier: OnIdentifier) -> Callable[[Any], Any]:
    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def make(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            for each in maker.handed(args[0] if args else None, result):
                on_identifier(maker.kind, each)
            return result

        return make

    return wrap
