"""Positions that count only real tokens, as those of `generate` do.

By default a model counts the padding on the left too, so a text's result follows its batch.
One that takes `position_ids` is given them. An encoder that does not gets its padding on the right.
"""

from __future__ import annotations

import functools
import inspect
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from detsdk._python import trees
from detsdk._python.modules import LazyModule, loaded
from detsdk._python.patches import Patch
from detsdk._python.wrappers import Function, around
from detsdk._random import lock_state, requests
from detsdk.errors import DetsdkError, Message, describe

MODELS = "transformers.modeling_utils"
torch = LazyModule("torch")
#: Unlike `__call__`, it is looked up in each call, even of a model that was compiled before.
_CALL = "_call_impl"
_TOKENS = "input_ids", "inputs_embeds"
_UNKNOWN = Message(
    "The positions that {} gives a text with padding on its left may follow that padding ({}). "
    "Pass position_ids, or pad on the right.",
    code="positions-unknown",
)
#: Takes the model's call, its arguments by name, the name of its tokens, and which are real.
Way = Callable[[Function, dict[str, Any], str, Any], Any]
#: For each model and name of its tokens, the way that has been seen to make it ignore padding.
_ways: weakref.WeakKeyDictionary[Any, dict[str, Way]] = weakref.WeakKeyDictionary()
_changing = threading.Lock()
_patches: list[Patch] = []
_users = 0


@functools.cache
def _parameters(kind: Any) -> tuple[str, ...]:
    return tuple(inspect.signature(kind.forward).parameters)[1:]


def _with_positions(original: Function, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    kind: Any = type(model)
    settings = lock_state.settings
    if not _is_being_captured() and (
        requests.model_call.get() or (settings and settings.batch_invariant)
    ):
        given = {**dict(zip(_parameters(kind), args)), **kwargs}
        name = next((each for each in _TOKENS if given.get(each) is not None), None)
        if name and len(given) == len(args) + len(kwargs) and _needs_positions(given):
            call, ways = functools.partial(original, model), _ways.setdefault(model, {})
            if name not in ways:
                ways[name] = _way_for(model, call, name, given)
            if ways[name] is not _as_it_is:
                return ways[name](call, given, name, given["attention_mask"] != 0)
    return original(model, *args, **kwargs)


def _is_being_captured() -> bool:
    """Whether a graph is being made, which cannot ask what a mask holds."""
    return bool(getattr(torch.compiler, "is_exporting", bool)() or torch.jit.is_tracing())


def _needs_positions(given: dict[str, Any]) -> bool:
    """Whether a token follows padding, and the caller has given no positions."""
    mask: Any = given.get("attention_mask")
    if given.get("position_ids") is not None or type(mask) is not torch.Tensor or mask.dim() != 2:
        return False
    is_real = mask.ne(0)
    return not mask.is_meta and bool((is_real[:, 1:] & ~is_real[:, :-1]).any())


def _as_it_is(call: Function, given: dict[str, Any], name: str, is_real: Any) -> Any:
    return call(**given)


def _counted(call: Function, given: dict[str, Any], name: str, is_real: Any) -> Any:
    positions = (is_real.cumsum(1) - 1).clamp(min=0)[:, -given[name].shape[1] :]
    return call(**{**given, "position_ids": positions})


def _shifted(call: Function, given: dict[str, Any], name: str, is_real: Any) -> Any:
    """The result with each row's tokens moved to its start, and then moved back."""
    order = (~is_real).byte().argsort(dim=1, stable=True)
    rows, back = torch.arange(len(order), device=order.device)[:, None], order.argsort(dim=1)

    def moved(value: Any) -> Any:
        has_tokens = isinstance(value, torch.Tensor) and value.shape[:2] == order.shape
        return value[rows, order] if has_tokens else value

    def restored(value: Any) -> Any:
        if not isinstance(value, torch.Tensor) or value.dim() < 3:  # such as a pooled result
            return value
        if value.dim() == 3:
            return value[rows, back]
        by_keys = value.movedim(3, 1)[rows, back].movedim(1, 3)  # attention's weights
        return by_keys.movedim(2, 1)[rows, back].movedim(1, 2)

    return trees.replaced(call(**{key: moved(each) for key, each in given.items()}), restored)


def _way_for(model: Any, call: Function, name: str, given: dict[str, Any]) -> Way:
    """The first way by which some tokens give the same after padding as they do alone."""
    base, is_real = loaded(MODELS).PreTrainedModel, given["attention_mask"] != 0
    inner = (each for each in model.modules() if each is not model and isinstance(each, base))
    if any(each.main_input_name == "input_ids" for each in inner):
        return _as_it_is  # a head passes its arguments on to the model that uses them
    tokens = given[name]
    is_real = is_real[:, -tokens.shape[1] :]
    pool = torch.cat([tokens[~is_real], tokens[is_real]])  # padding first, if there is any
    padded = pool[[0, 0, -1, max(-2, -len(pool)), -1]][None]
    mask = (torch.arange(5, device=tokens.device) >= 2)[None]
    trial = {name: padded, "attention_mask": mask.to(given["attention_mask"].dtype)}
    try:
        with torch.no_grad():
            alone = call(**{name: padded[:, 2:]})[0]
            takes_positions = "position_ids" in _parameters(model.__class__)
            for way in [_counted] * takes_positions + [_as_it_is, _shifted]:
                # A model whose first token ignores the later ones may keep a cache.
                if way is _shifted and torch.equal(call(**{name: padded[:, 2:3]})[0], alone[:, :1]):
                    break
                if torch.equal(way(call, trial, name, mask)[0][:, 2:], alone):
                    return way
        why = "it takes no position_ids that count from 0"
    except DetsdkError:
        raise
    except Exception as error:  # noqa: BLE001  # it needs more than tokens
        why = describe(error)
    lock_state.report_problem(_UNKNOWN.format(type(model).__name__, why))
    return _as_it_is


@around
def _for_calls(*args: Any, **kwargs: Any) -> Any:
    return _with_positions(*args, **kwargs)


def patch_models() -> list[Patch]:
    """The patch for the lock."""
    return [Patch(loaded(MODELS).PreTrainedModel, _CALL, around(_with_positions))]


@contextmanager
def counting() -> Iterator[None]:
    """Hold the patch while any thread is in a wrapped call. It would stop `torch.compile`."""
    global _users
    with _changing:
        if not _users:
            _patches.append(Patch(loaded(MODELS).PreTrainedModel, _CALL, _for_calls))
        _users += 1
    try:
        yield
    finally:
        with _changing:
            _users -= 1
            if not _users:
                _patches.pop().undo()
