"""Commands get their key in a variable, which a start-up hook reads in each Python among them.

Where it is in doubt whether such a Python locks itself, it is asked to answer through the event
log. One that has ended without an answer was not locked.
"""

from __future__ import annotations

import dataclasses
import functools
import os
import re
import site
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from inspect import BoundArguments
from typing import Any, NamedTuple

from detsdk._python.modules import is_user_file
from detsdk._random import lock_state, scopes
from detsdk._random.child_config import ChildConfig
from detsdk._system import (
    DEBUG_START_VARIABLE,
    DEBUG_VARIABLE,
    PARENT_VARIABLE,
    SEEDED_VARIABLE,
    exported_variables,
    inherited_environment,
    ranks,
    startup_path,
)
from detsdk.errors import Message

_SHELLS = "sh", "bash", "dash", "zsh"
_PREFIXES = "env", "exec", "nice", "nohup", "stdbuf", "taskset", "time", "timeout"
_QUERIES = "-V", "-VV", "--version", "-h", "--help"
_STARTERS = "subprocess", "os", "asyncio"
_NOT_LOCKED = Message(
    "The child `{}` was not locked, so its results need not repeat. Install detsdk in that "
    f"Python, start it without -S, -I or -E, and leave {PARENT_VARIABLE} in its environment.",
    code="child-not-locked",
)


class _Handshake(NamedTuple):
    """The word that a child is to send as it locks itself, and the problem if it does not."""

    word: str
    problem: Message


def start_popen(original: Callable[..., None], call: BoundArguments) -> None:
    """Call `Popen.__init__` with the lock in the child's environment."""
    call.arguments["env"], handshake = _environment(call.arguments)
    original(*call.args, **call.kwargs)
    if handshake is not None:
        process = call.args[0]
        lock_state.log.await_answer(handshake.word, lambda: process.returncode, handshake.problem)


def run_in_shell(original: Callable[[Any], int], command: Any) -> int:
    """Call `os.system`, with the lock in the command: threads would take each other's variable."""
    handshake = _handshake_for(_words({"args": command, "shell": True}), is_reached=True)
    # Quoted without shlex, which a finalizer could not import.
    value = _variables({}, handshake, is_python=False)[PARENT_VARIABLE].replace("'", r"'\''")
    status = original(f"export {PARENT_VARIABLE}='{value}'; {os.fsdecode(command)}")
    if handshake is not None and not os.fsdecode(command).rstrip().endswith("&"):
        lock_state.log.await_answer(handshake.word, lambda: status, handshake.problem)
        lock_state.warn_or_raise(*lock_state.log.check_answers())
    return status


def environment_for(path: Any, environment: Any) -> Any:
    """Return the environment for `os.execve` or `os.posix_spawn`: with the lock, for a Python."""
    if is_python_program(path) and isinstance(environment, Mapping):
        return _environment({"args": [path], "env": environment})[0]
    return environment


def is_python_program(program: object) -> bool:
    """Return whether a program's path or name is that of a Python."""
    if not isinstance(program, (str, bytes, os.PathLike)):
        return False
    path = os.fsdecode(program)
    is_named_so = re.fullmatch(r"python[\d.]*[tw]?(\.exe)?", os.path.basename(path))
    return path == sys.executable or bool(is_named_so)


def _environment(call: Mapping[str, Any]) -> tuple[Any, _Handshake | None]:
    """Return the `env` for a call of Popen, and the handshake that is in it."""
    program = call.get("executable") or call["args"]
    program = program[0] if isinstance(program, (list, tuple)) and program else program
    given, is_python = call.get("env"), not call.get("shell") and is_python_program(program)
    handshake = _handshake_for(_words(call), is_reached=True)
    if given is None:
        inherited = inherited_environment()
        return {**inherited, **_variables(inherited, handshake, is_python=is_python)}, handshake
    if not isinstance(given, Mapping) or given.get(SEEDED_VARIABLE) == "":  # a launch of its own
        return given, None
    ours = exported_variables()
    if not is_python and not any(name in given for name in ours):
        # The program has built this environment, and may depend on all of it.
        handshake = _handshake_for(_words(call), is_reached=False)
        if handshake is None:
            return given, None
    if any(isinstance(name, bytes) for name in given):
        given = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
    if lock_state.debug:
        ours.update(
            {name: os.environ.get(name, "0") for name in (DEBUG_VARIABLE, DEBUG_START_VARIABLE)}
        )
    variables = _variables(given, handshake, is_python=is_python)
    return {**(ours if is_python else {}), **given, **variables}, handshake


