"""The capability `build`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Union

from detsdk._contracts import Capability

if TYPE_CHECKING:
    from pathlib import Path

BuildFacts = dict[str, Union[str, bool]]


class Build(Capability):
    """How a library was built. The `read_` methods are called without importing it."""

    def read_build(self, folder: Path) -> BuildFacts:
        """Facts from the library's files, which may belong to another interpreter."""
        return {}

    def read_version(self, folder: Path) -> str | None:
        """The version of a build that has no metadata, and states none in its Python files."""
        return None

    def inspect_build(self) -> BuildFacts:
        """Facts from the imported library."""
        return {}
