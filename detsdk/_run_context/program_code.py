"""Which code is the program's own, and so is traced and has its variables compared."""

from __future__ import annotations

import os
import sys

from detsdk._python.modules import is_user_file

#: The file name under which the code of `python -c` is traced. All other strings share Python's.
COMMAND = "<command>"
_GENERATED = ("torchinductor_", "__autograph_generated_file")
_package_paths: list[str] = []


def add_package(name: str) -> None:
    """Count an installed package as the program."""
    for folder in "site-packages", "dist-packages":
        start = os.path.join(os.sep, folder, name)
        _package_paths.extend([start + os.sep, start + ".py"])


def is_program_file(path: str) -> bool:
    """Whether a file is the user's own, and not generated from it or a library's."""
    if is_user_file(path):
        return not any(os.sep + name in path for name in _GENERATED)
    return any(part in path for part in _package_paths)


def is_program_class(kind: type) -> bool:
    """Whether a class is defined in such a file."""
    path = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return is_program_file(path) if path else kind.__module__ == "__main__"
