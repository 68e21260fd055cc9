"""`detsdk selftest`: its outcomes, its limits and its evidence file, and the real cases."""

import json
import socket
from collections import Counter
from pathlib import Path

import pytest
from support import cli, needs, script

from detsdk._libraries import all_libraries
from detsdk._selftest.catalogue import all_cases

_CASES = """
import json, os, random, socket, sys, time
import numpy as np
from detsdk._selftest.cases import SkipError, benchmark, check, repeats

@repeats("numpy.seed")
def draws(device):
    return [np.random.rand(3)]

@repeats("numpy.seed")
def constant(device):
    return [np.ones(3)]

@repeats()
def incurable(device):
    return [os.getpid()]

@repeats()
def empty(device):
    return [np.zeros(3)]

@check()
def crashes(device):
    print("last words in", os.getcwd(), "on", socket.gethostname(), file=sys.stderr, flush=True)
    os._exit(7)

@check()
def raises(device):
    raise ValueError(f"no {__file__}")

@check()
def skips(device):
    raise SkipError("no dice")

@check()
def reads_the_evidence(device):
    with open(os.environ["EVIDENCE"]) as file:
        return json.load(file)["detsdk"]

@benchmark()
def ratio(device):
    return {"a / b": 1 / 3}
"""
_HANGING = """
import time
from detsdk._selftest.cases import check

@check()
def hangs(device):
    time.sleep(600)

@check()
def follows(device):
    return device
"""


def selftest(*arguments, status):
    variables = {"PYTHONPATH": ".", "EVIDENCE": str(Path("selftest.json").resolve())}
    cli("selftest", "--device", "cpu", *arguments, status=status, env=variables)
    return {e["name"]: e for e in json.loads(Path("selftest.json").read_text())["cases"]}


def plugin(cases, module="json"):
    script("[detsdk.libraries]\ndice = detsdk_dice\n", "dice-1.dist-info/entry_points.txt")
    script("", "detsdk_dice/__init__.py")
    script(f'module = "{module}"', "detsdk_dice/manifest.toml")
    script(cases, "detsdk_dice/selftest/rolls.py")


@pytest.mark.slow
def test_each_outcome_and_going_on_past_failures():
    plugin(_CASES)
    found = selftest("--only", "dice.", status=1)
    assert {name.removeprefix("dice.rolls."): e["outcome"] for name, e in found.items()} == {
        "draws": "confirmed",
        "constant": "did-not-vary",
        **dict.fromkeys(("incurable", "empty", "crashes", "raises"), "failed"),
        "skips": "skipped",
        "reads_the_evidence": "passed",
        "ratio": "measured",
    }
    assert "last words" in found["dice.rolls.crashes"]["stderr"]
    assert found["dice.rolls.raises"]["detail"] == "ValueError: no .../rolls.py"
    assert found["dice.rolls.ratio"]["figures"] == {"a / b": 0.333}
    text = Path("selftest.json").read_text()
    assert "detsdk-" not in text
    assert f"on {socket.gethostname()}" not in text


@pytest.mark.slow
def test_the_limits_end_a_hang():
    plugin(_HANGING)
    found = selftest("--only", "dice.", "--timeout", "1", status=1)
    assert [each["outcome"] for each in found.values()] == ["unfinished", "unfinished"]
    found = selftest("--only", "dice.", "--case-timeout", "8", status=1)
    assert [each["outcome"] for each in found.values()] == ["failed", "passed"]


def test_a_run_in_which_nothing_ran_is_not_ok():
    plugin(_HANGING, module="absent_dice")
    assert {e["outcome"] for e in selftest("--only", "dice.", status=1).values()} == {"skipped"}


def test_it_replaces_no_file_of_another_kind_and_refuses_an_unknown_case():
    script("{}", "mine.json")
    assert "foreign-file" in cli("selftest", "--out", "mine.json", status=2).stderr
    assert Path("mine.json").read_text().strip() == "{}"
    assert "No case matches" in cli("selftest", "--only", "no-such", status=2).stderr


def test_the_cases_name_real_controls_and_their_programs_can_share_a_process():
    controls = {name for each in all_libraries() for name in each.control_specs}
    assert {name for case in all_cases() for name in case.controls} <= controls
    files = (path for each in all_libraries() for path in Path(each.folder).glob("selftest/*.py"))
    assert set(Counter(path.name for path in files).values()) == {1}


@pytest.mark.slow
@needs("torch", "jax", "transformers")
def test_the_real_cases_run_on_the_cpu():
    found = selftest("--jobs", "2", "--timeout", "1500", "--case-timeout", "600", status=0)
    assert found["torch.eager.draws"]["outcome"] == "confirmed"
    absent = {name.partition(".")[0] for name, e in found.items() if "not installed" in e["detail"]}
    assert absent <= {"cupy", "triton"}
