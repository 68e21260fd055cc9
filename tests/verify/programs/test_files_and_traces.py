"""`detsdk verify` on files, background work, time limits, saved traces and the page."""

import html.parser
import json
import os
import sys
import zipfile
from pathlib import Path

import psutil
import pytest
from support import ROOT, cli, flowing, posix_only, python, script, verified

pytestmark = pytest.mark.slow

SAVING = """
    import os, shutil
    print(0.5, file=open("history.txt", "a"))
    shutil.rmtree("old")
    os.mkdir("out")
    print(0.25, file=open("out/last.txt", "w"))
    assert not os.path.exists("kept")
"""


def test_a_runs_files_are_discarded_unless_they_are_to_be_kept():
    script("old\n", "history.txt")
    script("precious", "old/best.pt")
    report = verified(script(SAVING), status=0)
    assert (report["protection"] != "none", report["checks"][0]["compared"]) == (True, 2)
    assert sorted(os.listdir()) == ["history.txt", "old", "script.py"]
    verified("--keep", "kept", "script.py", status=0)
    assert Path("kept/history.txt").read_text() == "old\n0.5\n"
    assert Path("kept/out/last.txt").read_text() == "0.25\n"
    assert (Path("history.txt").read_text(), Path("old/best.pt").read_text()) == (
        "old\n",
        "precious",
    )
    assert "new or empty folder" in verified("--keep", "kept", "script.py", status=2)["error"]


def test_allow_overwrite_runs_in_place(tmp_path):
    script("precious", "data/.best")
    os.mkdir("project")
    os.chdir("project")
    name = script("print(1 + 1, file=open('../data/.best', 'w')); print(3, file=open('log', 'a'))")
    assert verified("--allow-overwrite", name, status=0)["protection"] == "none"
    assert (tmp_path / "data/.best").read_text() == "2\n"
    assert Path("log").read_text() == "3\n" * 3


@posix_only
def test_work_that_goes_on_in_the_background_is_not_ok():
    name = script("import os; print(1 + 1); os.system('sleep 100 &')")
    report = verified("--timeout", 5, name, status=1)
    assert "left work running in the background" in report["verdict"]
    assert "sleep 100" in report["checks"][0]["reason"]


def test_what_was_not_compared_is_listed():
    source = """
        import os, numpy as np, yaml
        loader, weights = yaml.SafeLoader(""), np.ones(3)
        print(1 + 1, flush=True)
        {}
    """
    [gap] = [
        each
        for each in verified(script(source.format("")), status=0)["not_compared"]
        if "loader" in each["places"]
    ]
    assert "shows no arrays" in gap["reason"]
    report = verified(script(source.format("os._exit(0)")), status=0)
    assert ["the final values"] in [each["places"] for each in report["not_compared"]]


STUBBORN = """
    import os, signal, subprocess, sys, tempfile, time
    print(os.getpid(), file=open(".pids", "a"), flush=True)
    if sys.argv[1:]:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        time.sleep(100)
    subprocess.Popen([sys.executable, __file__, "child"], start_new_session=True)
    os.system("sleep 100 & echo $! >> .pids")
    os.system("$(command -v setsid) sleep 100 & echo $! >> .pids")
    with tempfile.TemporaryDirectory():
        time.sleep(100)
"""


def survivors():
    processes = [
        psutil.Process(int(pid))
        for pid in Path(".pids").read_text().split()
        if psutil.pid_exists(int(pid))
    ]
    return [each for each in processes if each.status() != psutil.STATUS_ZOMBIE]


@posix_only
def test_a_time_out_leaves_no_process_and_no_temporary_file(tmp_path):
    os.mkdir(".temp")
    report = verified(
        *("--timeout", 5, "--allow-overwrite", script(STUBBORN)),
        status=3,
        env={"TMPDIR": str(tmp_path / ".temp")},
    )
    assert "was stopped after 5 s in run 1 of 3" in report["error"]
    assert len(Path(".pids").read_text().split()) == 4
    assert (survivors(), os.listdir(".temp")) == ([], [])


