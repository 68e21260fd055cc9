"""The numbers that a seed gives are stored data: no release may change them.

stored/draws-1.json holds what programs/draws.py printed at commit 55b4b38. Never write it again.
"""

import ast
import json

import pytest
from support import ROOT, needs, posix_only, python, verified

from detsdk._random import scopes

PROGRAM = ROOT / "tests/programs/draws.py"
STORED = json.loads((ROOT / "tests/stored/draws-1.json").read_text())
LIBRARIES = [
    pytest.param("pytorch", marks=needs("torch")),
    pytest.param("tensorflow", marks=needs("tensorflow")),
    pytest.param("others", marks=needs("cv2", "joblib", "numba")),
]


@posix_only
@pytest.mark.smoke
@pytest.mark.parametrize("place", ["main", "rank", "child"])
@pytest.mark.parametrize("group", ["plain", *LIBRARIES])
def test_every_stream_gives_its_stored_numbers(group, place):
    result = python(PROGRAM, group, place, env={"RANK": "3"} if place == "rank" else {})
    drawn, stored = json.loads(result.stdout.splitlines()[-1]), STORED[group][place]
    assert {name: drawn[name] for name in stored} == stored


@posix_only
@pytest.mark.slow
@pytest.mark.parametrize("group", ["plain", *LIBRARIES])
def test_verify_changes_no_stream(group):
    """With --check, the program fails if it draws other numbers."""
    assert verified("--runs=2", PROGRAM, group, "main", "--check", status=0)["ok"]


@posix_only
@pytest.mark.slow
def test_tracing_changes_no_stream():
    traced = "--runs=2", "--trace=trace.zip"
    assert verified(*traced, PROGRAM, "plain", "main", "--check", status=0)["ok"]


@posix_only
@pytest.mark.slow
def test_the_programs_own_check_can_fail():
    result = python(PROGRAM, "plain", "main", "--check", env={"RANK": "3"}, status=1)
    assert "Drawn and stored" in result.stderr


#: Modules whose wrappers are never the nearest frame to a request for a key, with the reason.
NEVER_NEAREST = {
    "detsdk._observer.environment_reads": "os.environ asks for no key",
    "detsdk._observer.own_receipt": "looking for bytecode asks for no key",
    "detsdk._tracing.implicit_inputs": "os.urandom asks for no key",
    "detsdk._verify.calls.traced_calls": "what it wraps is written in Python, and so is nearer",
}


def stands_between_caller_and_key(source):
    """Whether the module asks who is calling, or puts a wrapper around a library's function."""
    calls = [node.func for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    names = {getattr(call, "attr", getattr(call, "id", "")) for call in calls}
    return bool(
        names & {"site", "key_for", "Patch", "patched", "PatchWithAliases", "NativeTypePatch"}
    )


def is_skipped(module):
    return eval("site()", {"__name__": module, "site": scopes.site}).module != module


def test_no_module_of_ours_gets_into_a_key():
    """A frame that site() does not skip would stand in for the user's function."""
    sources = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): path.read_text(encoding="utf-8")
        for path in (ROOT / "detsdk").rglob("*.py")
    }
    between = {name for name, source in sources.items() if stands_between_caller_and_key(source)}
    assert len(between) > 20
    assert {name for name in between if not is_skipped(name)} <= NEVER_NEAREST.keys()
