"""torch.distributed: talking to the other ranks, and the split that they must agree on."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from detsdk._contracts.ranks import RankGroup, Ranks
from detsdk._libraries.torch.generators import GLOBAL
from detsdk._python.modules import LazyModule, loaded
from detsdk._python.objects import instances_of
from detsdk._python.patches import Patch
from detsdk._python.wrappers import Function, around
from detsdk._random import lock_state, scopes
from detsdk._random.keys import Key
from detsdk._system import ranks
from detsdk.errors import Message

torch = LazyModule("torch")
_LEAKS = Message(
    "random_split draws from torch's global generator, which you have seeded by rank, so one "
    "rank's validation data is another's training data. Pass "
    "generator=torch.Generator().manual_seed(0).",
    code="ranks-split-differently",
)


def _group() -> Any:
    distributed = torch.distributed
    return distributed if distributed.is_available() and distributed.is_initialized() else None


def _has_group() -> bool:
    return (group := _group()) is not None and group.get_world_size() > 1


def _lock_has_parted_the_ranks(process: scopes.ProcessScope) -> bool:
    if GLOBAL.is_user_seeded():
        return False
    is_spawned = process.key is not None and not process.is_rank
    has_peers = _has_group() or ranks.has_peers()
    return (process.is_split and has_peers) or (is_spawned and _has_group())


def _others_stood_elsewhere(split: str) -> bool:
    """Whether an earlier rank drew other numbers. It does not wait: not every rank need split."""
    store = _group().distributed_c10d._get_default_store()
    mine = GLOBAL.position().encode()
    return bool(store.compare_set(f"detsdk {split}", "", mine) != mine)


@around
def _agreeing(original: Function, size: Any, *args: Any, **kwargs: Any) -> Any:
    process = scopes.root()
    is_global = kwargs.get("generator") in (None, torch.default_generator)
    if not (is_global and process and (_has_group() or ranks.has_peers())):
        return original(size, *args, **kwargs)
    caller = scopes.site("torch")
    request = f"split {caller.module} {caller.function} {size}"
    split = f"{request} {process.count(request)}"
    if lock_state.settings and _lock_has_parted_the_ranks(process):
        original(size, *args, **kwargs)  # the global generator moves on as without the lock
        shared = Key.of(lock_state.settings.seed, split).seed32("torch")
        kwargs["generator"] = torch.Generator(torch.empty(0).device).manual_seed(shared)
    elif _has_group() and _others_stood_elsewhere(split):
        lock_state.report_problem(_LEAKS)
    return original(size, *args, **kwargs)


def patch_random_split() -> list[Patch]:
    """Patch what `random_split` calls, which also reaches an earlier `from ... import` of it."""
    module = loaded("torch.utils.data.dataset")
    if "randperm" not in module.random_split.__code__.co_names:
        raise AttributeError("random_split no longer calls randperm")
    return [Patch(module, "randperm", _agreeing)]


class TorchRanks(Ranks):
    """The ranks of PyTorch."""

    def join_ranks(self, model: object) -> RankGroup | None:
        if (group := _group()) is None:
            return None

        def gather(text: str) -> list[str]:
            texts = [""] * group.get_world_size()
            group.all_gather_object(texts, text)
            return texts

        return RankGroup(group.get_rank(), gather)

    def awaiting_broadcast(self) -> Iterable[object]:
        # Of every live wrapper, since the program may pass the model inside one.
        for wrapper in instances_of(torch.nn.parallel.DistributedDataParallel):
            if getattr(wrapper, "broadcast_buffers", False):
                ignored = getattr(wrapper, "parameters_to_ignore", ())
                yield from (b for name, b in wrapper.module.named_buffers() if name not in ignored)
