"""Talking to the other workers of a `tf.distribute` job."""

from __future__ import annotations

from typing import Any

from detsdk._contracts.ranks import RankGroup, Ranks
from detsdk._python.modules import loaded


def _strategy(model: Any) -> Any:
    """Return the strategy in scope, or else the one under which the model was made."""
    distribute = loaded("tensorflow").distribute
    if distribute.has_strategy():
        return distribute.get_strategy()
    variables = getattr(model, "variables", [model])
    first = next(iter(variables), None) if isinstance(variables, (list, tuple)) else None
    held = getattr(model, "distribute_strategy", None)
    return held or getattr(first, "distribute_strategy", None)


class TensorFlowRanks(Ranks):
    """The ranks of TensorFlow."""

    def join_ranks(self, model: object) -> RankGroup | None:
        tf, strategy = loaded("tensorflow"), _strategy(model)
        if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
            return None
        replicas: list[int] = []
        on_each_replica = strategy.experimental_distribute_values_from_function
        on_each_replica(lambda context: replicas.append(context.replica_id_in_sync_group))

        def gather(text: str) -> list[str]:
            codes = list(f"{text}\0".encode())  # as int32: no op takes bytes
            mine = on_each_replica(lambda _: tf.constant(codes))
            joined = strategy.gather(mine, axis=0).numpy().astype("uint8").tobytes().decode()
            return list(joined.split("\0")[: -1 : len(replicas)])  # a worker has several GPUs

        return RankGroup(replicas[0] // len(replicas), gather)
