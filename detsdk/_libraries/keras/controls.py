"""Seeding Keras 2 and 3. Its own `set_random_seed` would rewind `random` and NumPy on import."""

from __future__ import annotations

import random
from typing import cast

from detsdk._config.settings import Settings
from detsdk._contracts.controls import Control, Controls, PatchControl, SeedControl
from detsdk._libraries.keras import fit, workers
from detsdk._libraries.keras.generators import GLOBAL_SEED, Seeds
from detsdk._libraries.python.generators import GLOBAL as PYTHON


class KerasControls(Controls):
    """The controls of Keras."""

    def controls(self, settings: Settings) -> list[Control]:
        seed = SeedControl(
            f"{self.library.name}.seed",
            settings.seed,
            put=self._put,
            holds=self._holds,
            save=self._global.save,
            generator=self._global,
        )
        is_listed = fit.NAME in self.library.control_specs  # it is not for tf_keras
        patches = [PatchControl(fit.NAME, fit.patch), PatchControl(workers.NAME, workers.patch)]
        return [seed, *patches] if is_listed else [seed]

    @property
    def _global(self) -> Seeds:
        return cast(Seeds, self.library.generators.global_generator)

    def _put(self, seed: int) -> None:
        self._global.restart(seed)
        if not self._global.is_keras_2():
            self._global.global_state().set_global_attribute(GLOBAL_SEED, seed)

    def _holds(self, seed: int) -> bool:
        """Whether a new layer draws by the seed, so that a release that does not is noticed."""
        restore, restore_python = self._global.save(), PYTHON.saved()
        try:
            random.seed(seed)
            PYTHON.set_user_seeded(False)
            if self._global.is_keras_2():
                drawn = self._global.internal("utils.tf_utils").get_random_seed()
            else:
                drawn = self._global.internal("random.seed_generator").make_default_seed()
        finally:
            restore()
            restore_python()
        return bool(drawn == random.Random(seed).randint(1, 10**9))
