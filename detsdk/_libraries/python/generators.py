"""The generators of `random`, and which of a library's draws from them follow the seed."""

from __future__ import annotations

import functools
import random
import sys
import weakref
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

from detsdk._contracts.controls import Undo
from detsdk._contracts.generators import Generators
from detsdk._python.patches import Patch, StandIn
from detsdk._random import lock_state, managed, scopes, unseeded
from detsdk._random.keys import Key
from detsdk._random.managed import ManagedGenerator, digest_of_words
from detsdk._random.unseeded import RandomUse, draw_purposes, random_use_of

_BASE: Any = random.Random.__mro__[1]
_RANDOM = vars(random)
SHARED: random.Random = _RANDOM["_inst"]
# By id(), the generators that the program has seeded under the lock.
_given_a_seed: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class Instance(ManagedGenerator):
    """A `random.Random`."""

    def __init__(self, name: str, generator: Any) -> None:
        super().__init__(name)
        self._generator = generator

    def reseed(self, key: Key) -> None:
        self._generator.seed(key.seed128(self.name))

    def get_state(self) -> Any:
        return self._generator.getstate()

    def set_state(self, state: Any) -> None:
        self._generator.setstate(state)

    def state_digest(self) -> int | None:
        if type(self._generator).getstate is not random.Random.getstate:
            return super().state_digest()
        _, words, spare = self.get_state()
        return digest_of_words(words, spare)

    def is_user_seeded(self) -> bool:
        return id(self._generator) in _given_a_seed

    def set_user_seeded(self, is_user_seeded: bool) -> None:
        if is_user_seeded:
            _given_a_seed[id(self._generator)] = self._generator
        else:
            _given_a_seed.pop(id(self._generator), None)


class _Global(Instance):
    is_inherited = False  # Python seeds it from the system in a forked child

    def watch(self) -> list[Patch]:
        return [Patch(_BASE, "seed", _noting), Patch(_BASE, "setstate", _noting_state)]


GLOBAL = _Global("python", SHARED)


