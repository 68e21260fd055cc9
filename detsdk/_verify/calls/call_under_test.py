"""The call under test, with what every check needs to repeat it and to vary it."""

from __future__ import annotations

import functools
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from typing import Any

from detsdk._blame.divergence import Divergence
from detsdk._contracts import Library
from detsdk._contracts.arrays import Array
from detsdk._contracts.layers import WrongLayer
from detsdk._contracts.model import CheckSkippedError, Function
from detsdk._libraries import computing_libraries
from detsdk._python import trees
from detsdk._python.object_graph import reachable
from detsdk._python.objects import type_name
from detsdk._values.arrays import Tolerance
from detsdk._values.batching import AnyArrays, Arguments
from detsdk._values.comparable import as_comparable
from detsdk._values.compare import compare
from detsdk._values.flatten import Leaves, count_results, detached, flatten
from detsdk._values.models import as_function, tolerance_for
from detsdk._verify.calls import libraries_used
from detsdk._verify.calls.fresh_call import Flattened, FreshCall
from detsdk._verify.calls.options import VerifyOptions
from detsdk._verify.calls.pairs.conversion import Fitted
from detsdk._verify.calls.pairs.pair import Pair
from detsdk._verify.calls.state.inputs import Inputs
from detsdk._verify.calls.state.models import Models
from detsdk._verify.calls.state.randomness import Randomness
from detsdk._verify.report import Check
from detsdk.errors import UsageTypeError, describe


def _gist(error: Exception) -> str:
    """An error's cause, which a compiler puts after a preamble."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    has_preamble = len(lines) > 1 and re.search("in user code|TorchScript interpreter", lines[0])
    return lines[-1] if has_preamble else describe(error)


@dataclass
class _Seen:
    """What a model's first call has shown."""

    leaves: Leaves = field(default_factory=dict)
    returned: set[type] = field(default_factory=set)
    precisions: set[str] = field(default_factory=set)
    seconds: float = 0.0


