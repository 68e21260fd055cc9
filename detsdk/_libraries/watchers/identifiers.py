"""The functions that hand a program a name or a number that is new in every run."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from detsdk._python.modules import loaded
from detsdk._python.patches import Patch

#: Takes the kind of identifier, and its text or number.
OnIdentifier = Callable[[str, object], None]

UUIDS, TOKENS, TEMPORARY, LIBRARY_NAMES = "UUIDs", "tokens", "temporary names", "generated names"
WORKERS, PROCESSES, PORTS = "names of threads and workers", "process ids", "ports"


class Maker(NamedTuple):
    #: Below its module, with dots.
    function: str
    kind: str
    #: Takes the call's first argument and its result, and gives what the program was handed.
    handed: Callable[[Any, Any], Iterable[object]] = lambda _, result: [result]


def _started_process(process: Any, _: None) -> Iterable[object]:
    return [process.name]


def _port(_: Any, address: Any) -> Iterable[object]:
    return address[1:2] if isinstance(address, tuple) else ()


#: By the module whose import brings them.
MAKERS: dict[str, tuple[Maker, ...]] = {
    "uuid": tuple(Maker(f"uuid{n}", UUIDS, lambda _, made: [made.hex]) for n in (1, 4, 6, 7)),
    "secrets": (
        Maker("token_bytes", TOKENS, lambda _, made: [made.hex()]),
        Maker("token_urlsafe", TOKENS),
    ),
    "tempfile": (Maker("_RandomNameSequence.__next__", TEMPORARY),),
    "threading": (Maker("Thread.start", WORKERS, _started_process),),
    "multiprocessing.process": (Maker("BaseProcess.start", WORKERS, _started_process),),
    "subprocess": (Maker("Popen._execute_child", PROCESSES, lambda child, _: [child.pid]),),
    "socket": (Maker("socket.getsockname", PORTS, _port),),
    "datasets.fingerprint": (Maker("generate_random_fingerprint", LIBRARY_NAMES),),
    "mlflow.utils.name_utils": (
        Maker("_generate_random_name", LIBRARY_NAMES),
        Maker("_generate_unique_integer_id", LIBRARY_NAMES),
    ),
    "wandb.sdk.lib.runid": (
        Maker("generate_id", LIBRARY_NAMES),
        Maker("generate_fast_id", LIBRARY_NAMES),
    ),
}


def watch(module: str, on_identifier: OnIdentifier) -> None:
    for maker in MAKERS[module]:
        *owners, name = maker.function.split(".")
        owner = functools.reduce(getattr, owners, loaded(module))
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
