"""Importing this module calls `detsdk.lock()` with the settings from DETSDK_* and [tool.detsdk]."""

from detsdk._lock import restart_early as _restart_early
from detsdk._python import importing_frame as _importing_frame

_restart_early(_importing_frame())

from detsdk._lock.api import lock_on_import as _lock_on_import  # noqa: E402

_lock_on_import()
