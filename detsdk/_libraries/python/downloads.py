"""Noting the files that a program downloads, which its own files cannot be told from by name."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

from detsdk._python.modules import attribute_at
from detsdk._python.patches import Patch

_LIST = "downloads"


def stamp(path: str, status: os.stat_result) -> str:
    """It changes if the program saves something else under the same name."""
    return f"{status.st_size} {status.st_mtime_ns} {path}"


def noted(records: str) -> list[str]:
    """The stamps of a run's downloads."""
    try:
        with open(os.path.join(records, _LIST), "rb") as file:
            return os.fsdecode(file.read()).split("\0")
    except FileNotFoundError:
        return []


def watch(function: str, keyword: str, records: str) -> None:
    """Note the files that one of a manifest's `downloaders` writes."""
    owner, name = attribute_at(function)

    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def download(url: Any, *args: Any, **kwargs: Any) -> Any:
            result = original(url, *args, **kwargs)
            target = args[0] if args else kwargs.get(keyword)
            if target and str(url).startswith(("http:", "https:", "ftp:")):
                path = os.path.realpath(os.path.expanduser(os.fsdecode(target)))
                with open(os.path.join(records, _LIST), "ab") as file:
                    file.write(os.fsencode(stamp(path, os.stat(path)) + "\0"))
            return result

        return download

    if hasattr(owner, name):  # without it, each run downloads the file again
        Patch(owner, name, wrap)
