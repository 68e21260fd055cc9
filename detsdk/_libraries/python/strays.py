"""Noticing a Python that a command starts and that does not lock itself.

Where there is doubt, the child is asked to answer through the ledger. One that has ended without
an answer was not locked.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from detsdk._python.modules import is_user_file
from detsdk._random import lock_state, scopes
from detsdk._random.event_log import EVENT_LOG

_SHELLS = "sh", "bash", "dash", "zsh"
_PREFIXES = "env", "exec", "nice", "nohup", "stdbuf", "taskset", "time", "timeout"
_QUERIES = "-V", "-VV", "--version", "-h", "--help"
_NOT_LOCKED = (
    "The child `{}` was not locked, so its results need not repeat. Install detsdk in that "
    "Python, start it without -S, -I or -E, and leave _DETSDK_PARENT in its environment."
)


class Doubt(NamedTuple):
    word: str
    command: str


#: The children that have not answered yet, with what gives each one's exit status.
_awaited: dict[Doubt, Callable[[], int | None]] = {}


def is_python(path: str) -> bool:
    name = os.path.basename(path)
    return path == sys.executable or bool(re.fullmatch(r"python[\d.]*[tw]?(\.exe)?", name))


def doubt_about(command: Sequence[str], *, is_reached: bool) -> Doubt | None:
    """`is_reached` if the command's environment holds the lock. Libraries' helpers do not count."""
    for words, is_cleared in _pythons_in(command):
        flags = "".join(_flags(words))
        is_ours = words[0] == sys.executable and set(flags).isdisjoint("SIE")
        is_query = len(words) > 1 and words[1] in _QUERIES
        if is_query or (is_ours and is_reached and not is_cleared):
            continue
        scripts = [each for each in words[1:] if each.endswith(".py") and os.path.isfile(each)]
        if _is_called_by_user() or any(is_user_file(os.path.abspath(each)) for each in scripts):
            if not EVENT_LOG.can_be_written():
                return None
            return Doubt(os.urandom(8).hex(), " ".join(" ".join(words).split())[:200])
    return None


def await_answer(doubt: Doubt, status: Callable[[], int | None]) -> None:
    _awaited[doubt] = status


def settle() -> list[str]:
    """The problems with the children that have ended since the last call."""
    ended = {
        doubt: code for doubt, status in list(_awaited.items()) if (code := status()) is not None
    }
    answers = EVENT_LOG.values("answers") if ended else []
    for doubt in ended:
        _awaited.pop(doubt, None)
    # One that failed, or was killed, may not have got as far as starting Python.
    silent = [doubt for doubt, code in ended.items() if code == 0 and doubt.word not in answers]
    problems = [_NOT_LOCKED.format(doubt.command) for doubt in silent]
    for problem in problems:
        EVENT_LOG.write(problems=[problem])
    return problems


def complain() -> None:
    for problem in settle():
        lock_state.warn_or_raise(problem)


def _is_called_by_user() -> bool:
    frame = scopes.asking_frame("subprocess", "os", "asyncio")
    return frame is not None and is_user_file(frame.f_code.co_filename)


def _flags(words: Sequence[str]) -> Iterator[str]:
    for word, before in zip(words[1:], words):
        if word.startswith("-") and not word.startswith("--"):
            yield re.split("[cmWX]", word)[0]
            if re.match("-[^WX]*[cm]", word):
                return
        elif before not in ("-W", "-X"):
            return


def _pythons_in(
    words: Sequence[str], is_cleared: bool = False
) -> Iterator[tuple[Sequence[str], bool]]:
    """Each Python command, and whether `env -i` stands before it."""
    has_prefix = False
    while words and (
        os.path.basename(words[0]) in _PREFIXES
        or re.match(r"\w+=", words[0])
        or (has_prefix and re.match(r"-|\d", words[0]))
    ):
        is_cleared = is_cleared or words[0] in ("-i", "-", "--ignore-environment")
        has_prefix, words = True, words[1:]
    if not words:
        return
    if is_python(words[0]):
        yield words, is_cleared
    elif os.path.basename(words[0]) in _SHELLS and "-c" in words[1:-1]:
        for each in _commands_in(words[words.index("-c") + 1]):
            yield from _pythons_in(each, is_cleared)
    elif interpreter := _interpreter_of(words[0]):
        yield [*interpreter, *words], is_cleared


def _commands_in(line: str) -> Iterator[list[str]]:
    """Without those after `||`, which run only if another has failed."""
    import shlex

    lexer = shlex.shlex(line.replace("\n", ";"), posix=True, punctuation_chars=";&|()")
    lexer.whitespace_split = True
    try:
        tokens = list(lexer)
    except ValueError:  # the shell reports it
        return
    command, separator = list[str](), ""
    for token in [*tokens, ";"]:
        if token.strip(";&|()"):
            command.append(token)
            continue
        if separator != "||":
            yield command
        command, separator = [], token


def _interpreter_of(script: str) -> list[str]:
    """The Python that the first line of the program's own script names."""
    if not (script.endswith(".py") and os.path.isfile(script) and os.access(script, os.R_OK)):
        return []
    with open(script, "rb") as file:
        line = os.fsdecode(file.readline(256))
    found = (
        next(_pythons_in(line[2:].split()), None)
        if line.startswith("#!") and "python" in line
        else None
    )
    return list(found[0]) if found else []
