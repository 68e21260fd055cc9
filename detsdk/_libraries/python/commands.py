"""Commands get their key in a variable, which a start-up hook reads in each Python among them.

Where it is in doubt whether such a Python locks itself, it is asked to answer through the event
log. One that has ended without an answer was not locked.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from detsdk._contracts.controls import AbsentError
from detsdk._python.modules import is_user_file, loaded
from detsdk._python.patches import Patch, PatchWithAliases
from detsdk._random import lock_state, scopes, start_order
from detsdk._random.event_log import EVENT_LOG
from detsdk._system import ranks
from detsdk._system.environ import (
    PARENT_VARIABLE,
    SEEDED_VARIABLE,
    STARTUP_FOLDER,
    exported_variables,
)
from detsdk.errors import Message

_SHELLS = "sh", "bash", "dash", "zsh"
_PREFIXES = "env", "exec", "nice", "nohup", "stdbuf", "taskset", "time", "timeout"
_QUERIES = "-V", "-VV", "--version", "-h", "--help"
_NOT_LOCKED = Message(
    "The child `{}` was not locked, so its results need not repeat. Install detsdk in that "
    "Python, start it without -S, -I or -E, and leave _DETSDK_PARENT in its environment.",
    code="child-not-locked",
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


def settle() -> list[Message]:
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


def startup_path(environment: Mapping[str, str]) -> str:
    """A PYTHONPATH that puts detsdk's `sitecustomize` first."""
    path = environment.get("PYTHONPATH")
    others = path.split(os.pathsep) if path else []  # an empty entry is the working directory
    return os.pathsep.join(dict.fromkeys([STARTUP_FOLDER, *others]))


@functools.cache
def _has_startup_hook() -> bool:
    """It is missing where detsdk is on the path without having been installed."""
    import site

    folders = [
        *site.getsitepackages(),
        *([site.getusersitepackages()] if site.ENABLE_USER_SITE else []),
    ]
    return any(os.path.isfile(os.path.join(folder, "detsdk.pth")) for folder in folders)


def _count_launch(environment: Mapping[str, str]) -> int:
    """How often this rank was started before. A restart by torchrun is the same job."""
    rank, process = ranks.variables(environment), scopes.root()
    if process is None or rank in ({}, ranks.variables()) or "TORCHELASTIC_RUN_ID" in environment:
        return 0
    return process.count(f"launch {ranks.label(environment)}")


def _variables(
    environment: Mapping[Any, Any], doubt: Doubt | None, *, is_python: bool
) -> dict[str, str]:
    key = scopes.next_key("command", scopes.site("subprocess", "os", "asyncio"))
    # Anything else may start several Pythons, which must not share the key.
    ticket = None if is_python or key is None else start_order.issue()
    more = {"ticket": ticket, "host": start_order.host(), "launch": _count_launch(environment)}
    variables = {PARENT_VARIABLE: lock_state.child_config(key, **more, answer=doubt and doubt.word)}
    if is_python and not _has_startup_hook():
        variables["PYTHONPATH"] = startup_path(environment)
    return variables


def _is_python(call: Mapping[str, Any]) -> bool:
    command = call.get("executable") or call["args"]
    if isinstance(command, (list, tuple)) and command:
        command = command[0]
    if call.get("shell") or not isinstance(command, (str, bytes, os.PathLike)):
        return False
    return is_python(os.fsdecode(command))


def _words(call: Mapping[str, Any]) -> list[str]:
    command = call["args"]
    parts = command if isinstance(command, (list, tuple)) else [command]
    words = [os.fsdecode(each) for each in parts if isinstance(each, (str, bytes, os.PathLike))]
    return ["sh", "-c", *words] if call.get("shell") else words


def _process_environment() -> Mapping[str, str]:
    """What a child inherits. `os.environ` misses what `os.putenv` and native code have set."""
    if os.name != "posix":
        return os.environ
    import ctypes

    table = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.pythonapi, "environ")
    entries = (
        itertools.takewhile(
            lambda entry: entry is not None, map(table.__getitem__, itertools.count())
        )
        if table
        else ()
    )
    pairs = [os.fsdecode(entry).partition("=") for entry in entries]
    return {name: value for name, sign, value in reversed(pairs) if name and sign}


