"""DETSDK_DEBUG says what the lock does, and changes nothing."""

import re

import pytest
from support import posix_only, python, script, verified

pytestmark = posix_only
PROGRAM = """
    import detsdk
    with detsdk.lock(1, threads=1):
        import random, subprocess, sys, threading
        threading.Thread(target=int).start()
        print(random.random(), random.Random().random(), flush=True)
        child = "import random; print(random.random())"
        subprocess.run([sys.executable, "-c", child], env={}, check=True)
"""


def lines_of(stderr):
    """Each line's process, topic and text."""
    found = [
        re.fullmatch(r"detsdk \[[\d.]+s pid (\d+)\] (\w+): (.*)", e) for e in stderr.splitlines()
    ]
    assert all(found), stderr
    return [each.groups() for each in found]


def test_it_tells_all_and_changes_no_number():
    given = {"DETSDK_OPS": "warn", "DETSDK_SKIP": "python.listdir"}
    quiet = python(script(PROGRAM), env={**given, "DETSDK_DEBUG": "0"})
    loud = python(script(PROGRAM), env={**given, "DETSDK_DEBUG": "1"})
    assert (loud.stdout, quiet.stderr) == (quiet.stdout, "")
    lines = lines_of(loud.stderr)
    parents = "\n".join(f"{topic}: {text}" for pid, topic, text in lines if pid == lines[0][0])
    for pattern in (
        r"options: seed=1, from lock\(\)",
        "options: ops=warn, from DETSDK_OPS",
        "restart: ",
        "controls: python.seed applied: 1",
        "controls: python.listdir skipped",
        "imports: hooked: .*numpy",
        "imports: subprocess is being imported",
        "streams: key .* of the kind 'thread', asked for in __main__",
        "children: key .* of the kind 'command', asked for in __main__",
        "undo: python.seed",
    ):
        assert re.search(pattern, parents), pattern
    assert any("locked by its parent" in text for pid, _, text in lines if pid != lines[0][0])


def test_it_follows_a_forked_worker_and_its_task():
    source = """
        import multiprocessing, detsdk
        detsdk.lock(1)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply(int)
    """
    lines = lines_of(python(script(source), env={"DETSDK_DEBUG": "1"}).stderr)
    workers = [text.partition(",")[0] for pid, _, text in lines if pid != lines[0][0]]
    assert {"forked from its locked parent", "a pool's task begins"} <= set(workers)


def test_topics_narrow_it():
    stderr = python(script(PROGRAM), env={"DETSDK_DEBUG": "streams, undo"}).stderr
    assert {topic for _, topic, _ in lines_of(stderr)} == {"streams", "undo"}


def test_an_unknown_topic_is_an_error():
    result = python(script("import detsdk.auto"), env={"DETSDK_DEBUG": "stream"}, status=2)
    assert "'stream' is no topic. Did you mean 'streams'?" in result.stderr


@pytest.mark.slow
def test_it_is_no_difference_to_verify():
    report = verified(script(PROGRAM), status=0, env={"DETSDK_DEBUG": "1"})
    assert report["ok"]
