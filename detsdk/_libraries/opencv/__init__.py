"""OpenCV. Each thread has a generator of its own."""

from __future__ import annotations

import functools
import re
from types import BuiltinFunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from detsdk._config.settings import THREADS, Settings
from detsdk._contracts.adapter import Adapter, BuildFacts, Saved, Unpacked
from detsdk._contracts.controls import Control, SeedControl, Undo, ValueControl, replays
from detsdk._libraries.python.thread_actions import here_and_in_main_thread
from detsdk._python.modules import loaded
from detsdk._random.keys import as_int32
from detsdk._random.managed import SeedOnly
from detsdk._system import shared_libraries

if TYPE_CHECKING:
    from pathlib import Path

_FEATURES = {"opencl": "OpenCL", "cuda": "NVIDIA CUDA"}
#: Functions that libraries call as they are imported, and that compute nothing.
_SETTINGS = r"^(set|have|use|check)[A-Z]|^_|Num|Version|Build|Log|CPU|Tick|Count$"
#: The methods that compute, of the classes that a program can make without calling a function.
_WORK = "apply|calc|compute|decode|detect|forward|match|knnMatch|predict|read|train"


def _is_submodule(value: object) -> bool:
    return isinstance(value, ModuleType) and value.__name__.startswith("cv2.")


class _Generators(SeedOnly):
    per_thread = True


_STREAM = _Generators("opencv", "cv2", "setRNGSeed", convert=as_int32)
_seed = _STREAM.put


def _draw() -> list[int]:
    numbers = loaded("numpy").zeros((1, 4), "int32")
    return list(loaded("cv2").randu(numbers, 0, 2**30).ravel().tolist())


class Threads(ValueControl):
    """Programs turn OpenCV's pool off for their loaders' sake, which says nothing of the others."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(
            "opencv.threads",
            "`cv2.setNumThreads`",
            wanted=settings.threads,
            get=lambda: loaded("cv2").getNumThreads(),
            put=lambda count: loaded("cv2").setNumThreads(count),
            group=THREADS,
        )
        self._insist = settings.threads_given

    def apply(self) -> Undo | None:
        count = self._get()
        unchosen = loaded("cv2").getNumberOfCPUs(), self._set_by_lock.get(self.name)
        if self._insist or count in unchosen:
            return super().apply()
        self._wanted = count
        return None


class OpenCV(Adapter):
    not_portable = "its kernels follow the CPU, and only its thread count is pinned"
    stream = _STREAM
    seeds_each_thread = True
    variables = (
        "OPENCV_DNN_OPENCL_ALLOW_ALL_DEVICES",
        "OPENCV_OPENCL_DEVICE",
        "OPENCV_OPENCL_RUNTIME",
    )

    def entrances(self) -> list[tuple[object, str]]:
        cv2 = loaded("cv2")
        found: list[tuple[object, str]] = []
        for module in cv2, *(each for each in vars(cv2).values() if _is_submodule(each)):
            for name, value in vars(module).items():
                if isinstance(value, BuiltinFunctionType) and not re.search(_SETTINGS, name):
                    found.append((module, name))
                elif isinstance(value, type) and module is cv2:
                    found += [(value, each) for each in vars(value) if re.match(_WORK, each)]
        return list(dict.fromkeys(found))

    def controls(self, settings: Settings) -> list[Control]:
        return [
            SeedControl(
                "opencv.seed",
                "`cv2.setRNGSeed`, in each thread",
                settings.seed,
                put=lambda seed: here_and_in_main_thread(lambda: _seed(seed)),
                holds=functools.partial(replays, _seed, _draw),
                save=None,
                stream=_STREAM,
            ),
            Threads(settings),
        ]

    def read_version(self, folder: Path) -> str | None:
        for module in [folder] if folder.is_file() else folder.rglob("cv2*.so"):
            links = (shared_libraries.linked_by(module) or {}).items()
            cores = [path for name, path in links if path and name.startswith("libopencv_core")]
            for binary in module, *cores:
                if version := shared_libraries.search(
                    binary, rb"General configuration for OpenCV (\S+)"
                ):
                    return version
        return None

    def inspect_build(self) -> BuildFacts:
        text = loaded("cv2").getBuildInformation()
        return {name: bool(re.search(rf"{label}: +YES", text)) for name, label in _FEATURES.items()}

    def replay_random(self) -> Undo:
        # The state cannot be saved. A seed from the stream itself at least replays nothing.
        return functools.partial(_seed, _draw()[0])

    def unpack(self, value: Any) -> Unpacked | None:
        return {"": value.get()} if self.can_save(value) else None

    def can_save(self, value: object) -> bool:
        return isinstance(value, loaded("cv2").UMat)

    def save_value(self, value: Any) -> Saved:
        return Saved.through_numpy(value.get, lambda kept: loaded("cv2").copyTo(kept, None, value))


ADAPTER = OpenCV()