def _variables(
    environment: Mapping[Any, Any], handshake: _Handshake | None, *, is_python: bool
) -> dict[str, str]:
    key = scopes.next_key("command", scopes.site(*_STARTERS))
    config = dataclasses.replace(
        ChildConfig.of_this_process(key),
        # Anything else may start several Pythons, which must not share the key.
        ticket=None if is_python or key is None else (lock_state.log.tickets, os.urandom(8).hex()),
        launch=_count_launch(environment),
        answer=handshake.word if handshake else None,
    )
    variables = {PARENT_VARIABLE: config.to_json()}
    if is_python and not _has_startup_hook():
        variables["PYTHONPATH"] = startup_path(environment)
    return variables


@functools.cache
def _has_startup_hook() -> bool:
    """Return whether detsdk.pth is installed, as it is not where detsdk is only on the path."""
    users = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    folders = [*site.getsitepackages(), *users]
    return any(os.path.isfile(os.path.join(folder, "detsdk.pth")) for folder in folders)


def _count_launch(environment: Mapping[str, str]) -> int:
    """Return how often this rank was started before. A restart by torchrun is the same job."""
    process, is_rank = scopes.root(), ranks.is_new_rank(ranks.variables(), environment)
    if process is None or not is_rank or "TORCHELASTIC_RUN_ID" in environment:
        return 0
    return process.count(f"launch {ranks.label(environment)}")


def _words(call: Mapping[str, Any]) -> list[str]:
    command = call["args"]
    parts = command if isinstance(command, (list, tuple)) else [command]
    words = [os.fsdecode(each) for each in parts if isinstance(each, (str, bytes, os.PathLike))]
    return ["sh", "-c", *words] if call.get("shell") else words


def _handshake_for(command: Sequence[str], *, is_reached: bool) -> _Handshake | None:
    """Return one if a Python in the command may not lock itself. Libraries' helpers do not count.

    `is_reached` if the command's environment holds the lock.
    """
    for words, is_cleared in _pythons_in(command):
        flags = "".join(_flags(words))
        is_ours = words[0] == sys.executable and set(flags).isdisjoint("SIE")
        is_query = len(words) > 1 and words[1] in _QUERIES
        if is_query or (is_ours and is_reached and not is_cleared):
            continue
        files = [os.path.abspath(e) for e in words[1:] if e.endswith(".py") and os.path.isfile(e)]
        if caller := scopes.asking_frame(*_STARTERS):
            files.append(caller.f_code.co_filename)
        if any(map(is_user_file, files)) and lock_state.log.can_be_written():
            shown = " ".join(" ".join(words).split())[:200]
            return _Handshake(os.urandom(8).hex(), _NOT_LOCKED.format(shown))
    return None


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
    """Yield each Python command, and whether `env -i` stands before it."""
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
    if is_python_program(words[0]):
        yield words, is_cleared
    elif os.path.basename(words[0]) in _SHELLS and "-c" in words[1:-1]:
        for each in _commands_in(words[words.index("-c") + 1]):
            yield from _pythons_in(each, is_cleared)
    elif interpreter := _interpreter_of(words[0]):
        yield [*interpreter, *words], is_cleared


def _commands_in(line: str) -> Iterator[list[str]]:
    """Yield a shell line's commands, but not those after `||`, which run only after a failure."""
    if sys.is_finalizing():  # nothing can be imported any more
        return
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


def _interpreter_of(script: str) -> Sequence[str]:
    """Return the Python that the first line of the program's own script names."""
    if not (script.endswith(".py") and os.path.isfile(script) and os.access(script, os.R_OK)):
        return []
    with open(script, "rb") as file:
        line = os.fsdecode(file.readline(256))
    words = line[2:].split() if line.startswith("#!") and "python" in line else []
    return next((python for python, _ in _pythons_in(words)), [])
