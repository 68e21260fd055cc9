"""The runner of detsdk's own children."""

import os
import sys

import psutil
from support import fresh, posix_only

import detsdk
from detsdk._system.subprocesses import Job, command_to_call, run, run_all


def python_job(code, seconds=60, **options):
    return Job([sys.executable, "-c", code], seconds, **options)


def test_results_come_in_the_jobs_order_and_tell_of_failures():
    jobs = [python_job("import time; time.sleep(0.2); print(1)"), python_job("exit('bad')")]
    good, bad = run_all(jobs, workers=2)
    assert (good.stdout.strip(), good.failure) == ("1", None)
    assert bad.failure == "ended with exit status 1: bad"


@posix_only
def test_a_time_out_ends_a_grandchild_that_has_left_the_session():
    code = (
        "import subprocess, time\n"
        "print(subprocess.Popen(['sleep', '60'], start_new_session=True).pid, flush=True)\n"
        "time.sleep(60)"
    )
    result = run(python_job(code, seconds=3))
    assert result.failure == "did not finish in 3 s"
    pid = int(result.stdout)
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_a_function_is_called_in_a_new_python():
    assert run(Job(command_to_call(os.mkdir, "made"), 60, is_confined=False)).failure is None
    assert os.listdir() == ["made"]


@fresh
def test_a_lock_in_this_process_does_not_reach_the_child():
    detsdk.lock(1)
    code = "import os, detsdk; print(detsdk.status().locked, os.environ.get('OMP_NUM_THREADS'))"
    assert run(python_job(code)).stdout.split() == ["False", "None"]
