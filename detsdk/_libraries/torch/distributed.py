"""torch.distributed: talking to the other ranks, and the split that they must agree on."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from detsdk._core import heritage, ranks, scopes
from detsdk._core.adapter import Ranks
from detsdk._core.modules import loaded
from detsdk._core.patches import Patch
from detsdk._libraries.torch.generators import GLOBAL

_LEAKS = (
    "random_split draws from torch's global generator, which differs between the ranks, so one "
    "rank's validation data is another's training data. Pass "
    "generator=torch.Generator().manual_seed(0), or split before split_ranks()."
)


def _group() -> Any:
    distributed = loaded("torch").distributed
    return distributed if distributed.is_available() and distributed.is_initialized() else None


def join() -> Ranks | None:
    if (group := _group()) is None:
        return None

    def gather(text: str) -> list[str]:
        texts = [""] * group.get_world_size()
        group.all_gather_object(texts, text)
        return texts

    return Ranks(group.get_rank(), gather)


def _streams_differ(process: scopes.Root, size: object) -> bool:
    group = _group()
    has_group = group is not None and group.get_world_size() > 1
    if not GLOBAL.is_explicit():
        is_spawned = process.key is not None and not process.is_rank
        if (process.is_split and (has_group or ranks.has_peers())) or (has_group and is_spawned):
            return True
    return has_group and _others_stood_elsewhere(process, group, size)


def _others_stood_elsewhere(process: scopes.Root, group: Any, size: object) -> bool:
    """Waits for nobody, since not every rank need split: the later ones notice."""
    store = group.distributed_c10d._get_default_store()
    asker = scopes.site("torch")
    request = f"split {asker.module} {asker.function} {size}"
    mine = GLOBAL.position().encode()
    first = store.compare_set(f"detsdk {request} {process.count(request)}", "", mine)
    return bool(first != mine)


def _checking(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def randperm(size: Any, *args: Any, **kwargs: Any) -> Any:
        is_global = kwargs.get("generator") in (None, loaded("torch").default_generator)
        if is_global and (process := scopes.root()) and _streams_differ(process, size):
            heritage.complain(_LEAKS)
        return original(size, *args, **kwargs)

    return randperm


def patch_random_split() -> list[Patch]:
    """Inside it, so that an earlier `from ... import random_split` is reached too."""
    module = loaded("torch.utils.data.dataset")
    if "randperm" not in module.random_split.__code__.co_names:
        raise AttributeError("random_split no longer calls randperm")
    return [Patch(module, "randperm", _checking)]
