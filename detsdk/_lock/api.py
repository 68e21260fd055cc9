"""What lock() does once it is past the restart, and status()."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Container, Mapping
from types import FrameType, TracebackType
from typing import TYPE_CHECKING

from detsdk._config.settings import CHILDREN, HASH_ORDER, OPTIONS, SEEDS, Settings
from detsdk._lock import callers, children, record, restart, servers
from detsdk._lock.at_exit import check_at_exit
from detsdk._lock.engine import ENGINE, wait_for_other_threads_imports
from detsdk._lock.frame import LockFrame
from detsdk._lock.options import Options, resolve
from detsdk._lock.report import LockReport, read_report
from detsdk._lock.threads import chosen_count, share_of_cores
from detsdk._python import frames
from detsdk._random import draw_sources, lock_state, scopes
from detsdk._random.keys import derive_seed
from detsdk.errors import Message, UsageError, refuse_unknown

if TYPE_CHECKING:
    from detsdk._lock.requests import Request


def lock_with(arguments: Mapping[str, object], unknown: Mapping[str, object]) -> LockReport:
    refuse_unknown("lock", unknown, OPTIONS)
    options = resolve({option: arguments.get(option) for option in OPTIONS})
    draw_sources.note_locking(str(frames.calling_frame().f_globals.get("__name__")))
    is_parents_line = children.is_reimporting_main()
    if is_parents_line and children.is_fork_server():
        seed = derive_seed(options.values.get("seed", 0), "forkserver", below=2**32)
        options = Options({**options.values, "seed": seed}, True, None, options.arguments)
        return apply(options, withhold_seeds=CHILDREN in options.values.get("skip", ()))
    if is_parents_line and children.is_heir():
        options = options._replace(seed_is_argument=False, overridden_seed=None)
    return apply(options, withhold_seeds=is_parents_line and not children.is_heir())


def status() -> LockReport:
    """Read every control back now, so that drift shows. It changes nothing and never raises."""
    with ENGINE.mutex:
        return read_report(_current_request())


def lock_on_import() -> None:
    try:
        lock_with({}, {})
    except UsageError as error:
        if not hasattr(sys, "ps1"):
            _end_without_traceback(error)
        raise


def _end_without_traceback(expected: UsageError) -> None:
    """The fault is in a variable or a file. Unlike sys.exit, this lets code catch it."""
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if error is not expected:
            previous(kind, error, trace)
            return
        print(f"detsdk: error: {error}", file=sys.stderr)
        sys.exit(2)

    sys.excepthook = hook


def apply(options: Options, *, withhold_seeds: bool, at_startup: bool = False) -> LockReport:
    wanted = Settings(skip=options.values.get("skip", frozenset()))
    caller = frames.calling_frame()
    if not wanted.skips("python.hash-order", HASH_ORDER):
        restart.if_invisible(caller)
    restart.forbid()

    is_request = not (withhold_seeds or at_startup) and _is_request(caller)
    if options.overridden_seed is not None and not (withhold_seeds or is_request):
        seed, other = options.values["seed"], options.overridden_seed
        text = f"lock({seed}) overrides --seed or DETSDK_SEED ({other})."
        fix = "To let the outer seed decide, call lock() without one."
        lock_state.warn_once(Message(f"{text} {fix}", code="seed-overridden"))
    wait_for_other_threads_imports()
    if is_request:
        report = _open_request(options)
    else:
        with ENGINE.mutex:
            ENGINE.push(_new_layer(options, caller, withhold_seeds=withhold_seeds))
            report = read_report(enterable=True)
    check_at_exit()
    record.note_lock(report.seed, report.threads, at_startup=at_startup)
    return report


def with_portability(
    settings: Settings, earlier: Settings | None, given: Container[str]
) -> Settings:
    """It carries over from an earlier lock, since the libraries keep their instruction sets."""
    was_portable = earlier is not None and earlier.portable
    if not (settings.portable or was_portable):
        return settings
    from detsdk._lock import portable

    if "portable" in given and not settings.portable:
        text = "portable=False is ignored: an earlier lock has made this run portable."
        lock_state.warn_once(Message(text, code="still-portable"))
    threads = earlier.threads if earlier and was_portable else portable.THREAD_COUNT
    return portable.settled(settings, settings.threads if "threads" in given else threads)


def _open_request(options: Options) -> LockReport:
    from detsdk._lock.requests import Request

    with ENGINE.mutex:
        outer = _current_request() or ENGINE.process_layer()
        settings, keeps_streams = _settings_after(outer.settings if outer else None, options)
        request = Request(settings, has_own_streams=not (keeps_streams or SEEDS in settings.skip))
    request.open()  # not under the mutex: it may wait for another block to end
    try:
        with ENGINE.mutex:
            return read_report(request, enterable=True)
    except BaseException:
        request.close(check_drift=False)
        raise


def _current_request() -> Request | None:
    if not ENGINE.requests:
        return None
    from detsdk._lock import requests

    return requests.current()


def _is_request(caller: FrameType) -> bool:
    if _current_request() is not None:
        return True
    return (bool(ENGINE.requests) or callers.has_company(caller)) and callers.enters_result(caller)


def _settings_after(earlier: Settings | None, options: Options) -> tuple[Settings, bool]:
    """With what carries over from the earlier lock, and whether its streams go on."""
    values = {**options.values, **_carried_over(earlier, options)}
    settings = Settings(
        **values, threads_given="threads" in values, threads_chosen="threads" in values
    )
    settings = with_portability(settings, earlier, values)
    if not settings.threads_given and earlier is not None and earlier.threads_in_use:
        settings = dataclasses.replace(
            settings,
            threads=earlier.threads,
            threads_given=earlier.threads_given,
            threads_chosen=earlier.threads_chosen,
        )
    elif not settings.threads_given:
        chosen = chosen_count()
        settings = dataclasses.replace(
            settings, threads=chosen or share_of_cores(), threads_chosen=chosen is not None
        )
    if earlier is None or options.seed_is_argument:
        return settings, False
    skip = settings.skip | (earlier.skip & {SEEDS})
    return dataclasses.replace(settings, seed=earlier.seed, skip=skip), True


def _carried_over(earlier: Settings | None, options: Options) -> dict[str, object]:
    """The earlier lock's options that this call does not name. A new seed ends a skip of seeds."""
    if earlier is None:
        return {}
    earlier = dataclasses.replace(earlier, skip=earlier.skip - {SEEDS})
    names = [name for name in OPTIONS if name not in ("seed", "threads", *options.arguments)]
    values = {name: getattr(earlier, name) for name in names}
    if "skip" in values:
        values["skip"] |= options.values.get("skip", frozenset())
    if earlier.threads_given and "threads" not in options.arguments:
        values["threads"] = earlier.threads
    defaults = {name: getattr(Settings(), name) for name in names}
    return {name: value for name, value in values.items() if value != defaults.get(name)}


