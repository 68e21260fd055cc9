"""Positions that count only real tokens, as those of `generate` do.

By default a model counts the padding on the left too, so a text's result follows its batch.
One that takes `position_ids` is given them. An encoder that does not gets its padding on the right.
"""

from __future__ import annotations

import functools
import inspect
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from detsdk._python import trees
from detsdk._python.modules import LazyModule, loaded
from detsdk._python.patches import Change, Patch, Reversible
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
_patches: dict[Any, Patch] = {}
#: The classes of the wrapped models that use tokens themselves.
_wrapped_kinds: list[Any] = []
#: The model whose call is being given positions, so that its `forward` is not given them again.
_mending: ContextVar[Any] = ContextVar("mending", default=None)
_users = 0


@functools.cache
def _parameters(kind: Any) -> tuple[str, ...]:
    return tuple(inspect.signature(kind.forward).parameters)[1:]


def _with_positions(original: Function, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    kind: Any = type(model)
    settings = lock_state.settings
    if (
        not _is_being_captured()
        and (requests.model_call.get() or (settings and settings.batch_invariant))
        and _mending.get() is not model
    ):
        given = {**dict(zip(_parameters(kind), args)), **kwargs}
        name = next((each for each in _TOKENS if given.get(each) is not None), None)
        if name and len(given) == len(args) + len(kwargs) and _needs_positions(given):
            call, ways = functools.partial(original, model), _ways.setdefault(model, {})
            with requests.holding(_mending, model):
                if name not in ways:
                    ways[name] = _way_for(model, call, name, given)
                if ways[name] is not _as_it_is:
                    return ways[name](call, given, name, given["attention_mask"] != 0)
    return original(model, *args, **kwargs)


def _in_forward(original: Function, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For callers that skip `__call__`, as PEFT does. A parent class's has other parameters."""
    if _is_being_captured() or inspect.unwrap(original) is not inspect.unwrap(type(model).forward):
        return original(model, *args, **kwargs)
    return _with_positions(original, model, *args, **kwargs)


def _is_head(model: Any) -> bool:
    """Whether it passes its arguments on to the model that uses them."""
    base = loaded(MODELS).PreTrainedModel
    inner = (each for each in model.modules() if each is not model and isinstance(each, base))
    return any(each.main_input_name == "input_ids" for each in inner)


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
    # Padding on the right counts on, as it does in a batch that needs no positions.
    counts = is_real.cumsum(1)
    positions = (is_real | (counts == counts[:, -1:])).cumsum(1) - 1
    positions = positions.clamp(min=0)[:, -given[name].shape[1] :]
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
    if _is_head(model):
        return _as_it_is
    tokens, is_real = given[name], given["attention_mask"] != 0
    is_real = is_real[:, -tokens.shape[1] :]
    pool = torch.cat([tokens[~is_real], tokens[is_real]])  # padding first, if there is any
    padded = pool[[0, 0, -1, max(-2, -len(pool)), -1]][None]
    mask = (torch.arange(5, device=tokens.device) >= 2)[None]
    trial = {name: padded, "attention_mask": mask.to(given["attention_mask"].dtype)}
    try:
        with torch.no_grad():
            alone = call(**{name: padded[:, 2:]})[0]
            ways: list[Way] = [_as_it_is, _shifted]
            if "position_ids" in _parameters(model.__class__):
                # One that counts the padding could pass as it is by luck. OPT reads the mask.
                in_order = call(**trial, position_ids=torch.arange(5, device=tokens.device)[None])
                counts_padding = torch.equal(in_order[0][:, 2:], call(**trial)[0][:, 2:])
                ways.insert(0 if counts_padding else 1, _counted)
            for way in ways:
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


@around
def _forward_for_calls(*args: Any, **kwargs: Any) -> Any:
    return _in_forward(*args, **kwargs)


def patch_models() -> Iterator[Change]:
    """The patches for the lock, also of the classes that are still to be imported."""
    base, patches = loaded(MODELS).PreTrainedModel, ExitStack()

    def cover(kind: Any) -> None:
        forward = vars(kind).get("forward")
        if inspect.isfunction(forward) and "attention_mask" in _parameters(kind):
            patches.callback(Patch(kind, "forward", around(_in_forward)).undo)
        for each in kind.__subclasses__():
            cover(each)

    def covering(original: Any) -> Any:
        def init_subclass(kind: Any, /, **kwargs: Any) -> None:
            original.__func__(kind, **kwargs)
            cover(kind)

        return classmethod(init_subclass)

    yield Patch(base, _CALL, around(_with_positions))
    yield Reversible(patches.close)
    cover(base)
    if "__init_subclass__" in vars(base):
        yield Patch(base, "__init_subclass__", covering)


def note_models(objects: Sequence[Any]) -> None:
    """Have `counting()` cover the `forward` of the models among these."""
    base = loaded(MODELS).PreTrainedModel
    for each in objects:
        if issubclass(type(each), base):
            kind = next(owner for owner in type(each).__mro__ if "forward" in vars(owner))
            if kind not in _wrapped_kinds and issubclass(kind, base) and not _is_head(each):
                _wrapped_kinds.append(kind)


@contextmanager
def counting() -> Iterator[None]:
    """Hold the patches while any thread is in a wrapped call. They would stop `torch.compile`."""
    global _users
    with _changing:
        if not _users:
            _patches[_CALL] = Patch(loaded(MODELS).PreTrainedModel, _CALL, _for_calls)
        for kind in _wrapped_kinds:
            if kind not in _patches:
                _patches[kind] = Patch(kind, "forward", _forward_for_calls)
        _users += 1
    try:
        yield
    finally:
        with _changing:
            _users -= 1
            while _patches and not _users:
                _patches.popitem()[1].undo()
