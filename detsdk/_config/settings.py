"""The one table of lock()'s options, and the settings that a lock ends up with.

Each option is a field of `Settings`. Its check, its DETSDK_* variable, its key in [tool.detsdk] and
its command-line flag all follow from that line.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import operator
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

SEEDS = "seeds"
HASH_ORDER = "hash-order"
FILE_ORDER = "file-order"
THREADS = "threads"
CHILDREN = "children"
AUDIT = "audit"
GROUPS = (SEEDS, HASH_ORDER, FILE_ORDER, THREADS, CHILDREN, AUDIT)
#: How the name ends of a control that notices a library which `batch_invariant` does not cover.
BATCH_USE = "batch-use"

_MAX_THREADS = 4096  # far past any machine, and OpenMP aborts when it cannot start a thread
_DOTTED_NAME = r"[\w<>-]+(\.[\w<>-]+)*(?<!\.py)"
_TRUTH = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", "off"), False),
}

#: Takes a value and whether it is a variable's text, and returns the value in its one form.
Parser = Callable[[Any, bool], Any]
#: "given" to the lock, "chosen" by the program or its environment, or detsdk's "default".
ThreadSource = Literal["given", "chosen", "default"]


class BadValueError(Exception):
    """An option refuses a value. The text continues a sentence that begins with the option."""


def _is_bool(value: object) -> bool:
    return isinstance(value, bool) or str(getattr(value, "dtype", "")).endswith("bool")


def _integer(low: int, high: int) -> Parser:
    def parse(value: Any, is_text: bool) -> int:
        refusal = BadValueError(f"must be an integer from {low} to {high}, not {value!r}.")
        if is_text and re.fullmatch(r"\s*\+?[0-9]{1,20}\s*", value):
            value = int(value)
        try:
            number = operator.index(None if _is_bool(value) else value)  # type: ignore[arg-type]
        except TypeError:
            raise refusal from None
        if not low <= number <= high:
            raise refusal
        return number

    return parse


def _switch(value: Any, is_text: bool) -> bool:
    if is_text and value.strip().lower() in _TRUTH:
        return _TRUTH[value.strip().lower()]
    if not _is_bool(value):
        raise BadValueError(f"must be true or false, not {value!r}.")
    return bool(value)


def _ops(value: Any, is_text: bool) -> str:
    mode = value.strip().lower() if is_text else value
    if not isinstance(mode, str) or mode not in ("raise", "warn"):
        raise BadValueError(f"must be 'raise' or 'warn', not {value!r}.")
    return mode


def _names(value: Any, is_text: bool) -> frozenset[str]:
    if isinstance(value, str):
        value = value.replace(",", " ").split()
    if not isinstance(value, Iterable) or isinstance(value, (bytes, dict)):
        raise BadValueError(f"must be a list of names, not {value!r}.")
    for name in (names := list(value)):
        if not isinstance(name, str):
            raise BadValueError(f"must be a list of names, but holds {name!r}.")
    return frozenset(names)


def _modules(value: Any, is_text: bool) -> frozenset[str]:
    for name in sorted(names := _names(value, is_text)):
        if not all(map(str.isidentifier, name.split("."))):
            raise BadValueError(f"must be a list of modules' names, but holds {name!r}.")
    return names


def _path(value: Any, is_text: bool) -> str:
    """Return it in full, since a program can change its folder. Empty stands for none."""
    if not isinstance(value, (str, os.PathLike)) or "\0" in os.fsdecode(value):
        raise BadValueError(f"must be a file's path, not {value!r}.")
    path = os.fsdecode(value)
    return path and os.path.abspath(os.path.expanduser(path))


def _renames(value: Any, is_text: bool) -> str:
    """Return them as "new=old,new=old", which can be hashed and passed to a child."""
    if isinstance(value, str):
        pairs = [each.partition("=")[::2] for each in value.split(",") if each.strip()]
        pairs = [(new.strip(), old.strip()) for new, old in pairs]
    else:
        pairs = list(_flattened(value, "")) if isinstance(value, Mapping) else [("", "")]
    names = [name for pair in pairs for name in pair]
    if not all(isinstance(name, str) and re.fullmatch(_DOTTED_NAME, name) for name in names):
        example = "add_noise=augment" if is_text else "{'add_noise': 'augment'}"
        raise BadValueError(
            f"must give each new name of a function or a module its old one, as in {example}, "
            f"not {value!r}."
        )
    if len(set(pairs)) > len(dict(pairs)):
        raise BadValueError(f"must give each new name one old name, not {value!r}.")
    return ",".join(sorted({f"{new}={old}" for new, old in pairs}))


def _flattened(table: Mapping[Any, Any], prefix: str) -> Iterator[tuple[Any, Any]]:
    """Undo what TOML does to a dotted key that is not quoted."""
    for key, value in table.items():
        name = prefix + key if isinstance(key, str) else key
        yield from _flattened(value, f"{name}.") if isinstance(value, Mapping) else [(name, value)]


def renames_of(renamed: str) -> dict[str, str]:
    """Return the old name for each new one, from the setting `renamed`."""
    return dict(each.partition("=")[::2] for each in renamed.split(",") if each)


class Option(NamedTuple):
    """One option of lock(). It has a command-line flag if it has `help`."""

    default: object
    parse: Parser
    help: str = ""
    #: The flag's value, as `--help` shows it. A switch has none.
    metavar: str = ""


def _option(default: object, parse: Parser, text: str = "", metavar: str = "") -> Any:
    option = Option(default, parse, text, metavar)
    return dataclasses.field(default=default, metadata={"option": option})


class ThreadCount(NamedTuple):
    """The size of every thread pool, and who decided it."""

    value: int
    source: ThreadSource


@dataclasses.dataclass(frozen=True)
class Settings:
    """What a lock asks for, after every source has been consulted."""

    seed: int = _option(
        0, _integer(0, 2**32 - 1), "0 to 2**32 - 1. Default: DETSDK_SEED, [tool.detsdk], 0.", "N"
    )
    threads: int = _option(
        1, _integer(1, _MAX_THREADS), "Threads in every pool. Default: the usable cores.", "N"
    )
    ops: str = _option("raise", _ops, "At an operation with no deterministic kernel.", "raise|warn")
    tf32: bool | None = _option(None, _switch)
    strict: bool = _option(False, _switch, "Fail at late settings, drift and known faults.")
    portable: bool = _option(False, _switch, "The same bits on any x86-64 CPU with AVX2.")
    skip: frozenset[str] = _option(
        frozenset(), _names, "Leave a group, library or control alone. Repeatable.", "NAME"
    )
    exempt: frozenset[str] = _option(frozenset(), _modules)
    include: frozenset[str] = _option(frozenset(), _modules)
    nnpack: bool | None = _option(None, _switch)
    onednn: bool | None = _option(None, _switch)
    cudnn: bool | None = _option(None, _switch)
    fill_memory: bool | None = _option(None, _switch)
    worker_invariant: bool = _option(False, _switch, "The same draws with any number of workers.")
    batch_invariant: bool = _option(False, _switch, "In PyTorch, a row's bits ignore its batch.")
    receipt: str = _option("", _path)
    renamed: str = _option("", _renames)

    threads_source: ThreadSource = "default"

    @property
    def thread_count(self) -> ThreadCount:
        """The thread count with its source."""
        return ThreadCount(self.threads, self.threads_source)

    @property
    def threads_given(self) -> bool:
        """Whether the lock was told the thread count, so that nothing else may change it."""
        return self.threads_source == "given"

    @property
    def seed_in_use(self) -> int | None:
        """The seed, or None if seeds are skipped."""
        return None if SEEDS in self.skip else self.seed

    @property
    def threads_in_use(self) -> int | None:
        """The thread count, or None if threads are skipped."""
        return None if THREADS in self.skip else self.threads

    def skips(self, control: str, group: str | None = None) -> bool:
        """Return whether a control is skipped by its own name, its library's or its group's."""
        return not self.skip.isdisjoint((control, control.partition(".")[0], group))

    def with_threads(self, count: ThreadCount) -> Settings:
        """Return a copy with another thread count."""
        return dataclasses.replace(self, threads=count.value, threads_source=count.source)

    def skipping(self, *names: str) -> Settings:
        """Return a copy that also skips these."""
        return dataclasses.replace(self, skip=self.skip.union(names))


OPTIONS: dict[str, Option] = {
    each.name: each.metadata["option"] for each in dataclasses.fields(Settings) if each.metadata
}
OPTION_VARIABLES = {option: f"DETSDK_{option.upper()}" for option in OPTIONS}


def with_later_options(stored: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """Return a stored lock's options, with the default of each switch that is newer than it."""
    switches = (name for name, each in OPTIONS.items() if each.default is False)
    # A reference leaves `strict` out, since it changes no result.
    later = {name: False for name in switches if name != "strict"}
    return {**stored, **{k: v for k, v in later.items() if k not in stored}} if stored else None


@functools.lru_cache(maxsize=16)  # every task of a pool carries them
def to_json(settings: Settings | None) -> str:
    """Return settings as text, for another process."""
    return json.dumps(vars(settings), default=sorted) if settings else ""


def from_json(text: str) -> Settings:
    """Return the settings that `to_json` wrote. Raises TypeError at an option that is unknown."""
    values: dict[str, Any] = dict(json.loads(text))
    values.update({name: frozenset(each) for name, each in values.items() if type(each) is list})
    return Settings(**values)
