"""Keeping `num_proc` out of the results of `Dataset.map`, and so of `filter`.

Each row or batch is a task, named by its first index, and shards end only where batches do.
"""

from __future__ import annotations

import functools
import inspect
from contextvars import ContextVar
from typing import Any

from detsdk._config.settings import Settings
from detsdk._contracts.controls import Control, Controls, PatchControl
from detsdk._libraries.python import pools
from detsdk._python.modules import loaded
from detsdk._python.patches import Patch
from detsdk._python.wrappers import Function, around, before

_PARAMETERS = {"function", "with_indices", "with_rank", "batched", "batch_size", "num_proc"}
#: The dataset that is being mapped, and the rows in each of its batches.
_mapped: ContextVar[tuple[Any, int]] = ContextVar("detsdk map", default=(None, 1))


def _by_row(original: Function) -> Function:
    signature = inspect.signature(original)
    if missing := _PARAMETERS - signature.parameters.keys():
        raise AttributeError(f"Dataset.map no longer takes {min(missing)}")

    @functools.wraps(original)
    def map_rows(dataset: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            call = signature.bind(dataset, *args, **kwargs)
        except TypeError:
            return original(dataset, *args, **kwargs)  # let it raise its own error
        call.apply_defaults()
        given = dict(list(call.arguments.items())[1:])
        pools.note_count("num_proc", given["num_proc"] or 1)
        if not (pools.is_invariant() and callable(given["function"]) and len(dataset)):
            return original(dataset, *args, **kwargs)
        from detsdk._libraries.datasets import rows

        size = given["batch_size"] if given["batched"] else 1
        size = size if size and size > 0 else len(dataset)
        if given["num_proc"]:  # a shard without a whole batch could be left with no rows
            given["num_proc"] = min(given["num_proc"], max(1, len(dataset) // size))
        token = _mapped.set((dataset, size))
        try:
            return rows.map_invariantly(functools.partial(original, dataset), given)
        finally:
            _mapped.reset(token)

    return map_rows


@around
def _at_batches(original: Function, dataset: Any, *args: Any, **kwargs: Any) -> Any:
    mapped, size = _mapped.get()
    if dataset is not mapped or size == 1:
        return original(dataset, *args, **kwargs)
    batches, count, index = len(dataset) // size, kwargs["num_shards"], kwargs["index"]
    first, end = (batches * each // count * size for each in (index, index + 1))
    return dataset.select(
        range(first, end if index + 1 < count else len(dataset)),
        keep_in_memory=kwargs["keep_in_memory"],
    )


def _patch_map() -> list[Patch]:
    dataset = loaded("datasets.arrow_dataset").Dataset
    return [Patch(dataset, "map", _by_row), Patch(dataset, "shard", _at_batches)]


@before
def _in_one_process(reader: Any) -> None:
    pools.note_count("num_proc", reader.num_proc or 1)
    if pools.is_invariant():  # the count decides what each call of the generator is given
        reader.num_proc = None


def _patch_generator() -> list[Patch]:
    reader = loaded("datasets.io.generator").GeneratorDatasetInputStream
    if "num_proc" not in reader.read.__code__.co_names and not hasattr(reader.read, "__wrapped__"):
        raise AttributeError("the generator's reader no longer has the attribute num_proc")
    return [Patch(reader, "read", _in_one_process)]


class DatasetsControls(Controls):
    """The controls of datasets."""

    def controls(self, settings: Settings) -> list[Control]:
        return [
            PatchControl("datasets.map", _patch_map),
            PatchControl("datasets.from-generator", _patch_generator),
        ]
