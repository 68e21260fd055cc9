"""lock() loads only what the program uses, and loads the rest safely."""

import sys

import pytest
from support import needs, posix_only, python, script

LOCK = "import detsdk; detsdk.lock(1)"
SHOW = "import sys; print(*(name for name in sys.modules if name.startswith('detsdk')))"


@needs("numpy")  # so that it runs beside every framework too
@pytest.mark.parametrize("start", [f"{LOCK}; import numpy", f"import numpy; {LOCK}"])
def test_a_lock_with_numpy_loads_at_most_40_modules(start):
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
