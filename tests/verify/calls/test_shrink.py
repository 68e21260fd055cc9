"""shrink=: the search, the folder, and functions of NumPy's."""

import os
import random
import time
from pathlib import Path

import numpy as np
import pytest
from support import cli, script, verified
from support.shrinking import outcome_of

import detsdk
from detsdk._contracts.scripts import Graph, Node, Source, Way, comment
from detsdk._verify.calls.shrinking import api, folder
from detsdk._verify.calls.shrinking.runner import Runner
from detsdk._verify.calls.shrinking.script import Comparison, files_of
from detsdk._verify.calls.shrinking.search import Budget, Search, faults_in
from detsdk._verify.report import VerifyReport
from detsdk._verify.shrunk import Shrunk

X = np.random.RandomState(0).randn(6, 16).astype("float32")
#: In this toy library, a `scale` straight after a `shift` is wrong on three rows or more.
RIGHT = Way("right", "right", "return model(**arrays, is_faulty=False)")
FAULTY = Way("faulty", "faulty", "return model(**arrays, is_faulty=True)")
CODE = {"shift": "{0} + 1", "scale": "{0} * 2", "add": "{0} + {1}", "flip": "{0}[::-1]"}


def write_toy(graph, name):
    shifted = {node.outputs[0] for node in graph.nodes if node.kind == "shift"}
    lines = [f"def {name}({', '.join(graph.arrays)}, is_faulty):"]
    for node in graph.nodes:
        is_fused = node.kind == "scale" and node.inputs[0] in shifted
        fault = " + (is_faulty and len({0}) > 2)" * is_fused
        code = (node.detail or CODE[node.kind]) + fault
        lines.append(f"{node.outputs[0]} = {code.format(*node.inputs)}")
    return Source("\n    ".join([*lines, f"return [{', '.join(graph.outputs)}]"]))


def buried(seed, scale=None):
    """A random graph with branches, and the fault somewhere in it."""
    choices, nodes = random.Random(seed), []
    place = choices.randrange(25)
    for n in range(25):
        last, kind = nodes[-1].outputs[0] if nodes else "in", choices.choice(["add", "flip"])
        if n == place:
            nodes += Node("shift", (last,), ("s",)), Node("scale", ("s",), ("f",), scale)
        else:
            other = choices.choice(nodes).outputs[0] if nodes else "in"
            nodes.append(Node(kind, (last, other)[: 1 + (kind == "add")], (f"v{n}",)))
    return Graph("toy", tuple(nodes), {"in": X / 9}, {}, nodes[-1].outputs, write_toy)


def shrunk_toy(runner, graph, seconds=600):
    comparison = Comparison(graph, RIGHT, FAULTY, RIGHT, 1e-4)
    budget = Budget(runner, time.monotonic() + 600)
    [fault] = faults_in(*budget.results(comparison, files_of(comparison), 600), 1e-4)
    budget.deadline = time.monotonic() + seconds
    return api._best(Search(budget, comparison, fault, 0))


@pytest.mark.slow
def test_a_fault_of_two_nodes_is_found_wherever_it_is_buried():
    with Runner() as runner:
        for seed in range(4):
            shrunk = shrunk_toy(runner, buried(seed))
            assert (shrunk.operations, shrunk.shapes) == (("shift", "scale"), ((3, 1),)), seed
            assert shrunk.is_smallest
            assert not shrunk.has_own_values


@pytest.mark.slow
def test_a_smaller_model_that_ends_its_process_is_only_a_failed_try():
    ending = "({0} * 2 if {0}.shape[1] > 1 else __import__('os')._exit(3))"
    with Runner() as runner:
        assert shrunk_toy(runner, buried(0, ending)).shapes == ((3, 2),)


def test_when_the_time_is_up_the_best_script_so_far_is_kept():
    with Runner() as runner:
        shrunk = shrunk_toy(runner, buried(0), seconds=0)
    assert (len(shrunk.operations), shrunk.is_smallest) == (26, False)


