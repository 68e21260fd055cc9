"""detsdk.verify_program(): what it accepts, and that it leaves its caller alone."""

import json
import os
import random
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import cli, fresh, script, verified

import detsdk
from detsdk._cli import main
from detsdk._verify.programs import api

DRAWS = "import random, sys\nprint(random.random(), sys.argv[1:])"


@pytest.mark.parametrize(
    ("argv", "name", "command"),
    [
        (["script.py", "--epochs", 2], "script.py", ["script.py", "--epochs", "2"]),
        ("script.py", "script.py", ["script.py"]),
        ("my script.py", "my script.py", ["my script.py"]),
        (Path("script.py"), "script.py", ["script.py"]),
        ((Path(sys.executable), Path("script.py")), "script.py", ["script.py"]),
        (["python", "-m", "script", "x"], "script", ["-m", "script", "x"]),
        (["-m", "script"], "script", ["-m", "script"]),
        (["python", "-c", "1"], f"{sys.executable} -c ...", ["-c", "1"]),
    ],
    ids=lambda value: value.replace(sys.executable, "python") if isinstance(value, str) else None,
)
def test_the_ways_to_name_a_program(argv, name, command):
    script("")
    script("", "my script.py")
    program = api._program(api._words(argv))
    assert (program.name, program.command) == (name, (sys.executable, *command))


