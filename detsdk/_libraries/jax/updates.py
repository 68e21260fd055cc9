"""Following gradients and updates, eager or jitted, for Optax and for Keras on JAX."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from detsdk._contracts.step_draft import Draft, Drafts
from detsdk._libraries.jax.digests import local_part
from detsdk._libraries.jax.marks import mark
from detsdk._libraries.jax.plans import is_key
from detsdk._python.modules import loaded
from detsdk._python.patches import Change, PatchWithAliases, Reversible
from detsdk._python.wrappers import Function, around

jax, np = loaded("jax"), loaded("numpy")
Leaves = list[tuple[str, Any]]
_watching: list[Drafts] = []


def is_traced() -> bool:
    return not loaded("jax._src.core").trace_state_clean()


def _key_name(key: Any) -> str:
    return str(getattr(key, "key", getattr(key, "name", getattr(key, "idx", key))))


def leaves_of(tree: Any) -> Leaves:
    """The arrays of a tree, with names such as "dense.kernel"."""
    found = jax.tree_util.tree_leaves_with_path(tree)
    arrays = ((path, each) for path, each in found if isinstance(each, (jax.Array, np.ndarray)))
    return [(".".join(map(_key_name, path)) or "params", each) for path, each in arrays]


def mean_of(loss: Any) -> float:
    return float(np.asarray(local_part(loss)).astype("float64").mean())


@functools.cache
def _jitted_squares() -> Any:
    def squares(arrays: Sequence[Any]) -> Any:
        return sum(jax.numpy.sum(jax.numpy.abs(each).astype("float32") ** 2) for each in arrays)

    return jax.jit(squares)


def add_gradients(draft: Draft, named: Leaves) -> None:
    if floats := [(n, e) for n, e in named if jax.dtypes.issubdtype(e.dtype, jax.numpy.inexact)]:
        draft.applies(each for _, each in floats)
        norm = math.sqrt(float(_jitted_squares()([local_part(each) for _, each in floats])))
        draft.add_gradients(floats[0][0], floats, norm)


def set_rank(draft: Draft) -> None:
    draft.rank = str(jax.process_index()) if jax.process_count() > 1 else None


def add_weights(draft: Draft, named: Leaves) -> None:
    for number, (name, value) in enumerate(named):
        draft.add("weights", number, name, value)
    draft.arrays = [value for _, value in named]
    set_rank(draft)


@contextlib.contextmanager
def applying(draft: Draft, before: Callable[[], Leaves]) -> Iterator[list[Callable[[], Leaves]]]:
    """A block that makes new weights. It puts what lists them into the list that it is given."""
    after: list[Callable[[], Leaves]] = []
    is_outermost, is_eager = not (draft.is_updating or draft.is_held), False
    with draft.updating():
        yield after
    if not is_outermost:
        return
    with draft.guarded("the weights"):
        weights = after[0]()
        if is_traced():
            mark("before", before())
            mark("weights", weights)
            mark("step", weights[:1])
        else:
            is_eager = True
            draft.add_before(before())
            add_weights(draft, weights)
    if is_eager:
        draft.updated()


def free_draft() -> Draft | None:
    """The thread's draft, for a function that outlives the hooks, unless it is inside a step."""
    draft = _watching[-1].current if _watching else None
    return None if draft is None or draft.is_updating or draft.is_held else draft


@around
def _differentiating(
    original: Function,
    fun: Any,
    argnums: Any = 0,
    has_aux: bool = False,
    *rest: Any,
    **options: Any,
) -> Any:
    def call(function: Function, /, *args: Any, **kwargs: Any) -> Any:
        if (draft := free_draft()) is None:
            return function(*args, **kwargs)
        with draft.updating():  # a gradient inside the loss, or an inner loop, is part of this pass
            value, gradients = function(*args, **kwargs)
        with draft.guarded("the data and the loss"):
            chosen = {each % len(args) for each in np.ravel(argnums)}
            _add_pass(draft, [*args, kwargs], chosen, value if has_aux else (value, ()), gradients)
        return value, gradients

    return around(call)(original(fun, argnums, has_aux, *rest, **options))


def _successors(argument: Any, extras: Leaves) -> Leaves:
    """What a loss function has returned in place of a tree of state, as of a batch norm's."""
    own = [] if jax.tree_util.all_leaves([argument]) else leaves_of(argument)
    found = [
        next(
            (e for e in extras if f".{e[0]}".endswith(f".{name}") and e[1].shape == each.shape),
            None,
        )
        for name, each in own
        if not name.isdigit()
    ]
    return list(filter(None, found)) if all(found) and len(found) == len(own) else []


def _add_pass(draft: Draft, args: list[Any], chosen: set[int], value: Any, gradients: Any) -> None:
    (loss, extras), first = value, leaves_of(gradients)[:1]
    if is_traced():
        mark("differentiated", leaves_of([args[each] for each in chosen]))
        mark("loss", [("loss", loss)])
        mark("derivative", first)
        return
    for number in set(range(len(args))) - chosen:
        for name, buffer in _successors(args[number], leaves_of(extras)):
            draft.add("buffers", name, name, buffer)
            chosen.add(number)
    others = leaves_of({f"arguments[{n}]": each for n, each in enumerate(args) if n not in chosen})
    data = [(name, each) for name, each in others if each.ndim and not is_key(each)]
    for name, key in others:
        if is_key(key):
            draft.add("random", name, name, np.asarray(jax.random.key_data(key)))
    draft.add_batch(
        draft.batch(draft.digests(data), [loss], mean_of), first[0][1] if first else None
    )


def watch(drafts: Drafts) -> Iterator[Change]:
    """Hook into JAX's gradients. Only a library that updates weights asks for that."""
    _watching.append(drafts)
    yield Reversible(_watching.pop)
    # That reaches its home too, where `grad` finds it.
    yield PatchWithAliases(jax, "value_and_grad", _differentiating)
