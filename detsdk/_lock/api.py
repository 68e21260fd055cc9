"""lock() and status()."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Container, Iterable
from types import TracebackType
from typing import Literal, NoReturn, SupportsIndex

from detsdk._core import scopes, usage, warn
from detsdk._core.errors import UsageError, refuse_unknown
from detsdk._core.seeds import derive_seed
from detsdk._core.settings import CHILDREN, HASH_ORDER, OPTIONS, SEEDS, Settings
from detsdk._lock import children, record
from detsdk._lock.at_exit import check_at_exit
from detsdk._lock.engine import ENGINE, wait_for_other_threads_imports
from detsdk._lock.layer import Layer
from detsdk._lock.options import Options, resolve
from detsdk._lock.report import LockReport, read_report
from detsdk._lock.restart import restart_if_invisible
from detsdk._lock.threads import chosen_count, share_of_cores

_has_been_called = False


def lock(
    seed: SupportsIndex | None = None,
    *,
    threads: SupportsIndex | None = None,
    ops: Literal["raise", "warn"] | None = None,
    tf32: bool | None = None,
    strict: bool | None = None,
    portable: bool | None = None,
    skip: Iterable[str] | None = None,
    exempt: Iterable[str] | None = None,
    nnpack: bool | None = None,
    onednn: bool | None = None,
    cudnn: bool | None = None,
    fill_memory: bool | None = None,
    **unknown: NoReturn,
) -> LockReport:
    """Seed and configure every supported library, now or when it is imported.

    It acts on the whole process. As a script's first statement it restarts the interpreter once,
    to fix hash order. `with lock(...):` restores the earlier state at the end of the block.

    An option left at None comes from DETSDK_*, then [tool.detsdk], then the default.

    Args:
        seed: 0 to 2**32 - 1, by default 0. Without one, a second call keeps the streams.
        threads: The count in every pool. By default the one that the program or its environment
            has chosen, else the usable physical cores. It is part of the result.
        ops: "raise" (the default) or "warn" at a torch operation with no deterministic kernel.
        tf32: Turn TF32 on or off. By default it is left, and reported.
        strict: Raise, and not warn, at a setting that is too late or has drifted, and at an
            advisory of severity `error`.
        portable: Give the same bits in NumPy and torch on any x86-64 CPU with AVX2, at a cost.
            It must come before their imports, and makes `threads` 2 unless that is given.
        skip: Groups ("seeds", "threads", ...), libraries or controls to leave alone.
        exempt: Modules or packages whose unseeded generators stay random, as tempfile's do.
        nnpack: False turns off NNPACK in torch and Caffe2.
        onednn: False turns off torch's oneDNN, and NNPACK too unless that is given.
        cudnn: False turns off cuDNN in torch, and loads Caffe and Caffe2 nets without it.
        fill_memory: False keeps torch from filling uninitialised memory with NaN.

    Raises:
        DetsdkError: At bad input, before anything is changed. Under `strict` or `portable`,
            after the changes have been taken back.
    """
    refuse_unknown("lock", unknown, OPTIONS)
    arguments = locals()
    options = resolve({option: arguments[option] for option in OPTIONS})
    is_parents_line = children.is_reimporting_main()
    if is_parents_line and children.is_fork_server():
        seed = derive_seed(options.values.get("seed", 0), "forkserver", below=2**32)
        options = Options({**options.values, "seed": seed}, True, None)
        return apply(options, withhold_seeds=CHILDREN in options.values.get("skip", ()))
    if is_parents_line and children.is_heir():
        options = dataclasses.replace(options, seed_is_argument=False, overridden_seed=None)
    return apply(options, withhold_seeds=is_parents_line and not children.is_heir())


def status() -> LockReport:
    """Read every control back now, so that drift shows. It changes nothing and never raises."""
    with ENGINE.mutex:
        return read_report()


def lock_on_import() -> None:
    try:
        lock()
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


def forbid_restart() -> None:
    global _has_been_called
    _has_been_called = True


def apply(options: Options, *, withhold_seeds: bool, at_startup: bool = False) -> LockReport:
    wanted = Settings(skip=options.values.get("skip", frozenset()))
    if not _has_been_called and not wanted.skips("python.hash-order", HASH_ORDER):
        restart_if_invisible(usage.calling_frame())
    forbid_restart()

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
