"""`detsdk verify`, with no options, on the programs in trials/, whose right verdict is known.

It must exit with 1 on `differs/` and with 0 on `repeats/`. A program in `keeps/` first makes the
user's files when it is run with `setup`, and must then verify. No trial may change any file.
"""

import ast
import os
import shutil
import sys
from pathlib import Path

import pytest
from support import PROGRAMS, WITHOUT_NAMESPACES, needs, python

TRIALS = PROGRAMS / "trials"
PLAIN = {"os", "numpy", "tqdm"}
#: CI runs every trial varied, which is the harder way. These, and those that could lose a file
#: under either protection, it runs as written too.
ABOUT_GLOBALS = {"differs/banner_only", "repeats/loop_leftovers", "repeats/timing_report"}

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps all writes aside"),
]


def trials():
    for path in sorted(TRIALS.glob("*/*.py")):
        modules = set(path.read_text().split("needs: ")[1].splitlines()[0].split(", ")) - PLAIN
        name = f"{path.parent.name}/{path.stem}"
        marks = [needs(*sorted(modules))] if modules else []
        yield pytest.param(path, True, id=f"{name}-varied", marks=marks)
        if not (name in ABOUT_GLOBALS or (name.startswith("keeps/") and not modules)):
            marks = [*marks, pytest.mark.extended]
        yield pytest.param(path, False, id=f"{name}-as written", marks=marks)


def inside_main(source):
    """The same program with its body in a function, so that it leaves no globals behind."""
    body = ast.parse(source).body[1:]
    imports = [node for node in body if isinstance(node, (ast.Import, ast.ImportFrom))]
    function, call = ast.parse("def main(): pass\nmain()").body
    function.body = [node for node in body if node not in imports]
    return ast.unparse(ast.Module([*imports, function, call], [])) + "\n"


def contents(root):
    return {
        path: os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        for path in root.rglob("*")
    }


@pytest.mark.parametrize(("path", "is_varied"), list(trials()))
def test_a_trial_gets_its_verdict_and_changes_no_file(tmp_path, path, is_varied):
    """Varied, it has its body inside main(), and runs where namespaces are blocked."""
    kind, source = path.parent.name, path.read_text()
    for folder in "project", "home", "tmp":
        os.mkdir(folder)
    os.chdir("project")
    Path("case.py").write_text(inside_main(source) if is_varied else source)
    shutil.copy(TRIALS / "racy.py", ".")
    env = {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "tmp")}
    if kind == "keeps":
        python("case.py", "setup", env=env)
    before = contents(tmp_path)
    wrapper = [WITHOUT_NAMESPACES, sys.executable] if is_varied else []
    command = *wrapper, "-m", "detsdk", "verify", "case.py"
    verdict = python(*command, status=int(kind == "differs"), env=env).stdout
    assert verdict.startswith("case.py does not repeat" if kind == "differs" else "case.py repeats")
    assert contents(tmp_path) == before
