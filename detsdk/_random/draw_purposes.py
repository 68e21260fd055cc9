"""Whether an unknown library's draw is part of a computation, judged by its kind and its code.

Where nothing says so, the draw stays random: a result that varies can be seen, and an id that
repeats can silently give another run's data.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType, ModuleType

from detsdk._random import lock_state


def _set_of(words: str) -> frozenset[str]:
    return frozenset(words.split())


_NEVER_DATA = _set_of("""
    backoff fingerprint guid nonce port ports reconnect retries retry tempfile ulid uuid
""")
_LABELS = _set_of("""
    boundary delay delays filename hex id identifier ids jitter key name names password path
    prefix salt secret slug suffix tag timeout token uid wait
""")
#: Where numbers are computed, "token_id" and "color_jitter" are data, and "run_id" is not.
_MAKERS = _set_of("""
    cache create experiment file fresh gen generate job lock make new next request run session
    span task temp tmp trace unique
""")
_DATA = _set_of("""
    aug augment augmentation augmenter bootstrap corrupt crop crossover draw drop dropout flip
    mask mutate mutation noise noisy perturb resample rotate sample sampler samplers samples
    sampling shuffle simulate split subsample subset transform transforms typo walk weights
""")
_NUMERICAL = _set_of("""
    PIL cv2 jax keras numpy pandas scipy sklearn tensorflow torch
""")
_ALPHABETS = "abcdef", "ABCDEF", "0123456789"
_PICKS = "choice", "choices", "sample"
_BITS = "getrandbits", "randbytes"
_SCALARS = "random", "uniform", "randint", "randrange"
_SEED_TAKERS = "seed|default_rng|RandomState|random_state|PRNGKey"
_WORD = "[A-Z]+(?![a-z])|[A-Z]?[a-z]+"
_CALLERS = 4


def note_left_random(frame: FrameType, *, is_known: bool) -> None:
    """Name a draw in the report. Only an unknown library's is worth telling the parent of."""
    name = str(frame.f_globals.get("__name__"))
    if is_known:
        lock_state.log.keep(left_random=[name.partition(".")[0]])
    else:
        function = next((each for each in _functions(_chain(frame)) if each[0] != "<"), "")
        lock_state.log.write(left_random=[f"{name}.{function}" if function else name])


def is_computation(frame: FrameType, method: str, args: Sequence[object]) -> bool | None:
    """Return whether a call of `random`'s in `frame` computes, or None if nothing tells."""
    chain = _chain(frame)
    functions = [_words(name) for name in _functions(chain)]
    names = {name for each in chain[:2] for name in (*each.co_names, *each.co_varnames)}
    module = _words(str(frame.f_globals.get("__name__")))
    is_numerical = _is_numerical(frame.f_globals)
    is_about_data = any(not _DATA.isdisjoint(words) for words in functions)
    is_label = not is_about_data and any(_names_label(each, is_numerical) for each in functions)

    if functions and not _NEVER_DATA.isdisjoint(functions[0]):
        return False
    if method in _PICKS:
        if args and _is_alphabet(args[0]):
            return is_about_data or not _DATA.isdisjoint(module)
        return not is_label or (bool(args) and _is_programs(args[0], frame, len(chain)))
    if method == "shuffle":
        return True
    if is_label or "sleep" in frame.f_code.co_names:
        return False
    if any(re.search(_SEED_TAKERS, name) for name in names) or is_about_data:
        return True
    if method in _BITS or any(type(each) is int and each >= 2**31 - 1 for each in args):
        return False
    if method not in _SCALARS or is_numerical or not _DATA.isdisjoint(module):
        return True
    return True if "join" not in names and _has_loop(frame.f_code) else None


def makes_labels(code: CodeType) -> bool:
    """Whether a function's name says that it makes ids or the like, even if it uses NumPy."""
    words = _words(code.co_name)
    is_named_so = not _NEVER_DATA.isdisjoint(words) or _names_label(words, is_numerical=True)
    return is_named_so and _DATA.isdisjoint(words)


def is_generator_for_labels(frame: FrameType) -> bool:
    """Return whether all the functions that use the generator that `frame` makes make labels."""
    if frame.f_code.co_name != "<module>":
        return makes_labels(frame.f_code)
    import dis

    later = (each for each in dis.get_instructions(frame.f_code) if each.offset > frame.f_lasti)
    variable = next((each.argval for each in later if each.opname.startswith("STORE")), None)
    users = [each for each in functions_in(frame.f_code) if variable in each.co_names]
    return bool(users) and all(map(makes_labels, users))


def functions_in(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from functions_in(constant)


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(_WORD, name)]


def _names_label(words: list[str], is_numerical: bool) -> bool:
    if not words or not (words[-1] in _LABELS or words[-1] in _NEVER_DATA):
        return False
    is_data_too = words[-1] in ("boundary", "ids", "path", "token", "key", "tag")
    before = words[-2] if len(words) > 1 else ""
    return not is_numerical or (before in _MAKERS and (not is_data_too or before == "cache"))


def _chain(frame: FrameType) -> list[CodeType]:
    """The function that draws, and its nearest callers in the same package."""
    package, codes = _package(frame), list[CodeType]()
    caller: FrameType | None = frame
    while caller is not None and len(codes) < _CALLERS and _package(caller) == package:
        codes.append(caller.f_code)
        caller = caller.f_back
    return codes


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _functions(chain: list[CodeType]) -> list[str]:
    """Return the functions' names. `__call__` goes by its class, where Python tells that."""
    names = []
    for code in chain:
        owner = getattr(code, "co_qualname", "").rpartition(".")[0].rpartition(".")[2]
        names.append(owner if owner and code.co_name.startswith("__") else code.co_name)
    return [name for name in names if not name.startswith("<")]


def _is_numerical(namespace: dict[str, object]) -> bool:
    for value in list(namespace.values()):
        is_module, is_class = type(value) is ModuleType, issubclass(type(value), type)
        name = (
            getattr(value, "__name__" if is_module else "__module__")
            if is_module or is_class
            else ""
        )
        if str(name).partition(".")[0] in _NUMERICAL:
            return True
    return False


def _is_alphabet(population: object) -> bool:
    if isinstance(population, (list, tuple)) and len(population) <= 128:
        is_text = all(isinstance(each, str) and len(each) == 1 for each in population)
        population = "".join(population) if is_text else ""
    if isinstance(population, bytes):
        population = population.decode("latin-1")
    return isinstance(population, str) and any(each in population for each in _ALPHABETS)


def _is_programs(population: object, frame: FrameType, depth: int) -> bool:
    """Whether it was passed into the library, as data is and a list of words is not."""
    for _ in range(depth - 1):
        frame = frame.f_back or frame
    code = frame.f_code
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    is_constant = any(each is population for each in frame.f_globals.values())
    return not is_constant and any(frame.f_locals.get(each) is population for each in parameters)


def _has_loop(code: CodeType) -> bool:
    import opcode

    return opcode.opmap["FOR_ITER"] in itertools.islice(code.co_code, 0, None, 2)