class CallUnderTest:
    """A function with its arguments. Leaving its `with` block puts back what the calls changed."""

    def __init__(
        self, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], options: VerifyOptions
    ) -> None:
        self.fn: Function = as_function(model)
        self.model = self.fn
        if not callable(self.fn):
            message = f"verify() needs a model or another callable, not {type_name(model)}."
            raise UsageTypeError(message, code="not-callable")
        self.options, self.inputs = options, Inputs(tuple(args), kwargs)
        roots, reference = [self.fn, *args, *kwargs.values()], options.reference_function
        self.randomness = Randomness(roots if reference is None else [*roots, reference])
        self.objects: Sequence[Any] = reachable(roots)
        #: With a reference, the first call of each side finds out how it takes the arguments.
        self.pair: Pair | None = None
        if reference is not None:
            self.pair = Pair(self.fn, reference, (tuple(args), dict(kwargs)), self.inputs.fresh)
        self.reference_objects: Sequence[Any] = self.pair.trusted.objects if self.pair else ()
        #: The checks that have run so far.
        self.checks: list[Check] = []
        self.notes: list[str] = []
        #: By check: what looks for where it goes wrong, if it has failed.
        self.explainers: dict[str, Callable[[], Divergence | None]] = {}
        #: By check: what gives its wrong layer, with the inputs. Call it inside the `with` block.
        self.wrong_layers: dict[str, Callable[[], WrongLayer | None]] = {}
        self._afterwards = ExitStack()
        self._seen, self._seen_in_reference = _Seen(), _Seen()
        self._has_run = False

    def __enter__(self) -> CallUnderTest:
        objects = list({id(e): e for e in (*self.objects, *self.reference_objects)}.values())
        self._afterwards.callback(self.randomness.saved(objects))
        self.models = Models(objects)
        self._afterwards.callback(self.models.restore)
        self._afterwards.callback(self.inputs.restore)
        return self

    def __exit__(self, *_: object) -> None:
        self._afterwards.close()

    @functools.cached_property
    def rewind(self) -> Callable[[], object]:
        """What gives a run its random state, under `reseed`."""
        return self.randomness.replayable() if self.options.reseed else lambda: None

    def run(
        self, fn: Function | None = None, change: Callable[[Arguments], Arguments] | None = None
    ) -> Leaves:
        """One call, from the model and the arguments as they were."""
        if self._has_run:
            self.models.restore()
        self._has_run = True
        fn = self.fn if fn is None else fn
        is_varied = "baseline" in vars(self) and (change is not None or fn is not self.fn)
        self.models.is_varied = is_varied
        arguments = self.inputs.fresh()
        args, kwargs = change(arguments) if change else arguments
        self.rewind()
        with self.models.keeping_attributes() if is_varied else nullcontext():
            output = fn(*args, **kwargs)
            return output.leaves if isinstance(output, Flattened) else detached(flatten(output))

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

    def _watch(self, seen: _Seen, fn: Function) -> None:
        def noting(*args: Any, **kwargs: Any) -> Any:
            with ExitStack() as stack:
                for library in computing_libraries().values():
                    stack.enter_context(library.model.watching_precisions(seen.precisions))
                output = fn(*args, **kwargs)
            seen.returned = {type(each) for each in trees.leaves(output, self.arrays.is_array)}
            return output

        start = time.monotonic()
        seen.leaves = self.run(noting)
        seen.seconds = time.monotonic() - start

    @functools.cached_property
    def baseline(self) -> Leaves:
        """What the call gives as it is. Its exceptions pass through."""
        if self.pair:
            self.fn = self.pair.fit(self.pair.own, functools.partial(self._watch, self._seen))
        else:
            self._watch(self._seen, self.fn)
        return self._seen.leaves

    @functools.cached_property
    def reference(self) -> Function | None:
        """The user's reference, which takes the arguments of `fn`. Its exceptions pass through."""
        watch = functools.partial(self._watch, self._seen_in_reference)
        return self.pair.fit(self.pair.trusted, watch) if self.pair else None

    @property
    def trusted(self) -> Leaves:
        """What the reference gives."""
        return {} if self.reference is None else self._seen_in_reference.leaves

    def paired(self, trusted: Leaves, own: Leaves) -> tuple[Leaves, Leaves]:
        """The final outputs of two ways of computing, lined up for `compare()`."""
        return self.pair.paired(trusted, own) if self.pair else as_comparable(trusted, own)

    @functools.cached_property
    def used(self) -> dict[str, Library]:
        """The libraries that it computes with."""
        return libraries_used.used_by(self.objects, self._seen.returned if self.baseline else ())

    @functools.cached_property
    def reference_used(self) -> dict[str, Library]:
        """The libraries that the reference computes with."""
        returned = self._seen_in_reference.returned if self.trusted else ()
        return libraries_used.used_by(self.reference_objects, returned)

    @functools.cached_property
    def _repeats_roughly(self) -> bool:
        differences = compare(self.baseline, self.run(), self.tolerance)
        return all(each.status == "rounding" for each in differences)

    @functools.cached_property
    def draws(self) -> bool:
        """Whether it is meant to draw random numbers, and does."""
        if not self.options.reseed:
            return False
        self.run()
        self.models.restore()
        args, kwargs = self.inputs.fresh()
        return any(compare(self.baseline, flatten(self.fn(*args, **kwargs))))

    def require_results(self) -> int:
        """The number of its outputs. Without any, the check is skipped."""
        if not (number := count_results(self.baseline)):
            raise CheckSkippedError("It returned nothing to compare. Have it return its results.")
        return number

    def require_repeatable(self, *, allows_draws: bool = False) -> None:
        """Skip a check that would blame a difference between plain calls on what it varies."""
        self.require_results()
        if not self._repeats_roughly:
            raise CheckSkippedError("It does not repeat even when nothing is varied; see rerun.")
        if self.draws and not allows_draws:
            raise CheckSkippedError("It draws random numbers, which this check would change.")

    @functools.cached_property
    def tolerance(self) -> Tolerance:
        """What counts as rounding, at the precision in which it computes."""
        names = self._precisions(self.used, self.objects) | self._seen.precisions
        return tolerance_for(names, trees.leaves(self.inputs.fresh(), self.arrays.is_array))

    @functools.cached_property
    def reference_tolerance(self) -> Tolerance:
        """What counts as rounding against the reference, which may be the coarser of the two."""
        names = self._precisions(self.reference_used, self.reference_objects)
        outputs = [each for each in self.trusted.values() if isinstance(each, Array)]
        theirs = tolerance_for(names | self._seen_in_reference.precisions, outputs)
        return tolerance_for({each.coarsest or "" for each in (self.tolerance, theirs)}, ())

    def _precisions(self, libraries: Mapping[str, Library], objects: Sequence[Any]) -> set[str]:
        names = set[str]()
        for name, library in libraries.items():
            try:
                names.update(library.model.precisions(objects))
            except Exception as error:  # noqa: BLE001  # a release that detsdk does not know
                self.notes.append(f"The precision of {name} is unsupported: {describe(error)}.")
        return names

    @functools.cached_property
    def arrays(self) -> AnyArrays:
        """The arrays of the libraries that are loaded once it has run."""
        return AnyArrays()

    def models_arguments(self, arguments: Arguments) -> Arguments:
        return self.fn.arguments(arguments) if type(self.fn) is Fitted else arguments

    def changes_its_model(self) -> bool:
        self.run()
        return self.models.restore()

    def in_child(self, variables: Mapping[str, str], threads: int | None = None) -> Function:
        seconds = 300 + 100 * self._seen.seconds  # only to end a child that waits for its parent
        used = list(self.used.values())
        return FreshCall(self.fn, used, seconds, self.options.reseed, variables, threads)
