"""ONNX Runtime's random generators."""

from __future__ import annotations

from typing import Any

from detsdk._contracts.generators import Generators
from detsdk._random.keys import Key, derive_seed
from detsdk._random.managed import SeedOnly
from detsdk.errors import UnsavableError


class _NewSessions(SeedOnly):
    #: The last that the lock has set.
    seed = 0

    def put(self, seed: int) -> None:
        super().put(seed)
        self.seed = seed

    def reseed(self, key: Key) -> None:
        self.put(node_seed(str(key)))

    def get_state(self) -> Any:
        raise UnsavableError("the random nodes of a session cannot be saved")


GLOBAL = _NewSessions("onnxruntime", "onnxruntime", "set_seed")


def node_seed(origin: int | str) -> int:
    return 128 * derive_seed(origin, "onnxruntime.seed", below=2**23)


class OnnxRuntimeGenerators(Generators):
    """The generators of ONNX Runtime."""

    global_generator = GLOBAL
