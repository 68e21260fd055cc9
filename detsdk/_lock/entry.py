"""lock() itself. Until it has had its chance to restart Python, it imports next to nothing."""

from __future__ import annotations

import sys

from detsdk._lock import restart

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Literal, NoReturn, SupportsIndex

    from detsdk._lock.report import LockReport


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
    include: Iterable[str] | None = None,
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
        exempt: Modules or packages whose randomness is left random, as that of ids must be.
        include: Installed modules or packages whose every draw is to follow the seed.
        nnpack: False turns off NNPACK in torch and Caffe2.
        onednn: False turns off torch's oneDNN, and NNPACK too unless that is given.
        cudnn: False turns off cuDNN in torch, and loads Caffe and Caffe2 nets without it.
        fill_memory: False keeps torch from filling uninitialised memory with NaN.

    Raises:
        DetsdkError: At bad input, before anything is changed. Under `strict` or `portable`,
            after the changes have been taken back.
    """
    arguments = dict(locals())
    restart.unless_skipped(sys._getframe(1), skip)
    from detsdk._lock import api

    return api.lock_with(arguments, unknown)