def _environment(call: Mapping[str, Any]) -> tuple[Any, Doubt | None]:
    given, is_python = call.get("env"), _is_python(call)
    doubt = doubt_about(_words(call), is_reached=True)
    if given is None:
        inherited = _process_environment()
        return {**inherited, **_variables(inherited, doubt, is_python=is_python)}, doubt
    if not isinstance(given, Mapping) or given.get(SEEDED_VARIABLE) == "":  # a launch of its own
        return given, None
    ours = exported_variables()
    if not is_python and not any(name in given for name in ours):
        # The program has built this environment, and may depend on all of it.
        doubt = doubt_about(_words(call), is_reached=False)
        if doubt is None:
            return given, None
    if any(isinstance(name, bytes) for name in given):
        given = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
    variables = _variables(given, doubt, is_python=is_python)
    return {**(ours if is_python else {}), **given, **variables}, doubt


def _bequeathing(original: Callable[..., None]) -> Callable[..., None]:
    signature = inspect.signature(original)
    _process_environment()  # fail now, and not in the program's call
    if "env" not in signature.parameters:
        raise TypeError("another tool has replaced Popen.__init__")

    @functools.wraps(original)
    def init(*args: Any, **kwargs: Any) -> None:
        try:
            call = signature.bind(*args, **kwargs)
        except TypeError:
            return original(*args, **kwargs)  # let it raise its own error
        call.arguments["env"], doubt = _environment(call.arguments)
        original(*call.args, **call.kwargs)
        if doubt is not None:
            await_answer(doubt, lambda: args[0].returncode)
        return None

    return init


def _settling(original: Callable[..., int]) -> Callable[..., int]:
    @functools.wraps(original)
    def wait(*args: Any, **kwargs: Any) -> int:
        status = original(*args, **kwargs)
        complain()
        return status

    return wait


def patch_popen() -> list[Patch]:
    popen = loaded("subprocess").Popen
    return [Patch(popen, "__init__", _bequeathing), Patch(popen, "wait", _settling)]


def _bequeathing_to_program(original: Callable[..., Any]) -> Callable[..., Any]:
    """For `os.execve` and `os.posix_spawn`, which both take a path, arguments and variables."""

    @functools.wraps(original)
    def start(path: Any, argv: Any, env: Any, **kwargs: Any) -> Any:
        is_ours = scopes.site("os").module.startswith(("detsdk.", "subprocess"))
        if not is_ours and _is_python({"args": path}) and isinstance(env, Mapping):
            env = _environment({"args": [path], "env": env})[0]
        return original(path, argv, env, **kwargs)

    start.__module__ = "os"  # pickle looks it up there
    return start


def _bequeathing_to_successor(original: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    @functools.wraps(original)
    def execv(path: Any, argv: Any, /) -> None:
        if _is_python({"args": path}):
            os.execve(path, argv, _process_environment())
        original(path, argv)

    execv.__module__ = "os"
    return execv


def _bequeathing_to_shell(original: Callable[[Any], int]) -> Callable[[Any], int]:
    @functools.wraps(original)
    def system(command: Any) -> int:
        import shlex

        # In the command, because threads that set a variable in turn would take each other's.
        doubt = doubt_about(_words({"args": command, "shell": True}), is_reached=True)
        [(name, value)] = _variables({}, doubt, is_python=False).items()
        status = original(f"export {name}={shlex.quote(value)}; {os.fsdecode(command)}")
        if doubt is not None and not os.fsdecode(command).rstrip().endswith("&"):
            await_answer(doubt, lambda: status)
            complain()
        return status

    system.__module__ = "os"  # pickle looks it up there
    return system


def patch_system() -> list[Patch]:
    if os.name != "posix":
        raise AbsentError("it needs a POSIX shell; use subprocess")
    starters = [name for name in ("execve", "posix_spawn", "posix_spawnp") if hasattr(os, name)]
    return [
        PatchWithAliases(os, "system", _bequeathing_to_shell),
        Patch(os, "execv", _bequeathing_to_successor),
        *(Patch(os, name, _bequeathing_to_program) for name in starters),
    ]
