"""The call under test, with what every check needs to repeat it and to vary it."""

from __future__ import annotations

import functools
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from typing import Any, Union

from detsdk._blame.divergence import Divergence
from detsdk._contracts import Library
from detsdk._contracts.arrays import Arrays
from detsdk._contracts.model import CheckSkippedError, Function
from detsdk._libraries import computing_libraries, loaded_libraries
from detsdk._python import trees
from detsdk._python.object_graph import reachable
from detsdk._values.arrays import Tolerance
from detsdk._values.compare import compare
from detsdk._values.flatten import Leaves, count_results, detached, flatten
from detsdk._verify.calls import child, libraries_used
from detsdk._verify.calls.state.inputs import Inputs
from detsdk._verify.calls.state.models import Models
from detsdk._verify.calls.state.randomness import Randomness
from detsdk.errors import describe

#: The positional and the keyword arguments.
Arguments = tuple[tuple[Any, ...], dict[str, Any]]
BatchAxis = Union[int, Mapping[Union[int, str], Union[int, None]]]

_COARSE = ("bfloat16", "float16", "tf32", "float32")  # coarsest first
NOTHING = "The function returned nothing to compare. Have it return its results."


def _gist(error: Exception) -> str:
    """Tracers start with a preamble, and end with the cause."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    has_preamble = len(lines) > 1 and re.search("in user code|TorchScript interpreter", lines[0])
    return lines[-1] if has_preamble else describe(error)


def tolerance_for(precisions: set[str], inputs: Sequence[Any]) -> Tolerance:
    """An output can be no finer than the model's weights, or else than its inputs."""
    given = {name for each in inputs for name in re.findall(r"b?float\d+", str(each.dtype))}
    if not precisions & {*_COARSE, "float64"}:
        # The finest input, since a mask or a stray array says nothing of the arithmetic.
        precisions = {next((name for name in ("float64", *_COARSE[::-1]) if name in given), "")}
    return Tolerance(next((name for name in _COARSE if name in precisions), None))


class CallUnderTest:
    def __init__(
        self, fn: Function, args: Sequence[Any], kwargs: Mapping[str, Any], *, reseed: bool
    ) -> None:
        self.fn, self.reseed = fn, reseed
        self.inputs = Inputs(tuple(args), kwargs)
        self._roots = [fn, *args, *kwargs.values()]
        self.randomness = Randomness(self._roots)
        self.objects: Sequence[Any] = reachable(self._roots)
        self.notes: list[str] = []
        #: By check: what looks for where it goes wrong, if it has failed.
        self.explainers: dict[str, Callable[[], Divergence | None]] = {}
        self._afterwards = ExitStack()
        self._returned: set[type] = set()
        self._precisions: set[str] = set()
        self._seconds, self._has_run = 0.0, False

    def __enter__(self) -> CallUnderTest:
        self._afterwards.callback(self.randomness.saved(self.objects))
        self.models = Models(self.objects)
        self._afterwards.callback(self.models.restore)
        self._afterwards.callback(self.inputs.restore)
        return self

    def __exit__(self, *_: object) -> None:
        self._afterwards.close()

    @functools.cached_property
    def rewind(self) -> Callable[[], object]:
        return self.randomness.replayable() if self.reseed else lambda: None

    def run(
        self, fn: Function | None = None, change: Callable[[Arguments], Arguments] | None = None
    ) -> Leaves:
        """One call, from the model and the arguments as they were."""
        if self._has_run:
            self.models.restore()
        self._has_run = True
        is_varied = "baseline" in vars(self) and (
            change is not None or (fn is not None and fn is not self.fn)
        )
        self.models.is_varied = is_varied
        arguments = self.inputs.fresh()
        args, kwargs = change(arguments) if change else arguments
        self.rewind()
        with self.models.keeping_attributes() if is_varied else nullcontext():
            output = (self.fn if fn is None else fn)(*args, **kwargs)
            return output.leaves if isinstance(output, child.Answer) else detached(flatten(output))

    def attempt(
        self, fn: Function | None = None, change: Callable[[Arguments], Arguments] | None = None
    ) -> Leaves:
        """A varied call, whose failure is a reason to skip, since the plain call works."""
        try:
            return self.run(fn, change)
        except CheckSkippedError:
            raise
        except Exception as error:
            raise CheckSkippedError(f"It raises {_gist(error)[:300]}") from error

    @functools.cached_property
    def baseline(self) -> Leaves:
        """What the call gives as it is. Its exceptions pass through."""

        def noting(*args: Any, **kwargs: Any) -> Any:
            with ExitStack() as stack:
                for library in computing_libraries().values():
                    stack.enter_context(library.model.watching_precisions(self._precisions))
                output = self.fn(*args, **kwargs)
            self._returned = {type(each) for each in trees.leaves(output, self.is_array)}
            return output

        start = time.monotonic()
        leaves = self.run(noting)
        self._seconds = time.monotonic() - start
        return leaves

    @functools.cached_property
    def used(self) -> dict[str, Library]:
        """The libraries that it computes with."""
        return libraries_used.used_by(self.objects, self._returned if self.baseline else ())

    @functools.cached_property
    def _wavering(self) -> set[str]:
        return {each.status for each in compare(self.baseline, self.run(), self.tolerance)}

    @functools.cached_property
    def draws(self) -> bool:
        """Whether it is meant to draw random numbers, and does."""
        if not self.reseed:
            return False
        self.run()
        self.models.restore()
        args, kwargs = self.inputs.fresh()
        return any(compare(self.baseline, flatten(self.fn(*args, **kwargs))))

    def require_repeatable(self, *, allows_draws: bool = False) -> None:
        """Or any difference would be blamed on what the check varies."""
        if not count_results(self.baseline):
            raise CheckSkippedError(NOTHING)
        if "different" in self._wavering:
            raise CheckSkippedError(
                "It does not repeat even when nothing is varied; see the check rerun."
            )
        if self.draws and not allows_draws:
            raise CheckSkippedError("It draws random numbers, which this check would change.")

    @functools.cached_property
    def tolerance(self) -> Tolerance:
        names = set[str]()
        for name, library in self.used.items():
            try:
                names.update(library.model.precisions(self.objects))
            except Exception as error:  # noqa: BLE001  # a release that detsdk does not know
                self.notes.append(f"The precision of {name} is unsupported: {describe(error)}.")
        arrays = trees.leaves(self.inputs.fresh(), self.is_array)
        return tolerance_for(names | self._precisions, arrays)

    def arrays_of(self, value: Any) -> Arrays | None:
        """The library's way with a dense array. None for any other value."""
        return next((each for each in self._arrays if each.is_array(value)), None)

    def is_array(self, value: Any) -> bool:
        return self.arrays_of(value) is not None

    @functools.cached_property
    def _arrays(self) -> list[Arrays]:
        return [each.arrays for each in loaded_libraries()]

    def changes_its_model(self) -> bool:
        self.run()
        return self.models.restore()

    def in_child(self, variables: Mapping[str, str], threads: int | None = None) -> Function:
        def run(*args: Any, **kwargs: Any) -> child.Answer:
            request = child.Request(variables, threads, seed=0 if self.reseed else None)
            # Far more than it needs, but an end for a child that waits for its parent.
            return child.call(self.fn, args, kwargs, request, self.used, 300 + 100 * self._seconds)

        return run
