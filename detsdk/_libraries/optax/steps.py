"""The steps of Optax: each time that an optimizer's updates are applied."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

from detsdk._contracts.step_draft import Draft, Drafts, drafts_for
from detsdk._contracts.steps import StepListener, Steps
from detsdk._libraries.jax import calls, updates
from detsdk._libraries.jax.marks import mark
from detsdk._libraries.jax.updates import leaves_of
from detsdk._libraries.optax.options import Options, rates_in
from detsdk._python.modules import loaded
from detsdk._python.patches import Change, Patch, PatchWithAliases
from detsdk._python.wrappers import Function, around

_OPTIONS = "_detsdk_options"


def applying(drafts: Drafts, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Take the place of an `apply_updates`, whose first argument is the weights."""
    draft = drafts.current
    with updates.applying(draft, lambda: leaves_of([*args, *kwargs.values()][0])) as after:
        result = original(*args, **kwargs)
        after.append(lambda: leaves_of(result))
    return result


def _add_update(draft: Draft, options: Options, given: list[Any], result: Any) -> None:
    (gradients, state, *_), (changes, new_state) = given, result
    rates = rates_in(options, new_state)
    if not updates.is_traced():
        updates.add_gradients(draft, leaves_of(gradients))
        options.read(draft)
        for array, read in rates:
            read(draft, array)
        return
    mark("gradients", leaves_of(gradients))
    mark("state", leaves_of(state))
    mark("updates", leaves_of(changes))
    mark("optimizer", leaves_of(changes)[:1], options.read)
    mark("count", [each for each in leaves_of(new_state) if each[0].endswith("count")])
    for array, read in rates:
        mark("rate", [("", array)], read)


def _watched(update: Any) -> Any:
    options = Options(update)

    def call(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        if (draft := updates.free_draft()) is None:
            return original(*args, **kwargs)
        with draft.updating():
            result = original(*args, **kwargs)
        with draft.guarded("the gradients"):
            named = [kwargs[each] for each in ("updates", "state") if each in kwargs]
            _add_update(draft, options, [*args, *named], result)
        return result

    watched = around(call)(update)
    setattr(watched, _OPTIONS, options)
    return watched


@around
def _making(original: Function, cls: type, init: Any, update: Any) -> Any:
    is_new = inspect.isfunction(update) and not hasattr(update, _OPTIONS)
    return original(cls, init, _watched(update) if is_new else update)


class OptaxSteps(Steps):
    """The training steps of Optax."""

    def watch_steps(self, listener: StepListener) -> Iterator[Change]:
        drafts, optax = drafts_for(listener), loaded("optax")
        yield PatchWithAliases(optax, "apply_updates", drafts.around(applying))
        yield Patch(optax.GradientTransformation, "__new__", _making)
        yield from updates.watch(drafts)
        yield from calls.watch(drafts)
