"""How Keras was built."""

from __future__ import annotations

import re
from pathlib import Path

from detsdk._contracts.build import Build, BuildFacts
from detsdk._python.modules import loaded


class KerasBuild(Build):
    """The build of Keras."""

    def read_build(self, folder: Path) -> BuildFacts:
        if (folder / "src/backend.py").exists():
            return {"backend": "tensorflow"}
        version = (folder / "src/version.py").read_text()
        return {} if re.search(r'__version__ = "3', version) else {"backend": "tensorflow"}

    def inspect_build(self) -> BuildFacts:
        return {"backend": loaded(self.library.module).backend.backend()}
