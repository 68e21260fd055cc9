"""What lock() sets in dice."""

import functools

from detsdk.plugin import Controls, Patch, PatchControl, SeedControl, ValueControl, loaded, next_key

from .generators import SHARED


def _seeding(original):
    @functools.wraps(original)
    def init(die, seed=None):
        if seed is None and (key := next_key("dice")):
            seed = key.seed32("dice")
        original(die, seed)

    return init


class DiceControls(Controls):
    def controls(self, settings):
        return [
            SeedControl(
                "dice.seed",
                settings.seed,
                put=SHARED.set_state,
                holds=lambda seed: SHARED.get_state() == seed,
                save=SHARED.saved,
                generator=SHARED,
            ),
            PatchControl(
                "dice.generators", lambda: [Patch(loaded("dice").Die, "__init__", _seeding)]
            ),
            ValueControl(
                "dice.threads",
                wanted=settings.threads,
                get=lambda: loaded("dice").threads,
                put=lambda count: setattr(loaded("dice"), "threads", count),
            ),
        ]
