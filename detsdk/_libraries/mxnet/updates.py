"""Following the passes and updates of Gluon and of MXNet's Module API."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Sequence
from typing import Any

from detsdk._contracts.step_draft import Batch, Draft, Drafts
from detsdk._libraries.mxnet.weights import blocks_among
from detsdk._python import thread_basics
from detsdk._python.modules import loaded
from detsdk._python.patches import Change, Patch
from detsdk._python.wrappers import Function

mx = loaded("mxnet")
Arrays = list[tuple[str, Any]]
_MOST_INPUTS = 100
#: The optimizer's numbers that move with the job.
_NO_OPTIONS = ("num_update", "begin_num_update", "count")


class _Thread(thread_basics.local):
    is_inside = False
    #: The first block of this recording, since a later one gets its outputs.
    model: Any = None
    data: Sequence[tuple[str, Any]] = ()
    blocks: Sequence[Any] = ()


_thread = _Thread()


def _recording(drafts: Drafts, original: Function, scope: Any) -> Any:
    if getattr(scope, "_enter_is_record", None) and not mx.autograd.is_recording():
        _thread.model, _thread.data, _thread.blocks = None, (), ()
    return original(scope)


def _calling(drafts: Drafts, original: Function, block: Any, /, *args: Any) -> Any:
    if _thread.is_inside or not mx.autograd.is_recording():
        return original(block, *args)
    given: Arrays = []
    if isinstance(block, mx.gluon.loss.Loss):
        given = list(zip(("label", "sample_weight"), args[1:]))
    elif _thread.model in (None, block):
        _thread.model, given = block, [("x", args[0] if len(args) == 1 else args)]
    if len(_thread.data) < _MOST_INPUTS:
        _thread.data = [*_thread.data, *given]
    if block not in _thread.blocks:
        _thread.blocks = [*_thread.blocks[-_MOST_INPUTS:], block]
    _thread.is_inside = True
    try:
        return original(block, *args)
    finally:
        _thread.is_inside = False


def _read_block(draft: Draft, block: Any) -> None:
    for name, each in block.collect_params().items():
        if each.grad_req == "null" and each._data:
            draft.add("buffers", name, name, each._data[0])
    for layer in blocks_among([block]) if draft.is_first else ():
        if type(layer).__module__.startswith("mxnet."):
            options = {name.lstrip("_"): each for name, each in vars(layer).items()}
            given = {**options, **options.get("kwargs", {})}.items()
            draft.add_options(type(layer).__name__, (e for e in given if type(e[1]) is float))


def _add_pass(draft: Draft, heads: Any) -> None:
    with draft.guarded("the data and the loss"):
        losses = list(heads) if isinstance(heads, (list, tuple)) else [heads]
        data, _thread.data = _thread.data, ()
        draft.add_batch(
            draft.batch(draft.digests(data), losses, lambda e: e.asnumpy().mean(dtype="f8"))
        )
        draft.read_later(_read_block, _thread.blocks)
        _thread.model, _thread.blocks = None, ()


def _backward(drafts: Drafts, original: Function, heads: Any, *args: Any, **kwargs: Any) -> Any:
    result = original(heads, *args, **kwargs)
    _add_pass(drafts.current, heads)
    return result


def _add_gradients(draft: Draft, weights: Arrays, gradients: Arrays, scale: float) -> None:
    draft.add_before(weights)
    if gradients:
        with mx.autograd.pause():
            dense = (
                each.as_nd_ndarray() if each.stype == "default" else each.data
                for _, each in gradients
            )
            norms = [each.astype("float32", copy=False).norm() for each in dense if each.size]
        draft.add_gradients(None, gradients, scale * math.hypot(*(e.asscalar() for e in norms)))


def _add_update(draft: Draft, optimizer: Any, store: Any, weights: Arrays, buffers: Arrays) -> None:
    for name, each in weights:
        draft.add("weights", id(each), name, each)
    for name, each in buffers:
        draft.add("buffers", name, name, each)
    schedule = copy.copy(optimizer.lr_scheduler)  # asking one moves it on
    draft.learning_rate = float(schedule(optimizer.num_update) if schedule else optimizer.lr)
    if store is not None and store.num_workers > 1:
        draft.rank = str(store.rank)
    if draft.is_first:
        draft.add_options(
            "optimizer", (e for e in vars(optimizer).items() if e[0] not in _NO_OPTIONS)
        )


def _stepping(
    drafts: Drafts, original: Function, trainer: Any, batch_size: Any, *args: Any, **kwargs: Any
) -> Any:
    draft = drafts.current
    if draft.is_updating:
        return original(trainer, batch_size, *args, **kwargs)
    with draft.guarded("the gradients"):
        trained = [each for each in trainer._params if each._data and each.grad_req != "null"]
        weights = [(each.name, each._data[0]) for each in trained]
        gradients = [(each.name, own) for each in trained for own in each._grad]
        _add_gradients(draft, weights, gradients, trainer._scale / float(batch_size))
    with draft.updating():
        result = original(trainer, batch_size, *args, **kwargs)
    with draft.guarded("the weights"):
        draft.arrays = [array for each in trainer._params for array in each._data or ()]
        kept = [each for each in trainer._params if each._data and each.grad_req == "null"]
        buffers = [(each.name, each._data[0]) for each in kept]
        _add_update(draft, trainer._optimizer, trainer._kvstore, weights, buffers)
    draft.updated()
    return result


def _forward(
    drafts: Drafts, original: Function, module: Any, data_batch: Any, is_train: Any = None
) -> Any:
    result = original(module, data_batch, is_train)
    with (draft := drafts.current).guarded("the data"):
        if module.for_training if is_train is None else is_train:
            for batch in data_batch if isinstance(data_batch, list) else [data_batch]:
                data = [
                    *zip(module.data_names, batch.data),
                    *zip(module.label_names, batch.label or ()),
                ]
                draft.add_batch(Batch(draft.digests(data)))
    return result


def _updating(drafts: Drafts, original: Function, module: Any) -> Any:
    def first(names: Sequence[str], arrays: Sequence[Any]) -> Arrays:
        return [(name, each[0]) for name, each in zip(names, arrays) if each[0] is not None]

    with (draft := drafts.current).guarded("the gradients"):
        group = module._exec_group
        weights = first(group.param_names, group.param_arrays)
        gradients = first(group.param_names, group.grad_arrays)
        _add_gradients(draft, weights, gradients, module._optimizer.rescale_grad)
    result = original(module)
    with draft.guarded("the weights"):
        draft.arrays = [each for _, each in weights]
        buffers = first(group.aux_names, group.aux_arrays)
        _add_update(draft, module._optimizer, module._kvstore, weights, buffers)
    draft.updated()
    return result


def watch(drafts: Drafts) -> Iterator[Change]:
    hooks: list[tuple[object, str, Any]] = [
        (mx.gluon.Trainer, "step", _stepping),
        (mx.gluon.Trainer, "update", _stepping),
        (mx.gluon.Block, "__call__", _calling),
        (mx.nd.NDArray, "backward", _backward),
        (mx.autograd, "backward", _backward),
        (type(mx.autograd.record()), "__enter__", _recording),
    ]
    if hasattr(mx, "module"):  # MXNet 2 has none
        hooks += [(mx.module.Module, "forward", _forward), (mx.module.Module, "update", _updating)]
    for owner, name, hook in hooks:
        yield Patch(owner, name, drafts.around(hook))
