"""What lock() sets in Triton. A configuration's block sizes decide the order of a kernel's sums."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from detsdk._config.settings import Settings
from detsdk._contracts.controls import Control, Controls, PatchControl
from detsdk._python.modules import loaded
from detsdk._python.patches import Patch
from detsdk._python.wrappers import Function, around

#: As the tuner has its times: a median and two quantiles.
_WINS, _LOSES = [0.0] * 3, [math.inf] * 3
#: For each tuner, the arguments of the launch for which it has last found a configuration.
_settled: weakref.WeakKeyDictionary[Any, object] = weakref.WeakKeyDictionary()


def _run_once(launch: Callable[[], object], *_: object, **__: object) -> list[float]:
    launch()  # which raises if the GPU lacks the resources
    return _WINS


@around
def _first_that_runs(original: Function, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    if _settled.get(tuner) is tuner.nargs:
        return _LOSES
    own = vars(tuner)
    timer, own["do_bench"] = own.get("do_bench"), _run_once
    try:
        times = original(tuner, *args, **kwargs)
    finally:
        del own["do_bench"]
        own.update({"do_bench": timer} if timer else {})
    if times is _WINS:
        _settled[tuner] = tuner.nargs
    return times


@around
def _past_the_disk(_: Function, tuner: Any, key: Any, configs: Any, choose: Function) -> bool:
    """What is stored there was timed, and what is chosen here must not pass for that."""
    choose()
    return False


def _patches() -> Iterator[Patch]:
    kind, seen = loaded("triton.runtime.autotuner").Autotuner, weakref.WeakSet[Any]()
    if not hasattr(kind, "do_bench"):
        raise LookupError("this Triton times its kernels in a way that detsdk does not know")

    def forgetting(original: Function, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if tuner not in seen:
            seen.add(tuner)
            if hasattr(tuner, "configs_timings"):  # else what it has, the program has put there
                tuner.cache.clear()
        try:
            return original(tuner, *args, **kwargs)
        finally:
            _settled.pop(tuner, None)

    yield Patch(kind, "_bench", _first_that_runs)
    yield Patch(kind, "run", around(forgetting))
    if hasattr(kind, "check_disk_cache"):
        yield Patch(kind, "check_disk_cache", _past_the_disk)


class TritonControls(Controls):
    """The controls of Triton."""

    def controls(self, settings: Settings) -> list[Control]:
        return [PatchControl("triton.autotune", _patches)]