def _new_layer(options: Options, caller: FrameType, *, withhold_seeds: bool) -> LockFrame:
    outer = ENGINE.process_layer()
    settings, keeps_streams = _settings_after(outer.settings if outer else None, options)
    skip = set(settings.skip)
    if keeps_streams and outer is not None and (withhold_seeds or outer.withholds_seeds):
        keeps_streams, skip = False, (skip - {SEEDS}) | set(options.values.get("skip", ()))
        settings = dataclasses.replace(settings, seed=options.values.get("seed", 0))
    if withhold_seeds:
        skip.add(SEEDS)
    elif keeps_streams and outer is not None and SEEDS not in skip:
        seeding = [slot for slot in outer.slots.values() if slot.spec.group == SEEDS]
        skip.update(slot.spec.name for slot in seeding if slot.is_skipped)
    settings = dataclasses.replace(settings, skip=frozenset(skip))
    root = None
    if not (keeps_streams or SEEDS in skip):
        key = servers.key_of_worker(settings.seed, caller)
        root = scopes.ProcessScope(str(key or settings.seed), key)
    layer = LockFrame(
        settings, ENGINE.top, root=root, borrows=lambda c: keeps_streams and c.group == SEEDS
    )
    layer.withholds_seeds = withhold_seeds and SEEDS not in options.values.get("skip", ())
    return layer
