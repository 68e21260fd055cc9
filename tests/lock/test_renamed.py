"""The option `renamed`, and finding it from two runs."""

import json
import random
import shutil
from pathlib import Path

import pytest
from support import posix_only, python, refuses, script

from detsdk._lock.options import checked, from_project
from detsdk._random.renames import former, likely_renames
from detsdk._random.scopes import Caller

_MAIN = """
import asyncio, json, multiprocessing, random, subprocess, sys, threading
import detsdk
from detsdk._random import lock_state

if __name__ == "__main__":
    detsdk.lock(1, skip=["hash-order"], **json.loads(sys.argv[1]))
    streams = []
    lock_state.on_fact = lambda kind, name, value: kind == "stream" and streams.append(value)
from {package} import noise

async def {task}():
    return random.Random().random()

async def gather():
    return await asyncio.create_task({task}())

def {start}():
    drawn = []
    thread = threading.Thread(target=lambda: drawn.append(noise.{draw}()))
    thread.start(), thread.join()
    for method in "fork", "spawn":
        with multiprocessing.get_context(method).Pool(1) as pool:
            drawn.append(pool.apply(noise.{draw}))
    code = "from {package} import noise; print(noise.{draw}())"
    return [*drawn, float(subprocess.check_output([sys.executable, "-c", code]))]

if __name__ == "__main__":
    drawn = [noise.AT_IMPORT, noise.{draw}(), noise.{draw}(), asyncio.run(gather()), *{start}()]
    print(json.dumps([drawn, streams]))
"""
_NOISE = """
import random
AT_IMPORT = random.Random().random()
def {draw}():
    return random.Random().random()
"""


def run(files, env=None, **options):
    for name, text in files.items():
        script(text, name)
    found = json.loads(python("-B", "main.py", json.dumps(options), env=env).stdout)
    for name in files:
        shutil.rmtree(Path(name).parent) if "/" in name else Path(name).unlink()
    return found


def version(**names):
    return {
        "main.py": _MAIN.format(**names),
        f"{names['package']}/noise.py": _NOISE.format(**names),
    }


@posix_only
@pytest.mark.slow
def test_the_suggested_option_brings_back_the_numbers_of_every_worker():
    old, asked = run(version(package="lib", draw="augment", start="start", task="job"))
    files = version(package="core", draw="add_noise", start="launch", task="work")
    new, now_asked = run(files)
    assert set(old).isdisjoint(new)
    fixed, fixed_asked = run(files, renamed=likely_renames(asked, now_asked).option)
    assert fixed == old
    assert likely_renames(asked, fixed_asked) is None
    by_hand = "core=lib, add_noise=augment, launch=start, work=job"
    assert run(files, env={"DETSDK_RENAMED": by_hand})[0] == old


_HEAD = """
import json, random, sys
import detsdk
from detsdk._random import lock_state
detsdk.lock(1, skip=["hash-order"], **json.loads(sys.argv[1]))
streams = []
lock_state.on_fact = lambda kind, name, value: kind == "stream" and streams.append(value)
"""
_DRAW, _TAIL = "x = random.Random().random()", "\nprint(json.dumps([x, streams]))"
_PLACES = [
    {"main.py": _HEAD + _DRAW + _TAIL},
    {"main.py": _HEAD + f"def main():\n    {_DRAW}\n    return x\nx = main()" + _TAIL},
    {"main.py": _HEAD + "from data import x" + _TAIL, "data.py": f"import random\n{_DRAW}"},
]


@pytest.mark.slow
def test_code_that_has_moved_between_a_script_a_function_and_an_import():
    runs = [run(files) for files in _PLACES]
    for number, (old, asked) in enumerate(runs):
        for other in {0, 1, 2} - {number}:
            option = likely_renames(asked, runs[other][1]).option
            assert runs[other][0] != old == run(_PLACES[other], renamed=option)[0], option


def facts(*callers):
    return [["numpy", each, each] for each in callers]


def test_the_fix_is_as_short_as_a_person_would_write_it():
    found = likely_renames(facts(["__main__", "augment"]), facts(["__main__", "add_noise"]))
    assert found.keyword == 'renamed={"add_noise": "augment"}'
    assert found.cause.startswith("the function augment is now add_noise")
    assert likely_renames(facts(["a", "f"]), facts(["a", "f"], ["a", "new"])) is None


def test_a_fix_renames_no_other_caller():
    rng, names = random.Random(0), ["a", "b", "c", "a.c"]
    everyone = [(module, name) for module in names for name in ("a", "b", "f", "<module>")]
    for _ in range(300):
        old, new = rng.sample(everyone, 4), rng.sample(everyone, 4)
        if found := likely_renames(facts(*old), facts(*new)):
            option = checked("renamed", found.option, "It")
            for each in map(Caller._make, new):
                assert former(each, option) == found.callers.get(each, each)


@pytest.mark.parametrize(
    "value", [["a"], {"a": 1}, {1: "a"}, {"a": ""}, "a", "a=b,a=c", {"new.py": "old.py"}, True]
)
def test_bad_values_are_refused(value):
    with refuses("must give each new name"):
        checked("renamed", value, "It")


def test_a_table_may_have_dotted_keys():
    script("[tool.detsdk.renamed]\ndata.noise = 'train.augment'\nnew = 'old'", "pyproject.toml")
    assert from_project() == {"renamed": "data.noise=train.augment,new=old"}
