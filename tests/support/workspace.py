"""Running programs in a workspace, from a process of its own that has the rights under test."""

import dataclasses
import json
import os
import shutil
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import psutil  # noqa: F401  # detsdk imports it late, when `nobody` may not be able to

from detsdk._workspace import open_workspace

NOBODY, SYSTEM_PYTHON = 65534, "/usr/bin/python3"


def contents(root):
    """All that a write could change below a folder."""
    found = {}
    for path in Path(root).rglob("*"):
        status = path.lstat()
        data = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        found[str(path)] = data, status.st_mode, status.st_nlink, status.st_uid, status.st_mtime_ns
    return found


def _described(change):
    text = None
    if change.kind == "file" and not change.is_cache:
        text = change.stored.read_bytes()[:100].decode(errors="replace")
    elif change.kind == "link":
        text = os.readlink(change.stored)
    return {**dataclasses.asdict(change), "stored": text}


def _one_run(workspace, folder, source, keep, waits):
    (records := folder / "records").mkdir()
    with (records / "output").open("ab") as output:
        run = workspace.start(
            [sys.executable, "-c", textwrap.dedent(source)],
            {**os.environ, "RECORDS": str(records)},
            records=records,
            stdout=output,
            stderr=output,
        )
    try:
        found = {"status": run.wait(300), "background": run.background()}
        while waits and run.background():
            time.sleep(0.01)
        found |= {"refusal": run.refusal(), "changes": [*map(_described, run.changes())]}
        if keep:
            run.keep(Path(keep))
    finally:
        run.end()
        run.discard()
    found |= {"output": (records / "output").read_text(), "warmed": run.warmed_caches}
    shutil.rmtree(records)
    return {**found, "protection": workspace.protection}


def main(source, runs=1, in_place=False, as_nobody=False, keep=None, waits=True):
    if as_nobody:  # who may not be able to reach the Python that runs the tests
        sys.executable = SYSTEM_PYTHON
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
    found = []
    with tempfile.TemporaryDirectory() as name:
        workspace = open_workspace(Path(name), in_place=in_place)
        while len(found) < runs:
            found.append(_one_run(workspace, Path(name), source, keep, waits))
            if found[-1]["refusal"] and (other := workspace.fall_back()):
                workspace, runs = other, runs + 1
    print(json.dumps(found))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
