"""Which change between two runs is named as the cause of their difference."""

import copy
import json
import random
from pathlib import Path

import pytest
from support import python, script

from detsdk._receipt import file_format
from detsdk._receipt.reader import Receipt
from detsdk._receipt.records import Fact
from detsdk._verify.receipts.causes import Symptom, causes_of, environment_of

PROGRAM = """
import sys
import numpy as np
import detsdk
detsdk.lock(0, threads=1, receipt="real.receipt")
def augment(x):
    return x + np.random.default_rng().normal()
def update(w, x):
    return w - 0.1 * x
detsdk.step(weights=update(1, augment(np.loadtxt("data.txt"))))
"""
COMMAND = ["script.py", "--lr", "0.1", "--data", "data.txt", "--out", "a"]


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """The facts of a real run, by kind and name."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("run"))
        script("1 2 3", "data.txt")
        python(script(PROGRAM), *COMMAND[1:])
        with Receipt("real.receipt") as receipt:
            found = {(each.kind, each.name): each.value for each in receipt.facts}
    return {**found, ("workers", "num_workers"): 2, ("setting", "eps"): 1e-8, DROPOUT[:2]: 0.1}


def explained(old, new, part="loss", *, later=(), **options):
    for path, table, more in ("a", old, ()), ("b", new, later):
        facts = [*(Fact(*key, value, 1, "0") for key, value in table.items()), *more]
        Path(path).write_bytes(file_format.HEADER + b"".join(map(file_format.fact_line, facts)))
    with Receipt("a") as first, Receipt("b") as second:
        json.dumps(environment_of(second))
        return causes_of(first, second, part and Symptom(5, part, "0", **options))


def edited(table, *changes):
    """Each change is a path, beginning with a fact's kind and name, and then a value."""
    table = copy.deepcopy(table)
    for kind, name, *path, value in changes:
        owner, key = table, (kind, name)
        for each in path:
            owner, key = owner[key], each
        owner[key] = value
    return table


def code(part):
    return ("code", "script.py", "digest", "0"), ("code", "script.py", "parts", part, "0")


SEED = "environment", "lock", "seed", 1
THREADS = "environment", "lock", "threads", 4
NUMPY = "environment", "packages", "numpy", "0.1"
DATA = "file", "data.txt", "digest", "0"
WORKERS = "workers", "num_workers", 4
EPSILON = "setting", "eps", 1e-6
DROPOUT = "setting", "Dropout.p", 0.5
RATE = "arguments", "command", 2, "0.2"
OUTPUT = "arguments", "command", 6, "b"


@pytest.mark.parametrize(
    ("part", "changes", "kind", "words"),
    [
        ("data", [SEED, DATA, WORKERS], "seed", "the seed was 0 and is now 1"),
        ("data", [DATA, THREADS, EPSILON, OUTPUT], "file", "data.txt has other contents"),
        ("data", [WORKERS, EPSILON, *code("update")], "workers", "worker_invariant=True"),
        ("weights", [WORKERS, EPSILON], "setting", "eps was 1e-08 and is now 1e-06"),
        ("weights", [EPSILON, RATE], "setting", "because the argument --lr"),
        ("loss", [EPSILON, DROPOUT], "setting", "Dropout.p was 0.1 and is now 0.5"),
        ("loss", [RATE, OUTPUT], "argument", "--lr was 0.1 and is now 0.2"),
        ("data", [*code("update"), *code("augment")], "code", "that augment in script.py"),
        ("weights", [*code("augment"), *code("update")], "code", "that update in script.py"),
        ("loss", [NUMPY], "environment", "go back to numpy"),
        ("loss", [THREADS], "threads", "threads=1"),
        ("loss", [("environment", "cpu", "model", "Another")], "machine", "possibly that CPU"),
        ("data", [("environment", "ranks", 2), THREADS], "world-size", "world size of 1"),
        ("loss", [OUTPUT], "not-repeatable", "detsdk verify"),
        ("random", [THREADS], "not-repeatable", "likely to matter"),
        ("loss", [], "not-repeatable", "does not repeat"),
    ],
)
def test_the_likeliest_change_for_the_part_is_the_cause(real, part, changes, kind, words):
    found = explained(real, edited(real, *changes), part)
    assert found.kind == kind
    assert words in f"{found.text} {found.fix}"


def test_rounding_points_to_the_threads_and_a_jump_to_the_code(real):
    new = edited(real, THREADS, *code("update"))
    assert explained(real, new, is_rounding=True).kind == "threads"
    assert explained(real, new, is_rounding=False).kind == "code"


def test_an_edit_is_given_with_both_commits(real):
    old = edited(real, ("code", "git", {"commit": "a" * 40, "dirty": False}))
    new = edited(real, ("code", "git", {"commit": "b" * 40, "dirty": True}), *code("update"))
    assert f"{'a' * 10} and {'b' * 10} with uncommitted changes" in explained(old, new).text


