"""What tasks under `worker_invariant` need from the active lock."""

from __future__ import annotations

from detsdk._contracts.controls import SeedControl
from detsdk._lock.engine import ENGINE
from detsdk._lock.frame import is_ready


def route_to_blocks() -> None:
    """Let blocks have generators of their own. It slows every draw, so it waits for the need."""
    with ENGINE.mutex:
        if (lock := ENGINE.top) is not None and (added := lock.add_routes()):
            applied = lock.apply(lambda each: each.spec.name in added and is_ready(each.module))
            ENGINE.check(lock, applied)


def seed_again(generator: str) -> None:
    """Give a library's global generator the plain seed, as its import did."""
    with ENGINE.mutex:
        for each in ENGINE.top.active() if ENGINE.top else ():
            is_its = each.library.name == generator and each.is_tried and not each.failure
            if is_its and isinstance(each.control, SeedControl):
                each.control.seed_again()
