"""Moving averages of a model. No optimizer trains one, yet it is often the model that is kept."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from detsdk._libraries.torch.readings import Reading, finish
from detsdk._libraries.torch.trained_models import Contents, label_of, sample_of


def _shapes(model: Any) -> list[tuple[int, ...]]:
    return [tuple(each.shape) for each in model.parameters()]


class Averages:
    """Follows the untrained copies of a model, each from the step in which it is seen to change.

    A copy that stands still may be left over from an earlier run in the same process.
    """

    def __init__(
        self, models: Sequence[Any], others: Sequence[Any], trained: Collection[int]
    ) -> None:
        """Look among `others` and their children. `trained` has each trained weight's id()."""
        wanted = [shapes for each in models if (shapes := _shapes(each))]
        self._moving: list[weakref.ref[Any]] = []
        #: Each with the digest of a sample of its last weight.
        self._still: list[tuple[weakref.ref[Any], int | None]] = []
        for model in others:
            holds_trained = any(id(each) in trained for each in model.parameters())
            for each in model.children() if holds_trained else [model]:
                is_untrained = all(id(weight) not in trained for weight in each.parameters())
                if is_untrained and _shapes(each) in wanted and not _last(each).is_meta:
                    self._still.append((weakref.ref(each), None))

    def tensors(self) -> Iterator[tuple[str, Any]]:
        """The weights and buffers of those that have changed, by name."""
        if self._still:
            self._look_for_changes()
        for model in [alive for each in self._moving if (alive := each()) is not None]:
            names, label = Contents([model]).names, label_of(model)
            own = (each for each in (*model.parameters(), *model.buffers()) if id(each) in names)
            yield from ((f"{label}.{names[id(each)]}", each) for each in own)

    def _look_for_changes(self) -> None:
        alive = [(model, seen) for each, seen in self._still if (model := each()) is not None]
        finish([samples := Reading([sample_of(_last(model)) for model, _ in alive])])
        self._still = []
        for (model, seen), digest in zip(alive, samples.digests):
            if seen in (None, digest):
                self._still.append((weakref.ref(model), digest))
            else:
                self._moving.append(weakref.ref(model))


def _last(model: Any) -> Any:
    """Its last weight, which training changes even where the early layers are frozen."""
    return [*model.parameters()][-1]
