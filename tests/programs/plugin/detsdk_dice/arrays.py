"""dice's arrays, as outputs to compare."""

from detsdk.plugin import Arrays, loaded


class DiceArrays(Arrays):
    def unpack(self, value):
        return {"": value.values} if isinstance(value, loaded("dice").Rolls) else None
