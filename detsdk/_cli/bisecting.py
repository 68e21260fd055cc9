"""The exit status for `git bisect run`, which takes every other failure for a bad commit."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence

from detsdk._cli import console

EXIT_SKIP = 125
_SECONDS = 30


def unjudged(status: int, words: Sequence[str]) -> int:
    """The status of a check that has reached no verdict: 125 while git is bisecting."""
    scripts = (each for each in words if each.endswith(".py"))
    folders = dict.fromkeys([".", *(os.path.dirname(each) or "." for each in scripts)])
    if not any(map(_is_bisecting, folders)):
        return status
    console.remark(f"This commit cannot be judged. Status {EXIT_SKIP} has git bisect skip it.")
    return EXIT_SKIP


def _is_bisecting(folder: str) -> bool:
    from detsdk._system.subprocesses import Job, run

    if (git := shutil.which("git")) is None:
        return False
    command = [git, "-C", folder, "rev-parse", "--git-path", "BISECT_START"]
    answer = run(Job(command, _SECONDS, is_confined=False))
    return not answer.failure and os.path.isfile(os.path.join(folder, answer.stdout.rstrip("\n")))
