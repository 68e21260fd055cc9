"""OpenCV's generators. Each thread has one of its own."""

from __future__ import annotations

import functools

from detsdk._contracts.controls import Undo
from detsdk._contracts.generators import Generators
from detsdk._python.modules import loaded
from detsdk._random.keys import as_int32
from detsdk._random.managed import SeedOnly


class _Generators(SeedOnly):
    per_thread = True


GLOBAL = _Generators("opencv", "cv2", "setRNGSeed", convert=as_int32)


def draw() -> list[int]:
    numbers = loaded("numpy").zeros((1, 4), "int32")
    return list(loaded("cv2").randu(numbers, 0, 2**30).ravel().tolist())


class OpenCVGenerators(Generators):
    """The generators of OpenCV."""

    global_generator = GLOBAL
    seeds_each_thread = True

    def replay_random(self) -> Undo:
        # The state cannot be saved. A seed from the stream itself at least replays nothing.
        return functools.partial(GLOBAL.put, draw()[0])
