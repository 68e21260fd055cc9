"""The old place of `downloads`, which the workspace imports."""

from detsdk._libraries.python import downloads

__all__ = ["downloads"]
