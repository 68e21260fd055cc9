"""The key-value caches in transformers' outputs. The outputs themselves are plain mappings."""

from __future__ import annotations

from detsdk._contracts.arrays import Arrays, Unpacked

_CACHES = "transformers.cache_utils"


class TransformersArrays(Arrays):
    """The arrays of transformers."""

    def unpack(self, value: object) -> Unpacked | None:
        if not any(base.__module__ == _CACHES for base in type(value).__mro__):
            return None
        # A cache also remembers which class to make new layers from.
        return {name: part for name, part in vars(value).items() if not callable(part)}
