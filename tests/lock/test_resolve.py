"""The rules by which options become settings, tested without a lock."""

import inspect
import json

import pytest
from support import refuses

import detsdk
from detsdk._config.settings import OPTIONS, Settings, ThreadCount, from_json, to_json
from detsdk._lock.options import Outer, Request, Role, keeps_streams, resolve, resolve_child
from detsdk._random.child_config import ChildConfig
from detsdk._random.keys import Key
from detsdk._random.scopes import Counter

PLAIN = Role(lambda: ThreadCount(8, "default"))


def call(**arguments):
    return Request(arguments, frozenset(arguments))


def after(earlier, request):
    return resolve(request, Outer(resolve(earlier, None, PLAIN)), PLAIN)


def test_the_signature_and_the_docstring_of_lock_follow_the_table():
    parameters = inspect.signature(detsdk.lock).parameters
    assert list(parameters) == [*OPTIONS, "unknown"]
    assert {parameters[name].default for name in OPTIONS} == {None}
    assert [name for name in OPTIONS if f"  {name}: " not in detsdk.lock.__doc__] == []


def test_a_first_lock_has_the_defaults_and_the_processs_threads():
    assert resolve(call(), None, PLAIN) == Settings(threads=8)
    assert resolve(call(threads=3), None, PLAIN).thread_count == (3, "given")


def test_options_carry_over_unless_the_call_names_them():
    first = call(seed=1, threads=3, strict=True, ops="warn")
    assert after(first, call(seed=2, ops="raise")) == Settings(
        seed=2, threads=3, threads_source="given", strict=True
    )
    assert after(first, Request({"strict": False, "threads": 5})).thread_count == (3, "given")
    assert after(first, Request({"strict": False})).strict


def test_only_a_named_seed_starts_new_streams():
    outer = Outer(Settings(seed=1), unseeded=frozenset({"torch.seed"}))
    from_variable = Request({"seed": 2})
    assert keeps_streams(from_variable, outer, PLAIN)
    kept = resolve(from_variable, outer, PLAIN)
    assert (kept.seed, kept.skip) == (1, {"torch.seed"})
    assert not keeps_streams(call(seed=2), outer, PLAIN)
    assert resolve(call(seed=2), outer, PLAIN) == Settings(seed=2)


def test_a_new_seed_ends_a_skip_of_seeds():
    first = call(skip=frozenset({"seeds", "audit"}))
    assert after(first, call()).skip == {"seeds", "audit"}
    assert after(first, call(seed=1)).skip == {"audit"}


def test_a_child_without_a_key_is_unseeded_until_it_locks_itself():
    withheld = resolve(call(seed=1), None, PLAIN._replace(withholds_seeds=True))
    assert withheld.seed_in_use is None
    assert resolve(Request({"seed": 4}), Outer(withheld, True), PLAIN).seed_in_use == 4


def test_portable_mode_fixes_the_threads_and_stays_on():
    portable = after(call(portable=True), call(portable=False))
    assert (portable.portable, portable.thread_count, portable.tf32) == (True, (2, "given"), False)
    with refuses("portable cannot go with tf32=True"):
        resolve(call(portable=True, tf32=True), None, PLAIN)


@pytest.mark.parametrize(
    ("source", "given", "asked", "default", "expected"),
    [
        ("default", {}, None, None, (8, "default")),
        ("default", {}, None, 1, (1, "default")),
        ("chosen", {}, None, 1, (8, "chosen")),
        ("chosen", {}, 3, 1, (3, "chosen")),
        ("given", {}, 3, 1, (8, "given")),
        ("given", {"threads": 4}, 3, 1, (4, "given")),
        ("given", {"portable": True}, None, None, (2, "given")),
    ],
)
def test_a_childs_threads(source, given, asked, default, expected):
    parent = Settings(threads=8, threads_source=source)
    assert resolve_child(parent, given, asked, default).thread_count == expected


def test_settings_survive_json():
    settings = Settings(seed=3, skip=frozenset({"audit", "torch"}), tf32=False)
    assert from_json(to_json(settings)) == settings


@pytest.mark.parametrize(
    "change", [{"format": 2}, {"novelty": 1}, {"settings": '{"seed": 1, "novelty": true}'}]
)
def test_a_parent_that_cannot_be_understood_is_refused(change):
    text = ChildConfig.of_this_process(Key("series", 3)).to_json()
    assert ChildConfig.from_json(text).key == Key("series", 3)
    with refuses(r"same release of detsdk.*\[unknown-parent\]"):
        ChildConfig.from_json(json.dumps({**json.loads(text), **change}))


def test_a_counter_tells_its_next_number_without_taking_it():
    counter = Counter(2**70)
    assert [counter.peek(), next(counter), counter.peek()] == [2**70, 2**70, 2**70 + 1]
