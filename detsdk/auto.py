"""Importing this module calls `detsdk.lock()` with the settings from DETSDK_* and [tool.detsdk]."""

import sys as _sys

from detsdk._lock import restart as _restart

_restart.unless_skipped(_restart.importer_of(_sys._getframe()), None)

from detsdk._lock.api import lock_on_import as _lock_on_import  # noqa: E402

_lock_on_import()
