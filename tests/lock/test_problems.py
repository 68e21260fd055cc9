"""What goes wrong in any process of a run makes its report not ok."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from support import control, fresh, needs, posix_only, program, python, refuses, script, warns

import detsdk
from detsdk._system import RECORD_VARIABLE
from detsdk._verify.programs import lock_record

pytestmark = posix_only


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_childs_problem_reaches_its_parent_and_verify(method):
    source = f"""
        import detsdk
        detsdk.lock(1)
        import json, multiprocessing
        from detsdk._random import lock_state
        from detsdk.errors import Message
        def report_problem():
            lock_state.report_problem(Message('!', code='drifted'))
        if __name__ == "__main__":
            child = multiprocessing.get_context({method!r}).Process(target=report_problem)
            child.start()
            child.join()
            print(json.dumps(detsdk.status().to_dict()))
    """
    os.mkdir("temporary")
    for variables in {"TMPDIR": "temporary"}, {RECORD_VARIABLE: "record"}:
        report = json.loads(python(script(source), env=variables).stdout)
        assert (report["ok"], report["problems"]) == (False, ["!"])
    assert lock_record.read(Path("record")).problems == ("!",)
    assert os.listdir("temporary") == []


@pytest.mark.parametrize(
    "start",
    [
        "subprocess.run([sys.executable, '-S', 'child.py'])",
        "subprocess.run(['bare/bin/python', 'child.py'])",
        "subprocess.run('cd . && A=1 bare/bin/python child.py', shell=True)",
        "os.system(f'env -i {sys.executable} child.py')",
    ],
)
@fresh
def test_a_child_that_cannot_be_locked(start):
    os.environ.pop("PYTHONPATH", None)
    venv.create("bare", symlinks=True, clear=True)
    script("pass", "child.py")
    detsdk.lock(1)
    with warns("child.py` was not locked"):
        exec(start)
    assert not detsdk.status().ok
    detsdk.lock(strict=True)
    with refuses("was not locked"):
        exec(start)
    detsdk.lock(strict=False)


@fresh
def test_a_child_that_is_locked_or_runs_nothing_is_no_problem():
    detsdk.lock(1, strict=True)
    link = os.path.join(os.path.dirname(sys.executable), ".", "python")
    subprocess.run([link, "-c", "pass"], check=True)
    subprocess.run([sys.executable, "-c", "pass", "-S"], check=True)
    subprocess.run(f"echo python; {link} --version; true || python -S", shell=True, check=True)
    assert detsdk.status().ok


def test_pythons_that_os_starts_are_locked():
    script("import random, sys\nprint(random.random(), file=open('drawn', 'a'))", "child.py")
    source = """
        command = [sys.executable, "child.py"]
        open("drawn", "w").close()
        os.spawnv(os.P_WAIT, sys.executable, command)
        os.waitpid(os.posix_spawn(sys.executable, command, os.environ), 0)
        show(drawn=open("drawn").read().split())
    """
    first = program(source)
    assert first == program(source)
    assert len(set(first["drawn"])) == 2


@fresh
def test_a_second_lock_keeps_the_options_that_it_does_not_name():
    from detsdk._random import lock_state

    detsdk.lock(1, strict=True, ops="warn", skip=["file-order"], exempt=["tracer"], tf32=False)
    before = vars(lock_state.settings)
    detsdk.lock(2)
    assert vars(lock_state.settings) == {**before, "seed": 2}
    with detsdk.lock(3, strict=False, skip=[]):
        assert vars(lock_state.settings) == {**before, "seed": 3, "strict": False, "skip": set()}
    assert control("python.listdir").state == "skipped"
    detsdk.lock(skip=["seeds", "audit"])
    assert (detsdk.lock(4).seed, lock_state.settings.skip) == (4, {"audit"})


@needs("torch")
def test_a_loaders_one_thread_is_no_drift():
    source = """
        import torch
        loader = torch.utils.data.DataLoader(
            [0], num_workers=1, collate_fn=lambda _: detsdk.status().ok,
            multiprocessing_context="fork",
        )
        show(ok=list(loader))
    """
    assert program(source, threads=2)["ok"] == [True]
