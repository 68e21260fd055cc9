"""What lock() sets in NumPy."""

from __future__ import annotations

from detsdk._config.settings import Settings
from detsdk._contracts.controls import Control, Controls, PatchControl, SeedControl
from detsdk._libraries.numpy import generators
from detsdk._libraries.numpy.generators import random as _random


def _holds(seed: int) -> bool:
    state = _random().get_state(legacy=False)
    name = state["bit_generator"]
    # np.random.set_bit_generator() can have replaced the Mersenne Twister.
    fresh = _random().RandomState(seed if name == "MT19937" else getattr(_random(), name)(seed))
    current = _random().RandomState(getattr(_random(), name)(0))
    current.set_state(state)
    return bool(current.bytes(32) == fresh.bytes(32))


class NumPyControls(Controls):
    """The controls of NumPy."""

    def controls(self, settings: Settings) -> list[Control]:
        controls: list[Control] = [
            SeedControl(
                "numpy.seed",
                settings.seed,
                put=lambda seed: _random().seed(seed),
                holds=_holds,
                save=generators.GLOBAL.saved,
                generator=generators.GLOBAL,
            ),
            PatchControl("numpy.generators", generators.patch_entropy),
        ]
        if settings.portable:
            from detsdk._libraries.numpy.portable import Simd

            controls.append(Simd())
        return controls
