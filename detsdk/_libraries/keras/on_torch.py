"""The steps of Keras on PyTorch. No hook acts under `torch.compile`, whose graph it would break."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from detsdk._contracts.step_draft import Batch, Draft, Drafts
from detsdk._libraries.keras import parts, training
from detsdk._libraries.keras.parts import name_of
from detsdk._python import thread_basics
from detsdk._python.modules import loaded
from detsdk._python.patches import Change, Patch
from detsdk._python.wrappers import Function

torch = loaded("torch")


class _Pass(thread_basics.local):
    #: What the model and its loss function have last received.
    data: Sequence[tuple[str, Any]] = ()
    #: The last loss that was scaled, after and before.
    scaled: tuple[Any, Any] = (None, None)


_now = _Pass()


def _training(draft: Draft, model: Any, function: Function, batches: Any) -> Any:
    logs = {}
    for batch in batches:  # it would loop over them itself
        data, _now.data = Batch(), ()
        with draft.guarded("the data"):
            data = training.batch_of(draft, batch)
        logs = training.held(draft, model, parts.value_of, function, [batch])
        draft.add_batch(data)
        training.read_model(draft, model)
        draft.finish()
    return logs


def _is_seen(drafts: Drafts) -> bool:
    if torch.compiler.is_compiling():
        return False
    return not (training.layers.is_inside or drafts.current.is_held) and torch.is_grad_enabled()


def _calling_layer(
    drafts: Drafts, original: Function, layer: Any, /, *args: Any, **kwargs: Any
) -> Any:
    if not _is_seen(drafts):
        return original(layer, *args, **kwargs)
    if layer.built:
        drafts.current.read_later(parts.read_state, [layer])
    if all(getattr(each, "grad_fn", None) is None for each in args):
        _now.data = training.inputs_in(args, kwargs)
    return training.as_outermost(original, layer, *args, **kwargs)


def _calling_loss(
    drafts: Drafts, original: Function, loss: Any, /, *args: Any, **kwargs: Any
) -> Any:
    if _is_seen(drafts) and len(_now.data) < training.MOST_HELD:
        _now.data = [*_now.data, *training.labels_in(args, kwargs)]
    return original(loss, *args, **kwargs)


def _scaling(drafts: Drafts, original: Function, optimizer: Any, loss: Any) -> Any:
    scaled = original(optimizer, loss)
    if not torch.compiler.is_compiling():
        _now.scaled = scaled, loss
    return scaled


def _backward(drafts: Drafts, original: Function, self: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not torch.compiler.is_compiling() and (_now.data or drafts.current.is_held):
        with (draft := drafts.current).guarded("the data and the loss"):
            data, (scaled, unscaled) = _now.data, _now.scaled
            _now.data, _now.scaled = (), (None, None)
            loss = (unscaled if self is scaled else self).detach()
            draft.add_batch(draft.batch(draft.digests(data), [loss], lambda e: e.float().mean()))
    return original(self, *args, **kwargs)


def _apply(
    drafts: Drafts, original: Function, optimizer: Any, grads: Any, trainable_variables: Any = None
) -> Any:
    if torch.compiler.is_compiling():
        return original(optimizer, grads, trainable_variables)
    variables = None if trainable_variables is None else list(trainable_variables)
    draft, pairs = drafts.current, training.pairs_of(optimizer, grads, variables)
    is_own = not (draft.is_updating or draft.is_held)
    with draft.guarded("the gradients"), torch.no_grad():
        draft.add_before((name_of(each), each.value) for _, each in pairs)
        if named := [(name_of(variable), each) for each, variable in pairs if each is not None]:
            norm = torch.stack([each.float().norm() for _, each in named]).norm()
            draft.add_gradients(id(pairs[0][1]), named, float(norm))
    with draft.updating():
        result = original(optimizer, grads, variables)
    if is_own:
        draft.arrays = [variable for _, variable in pairs]
        draft.read_later(parts.read_optimizer, [optimizer])
        for variable in draft.arrays:
            draft.add("weights", id(variable), name_of(variable), variable.value)
        draft.updated()
    return result


def watch(drafts: Drafts, keras: Any) -> Iterator[Change]:
    yield training.watch_function(drafts, keras, _training)
    yield Patch(keras.layers.Layer, "__call__", drafts.around(_calling_layer))
    yield Patch(keras.losses.Loss, "__call__", drafts.around(_calling_loss))
    yield Patch(torch.Tensor, "backward", drafts.around(_backward))
    yield from training.watch_optimizers(drafts, keras, "apply", _apply)
    yield from training.watch_optimizers(drafts, keras, "scale_loss", _scaling)
