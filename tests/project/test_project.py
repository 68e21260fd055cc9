"""The docs say what the code does, and the test run notices a test that never runs."""

import json
import re
import runpy
import shutil

import tiers
from skips import never_run
from support import ROOT, python, script

import detsdk
from detsdk._config.settings import GROUPS, OPTIONS, Settings
from detsdk._libraries import LIBRARIES

README = (ROOT / "README.md").read_text(encoding="utf-8")


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def test_the_table_of_controls_is_the_codes_own_list():
    rows = [
        f"| `{control.name}` | {control.group or ''} | {control.summary} |"
        for library in LIBRARIES
        for control in library.adapter.controls(Settings(portable=True))
    ]
    table = "\n".join(["| Control | Group | What it sets |", "|---|---|---|", *rows])
    assert f"{table}\n\n" in page("controls.md"), f"The table should read:\n{table}"


def test_every_option_and_group_is_documented():
    assert [name for name in (*OPTIONS, *GROUPS) if f"`{name}`" not in page("lock.md")] == []


def test_the_page_of_advisories_is_up_to_date():
    generate = runpy.run_path(str(ROOT / "tools/advisory_page.py"))["page"]
    assert page("advisories.md") == generate(), "Run tools/advisory_page.py."


def test_the_readmes_quick_start_is_the_example():
    [code] = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    assert (ROOT / "examples/quickstart.py").read_text().endswith(code)


def test_ci_calls_the_readmes_test_command():
    assert (
        f"\n{re.findall(r'```sh.(.*?).```', README, re.DOTALL)[1]}\n"
        in (ROOT / ".ci/run").read_text()
    )


def test_the_public_names():
    texts = {name: getattr(detsdk, name).__doc__ for name in detsdk.__all__}
    # A dataclass without a docstring is given its signature as one.
    assert [name for name, text in texts.items() if not text or text.startswith(f"{name}(")] == []
    assert not hasattr(detsdk, "lokc")


def test_a_test_that_never_runs_is_caught(tmp_path):
    for name in "conftest.py", "tiers.py", "slow.txt":
        shutil.copy(ROOT / "tests" / name, tmp_path)
    source = """
        import pytest
        def test_runs(): pass
        def test_gives_up(): pytest.skip()
        @pytest.mark.needs("absent")
        def test_needs(): pass
        @pytest.mark.gpu
        def test_gpu(): pytest.skip()
    """
    python("-m", "pytest", "--rootdir=.", "--outcomes=outcomes.json", script(source, "test_x.py"))
    outcomes = json.loads((tmp_path / "outcomes.json").read_text())
    gives_up, needs = "test_x.py::test_gives_up", "test_x.py::test_needs"
    assert never_run([outcomes], []) == [gives_up, needs]
    assert never_run([outcomes], [{"absent", "other"}]) == [gives_up]
    assert never_run([{gives_up: {**outcomes[gives_up], "ran": True}}, outcomes], []) == [needs]


def test_the_tiers_name_only_tests_that_exist():
    entries = set().union(*tiers.MARKED.values())
    assert tiers.stale(entries, ROOT / "tests") == [], "Update tests/slow.txt or tests/tiers.py."
    gone = ["test_gone.py", "test_project.py::test_gone"]
    assert tiers.stale(gone, ROOT / "tests") == gone


def test_a_listed_test_is_left_out_of_the_quick_tier():
    for name in "conftest.py", "tiers.py":
        shutil.copy(ROOT / "tests" / name, name)
    script("test_x.py::test_listed\ntest_y.py", "slow.txt")
    script("def test_listed(): pass\ndef test_quick(): pass", "test_x.py")
    script("def test_in_listed_file(): pass", "test_y.py")
    listing = python("-m", "pytest", "--rootdir=.", "-q", "--collect-only", "-m", "not slow").stdout
    assert re.findall(r"^test_.*", listing, re.MULTILINE) == ["test_x.py::test_quick"]
