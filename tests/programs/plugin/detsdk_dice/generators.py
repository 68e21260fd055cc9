"""dice's generators."""

from detsdk.plugin import Generators, ManagedGenerator, loaded


class ManagedDie(ManagedGenerator):
    """Seeds, saves and restores a die: the one given, or else the shared one."""

    def __init__(self, name, die=None):
        super().__init__(name)
        self._given = die

    @property
    def _die(self):
        return self._given or loaded("dice").shared

    def reseed(self, key):
        self.set_state(key.seed32(self.name))

    def get_state(self):
        return self._die.state

    def set_state(self, state):
        self._die.state = state


SHARED = ManagedDie("dice")  # a global generator has its library's name


class DiceGenerators(Generators):
    global_generator = SHARED

    def as_managed(self, value, name):
        return ManagedDie(name, value) if isinstance(value, loaded("dice").Die) else None

    def save_random(self):
        return SHARED.saved()
