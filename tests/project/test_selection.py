"""Each test runs in the right environment, and CI notices one that runs in none."""

import re
import sys
from pathlib import Path

from support import ROOT, python, script

sys.path.append(str(ROOT / "tools"))
from not_run import not_run

TESTS = """
    import pytest
    def test_runs(): pass
    def test_gives_up(): pytest.skip("no luck")
    @pytest.mark.needs("absent")
    def test_absent(): pass
    @pytest.mark.needs("json")
    def test_one(): pass
    @pytest.mark.needs("json", "csv")
    @pytest.mark.slow
    def test_two(): pass
    @pytest.mark.extended
    def test_heavy(): pass
"""


def run_pytest(*options):
    """Returns the names of the tests that passed, in their order."""
    command = "-m", "pytest", "-rp", "-p", "support.selection", script(TESTS, "test_x.py")
    script("[pytest]\nmarkers =\n needs\n slow\n extended\n elsewhere", "pytest.ini")
    env = {"PYTHONPATH": str(ROOT / "tests"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return re.findall(r"PASSED .*::test_(\w+)", python(*command, *options, env=env).stdout)


def missed(*folders, absent=()):
    found = not_run(map(Path, folders), absent)
    return {each.test.partition("::test_")[2]: (each.excuse, each.reason) for each in found}


def test_a_test_that_is_skipped_or_left_out_everywhere_is_caught():
    run_pytest("--outcomes=first", "-p", "xdist.plugin", "-n2", "-m", "not extended and not slow")
    assert missed("first") == {
        "absent": (None, "needs absent"),
        "gives_up": (None, "no luck"),
        "heavy": ("extended", "not selected"),
        "two": (None, "not selected"),
    }
    assert missed("first", absent=[{"absent", "json"}]) == {
        **missed("first"),
        "absent": ("environment", "needs absent"),
    }
    run_pytest("--outcomes=second", "-m", "slow")
    assert list(missed("first", "second")) == ["absent", "gives_up", "heavy"]


def test_tests_are_selected_by_what_they_need_and_the_slow_ones_come_first():
    assert run_pytest("-k", "json") == ["two", "one"]
    assert run_pytest("--elsewhere=json", "-m", "needs and not elsewhere") == ["two"]