def test_a_failing_child_shows_its_own_error():
    source = """
        import multiprocessing, sys
        def work():
            raise KeyError("in the child")
        if __name__ == "__main__":
            (child := multiprocessing.Process(target=work)).start()
            child.join()
            sys.exit(child.exitcode)
    """
    assert "KeyError: 'in the child'" in cli("verify", script(source), status=3).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--steps", "0", "script.py"], "--steps must be 1 or more"),
        (["--timeout", "nan", "script.py"], "--timeout must be"),
        (["--no-lock", "--strict", "script.py"], "--no-lock cannot go with"),
        (["--steps", "3", "math:sqrt"], "go with a program"),
        (["--trace", "script.py", "script.py"], "is not a trace that this detsdk wrote"),
        (["--trace", "absent/a.trace", "script.py"], "its folder is missing"),
    ],
)
def test_bad_options_are_refused_before_anything_runs(options, message):
    script("open('ran', 'w')")
    assert message in cli("verify", *options, status=2).stderr
    assert os.listdir() == ["script.py"]


@posix_only
def test_progress_shows_on_a_terminal_and_not_in_a_pipe():
    import pty

    name = script("import time; time.sleep(0.2); print(1 + 1)")
    assert cli("verify", name).stderr == ""
    shown = []
    command = [sys.executable, "-m", "detsdk", "verify", name]
    ours, theirs = pty.openpty()
    with psutil.Popen(command, stdout=theirs, stderr=theirs):
        while b"repeats" not in b"".join(shown):
            shown.append(os.read(ours, 4096))
    os.close(ours)
    os.close(theirs)
    assert b"\rdetsdk: run 2 of 3, 0 s ..." in b"".join(shown)


RANKED = """
    import os, subprocess, sys, time, detsdk
    if "RANK" not in os.environ:
        ranks = [subprocess.Popen([sys.executable, __file__], env={**os.environ, "RANK": rank}) for rank in "012"]
        sys.exit(max(each.wait() for each in ranks))
    for step in range(30):
        time.sleep(os.urandom(1)[0] / 1e5)
        value = step + (time.time() % 1 if os.environ["RANK"] == os.environ["FAULTY"] else 0)
        print("rank", os.environ["RANK"], "has", value, flush=True)
"""  # noqa: E501


def test_ranks_are_compared_with_themselves():
    report = verified(script(RANKED), status=0, env={"FAULTY": ""})
    assert report["checks"][0]["compared"] == 3
    report = verified("script.py", status=1, env={"FAULTY": "2"})
    assert (report["divergence"]["rank"], report["divergence"]["line"]) == ("2", 7)
    assert report["verdict"].endswith("first on rank 2.")


TRAINING = """
import os, numpy as np
w = np.arange(8.0)
for step in range(5):
    w = w / 2 + 1
    if step == 3:
        w[:2] += float(os.environ.get("NUDGE", 0))
np.save("w.npy", w)
print(w.sum())
"""


def saved(name, **env):
    cli("verify", "--runs", 2, "--trace", name, script(TRAINING), env=env)
    return name


def test_two_saved_traces_are_compared_without_the_script():
    names = saved("a.trace"), saved("b.trace"), saved("c.trace", NUDGE="1e-9")
    os.remove("script.py")
    assert "repeats" in cli("compare", *names[:2]).stdout
    found = json.loads(cli("compare", "--format=json", *names[::2], status=1).stdout)["divergence"]
    assert (found["line"], found["differing"], found["total"]) == (6, 2, 2)
    assert found["source"].startswith("w[:2] +=")
    assert (found["kind"], "differ in NUDGE" in found["cause"]) == ("environment", True)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_trace_still_opens_and_pairs_with_a_new_one(version):
    stored = ROOT / f"tests/stored/trace-{version}.zip"
    assert "repeats" in cli("compare", stored, saved("same.trace")).stdout
    other = saved("other.trace", NUDGE="1")
    text = flowing(cli("compare", stored, other, status=1).stdout)
    assert "in pass 4 of the loop" in text
    assert ("cause: not known" if version == 1 else "cause: the runs differ in NUDGE") in text


