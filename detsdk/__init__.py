"""Make machine-learning programs give the same bits every time: lock, audit and verify."""

from __future__ import annotations

TYPE_CHECKING = False  # importing typing would slow down the start that lock() repeats
if TYPE_CHECKING:
    from detsdk._audit.api import audit
    from detsdk._audit.report import AuditReport
    from detsdk._invariance.api import batch_invariant
    from detsdk._lock.api import status
    from detsdk._lock.entry import lock
    from detsdk._lock.generators import register, split_ranks
    from detsdk._lock.report import LockReport
    from detsdk._lock.snapshots import restore, snapshot
    from detsdk._observer.api import record
    from detsdk._verify.calls.api import verify
    from detsdk._verify.ranks import RanksReport, compare_ranks
    from detsdk._verify.report import VerifyReport
    from detsdk.errors import DeterminismWarning, DetsdkError

__version__ = "0.1.0"
__all__ = [
    "AuditReport",
    "DeterminismWarning",
    "DetsdkError",
    "LockReport",
    "RanksReport",
    "VerifyReport",
    "audit",
    "batch_invariant",
    "compare_ranks",
    "lock",
    "record",
    "register",
    "restore",
    "snapshot",
    "split_ranks",
    "status",
    "verify",
]

# Loaded on first use: lock() must be able to run before NumPy is imported.
_HOMES = {
    "AuditReport": "_audit.report",
    "DeterminismWarning": "errors",
    "DetsdkError": "errors",
    "LockReport": "_lock.report",
    "RanksReport": "_verify.ranks",
    "VerifyReport": "_verify.report",
    "audit": "_audit.api",
    "batch_invariant": "_invariance.api",
    "compare_ranks": "_verify.ranks",
    "lock": "_lock.entry",
    "record": "_observer.api",
    "register": "_lock.generators",
    "restore": "_lock.snapshots",
    "snapshot": "_lock.snapshots",
    "split_ranks": "_lock.generators",
    "status": "_lock.api",
    "verify": "_verify.calls.api",
}

if not TYPE_CHECKING:  # or type checkers would accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'detsdk' has no attribute {name!r}")
        value = globals()[name] = getattr(
            __import__(f"detsdk.{_HOMES[name]}", fromlist=[name]), name
        )
        return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