def _noting(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def seed(generator: Any, n: object = None, /) -> None:
        original(generator, n)
        if n is None or isinstance(n, _Derived):
            _given_a_seed.pop(id(generator), None)
        elif isinstance(generator, random.Random):
            _given_a_seed[id(generator)] = generator

    return seed


class _Derived(int):
    """A seed that is not the program's."""


def _deriving(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def seed(generator: Any, n: object = None, /) -> None:
        original(generator, _derived_seed(generator) if n is None else n)

    return seed


def _derived_seed(generator: Any) -> _Derived | None:
    frame = None if generator is SHARED else scopes.asking_frame("random")
    use = random_use_of(frame.f_globals) if frame else RandomUse.COMPUTES
    if frame and use is RandomUse.MAKES_IDS:
        if frame.f_globals["__name__"] != "tempfile":  # the docs promise it, like `secrets`
            draw_purposes.note_left_random(frame, is_known=True)
        return None
    if (key := unseeded.key_for("random", "random")) is None:
        return None
    if generator is not SHARED:
        unseeded.track(generator, key)
    if use is RandomUse.UNKNOWN and isinstance(generator, random.Random):
        address = id(generator)
        judge_each_draw(generator, lambda: address in _given_a_seed)
    return _Derived(key.seed128("python"))


def _noting_copies(original: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    @functools.wraps(original)
    def setstate(self: Any, state: Any) -> None:
        original(self, state)
        unseeded.forget(self)
        _given_a_seed[id(self)] = self

    return setstate


def _noting_state(original: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    @functools.wraps(original)
    def setstate(generator: Any, state: Any, /) -> None:
        is_new = generator is SHARED and state != _BASE.getstate(generator)
        original(generator, state)
        if is_new:
            GLOBAL.set_user_seeded(True)
        elif generator is not SHARED and "random" in getattr(generator, "__dict__", ()):
            _given_a_seed[id(generator)] = generator  # its draws are judged no longer

    return setstate


def patch_entropy() -> list[Patch]:
    return [Patch(_BASE, "seed", _deriving), Patch(random.Random, "__setstate__", _noting_copies)]


#: The methods of `random.Random` that draw.
METHODS = tuple(
    name
    for name in random.__all__
    if name not in ("seed", "getstate", "setstate") and hasattr(random.Random, name)
)
#: Gives the draws that are left random.
SYSTEM = random.SystemRandom()


class Judge:
    """Decides whether a library's draw follows the seed: once for each place, caller and lock."""

    def __init__(self) -> None:
        self._settings: object = None
        # By id(), since code is slow to hash. The value keeps the code alive.
        self._verdicts: dict[tuple[int, int, int], tuple[bool | None, object]] = {}
        self._named: set[tuple[int, int, int]] = set()

    def is_seeded(
        self,
        frame: FrameType,
        method: str,
        args: tuple[Any, ...],
        is_user_seeded: Callable[[], bool],
    ) -> bool:
        if lock_state.settings is not self._settings:
            self._settings, self._verdicts, self._named = lock_state.settings, {}, set()
        caller = frame.f_back and frame.f_back.f_code
        place = id(frame.f_code), frame.f_lasti, id(caller)
        if (known := self._verdicts.get(place)) is None:
            use = random_use_of(frame.f_globals)
            verdict: bool | None = use is RandomUse.COMPUTES
            if use is RandomUse.UNKNOWN:
                verdict = draw_purposes.is_computation(frame, method, args)
            known = self._verdicts[place] = verdict, (frame.f_code, caller)
        if known[0] or (known[0] is None and is_user_seeded()):
            return True
        if place not in self._named:
            self._named.add(place)
            is_known = random_use_of(frame.f_globals) is RandomUse.MAKES_IDS
            draw_purposes.note_left_random(frame, is_known=is_known)
        return False


JUDGE = Judge()


class _OwnDraw(StandIn):
    """A method of a generator that an unknown library has made without a seed."""

    def __init__(self, method: Any, has_seed: Callable[[], bool]) -> None:
        super().__init__(method)
        self._has_seed = has_seed

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        frame, method = sys._getframe(1), self.__wrapped__
        if frame.f_globals is not _RANDOM and not self._has_seed():  # else one method calls another
            name = method.__name__
            if not JUDGE.is_seeded(frame, name, args, bool):
                method = getattr(SYSTEM, name)
        return method(*args, **kwargs)


def judge_each_draw(generator: Any, has_seed: Callable[[], bool]) -> None:
    """Have the judge see each draw, since one generator can serve several purposes."""
    for name in METHODS:
        is_standard = getattr(type(generator), name) is getattr(random.Random, name)
        if is_standard and name not in vars(generator):
            vars(generator)[name] = _OwnDraw(getattr(generator, name), has_seed)


class PythonGenerators(Generators):
    """The generators of Python."""

    imports_draw = True
    global_generator = GLOBAL

    def save_random(self) -> Undo:
        return GLOBAL.saved()

    def as_managed(self, value: object, name: str) -> Instance | None:
        is_seedable = isinstance(value, random.Random) and not isinstance(
            value, random.SystemRandom
        )
        return Instance(name, value) if is_seedable else None

    def unseeded_generators(self) -> Iterable[tuple[str, Any]]:
        return unseeded.tracked(random.Random)

    def draws_from(self, name: str, entry: Any) -> int | None:
        series, _, number = name.partition(":")
        replay = random.Random(Key(series, int(number)).seed128("python"))
        state = managed.state_codec.decode(entry["state"])
        if not (type(state) is tuple and state[:1] == (replay.VERSION,)):  # a subclass's own
            return None
        words: int = state[1][-1] % 624  # the place in its table, which tells only the first draws
        replay.getrandbits(32 * words)
        return words if replay.getstate() == state else None
