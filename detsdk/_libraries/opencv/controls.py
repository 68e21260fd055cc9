"""What lock() sets in OpenCV."""

from __future__ import annotations

import re
from types import BuiltinFunctionType, ModuleType

from detsdk._config.settings import Settings
from detsdk._contracts.controls import Control, Controls, Undo, ValueControl
from detsdk._libraries.opencv.generators import GLOBAL
from detsdk._libraries.python import here_and_in_main_thread
from detsdk._python.modules import LazyModule, loaded
from detsdk._random import lock_state

cv2 = LazyModule("cv2")
#: Functions that libraries call as they are imported, and that compute nothing.
_SETTINGS = r"^(set|have|use|check)[A-Z]|^_|Num|Version|Build|Log|CPU|Tick|Count$"
#: The methods that compute, of the classes that a program can make without calling a function.
_WORK = "apply|calc|compute|decode|detect|forward|match|knnMatch|predict|read|train"


def _is_submodule(value: object) -> bool:
    return isinstance(value, ModuleType) and value.__name__.startswith("cv2.")


class Threads(ValueControl):
    """OpenCV's count. Programs turn its pool off for their loaders' sake, and that is kept."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(
            "opencv.threads",
            wanted=settings.threads,
            get=lambda: cv2.getNumThreads(),
            put=lambda count: cv2.setNumThreads(count),
        )
        self._insist = settings.threads_given

    def apply(self) -> Undo | None:
        count = self._get()
        unchosen = cv2.getNumberOfCPUs(), lock_state.values_set.get(self.name)
        if self._insist or count in unchosen:
            return super().apply()
        self._wanted = count
        return None


class OpenCVControls(Controls):
    """The controls of OpenCV."""

    def entry_points(self) -> list[tuple[object, str]]:
        top, found = loaded("cv2"), list[tuple[object, str]]()
        for module in top, *(each for each in vars(top).values() if _is_submodule(each)):
            for name, value in vars(module).items():
                if isinstance(value, BuiltinFunctionType) and not re.search(_SETTINGS, name):
                    found.append((module, name))
                elif isinstance(value, type) and module is top:
                    found += [(value, each) for each in vars(value) if re.match(_WORK, each)]
        return list(dict.fromkeys(found))

    def controls(self, settings: Settings) -> list[Control]:
        def put(seed: int) -> None:
            here_and_in_main_thread(lambda: GLOBAL.put(seed))

        return [GLOBAL.control(settings.seed, put), Threads(settings)]
