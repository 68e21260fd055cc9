"""MXNet's random generators."""

from __future__ import annotations

import functools

from detsdk._contracts.controls import Undo
from detsdk._contracts.generators import Generators
from detsdk._python import is_named_by_user
from detsdk._python.modules import loaded
from detsdk._random.managed import SeedOnly

GLOBAL = SeedOnly("mxnet", "mxnet.random", "seed")


def draw() -> list[int]:
    mx = loaded("mxnet")
    return list(mx.nd.random.randint(0, 2**31 - 1, (2,), ctx=mx.cpu()).asnumpy().tolist())


class MXNetGenerators(Generators):
    """The generators of MXNet."""

    global_generator = GLOBAL

    def shares_generator_in_use(self) -> bool:
        return is_named_by_user("mxnet")

    def replay_random(self) -> Undo:
        # The state cannot be saved. A seed from the stream itself at least replays nothing.
        return functools.partial(GLOBAL.put, draw()[0])
