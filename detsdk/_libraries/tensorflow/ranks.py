"""Talking to the other workers of a `tf.distribute` job."""

from __future__ import annotations

from typing import Any

from detsdk._contracts.ranks import RankGroup, Ranks
from detsdk._python.modules import loaded


def _strategy(model: Any) -> Any:
    """The one in scope, or else the one under which the model was made."""
    distribute = loaded("tensorflow").distribute
    if distribute.has_strategy():
        return distribute.get_strategy()
    variables = getattr(model, "variables", [model])
    first = next(iter(variables), None) if isinstance(variables, (list, tuple)) else None
    held = getattr(model, "distribute_strategy", None)
    return held or getattr(first, "distribute_strategy", None)


def _join(model: Any) -> RankGroup | None:
    tf, numpy, strategy = loaded("tensorflow"), loaded("numpy"), _strategy(model)
    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return None
    replicas: list[int] = []
    strategy.experimental_distribute_values_from_function(
        lambda context: replicas.append(context.replica_id_in_sync_group)
    )

    def gather(text: str) -> list[str]:
        codes = numpy.frombuffer(f"{text}\0".encode(), "uint8").astype("int32")  # no op takes bytes
        mine = strategy.experimental_distribute_values_from_function(lambda _: tf.constant(codes))
        joined = strategy.gather(mine, axis=0).numpy().astype("uint8").tobytes().decode()
        return list(joined.split("\0")[: -1 : len(replicas)])  # a worker has several GPUs

    return RankGroup(replicas[0] // len(replicas), gather)


class TensorFlowRanks(Ranks):
    """The ranks of TensorFlow."""

    def join_ranks(self, model: object) -> RankGroup | None:
        return _join(model)