def test_the_learning_rate_of_that_step_counts(real):
    numbers = {"learning_rate": 0.1}, {"learning_rate": 0.01}
    assert "rate was 0.1 and is now 0.01" in explained(real, real, "weights", numbers=numbers).text
    assert explained(real, real, "data", numbers=numbers).kind == "not-repeatable"


def test_workers_are_not_blamed_when_the_draws_do_not_follow_them(real):
    flag = "arguments", "command", [*COMMAND, "--workers", "2"]
    old = edited(real, ("environment", "lock", "worker_invariant", True), flag)
    new = edited(old, WORKERS, ("arguments", "command", -1, "4"))
    assert explained(old, new, "data").kind == "not-repeatable"


def test_a_renamed_stream_gets_its_exact_fix(real):
    new = {
        (kind, name.replace("augment", "noise")): json.loads(
            json.dumps(value).replace("augment", "noise")
        )
        for (kind, name), value in real.items()
    }
    assert 'renamed={"noise": "augment"}' in explained(real, new, "data").fix


def test_what_has_only_moved_is_no_change(real):
    names = {"data.txt": "sets/train.txt", "script.py": "main.py"}
    new = {(kind, names.get(name, name)): value for (kind, name), value in real.items()}
    new["arguments", "command"] = ["main.py", "--out=a", "--data=sets/train.txt", "--lr=0.1"]
    found = explained(real, new)
    assert found.kind == "not-repeatable"
    assert [(e.what, e.likelihood) for e in found.changes] == [("the argument --data", "low")]
    new["file", "sets/train.txt"] = {"size": 1, "digest": "0"}
    assert "sets/train.txt was read in place of data.txt" in explained(real, new).text


def test_a_file_that_is_renamed_and_edited_is_named_as_edited(real):
    new = edited(real, *code("update"))
    new["code", "other.py"] = new.pop(("code", "script.py"))
    found = explained(real, new, "weights")
    assert "update in other.py was edited" in found.text
    assert len(found.changes) == 1


def test_which_files_of_a_folder_are_named_is_no_change(real):
    folder = "file", "images/**/*.png", {"size": 9, "digest": "0", "files": 99}
    old, new = (
        edited(real, folder, ("file", f"images/{n}.png", {"size": 1, "digest": n})) for n in "12"
    )
    assert explained(old, new).changes == ()


def test_the_file_that_has_changed_in_a_small_folder_is_named(real):
    value = {"size": 9, "digest": "0", "files": 2, "each": {"a/1.png": "1", "a/2.png": "2"}}
    folder = "file", "images/**/*.png"
    old = edited(real, (*folder, value))
    new = edited(old, (*folder, "digest", "1"), (*folder, "each", "a/2.png", "3"))
    assert "the file images/a/2.png has other contents" in explained(old, new).text


@pytest.mark.parametrize(("step", "kind"), [(3, "setting"), (5, "setting"), (6, "not-repeatable")])
def test_a_later_fact_counts_from_its_step(real, step, kind):
    assert explained(real, real, "weights", later=[Fact(*EPSILON, step, "0")]).kind == kind


def test_a_resume_is_blamed_for_the_step_after_it(real):
    checkpoint = Fact("file", "last.pt", {"size": 1, "digest": "0"}, 5, "0")
    found = explained(real, real, "data", later=[Fact("resume", "at byte", 9, 5, "0"), checkpoint])
    assert (found.kind, found.text) == (
        "resume",
        "probably that the second run was resumed after step 4",
    )
    assert explained(real, real, later=[Fact("resume", "at byte", 9, 6, "0")]).changes == ()


def test_changes_between_runs_that_agree_have_made_no_difference(real):
    found = explained(real, edited(real, NUMPY, OUTPUT), None)
    assert found.text == ""
    assert [each.reason for each in found.changes] == ["no effect on what was compared"] * 2


def test_without_facts_nothing_is_claimed(real):
    found = explained(real, {}, "buffers")
    assert found.kind != "not-repeatable"
    assert "data.txt" not in str(found)


def test_no_value_crashes_the_comparison(real):
    draw = random.Random(0)
    odd = [None, 1, -1e999, "", "\ud800\x1b", [], [[]], {}, {"digest": {}}, [1, 2, 3], "x" * 9999]

    def spoiled(value):
        if isinstance(value, (dict, list)) and value and draw.random() < 0.7:
            key = draw.choice(list(value) if isinstance(value, dict) else range(len(value)))
            value = copy.copy(value)
            value[key] = spoiled(value[key])
            return value
        return draw.choice(odd)

    for _ in range(400):
        old, new = (
            {k: spoiled(v) if draw.random() < 0.15 else v for k, v in real.items()} for _ in "ab"
        )
        found = explained(old, new, draw.choice(["data", "weights"]))
        texts = [found.text, found.fix, *found.notes]
        texts += [text or "" for each in found.changes for text in vars(each).values()]
        assert all(text.isprintable() for text in texts), texts


def test_an_edit_that_the_steps_do_not_show_is_not_called_harmless(real):
    assert "detsdk.record()" in explained(real, edited(real, *code("update")), None).notes[0]
    assert explained(real, edited(real, OUTPUT), None).notes == ()
