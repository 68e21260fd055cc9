"""Running a script that `shrink` has written, as the reader of a bug report would."""

import os
import subprocess
import sys
import tempfile

_WITHOUT_DETSDK = (
    "import runpy, sys; sys.modules['detsdk'] = None; "
    "runpy.run_path(sys.argv[1], run_name='__main__')"
)


def outcome_of(script, **variables):
    """Its exit status and its output, from another folder and without detsdk."""
    command = [sys.executable, "-c", _WITHOUT_DETSDK, os.path.abspath(script)]
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "env": {**os.environ, **variables}, "timeout": 300}
        result = subprocess.run(command, capture_output=True, text=True, **options)
    assert "Traceback" not in result.stderr, result.stderr
    return result.returncode, result.stdout
