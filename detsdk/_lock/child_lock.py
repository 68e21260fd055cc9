"""Locking a child process with what its parent has left it."""

from __future__ import annotations

import dataclasses
import json
import os
import sys
from typing import Any

from detsdk._config.settings import SEEDS, THREADS, Settings
from detsdk._lock import api, children, restart, threads
from detsdk._lock.at_exit import check_at_exit
from detsdk._lock.engine import ENGINE
from detsdk._lock.frame import LockFrame
from detsdk._lock.options import from_variables
from detsdk._random import lock_state, scopes, start_order
from detsdk._random.event_log import EVENT_LOG
from detsdk._random.keys import Key
from detsdk._system import ranks
from detsdk._system.environ import PARENT_VARIABLE
from detsdk.errors import DetsdkError, Message


def at_startup() -> None:
    """Called by detsdk.pth, and by `sitecustomize` where that is missing."""
    text = os.environ.pop(PARENT_VARIABLE, None)
    try:
        if text is not None and _parsed(text).get("host") == start_order.host():
            adopt(text, is_command=True)
    except DetsdkError as error:
        exit_at_startup(error)


def exit_at_startup(error: DetsdkError) -> None:
    """site would print an exception and then run the program unlocked."""
    print(f"detsdk: error: {error}", file=sys.stderr, flush=True)
    os._exit(2)


def _parsed(text: str) -> dict[str, Any]:
    try:
        legacy = dict(json.loads(text))
    except (ValueError, TypeError):
        raise DetsdkError(f"{PARENT_VARIABLE} is damaged; unset it.") from None
    return legacy


def _settings(terms: str) -> Settings:
    known = {field.name for field in dataclasses.fields(Settings)}  # the parent's may be newer
    values = {name: value for name, value in json.loads(terms).items() if name in known}
    values.update({k: frozenset(v) for k, v in values.items() if isinstance(v, list)})
    return Settings(**values)


def adopt(text: str, *, is_command: bool = False) -> None:
    legacy = _parsed(text)
    lock_state.already_warned.update(legacy["said"])
    lock_state.programs.update(legacy.get("programs", ()))
    if "ledger" in legacy:  # the parent's detsdk may be older
        EVENT_LOG.continue_from(*legacy["ledger"])
    if answer := legacy.get("answer"):
        EVENT_LOG.send(answers=[answer])
    # What the parent has set for this child is obeyed, or a sweep over DETSDK_SEED would collapse.
    variables = lock_state.option_variables().items() - legacy["variables"].items()
    given, parents = from_variables(dict(variables)), _settings(legacy["terms"])
    settings = api.with_portability(dataclasses.replace(parents, **given), parents, given)
    is_rank = is_command and bool(ranks.variables()) and ranks.variables() != legacy["ranks"]
    if "threads" in given:
        settings = dataclasses.replace(settings, threads_given=True, threads_chosen=True)
    else:
        settings = threads.for_child(settings, is_rank=is_rank)
    root = None
    if "seed" in given:
        root = scopes.ProcessScope(str(settings.seed))
    elif is_rank and legacy["root"]:
        name, key = legacy["root"]
        root = scopes.ProcessScope(name, key and Key(*key))
        root.is_rank, root.launch = True, legacy.get("launch", 0)
    elif legacy["key"] and (key := _own_key(Key(*legacy["key"]), legacy.get("ticket"))):
        root = scopes.ProcessScope(str(key), key)
    _lock(settings, root)


def _own_key(key: Key, ticket: list[str] | None) -> Key | None:
    if ticket is None:
        return key
    try:
        number = start_order.take(*ticket)
    except OSError as error:
        cure = "Set TMPDIR to a folder that can be written, or start it as [sys.executable, ...]"
        problem = Message(f"This Python is not seeded: {error}. {cure}.", code="process-not-seeded")
        EVENT_LOG.write(problems=[problem])
        lock_state.warn_once(problem)
        return None
    return Key.of(str(key), number=number) if number else key


def _lock(settings: Settings, root: scopes.ProcessScope | None) -> None:
    if root is None:
        settings = dataclasses.replace(settings, skip=settings.skip | {SEEDS})
    restart.forbid()
    children.note_heir()
    with ENGINE.mutex:
        ENGINE.push(LockFrame(settings, ENGINE.top, root=root))
    check_at_exit()


def become_worker(terms: str, key: Key | None) -> None:
    """In a pool's process, which may be locked already, by a fork or as it was spawned."""
    settings, top = threads.for_child(_settings(terms), is_worker=True), ENGINE.top
    if top is None or (key is not None and scopes.root() is None):
        _lock(settings, key and scopes.ProcessScope(str(key), key))
    elif settings != top.settings:
        # Seeds stay as they are: the program's own may be among them.
        same = dataclasses.replace(top.settings, threads=settings.threads) == settings
        with ENGINE.mutex:
            if same:  # a fork, in which whatever else the program has changed stays too
                layer = LockFrame(
                    settings, top, borrows=lambda c: c.group != THREADS and not c.has_thread_count
                )
            else:
                layer = LockFrame(settings, top, borrows=lambda control: control.group == SEEDS)
            ENGINE.push(layer)
