"""The state of the models behind a callable, to be put back when it has changed."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from detsdk._libraries import computing_libraries, loaded_libraries
from detsdk._python import trees
from detsdk._system.memory import free_memory
from detsdk._values.models import bytes_in
from detsdk._verify.calls.state.saving import Saver
from detsdk._verify.calls.state.shallow import save_items
from detsdk.errors import UsageError, describe

_ALWAYS_SAVED = 2**30  # bytes
_UNSAVED = "The model is too large for a copy in the free memory"


class Models:
    """The saved weights, statistics and optimizer state among some objects."""

    def __init__(self, objects: Sequence[object]) -> None:
        self._objects = objects
        self._saver, self._problems = Saver(), dict[str, None]()
        self._saved = [each for part in self._parts(objects) for each in self._saver.save(part)]
        self._has_changed = False
        #: The last call was a varied one. A compiler, say, leaves its own marks on the weights.
        self.is_varied = False

    def _parts(self, objects: Sequence[object]) -> Iterator[object]:
        parts: dict[int, Any] = {}
        for library in loaded_libraries():
            try:
                parts.update((id(part), part) for part in library.weights.state_of(objects))
            except Exception as error:  # noqa: BLE001  # a release that detsdk does not know
                note = f"The state of {library.name}'s models is not put back: {describe(error)}."
                self._problems[note] = None
        in_all = on_gpus = 0
        room = functools.cache(lambda: free_memory() // 2)  # the calls need memory too
        # The small ones first: running statistics and counters are what usually changes.
        for part in sorted(parts.values(), key=bytes_in):
            in_all += bytes_in(part)
            on_gpus += bytes_in(part) * bool(trees.leaves(part, _is_on_gpu))
            if on_gpus > _ALWAYS_SAVED or (in_all > _ALWAYS_SAVED and in_all > room()):
                self._leave_the_rest(objects)
                return
            yield part

    def _leave_the_rest(self, objects: Sequence[object]) -> None:
        bases = {base.__name__ for each in objects for base in type(each).__mro__}
        if "Optimizer" in bases:
            raise UsageError(
                f"{_UNSAVED}, and the function can reach an optimizer, whose steps could not be "
                "undone. Pass a function that cannot, or use `detsdk verify` on a script.",
                code="model-too-large",
            )
        self._problems[f"{_UNSAVED}, so only its smallest arrays were saved and put back."] = None

    @contextmanager
    def keeping_attributes(self) -> Iterator[None]:
        """Put the layers' attributes back, or a float64 table would stay in a layer's cache."""
        models = (library.model for library in computing_libraries().values())
        tables = [vars(layer) for each in models for layer in each.layers_among(self._objects)]
        held = [each for table in tables for each in table.values()]
        tables += [each for each in held if issubclass(type(each), (dict, list))]
        saved = list(map(save_items, tables))
        try:
            yield
        finally:
            for each in saved:
                each.restore()

    def restore(self) -> bool:
        """Put the state back, and say whether it had changed."""
        changed = self._saver.restore(self._saved)
        self._has_changed |= changed and not self.is_varied
        return changed

    def notes(self) -> Iterator[str]:
        """What the report should say about the models."""
        if self._has_changed:
            yield "The function changes its model's weights or statistics. They were put back."
        yield from self._problems
        for name, reason in self._saver.shared.items():
            yield f"A {name} of the model's cannot be put back ({reason})."


def _is_on_gpu(part: Any) -> bool:
    return any(library.arrays.is_on_gpu(part) for library in loaded_libraries())
