"""What lock() does once it is past the restart, and status()."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Container, Mapping
from types import TracebackType

from detsdk._core import askers, scopes, usage, warn
from detsdk._core.errors import UsageError, refuse_unknown
from detsdk._core.seeds import derive_seed
from detsdk._core.settings import CHILDREN, HASH_ORDER, OPTIONS, SEEDS, Settings
from detsdk._lock import children, record, restart
from detsdk._lock.at_exit import check_at_exit
from detsdk._lock.engine import ENGINE, wait_for_other_threads_imports
from detsdk._lock.layer import Layer
from detsdk._lock.options import Options, resolve
from detsdk._lock.report import LockReport, read_report
from detsdk._lock.threads import chosen_count, share_of_cores


def lock_with(arguments: Mapping[str, object], unknown: Mapping[str, object]) -> LockReport:
    refuse_unknown("lock", unknown, OPTIONS)
    options = resolve({option: arguments.get(option) for option in OPTIONS})
    askers.note_locking(str(usage.calling_frame().f_globals.get("__name__")))
    is_parents_line = children.is_reimporting_main()
    if is_parents_line and children.is_fork_server():
        seed = derive_seed(options.values.get("seed", 0), "forkserver", below=2**32)
        options = Options({**options.values, "seed": seed}, True, None)
        return apply(options, withhold_seeds=CHILDREN in options.values.get("skip", ()))
    if is_parents_line and children.is_heir():
        options = options._replace(seed_is_argument=False, overridden_seed=None)
    return apply(options, withhold_seeds=is_parents_line and not children.is_heir())


def status() -> LockReport:
    """Read every control back now, so that drift shows. It changes nothing and never raises."""
    with ENGINE.mutex:
        return read_report()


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
    if not wanted.skips("python.hash-order", HASH_ORDER):
        restart.if_invisible(usage.calling_frame())
    restart.forbid()

    if options.overridden_seed is not None and not withhold_seeds:
        seed, other = options.values["seed"], options.overridden_seed
        cure = "To let the outer seed decide, call lock() without one."
        warn.warn_once([f"lock({seed}) overrides --seed or DETSDK_SEED ({other}). {cure}"])
    wait_for_other_threads_imports()
    with ENGINE.mutex:
        ENGINE.push(_new_layer(options, ENGINE.top, withhold_seeds=withhold_seeds))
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
        warn.warn_once(["portable=False is ignored: an earlier lock has made this run portable."])
    threads = earlier.threads if earlier and was_portable else portable.THREAD_COUNT
    return portable.settled(settings, settings.threads if "threads" in given else threads)


def _new_layer(options: Options, outer: Layer | None, *, withhold_seeds: bool) -> Layer:
    values = options.values
    settings = Settings(
        **values, threads_given="threads" in values, threads_chosen="threads" in values
    )
    settings = with_portability(settings, outer.settings if outer else None, values)
    skip, seed, threads = set(settings.skip), settings.seed, settings.threads
    if not settings.threads_given and outer is not None and outer.settings.threads_in_use:
        threads = outer.settings.threads
        settings = dataclasses.replace(
            settings,
            threads_given=outer.settings.threads_given,
            threads_chosen=outer.settings.threads_chosen,
        )
    elif not settings.threads_given:
        chosen = chosen_count()
        threads = chosen or share_of_cores()
        settings = dataclasses.replace(settings, threads_chosen=chosen is not None)
    keep_streams = False
    if withhold_seeds:
        skip.add(SEEDS)
    elif outer is not None and not outer.withholds_seeds and not options.seed_is_argument:
        keep_streams, seed = True, outer.settings.seed
        seeding = [slot for slot in outer.slots.values() if slot.control.group == SEEDS]
        skip.update(slot.control.name for slot in seeding if slot.is_skipped)
        skip.update(outer.settings.skip & {SEEDS})
    settings = dataclasses.replace(settings, skip=frozenset(skip), seed=seed, threads=threads)
    root = None if keep_streams or SEEDS in skip else scopes.Root(str(seed))
    layer = Layer(settings, outer, root=root, borrows=lambda c: keep_streams and c.group == SEEDS)
    layer.withholds_seeds = withhold_seeds and SEEDS not in values.get("skip", ())
    return layer