@pytest.mark.parametrize(
    ("argv", "options", "error", "message"),
    [
        ("script.py --epochs 2", {}, TypeError, r"as a list: \['script.py', '--epochs', '2'\]"),
        ([], {}, ValueError, "Name what to run"),
        (["python"], {}, ValueError, "Name what to run"),
        (print, {}, TypeError, r"call verify\(\)"),
        (["script.py", None], {}, TypeError, "not None"),
        (["absent.py"], {}, ValueError, "'absent.py' does not exist"),
        (["absent-command"], {}, ValueError, "was not found"),
        (["script.py"], {"runs": 1}, ValueError, "^runs must be"),
        (["script.py"], {"runs": "3"}, TypeError, "^runs must be"),
        (["script.py"], {"steps": True}, TypeError, "^steps must be"),
        (["script.py"], {"timeout": float("nan")}, ValueError, "^timeout must be"),
        (["script.py"], {"seed": -1}, ValueError, "^seed must be"),
        (["script.py"], {"skip": ["sheds"]}, ValueError, "Did you mean 'seeds'"),
        (["script.py"], {"allow_overwrite": "no"}, TypeError, "True or False"),
        (["script.py"], {"keep": ""}, ValueError, "^keep must be a path"),
        (["script.py"], {"trace": "script.py"}, ValueError, "is not replaced"),
        (["script.py"], {"no_lock": True, "strict": True}, ValueError, "^no_lock cannot go"),
        (["script.py"], {"stepss": 3}, TypeError, "Did you mean 'steps'"),
        (["script.py"], {"step": 3}, ValueError, "^step needs trace.* pass steps"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(argv, options, error, message):
    script("open('ran', 'w')")
    with pytest.raises(error, match=message) as caught:
        detsdk.verify_program(argv, **{"allow_overwrite": True, **options})
    assert isinstance(caught.value, detsdk.UsageError)
    assert os.listdir() == ["script.py"]


@pytest.mark.slow
def test_from_a_thread_it_gives_the_commands_json_and_changes_nothing(capsys):
    def state():
        return dict(os.environ), os.getcwd(), os.listdir(), signal.getsignal(signal.SIGTERM)

    script(DRAWS)
    before = state()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(detsdk.verify_program, ["script.py", "x"], runs=2, seed=7)
        while not call.done():
            assert state() == before
            time.sleep(0.001)
    report = call.result()
    assert (report.ok, report.divergence, report.environment["lock"]["seed"]) == (True, None, 7)
    assert main(["verify", "--format=json", "--runs=2", "--seed=7", "script.py", "x"]) == 0
    printed, data = json.loads(capsys.readouterr().out), report.to_dict()
    # Whether Python had bytecode to write is up to the tests before this one.
    assert {**printed, "not_compared": None} == {**data, "not_compared": None}


@pytest.mark.slow
def test_a_second_call_sees_the_script_as_it_is_then():
    for line in "print(os.urandom(8).hex())", "print(int.from_bytes(os.urandom(8), 'big'))":
        report = detsdk.verify_program(script(f"import os\n{line}"), runs=2)
        found = report.divergence
        assert isinstance(found, detsdk.Divergence)
        assert (report.ok, found.line, found.kind, found.source) == (False, 2, "entropy", line)


def test_a_failing_program_raises_with_its_stderr():
    with pytest.raises(detsdk.ProgramError) as caught:
        detsdk.verify_program([script("1 / 0")])
    assert caught.value.code == "program-failed"
    assert "ZeroDivisionError" in caught.value.stderr
    assert str(caught.value).endswith("ZeroDivisionError: division by zero [program-failed]")


def test_an_overridden_seed_is_a_caveat_and_its_warning_is_no_result():
    report = detsdk.verify_program(script("import detsdk\ndetsdk.lock(42)"), runs=2, seed=7)
    assert [each.code for each in report.caveats] == ["nothing-compared", "seed-unused"]
    assert not report.ok
    assert "calls lock(42), so from there on seed 7 was not used" in str(report)


@pytest.mark.slow
def test_without_the_lock_the_seed_is_only_in_the_advice():
    script("", "helper.py")
    source = "import helper, random\nnoise = random.random()"
    report = detsdk.verify_program(script(source), runs=2, no_lock=True, seed=1)
    assert [each.code for each in report.caveats] == ["seed-unused"]
    assert "detsdk.lock(1)" in report.divergence.cure
    assert "The variable `noise` differs at the end" in str(report)
    assert "bytecode" not in str(report)


@pytest.mark.slow
@fresh
def test_a_lock_on_the_caller_neither_reaches_the_program_nor_is_disturbed():
    detsdk.lock(5, threads=1)
    environment = dict(os.environ)
    report = detsdk.verify_program([script(DRAWS)], runs=2, threads=2)
    assert (report.ok, report.environment["lock"]) == (True, {"seed": 0, "threads": 2})
    source = "import os; print(len(os.environ.get('OMP_NUM_THREADS', '')), file=open('out', 'w'))"
    report = detsdk.verify_program([script(source)], runs=2, no_lock=True, keep="kept")
    assert (report.environment["lock"], Path("kept/out").read_text()) == (None, "0\n")
    assert (dict(os.environ), detsdk.status().ok) == (environment, True)
    assert random.random() == random.Random(5).random()


@pytest.mark.slow
def test_two_traces_with_different_seeds_are_put_down_to_the_seed(capsys):
    for seed in 1, 2:
        assert detsdk.verify_program(script(DRAWS), runs=2, seed=seed, trace=f"{seed}.trace")
    assert main(["compare", "--format=json", "1.trace", "2.trace"]) == 1
    found = json.loads(capsys.readouterr().out)["divergence"]
    assert (found["kind"], "different seeds, 1 and 2" in found["cause"]) == ("generator", True)


@pytest.mark.slow
def test_a_variable_is_named_in_full_whatever_its_keys_hold():
    source = "import os\nscores = {'epoch: 1': os.urandom(8).hex()}"
    [found] = verified("--runs=2", script(source), status=1)["checks"][0]["differences"]
    assert found["output"] == "scores['epoch: 1'] in the final values"


@pytest.mark.slow
def test_the_command_starts_only_the_runs_and_locks_them_as_the_function_does():
    script("import os; open(os.environ['LOG'], 'a').write('.')", "site/sitecustomize.py")
    source = "import os; print(sorted(i for i in os.environ.items() if 'THREADS' in i[0]), file=open('out', 'w'))"  # noqa: E501
    variables = {"PYTHONPATH": os.path.abspath("site"), "LOG": os.path.abspath("log")}
    cli("verify", "--runs=2", "--threads=3", "--keep=command", script(source), env=variables)
    assert Path("log").read_text() == "."  # its own start; the runs' writes are kept aside
    assert detsdk.verify_program("script.py", runs=2, threads=3, keep="function")
    assert "'3'" in Path("command/out").read_text() == Path("function/out").read_text()
