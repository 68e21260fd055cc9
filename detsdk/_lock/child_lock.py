"""Locking a child process with what its parent has passed to it."""

from __future__ import annotations

import os

from detsdk._config.settings import SEEDS, THREADS, Settings, from_json
from detsdk._contracts import ControlSpec
from detsdk._lock import api, forbid_restart
from detsdk._lock.engine import ENGINE
from detsdk._lock.frame import LockFrame
from detsdk._lock.options import from_variables, resolve_child
from detsdk._lock.report import check_at_exit
from detsdk._random import lock_state, option_variables, scopes
from detsdk._random.child_config import ChildConfig, this_host
from detsdk._random.event_log import take_ticket
from detsdk._random.keys import Key
from detsdk._system import ranks
from detsdk.errors import Message

_NO_TICKET = Message(
    "This Python is not seeded: {}. "
    "Set TMPDIR to a folder that can be written, or start it as [sys.executable, ...].",
    code="process-not-seeded",
)


def lock_child(text: str, *, is_command: bool = False) -> None:
    """Lock this process with a `ChildConfig`. Only a command can be a new rank."""
    config = ChildConfig.from_json(text)
    if is_command and config.host != this_host():
        return
    lock_state.read_debug_variable()
    lock_state.already_warned.update(config.already_warned)
    lock_state.programs.update(config.programs)
    lock_state.log.continue_from(*config.log)
    if config.answer:
        lock_state.log.send(answers=[config.answer])
    # What the parent has set for this child is obeyed, or a sweep over DETSDK_SEED would collapse.
    given = from_variables(dict(option_variables().items() - config.variables.items()))
    is_rank = is_command and ranks.is_new_rank(config.rank_variables)
    default = api.share_of_cores() if is_rank else None
    settings = resolve_child(config.settings, given, api.threads_from_environment(), default)
    api.check_portable(settings, given)
    scope = None
    if "seed" in given:
        scope = scopes.ProcessScope(str(settings.seed))
    elif is_rank and config.root_name:
        scope = scopes.ProcessScope(config.root_name, config.root_key)
        scope.is_rank, scope.launch = True, config.launch
    elif config.key and (key := _own_key(config.key, config.ticket)):
        scope = scopes.ProcessScope(str(key), key)
    _lock(settings, scope)


def _own_key(key: Key, ticket: tuple[str, str] | None) -> Key | None:
    """Return the key of this Python, among those that one command starts in turn."""
    try:
        number = take_ticket(*ticket) if ticket else 0
    except OSError as error:
        lock_state.log.write(problems=[_NO_TICKET.format(error)])
        lock_state.warn_once(_NO_TICKET.format(error))
        return None
    return Key.of(str(key), number=number) if number else key


def _lock(settings: Settings, scope: scopes.ProcessScope | None) -> None:
    if lock_state.debug:
        streams = f"the streams of {scope.name}" if scope else "no seed"
        lock_state.debug("children", f"locked by its parent, with {streams}")
    forbid_restart()
    lock_state.child_pid = os.getpid()
    settings = settings if scope else settings.skipping(SEEDS)
    with ENGINE.mutex:
        ENGINE.push(LockFrame(settings, ENGINE.top, scope=scope))
    check_at_exit()


def lock_worker(parents: str, key: Key | None) -> None:
    """Lock a pool's process, which may be locked already, by a fork or as it was spawned."""
    lock_state.read_debug_variable()
    settings = resolve_child(from_json(parents), {}, api.threads_from_environment(), 1)
    top = ENGINE.top
    if top is None or (key is not None and scopes.root() is None):
        _lock(settings, key and scopes.ProcessScope(str(key), key))
    elif settings != top.settings:
        is_fork = top.settings.with_threads(settings.thread_count) == settings

        def stays(spec: ControlSpec) -> bool:
            """Keep the seeds, which may be the program's own. In a fork, keep all but threads."""
            is_count = spec.group == THREADS or spec.has_thread_count
            return not is_count if is_fork else spec.group == SEEDS

        with ENGINE.mutex:
            ENGINE.push(LockFrame(settings, top, borrows=stays))