def test_of_the_variables_that_differ_only_one_that_the_program_asks_for_is_blamed():
    source = """
        import os, shutil
        everything, name = len({**os.environ}), os.getenv("USERS_NAME") and 1
        print(everything, name, shutil.get_terminal_size().columns / 7, dict(os.environ)["RATE"])
    """
    for name, value in ("a", "70"), ("b", "80"):
        variables = dict.fromkeys(("USERS_NAME", "COLUMNS", "RATE"), value)
        cli("verify", "--runs", 2, "--trace", name, script(source), env=variables)
    found = json.loads(cli("compare", "--format=json", "a", "b", status=1).stdout)["divergence"]
    assert (found["line"], found["cause"][:9], "seed" in found["cure"]) == (3, "not known", False)


def test_saved_traces_excuse_times_and_no_result_that_looks_like_one():
    source = """
        import os, time, numpy as np, tqdm
        start = time.perf_counter()
        for _ in tqdm.trange(3):
            taken = time.perf_counter() - start
            print(np.random.rand(), taken, f"{taken:.9f} s")
        print("mean wait", 0.1 * len(os.environ["QUEUE"]), "s")
    """
    for name, queue in ("a", "x"), ("b", "x"), ("c", "xx"):
        cli("verify", "--runs", 2, "--trace", name, script(source), env={"QUEUE": queue})
    assert "repeats" in cli("compare", "a", "b").stdout
    assert "script.py:6" in cli("compare", "a", "c", status=1).stdout


def test_a_bad_trace_is_refused_with_the_cause():
    whole = (ROOT / "tests/stored/trace-1.zip").read_bytes()
    Path("cut").write_bytes(whole[:-30])
    Path("flipped").write_bytes(whole[:200] + bytes([whole[200] ^ 1]) + whole[201:])
    with zipfile.ZipFile(ROOT / "tests/stored/trace-1.zip") as archive:
        manifest = json.loads(archive.read("manifest.json"))
    edits = {"newer": {"detsdk_trace": 99}, "escaping": {"traces": ["../x"]}}
    for name, change in {**edits, "edited": {"traces": [], "window": [None, None]}}.items():
        with zipfile.ZipFile(name, "w") as archive:
            archive.writestr(
                "manifest.json", json.dumps({**manifest, "results": {}, "files": {}, **change})
            )
            archive.writestr("../x", "")
    causes = {"absent": "No such file", "newer": "Upgrade detsdk", "edited": "been edited"}
    for name in "absent", "cut", "flipped", "newer", "escaping", "edited":
        assert causes.get(name, "damaged") in cli("compare", name, name, status=2).stderr


class Parsed(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_and_keeps_users_text_as_text():
    source = """
        import os  # </pre><script>alert(1)</script> é
        print("<img src=x onerror=alert(2)>", os.urandom(4).hex())
    """
    page = Parsed(cli("verify", "--format", "html", script(source, "<b>.py"), status=1).stdout)
    assert {"svg", "rect", "pre"} <= page.tags
    assert not {"script", "img", "b", "link"} & page.tags
    assert not {"src", "href", "onerror"} & page.attributes
    for text in "<b>.py does not repeat", "<script>alert(1)</script> é", "<img src=x", "Python":
        assert text in flowing(page.text)


def test_watching_imports_no_library_and_changes_no_stream():
    source = """
        import random, sys
        assert not {"numpy", "typer", "psutil"} & sys.modules.keys()
        import numpy as np
        print(random.Random().random(), np.random.default_rng().random(), file=open("out.txt", "w"))
    """
    cli("run", script(source))
    expected = Path("out.txt").read_text()
    cli("verify", "--keep", "kept", "script.py")
    assert Path("kept/out.txt").read_text() == expected
    python("-c", "import detsdk, sys; detsdk.record('x', 1); assert 'numpy' not in sys.modules")
