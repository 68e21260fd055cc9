"""Running test code, scripts and the command line in processes of their own."""

import contextlib
import functools
import io
import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import detsdk

ROOT = Path(__file__).parents[2]
PROGRAMS = ROOT / "tests/programs"
WITHOUT_NAMESPACES = ROOT / "tests/support/without_namespaces.py"
needs = pytest.mark.needs
slow = pytest.mark.slow
can_restart = pytest.mark.skipif(
    sys.version_info < (3, 10) or os.name != "posix", reason="the restart needs POSIX and 3.10"
)

_AFFECTS_THE_LOCK = re.compile(
    r"_?DETSDK_.*|PYTHONHASHSEED|.*_THREADS|.*_DYNAMIC|MKL_CBWR|XLA_FLAGS|CUBLAS_.*|KERAS_BACKEND|"
    r"(LOCAL_)?(RANK|WORLD_SIZE)|TF_CONFIG"
)
_CALL = """
import json, runpy, sys, warnings
import detsdk
warnings.simplefilter("error", detsdk.DeterminismWarning)
tests, path, name, arguments = sys.argv[1:]
sys.path.insert(0, tests)
function = runpy.run_path(path)[name]
print("\\n" + json.dumps(getattr(function, "__wrapped__", function)(**json.loads(arguments))))
"""


def environment(**variables):
    kept = {key: value for key, value in os.environ.items() if not _AFFECTS_THE_LOCK.fullmatch(key)}
    return {**kept, **variables}


def python(*arguments, status=0, stdin="", env=None, timeout=600):
    """Run Python, and insist on its exit status unless that is None."""
    command = [sys.executable, *map(str, arguments)]
    variables = environment(**(env or {}))
    result = subprocess.run(
        command, env=variables, input=stdin, capture_output=True, text=True, timeout=timeout
    )
    assert status in (None, result.returncode), f"{result.stdout}\n{result.stderr[-6000:]}"
    return result


def cli(*arguments, **options):
    return python("-m", "detsdk", *arguments, **options)


def verified(*arguments, status, env=None):
    """The JSON report of `detsdk verify`. Only the program's runs are processes of their own."""
    from detsdk._cli import main  # a test's own process must be able to do without it

    output = io.StringIO()
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(output):
        for name in os.environ.keys() - environment().keys():
            patch.delenv(name)
        for name, value in (env or {}).items():
            patch.setenv(name, value)
            if name == "PYTHONPATH":  # as if this process had started with it
                patch.syspath_prepend(value)
        found = main(["verify", "--format", "json", *map(str, arguments)])
    assert found == status, output.getvalue()
    return json.loads(output.getvalue())


def blames(source, kind, *options, **keywords):
    """The divergence of a script, after insisting on its kind and on a line marked `# culprit`."""
    name = script(source)
    found = verified(*options, name, status=1, **keywords)["divergence"]
    assert found["file"] == name, found
    assert "# culprit" in Path(name).read_text().splitlines()[found["line"] - 1], found
    assert found["kind"] == kind, found
    return found


def script(source, name="script.py"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8")
    return name


def call(function, env=None, **arguments):
    """Call a test module's function in a new process, where a DeterminismWarning is an error."""
    place = ROOT / "tests", function.__code__.co_filename, function.__name__
    result = python("-c", _CALL, *place, json.dumps(arguments), env=env)
    return json.loads(result.stdout.splitlines()[-1])


def fresh(test):
    """Run the test's body in a new process, since a lock belongs to the whole process."""

    @functools.wraps(test)
    def in_new_process(**arguments):
        call(test, **arguments)

    return in_new_process


def control(name):
    return next(each for each in detsdk.status().controls if each.name == name)


def states(library):
    return {each.name: each.state for each in detsdk.status().controls if each.library == library}


def warns(text):
    return pytest.warns(detsdk.DeterminismWarning, match=text)


def refuses(text):
    return pytest.raises(detsdk.DetsdkError, match=text)


def flowing(text):
    """A report's text without its line breaks and column padding."""
    return " ".join(str(text).split())


def lock_line(seed, **options):
    return "pass" if seed is None else f"detsdk.lock({seed}, **{options!r})"


_PRELUDE = """
import json, os, random, sys, time, warnings
import detsdk
warnings.simplefilter("error", detsdk.DeterminismWarning)
{lock}
import numpy as np

def draw(*_):
    time.sleep(random.SystemRandom().random() / 500)  # so that who comes first varies
    return [random.random(), np.random.rand(), *fresh()]

def fresh(*_):
    time.sleep(random.SystemRandom().random() / 500)
    return [np.random.default_rng().random(), random.Random().random()]

def show(**results):
    print(json.dumps(results))

"""


def program(source, seed=1, *arguments, env=None, **options):
    """Run `source` after a lock, with `draw` and `fresh` defined. It ends in `show(name=...)`."""
    text = _PRELUDE.format(lock=lock_line(seed, **options)) + textwrap.dedent(source)
    result = python(script(text, "program.py"), *arguments, env=env, timeout=300)
    assert "DeterminismWarning" not in result.stderr, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def numbers(nested):
    return [n for part in nested for n in numbers(part)] if isinstance(nested, list) else [nested]


def are_distinct(nested):
    return len(set(numbers(nested))) == len(numbers(nested)) > 1


def follows_the_seed(source, *, again_with=(), **options):
    """Each result repeats, has no number twice, and shares none with another seed's.

    The second run gets the arguments `again_with`.
    """
    locked, again = program(source, 1, **options), program(source, 1, *again_with, **options)
    assert [name for name in locked if locked[name] != again[name]] == []
    assert [name for name in locked if not are_distinct(locked[name])] == []
    other = program(source, 2, **options)
    assert [name for name in locked if set(numbers(locked[name])) & set(numbers(other[name]))] == []


def repeats_only_under_the_lock(source, *, again_with=(), **options):
    """Each result follows the seed, and varies without the lock. That takes five runs."""
    follows_the_seed(source, again_with=again_with, **options)
    loose, again = (program(source, None, **options) for _ in range(2))
    assert [name for name in loose if loose[name] == again[name]] == []


posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork, sh or signals")
