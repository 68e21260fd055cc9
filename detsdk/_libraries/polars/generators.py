"""polars's random generators."""

from __future__ import annotations

from detsdk._contracts.generators import Generators
from detsdk._python import is_named_by_user
from detsdk._random.managed import SeedOnly

GLOBAL = SeedOnly("polars", "polars", "set_random_seed")


class PolarsGenerators(Generators):
    """The generators of polars."""

    global_generator = GLOBAL

    def shares_generator_in_use(self) -> bool:
        return is_named_by_user("polars")
