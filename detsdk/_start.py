"""What runs as a Python starts under a lock or under `detsdk verify`, before its program does."""

import os

from detsdk._system import PARENT_VARIABLE, WATCH_VARIABLE


def start(*, is_launched: bool = False) -> None:
    """Lock and observe this Python, as its variables ask. A second call does only what is left.

    detsdk.pth calls it, and then detsdk's `sitecustomize`, with `is_launched`.
    """
    if PARENT_VARIABLE in os.environ and not is_launched:
        from detsdk._lock import launch

        launch.lock_at_startup(is_launched=False)
    if WATCH_VARIABLE in os.environ:
        from detsdk._observer.start import watch

        is_launched = watch().config.locks and is_launched
    if is_launched:
        from detsdk._lock import launch

        launch.lock_at_startup(is_launched=True)
