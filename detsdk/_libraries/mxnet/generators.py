"""MXNet's random generators."""

from __future__ import annotations

from detsdk._contracts.controls import Undo
from detsdk._contracts.generators import Generators
from detsdk._contracts.seed_only import SeenByDraws
from detsdk._python import is_named_by_user
from detsdk._python.modules import loaded


class _Global(SeenByDraws):
    def draw(self) -> list[int]:
        mx = loaded("mxnet")
        return list(mx.nd.random.randint(0, 2**31 - 1, (2,), ctx=mx.cpu()).asnumpy().tolist())


GLOBAL = _Global("mxnet", "mxnet.random", "seed")


class MXNetGenerators(Generators):
    """The generators of MXNet."""

    global_generator = GLOBAL

    def shares_generator_in_use(self) -> bool:
        return is_named_by_user("mxnet")

    def replay_random(self) -> Undo:
        return GLOBAL.replay()
