"""Positions that count only real tokens, as those of `generate` do.

By default a model counts the padding on the left too, so a text's result follows its batch.
"""

from __future__ import annotations

import functools
import inspect
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from detsdk._python.modules import LazyModule, loaded
from detsdk._python.patches import Patch
from detsdk._python.wrappers import Function, around
from detsdk._random import lock_state, requests
from detsdk.errors import DetsdkError, Message, describe

MODELS = "transformers.modeling_utils"
torch = LazyModule("torch")
_TOKENS = "input_ids", "inputs_embeds"
_UNKNOWN = Message(
    "The positions that {} gives a text with padding on its left may follow that padding ({}). "
    "Pass position_ids, or pad on the right.",
    code="positions-unknown",
)
_counts_from_zero: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()
_changing = threading.Lock()
_patches: list[Patch] = []
_users = 0


@functools.cache
def _parameters(kind: Any) -> tuple[str, ...]:
    return tuple(inspect.signature(kind.forward).parameters)[1:]


def _with_positions(original: Function, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    kind: Any = type(model)
    settings, names = lock_state.settings, _parameters(kind)
    is_wanted = requests.model_call.get() or (settings and settings.batch_invariant)
    # A head passes its arguments on to the model that uses them.
    if is_wanted and "position_ids" in names[len(args) :] and kwargs.get("position_ids") is None:
        given = {**dict(zip(names, args)), **kwargs}
        if (positions := _positions(original, model, given)) is not None:
            kwargs["position_ids"] = positions
    return original(model, *args, **kwargs)


def _positions(call: Function, model: Any, given: dict[str, Any]) -> Any:
    mask = given.get("attention_mask")
    name = next((each for each in _TOKENS if given.get(each) is not None), None)
    if name is None or not isinstance(mask, torch.Tensor) or mask.dim() != 2:
        return None
    is_real = mask != 0
    if not (is_real[:, 1:] & ~is_real[:, :-1]).any():  # no token follows padding
        return None
    if model not in _counts_from_zero:
        _counts_from_zero[model] = _try_positions(call, model, name, given[name][:1, -4:])
    positions = (is_real.cumsum(1) - 1).clamp(min=0)[:, -given[name].shape[1] :]
    return positions if _counts_from_zero[model] else None


def _try_positions(call: Function, model: Any, name: str, tokens: Any) -> bool:
    """Whether its own positions are 0, 1, 2. Others, such as RoBERTa's, are left to the model."""
    counted = torch.arange(tokens.shape[1], device=tokens.device)[None]
    try:
        with torch.no_grad():
            own = call(model, **{name: tokens})[0]
            return bool(torch.equal(own, call(model, **{name: tokens}, position_ids=counted)[0]))
    except DetsdkError:
        raise
    except Exception as error:  # noqa: BLE001  # it needs more than tokens
        lock_state.report_problem(_UNKNOWN.format(type(model).__name__, describe(error)))
        return False


@around
def _for_calls(*args: Any, **kwargs: Any) -> Any:
    return _with_positions(*args, **kwargs)


def patch_models() -> list[Patch]:
    """The patch for the lock."""
    return [Patch(loaded(MODELS).PreTrainedModel, "__call__", around(_with_positions))]


@contextmanager
def counting() -> Iterator[None]:
    """Hold the patch while any thread is in a wrapped call. It would stop `torch.compile`."""
    global _users
    with _changing:
        if not _users:
            _patches.append(Patch(loaded(MODELS).PreTrainedModel, "__call__", _for_calls))
        _users += 1
    try:
        yield
    finally:
        with _changing:
            _users -= 1
            if not _users:
                _patches.pop().undo()
