"""The Python under audit: this one, or another, which needs neither detsdk nor a recent version."""

from __future__ import annotations

import json
import os
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detsdk._environment.installs import HERE, Site
from detsdk._environment.standalone import survey
from detsdk._libraries import all_libraries
from detsdk._system.subprocesses import Job, ProcessResult, run
from detsdk.errors import UsageError

STANDALONE = Path(survey.__file__).parent
AUDITED = [library for library in all_libraries() if library.packages]

# Any Python can run this. The working directory leaves the path before anything is imported.
_START = """
import sys
if sys.version_info < (3, 6):
    sys.exit("this is Python %d.%d, and the audit needs 3.6 or later" % sys.version_info[:2])
sys.path[:] = [entry for entry in sys.path if entry]
import json, runpy
sys.path[:] = json.loads(sys.argv[1]) or sys.path
del sys.argv[:2]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@dataclass(frozen=True)
class Interpreter:
    """A Python that can be audited, and can run the standalone scripts."""

    executable: str
    #: The values of environment markers, such as `python_full_version`.
    markers: Mapping[str, str]
    site: Site

    def job(self, script: Path, *arguments: str, **options: Any) -> Job:
        """Return a job for a script, on a path without the user's files that hide a library."""
        site = self.site
        shadows = filter(None, (site.folder_of(each) for each in AUDITED if site.is_shadowed(each)))
        unsafe = {shadow.parent.resolve() for shadow in shadows}
        path = [os.path.abspath(each) for each in site.path if Path(each).resolve() not in unsafe]
        start = [self.executable, "-c", _START, json.dumps([*path, str(STANDALONE)])]
        return Job([*start, str(script), *arguments], **options)


def answer_of(result: ProcessResult) -> Any:
    """What a standalone script reported, among whatever else was printed. None if nothing."""
    _, mark, rest = result.stdout.rpartition(survey.MARK)
    return json.JSONDecoder().raw_decode(rest)[0] if mark else None


def find(name: str | None) -> Interpreter:
    """Return the interpreter of that name, or this one for None."""
    if name is None:
        return Interpreter(sys.executable, survey.markers(), HERE)
    if os.path.isdir(name):
        message = f"{name} is a folder. Name the Python in it, such as bin/python."
        raise UsageError(message, code="bad-python")
    found = shutil.which(name)
    if found is None:
        raise UsageError(f"There is no program {name!r} to audit.", code="bad-python")
    modules = [module for each in AUDITED for module in (each.module, *each.companions)]
    # Not resolved: a virtual environment's Python is a link.
    command = [os.path.abspath(found), "-c", _START, "null", survey.__file__, *modules]
    try:
        result = run(Job(command, seconds=60, is_confined=False))
    except OSError as error:
        raise UsageError(f"{name} cannot be run: {error.strerror}.", code="bad-python") from None
    facts = answer_of(result)
    if facts is None:
        message = f"{name} cannot be audited: it {result.failure or 'is not a Python'}."
        raise UsageError(message, code="bad-python")
    if not os.path.exists(facts["standard_library"]):
        message = f"{name} sees other files than detsdk does. Run detsdk beside it."
        raise UsageError(message, code="bad-python")
    site = Site(facts["path"], facts["prefix"], facts["modules"].get)
    return Interpreter(facts["executable"] or command[0], facts["markers"], site)