@pytest.mark.parametrize("text", ["a\nimport os", "a\rb", "\x0c\x00\\", "\u2028\ud800"])
def test_any_text_stays_a_comment(text):
    names = {}
    exec(f"{comment(text)}\nafter = 1".encode("ascii"), names)
    assert names.keys() == {"__builtins__", "after"}
    assert len(comment(text).splitlines()) == 1


@pytest.mark.slow
def test_a_function_of_the_users_goes_into_the_script_without_its_module():
    np.save("x.npy", X)
    script("def lose(x):\n    return (x + 1e6) - 1e6\n", "lib.py")
    flags = "--input=x.npy", "--checks=precision", "--shrink=bug"
    shrunk = verified("lib:lose", *flags, status=1)["shrunk"]
    os.remove("lib.py")
    assert (shrunk["script"], shrunk["shapes"]) == (os.path.join("bug", "repro.py"), [[1, 1]])
    assert (shrunk["has_own_code"], shrunk["has_own_values"]) == (True, True)
    status, output = outcome_of(shrunk["script"])
    assert status == 1
    assert all(each in output for each in (f"numpy {np.__version__}", "expected", "actual", "FAIL"))


def test_two_functions_are_compared_on_the_smallest_input_and_keywords_stay_text():
    name = "'] = 0; open('injected', 'w') #\n"
    report = detsdk.verify(
        lambda **given: np.maximum(given[name], 0),
        kwargs={name: X},
        reference=lambda **given: np.abs(given[name]),
        shrink="bug",
    )
    assert report.shrunk.shapes == ((1, 1),)
    assert outcome_of(report.shrunk.script)[0] == 1
    assert not list(Path().rglob("injected"))
    assert "Look at them before you share them" in " ".join(str(report).split())


def test_nothing_is_written_if_no_check_fails():
    report = detsdk.verify(np.tanh, X, checks="rerun,precision", shrink="bug")
    assert (report.ok, report.shrunk, os.path.exists("bug")) == (True, None, False)


def test_a_check_that_cannot_be_shrunk_says_why():
    detsdk.verify(np.tanh, X, reference="stored.json", update=True)
    report = detsdk.verify(np.sin, X, reference="stored.json", shrink="bug")
    assert (report.shrunk.script, os.path.exists("bug")) == (None, False)
    assert "reference was not shrunk" in str(report)
    with open("log", "w") as file:
        report = detsdk.verify(lambda x: x + file.closed, X, reference=np.sin, shrink="bug")
    assert "cannot be sent to another process" in report.shrunk.reason


def test_no_file_in_the_folder_is_replaced():
    files = {"repro.py": b"new", "model.onnx": b"new"}
    report = VerifyReport("", (), {}, shrunk=Shrunk("backend", _contents=files))
    Path("model.onnx").write_bytes(b"the user's")
    scripts = [folder.written(report, Path.cwd()).shrunk.script for _ in range(2)]
    assert scripts == [os.path.join(each, "repro.py") for each in ("repro-2", "repro-3")]
    assert Path("model.onnx").read_bytes() == b"the user's"
    assert not Path("repro.py").exists()


def test_files_that_cannot_all_be_written_leave_none():
    files = {"repro.py": b"", "no/such.npz": b""}
    report = VerifyReport("", (), {}, shrunk=Shrunk("backend", _contents=files))
    assert "Cannot write" in folder.written(report, Path("bug").absolute()).shrunk.reason
    assert not os.listdir("bug")


@pytest.mark.parametrize(
    ("value", "code"),
    [
        (True, "bad-option"),
        ("", "bad-option"),
        ("file", "cannot-write"),
        ("file/a", "cannot-write"),
    ],
)
def test_a_bad_folder_is_refused_before_anything_runs(value, code):
    Path("file").touch()
    with pytest.raises(detsdk.DetsdkError) as raised:
        detsdk.verify(pytest.fail, shrink=value)
    assert raised.value.code == code


def test_a_program_cannot_be_shrunk():
    assert "--shrink" in cli("verify", "--shrink=bug", script("print(1)"), status=2).stderr
