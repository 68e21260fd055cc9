"""The interpreter restarts where nobody can tell, and nowhere else."""

import sys

import pytest
from support import can_restart, python, script

pytestmark = pytest.mark.by_version

REPORT = """
import detsdk
status = detsdk.status()
[state] = [each.state for each in status.controls if each.name == "python.hash-order"]
print(state, status.ok, hash("a"))
"""


def outcome(*arguments, **options):
    result = python(*arguments, **options)
    return result.stdout.split()[-3:-1]


@can_restart
def test_hash_order_varies_without_the_lock_and_repeats_with_it():
    body = "import sys\nprint(*set('abcdefghijklmnop'), sys.argv[1:], sys.flags.optimize, input())"
    plain, locked = script(body, "plain.py"), script(f"import detsdk.auto\n{body}")
    assert python(plain, stdin="x").stdout != python(plain, stdin="x").stdout
    [output] = {python("-O", locked, "a b", stdin="line").stdout for _ in range(3)}
    assert output.endswith("['a b'] 1 line\n")


@can_restart
@pytest.mark.parametrize(
    "start",
    [
        '"""Doc."""\nfrom __future__ import annotations\nimport os, json\nimport detsdk.auto',
        "from detsdk import auto",
        "import detsdk; detsdk.lock(1)",
        "from detsdk import lock as pin\nreport = pin(\n    1,\n    skip=['threads'],\n)",
        "import os\nimport detsdk as d\nprint(d.lock(int(os.environ.get('S', 1))).ok)",
        "import warnings\nwarnings.filterwarnings('ignore', 'seed-overridden')\nimport detsdk.auto",
        "import detsdk\nwith detsdk.lock(1):\n    pass\ndetsdk.lock()",
    ],
)
def test_a_leading_lock_restarts(start):
    assert outcome(script(start + REPORT)) == ["applied", "True"]
    assert outcome("-m", "script") == ["applied", "True"]


@pytest.mark.parametrize(
    "start",
    [
        "print('once')\nimport detsdk.auto",
        "import detsdk; print('once'); detsdk.lock(1, strict=True)",
        "import helper\nimport detsdk.auto",
        "import helper, detsdk.auto",
        "import colorsys\nimport detsdk.auto",
        "import detsdk\ndetsdk.lock(print('once') or 1)",
        "import detsdk\nprint(print('once'), detsdk.lock(1))",
        "import detsdk\ndetsdk.lock(1) if not print('once') else 0",
        "import detsdk\ndef main():\n    print('once')\n    detsdk.lock(1)\nmain()",
        "import locking_helper",
        "import warnings\nwarnings.simplefilter(print('once') or 'default')\nimport detsdk.auto",
    ],
)
def test_nothing_runs_twice(start):
    script("print('once')", "helper.py")
    script("print('once')", "colorsys.py")  # the name of a standard module
    script("print('once')\nimport detsdk.auto", "locking_helper.py")
    result = python(script(start + REPORT))
    assert result.stdout.count("once") == 1
    assert result.stdout.split()[-3:-1] == ["too-late", "True"]
    assert result.stderr == ""


@pytest.mark.parametrize(
    "host",
    [
        ["-E", "script.py"],
        ["-R", "script.py"],
        ["-i", "script.py"],
        ["-m", "cProfile", "-o", "profile", "script.py"],
        ["-c", "import runpy; runpy.run_path('script.py', run_name='__main__')"],
        ["-c", "import detsdk.auto" + REPORT],
    ],
)
def test_other_hosts_carry_on_with_a_notice(host):
    script("import detsdk.auto" + REPORT)
    assert outcome(*host) == ["too-late", "True"]


def test_the_reports_first_line_tells_of_it():
    first_line = python("-c", "import detsdk; print(detsdk.lock(1))").stdout.splitlines()[0]
    assert first_line.endswith("It was too late for python.hash-order.")


def test_a_script_on_stdin_runs_to_its_end():
    assert outcome("-", stdin="import detsdk.auto" + REPORT) == ["too-late", "True"]


def test_pytest_keeps_its_output():
    script("import detsdk.auto\ndef test_it():\n    assert detsdk.status()", "test_it.py")
    assert "1 passed" in python("-m", "pytest", "-p", "no:cacheprovider", "test_it.py").stdout


@can_restart
def test_a_package_that_does_something_is_not_run_twice():
    script("import detsdk.auto" + REPORT, "package/__main__.py")
    script('"""Only a docstring."""', "package/__init__.py")
    assert outcome("-m", "package") == ["applied", "True"]
    script("print('once')", "package/__init__.py")
    assert python("-m", "package").stdout.count("once") == 1


def test_a_users_hash_seed_is_kept_and_checked():
    script("import detsdk.auto" + REPORT)
    expected = python("-c", "print(hash('a'))", env={"PYTHONHASHSEED": "42"}).stdout
    assert python("script.py", env={"PYTHONHASHSEED": "42"}).stdout == f"applied True {expected}"
    result = python("script.py", env={"PYTHONHASHSEED": "random"})
    assert result.stdout.startswith("too-late")
    assert "PYTHONHASHSEED is 'random'" in result.stderr


@pytest.mark.parametrize("value", ["0", "42"])
def test_setting_the_variable_in_the_script_is_not_taken_for_success(value):
    start = f"import os\nos.environ['PYTHONHASHSEED'] = '{value}'\nimport detsdk.auto"
    assert outcome(script(start + REPORT)) == ["too-late", "True"]


def test_skipping_hash_order_skips_the_restart():
    source = (
        "import sys, detsdk\ndetsdk.lock(skip=['hash-order'])\nprint(sys.flags.hash_randomization)"
    )
    assert python(script(source)).stdout == "1\n"


@pytest.mark.skipif(sys.version_info >= (3, 10), reason="only 3.9 lacks sys.orig_argv")
def test_python_3_9_gets_the_notice():
    assert outcome(script("import detsdk.auto" + REPORT)) == ["too-late", "True"]
