"""Importing this module calls `detsdk.lock()` with the settings from DETSDK_* and [tool.detsdk]."""

from detsdk._lock.api import lock_on_import as _lock_on_import

_lock_on_import()
