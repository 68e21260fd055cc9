"""Receipts as references in the pytest plugin, and in the GitHub action."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import ROOT, environment, posix_only, python, script, slow

TRAIN = """
import sys
import numpy as np
import detsdk

def train(steps):
    weights = np.random.randn(4)
    for step in range(1, steps + 1):
        weights = weights - {rate} * np.random.randn(4)
        detsdk.step(weights=weights)

if __name__ == "__main__":
    assert sys.argv[2:] in ([], ["two words", "$(touch hacked)"]), sys.argv
    train(int(sys.argv[1]))
"""
TESTS = """
import pytest
from train import train

@pytest.mark.detsdk(5)
def test_script(detsdk_receipt):
    assert detsdk_receipt("train.py", 9, steps=6).environment["lock"]["seed"] == 5

def test_function(detsdk_receipt):
    detsdk_receipt(train, 2)
    detsdk_receipt(train, steps=6)
"""
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


def write(rate="0.1"):
    script(TRAIN.format(rate=rate), "train.py")


@slow
def test_the_fixture_checks_scripts_and_functions_against_receipts_named_after_the_test():
    def run(*flags, status, **variables):
        words = "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", "test_job.py", *flags
        return python(*words, status=status, env=variables).stdout

    write()
    script(TESTS, "test_job.py")
    assert run(status=1).count("Store it once with --detsdk-update") >= 2
    run("--detsdk-update", status=0, OMP_NUM_THREADS="3")
    names = ["test_function.2.receipt", "test_function.receipt", "test_script.receipt"]
    assert sorted(os.listdir("references/test_job")) == names
    run(status=0)
    write("(0.1 if step < 4 else 0.2)")
    output = run(status=1)
    assert re.search(r"test_script.receipt and train.py diverge in step 4", output)
    assert re.search(r"function.2.receipt and train\(\) diverge in step 4", output)
    assert "thread count" not in output
    assert "accept it with --detsdk-update" in output


def run_step(name, **given):
    """Run one of the action's steps as GitHub would, and return its status and its summary."""
    inputs = {key: each["default"] for key, each in ACTION["inputs"].items()}
    inputs.update(python=sys.executable, **given)
    step = next(each for each in ACTION["runs"]["steps"] if each["name"] == name)
    assert "${{" not in step["run"]
    variables = {
        key: inputs[re.fullmatch(r"\$\{\{ inputs\.(\S+) \}\}", text)[1]]
        for key, text in step["env"].items()
    }
    summary = Path("summary.md").resolve()
    summary.write_text("")
    variables.update(GITHUB_STEP_SUMMARY=str(summary), GITHUB_ACTION_PATH=str(ROOT))
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
    return subprocess.run(command, env=environment(**variables)).returncode, summary.read_text()


@slow
@posix_only
def test_the_action_stores_and_checks_a_reference_and_reports_in_the_summary():
    inputs = {
        "program": "train.py 9 'two words' '$(touch hacked)'",
        "reference": "a `touch hacked`.receipt",
        "steps": "6",
        "audit": "false",
    }
    write()
    status, summary = run_step("Check", **inputs)
    assert (status, "[no-reference]" in summary) == (2, True)
    assert run_step("Check", **inputs, update="true", options="--seed 2")[0] == 0
    status, summary = run_step("Check", **inputs)
    assert (status, "the same run" in summary) == (0, True)
    write("(0.1 if step < 4 else 0.2)")
    status, summary = run_step("Check", **{**inputs, "audit": "true"})
    assert (status, "diverge in step 4" in summary) == (1, True)
    assert re.findall(r"(?m)^## .*", summary) == ["## detsdk audit", "## detsdk verify"]
    assert not os.path.exists("hacked")


@posix_only
@pytest.mark.parametrize(
    "inputs",
    [{"audit": "false"}, {"reference": "a.receipt"}, {"update": "yes"}, {"program": "a.py 'b"}],
)
def test_the_action_never_passes_on_inputs_that_check_nothing(inputs):
    assert run_step("Check", **inputs) == (2, "")
