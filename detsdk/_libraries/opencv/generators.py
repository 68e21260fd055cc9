"""OpenCV's generators. Each thread has one of its own."""

from __future__ import annotations

from detsdk._contracts.controls import Undo
from detsdk._contracts.generators import Generators
from detsdk._contracts.seed_only import SeenByDraws
from detsdk._python.modules import loaded
from detsdk._random.keys import as_int32


class _Generators(SeenByDraws):
    per_thread = True

    def draw(self) -> list[int]:
        numbers = loaded("numpy").zeros((1, 4), "int32")
        return list(loaded("cv2").randu(numbers, 0, 2**30).ravel().tolist())


GLOBAL = _Generators("opencv", "cv2", "setRNGSeed", convert=as_int32)


class OpenCVGenerators(Generators):
    """The generators of OpenCV."""

    global_generator = GLOBAL
    seeds_each_thread = True

    def replay_random(self) -> Undo:
        return GLOBAL.replay()
