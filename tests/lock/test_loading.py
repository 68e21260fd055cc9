"""lock() loads only what the program uses, and loads the rest safely."""

import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from support import needs, posix_only, python, script

import detsdk

LOCK = "import detsdk; detsdk.lock(1)"
SHOW = "import sys; print(*(name for name in sys.modules if name.startswith('detsdk')))"


@needs("numpy")  # so that it runs beside every framework too
@pytest.mark.parametrize("start", [f"{LOCK}; import numpy", f"import numpy; {LOCK}"])
def test_a_lock_with_numpy_loads_at_most_40_modules(start):
    if metadata.version("numpy").startswith("1.23."):
        pytest.skip("this NumPy has a known fault, so the lock loads the audit too")
    source = f"{start}; numpy.random.default_rng().random(); {SHOW}".replace("; ", "\n")
    loaded = python(script(source)).stdout.split()
    assert "detsdk._libraries.numpy.generators" in loaded
    assert len(loaded) <= 40, sorted(loaded)


@posix_only
def test_a_restart_comes_before_anything_heavy():
    source = """
        import sys
        if sys.flags.hash_randomization:
            import os
            from detsdk import _lock
            _lock._obstacle = lambda caller: ""
            os.execve = lambda *_: sys.exit(" ".join(sys.modules))
        import detsdk
        detsdk.lock(1)
    """
    if not hasattr(sys, "orig_argv"):
        pytest.skip("this Python is never restarted")
    at_start = python("-c", "import sys; print(*sys.modules)").stdout.split()
    added = set(python(script(source), status=1).stderr.split()) - set(at_start)
    assert "detsdk._lock" in added
    assert not added & {"detsdk._lock.api", "json", "re", "typing", "dataclasses"}


@posix_only
def test_a_python_that_a_finalizer_starts_is_locked():
    script("import random; print(random.random())", "child.py")
    source = """
        import detsdk
        detsdk.lock(1)
        import os, sys

        class Last:
            def __del__(self, system=os.system, command=f"{sys.executable} child.py"):
                system(command)

        last = Last()
    """
    first, second = (python(script(source)) for _ in range(2))
    assert (first.stdout, first.stderr) == (second.stdout, "")
    assert float(first.stdout) < 1


@posix_only
def test_a_fork_has_what_is_loaded_late():
    source = f"""
        {LOCK}
        import os
        if os.fork() == 0:
            {SHOW}
        else:
            os.wait()
    """
    assert "detsdk._libraries.python.commands" in python(script(source)).stdout.split()


@posix_only
def test_a_fork_can_use_pools_while_another_thread_loads_their_support():
    source = f"""
        {LOCK}
        import os, signal, sys, threading, time, warnings

        def stall(event, args):
            if event == "exec" and getattr(args[0], "co_filename", "").endswith("python/pools.py"):
                is_loading.set()
                time.sleep(0.3)

        warnings.simplefilter("ignore", DeprecationWarning)  # of a fork beside a thread
        is_loading = threading.Event()
        sys.addaudithook(stall)
        threading.Thread(target=__import__, args=["concurrent.futures.thread"]).start()
        assert is_loading.wait(30)
        if os.fork() == 0:
            signal.alarm(30)
            import multiprocessing.pool
            os._exit(not detsdk.status().ok)
        print(os.wait()[1])
    """
    assert python(script(source)).stdout.split() == ["0"]


def test_nothing_is_taken_from_the_programs_path_at_exit():
    script("print('the shlex of the user')", "shlex.py")
    for change in "pass", "import sys; sys.path.clear()":
        result = python(script(f"{LOCK}; {change}".replace("; ", "\n")))
        assert (result.stdout, result.stderr) == ("", "")


@posix_only
def test_a_shell_passes_on_a_lock_that_holds_a_quote(tmp_path):
    (folder := tmp_path / "it's").mkdir()
    script("import detsdk; print(detsdk.status().seed)", "child.py")
    source = f"""
        import os, sys
        os.environ["TMPDIR"] = {str(folder)!r}
        {LOCK}
        os.system(f"{{sys.executable}} child.py")
    """
    assert python(script(source)).stdout.split() == ["1"]


def test_a_lock_from_an_archive_is_refused_in_words(tmp_path):
    package = Path(detsdk.__file__).parent
    with zipfile.ZipFile(archive := tmp_path / "detsdk.zip", "w") as file:
        for path in package.rglob("*.py"):
            file.write(path, path.relative_to(package.parent))
    source = f"import sys; sys.path.insert(0, {str(archive)!r}); {LOCK}"
    assert "cannot run from an archive" in python(script(source), status=1).stderr
