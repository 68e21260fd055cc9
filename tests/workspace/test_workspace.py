"""A run's writes are kept aside, and the program cannot tell, under every kind of protection."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psutil
import pytest
from support import ROOT, WITHOUT_NAMESPACES, environment, needs, script, slow
from support.workspace import NOBODY, SYSTEM_PYTHON, contents

from detsdk._workspace import check_keep_folder, open_workspace
from detsdk.errors import UsageError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the protections are Linux's")

BLOCKED = [sys.executable, str(WITHOUT_NAMESPACES)]
WRAPPERS = {
    "blocked": BLOCKED,
    "nobody, blocked": BLOCKED,
    "no mounts": [*BLOCKED, "--only-mounts"],
}
AS_NOBODY = [
    pytest.param(kind, marks=[pytest.mark.optional, slow]) for kind in ("nobody", "nobody, blocked")
]
own_python = pytest.mark.parametrize("machine", ["best", "blocked"], indirect=True)


class Machine:
    """A project, a home and a temporary folder, and a way to run programs there."""

    def __init__(self, kind, root):
        self.kind, self.root, self.is_nobody = kind, root, "nobody" in kind
        self.variables = environment(HOME=str(root / "home"), TMPDIR=str(root / "project/tmp"))
        for name in "PYTHONDONTWRITEBYTECODE", "XDG_CACHE_HOME", "HF_HOME", "TORCH_HOME":
            self.variables.pop(name, None)

    def command(self, source, **options):
        if self.is_nobody and not options.pop("keeps_owners", False):
            for path in self.root, *self.root.rglob("*"):
                os.lchown(path, NOBODY, NOBODY)
        request = json.dumps({"source": source, "as_nobody": self.is_nobody, **options})
        driver = [sys.executable, str(ROOT / "tests/support/workspace.py"), request]
        return [*WRAPPERS.get(self.kind, []), *driver]

    def state(self):
        found = contents(self.root)
        del found[self.variables["TMPDIR"]]  # verify's own folder has come and gone
        return found

    def runs(self, source, status=0, **options):
        command = self.command(source, **options)
        before = self.state()
        done = subprocess.run(command, env=self.variables, capture_output=True, text=True)
        assert not done.returncode, done.stderr
        runs = json.loads(done.stdout)
        assert runs[-1]["status"] == status, runs[-1]
        if not options.keys() & {"in_place", "keep"}:
            assert self.state() == before
        if self.kind in WRAPPERS and "in_place" not in options:
            assert runs[0]["protection"] == "ptrace"
        return runs

    def output(self, source, **options):
        return self.runs(source, **options)[-1]["output"]


@pytest.fixture(params=["best", "blocked", *AS_NOBODY])
def machine(request, monkeypatch):
    if "nobody" in request.param:
        check = [SYSTEM_PYTHON, "-c", f"import ctypes, os; os.listdir({str(ROOT)!r}); {{}} | {{}}"]
        is_possible = os.geteuid() == 0 and os.path.exists(SYSTEM_PYTHON)
        if not is_possible or subprocess.run(check, user=NOBODY, cwd="/").returncode:
            pytest.skip("needs root, and a Python that every user can run")
    with tempfile.TemporaryDirectory() as name:
        root = Path(name).resolve()
        for each in "project/tmp", "home", "shared":
            (root / each).mkdir(parents=True)
        monkeypatch.chdir(root / "project")
        yield Machine(request.param, root)


def results(run):
    return {
        os.path.relpath(each["path"]): (each["kind"], each["stored"])
        for each in run["changes"]
        if not each["is_cache"]
    }


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_writes_of_every_kind_are_kept_aside_in_every_run(machine):
    names = [
        "append",
        "shell",
        "bare",
        "mode",
        "open_mode",
        "time",
        "open_time",
        "cut",
        "linked",
        "moved",
        "mapped",
        "gone",
    ]
    for name in *names, "../home/.cache/model", "../shared/data", "out/a/old", "anew/old":
        script("old", name)
    os.symlink("../shared", "data")
    first, second = machine.runs(
        """
        import mmap, os, shutil, subprocess
        print(sorted(os.listdir()), open("append").read())
        open("append", "a").write("+")
        os.system("echo new > shell; rm -rf out")
        subprocess.run(["/bin/sh", "-c", "echo new > bare"], env={}, check=True)
        os.chmod("mode", 0o600), os.chmod(os.open("open_mode", os.O_RDONLY), 0o600)
        os.utime("time", (1, 1)), os.utime(os.open("open_time", os.O_RDONLY), (1, 1))
        os.truncate("cut", 1)
        os.link("linked", "link"), open("link", "w").write("new")
        os.rename("moved", "there"), os.remove("gone"), os.symlink("there", "best")
        mmap.mmap(os.open("mapped", os.O_RDWR), 0)[:] = b"new"
        open(os.path.expanduser("~/.cache/model"), "w").write("new")
        open(f"/proc/self/fd/{os.open('data/data', os.O_RDONLY)}", "w").write("new")
        shutil.rmtree("anew"), os.mkdir("anew"), os.makedirs("made/empty")
        """,
        runs=2,
    )
    assert first["output"] == second["output"]
    new = dict.fromkeys(
        ["link", "linked", "mapped", "../home/.cache/model", "../shared/data"], "new"
    )
    touched = dict.fromkeys(["mode", "open_mode", "time", "open_time", "there"], "old")
    files = {**new, **touched, "append": "old+", "shell": "new\n", "bare": "new\n", "cut": "o"}
    assert results(first) == results(second)
    assert results(first) == {
        **{name: ("file", text) for name, text in files.items()},
        **dict.fromkeys(["out", "moved", "gone", "anew/old"], ("deleted", None)),
        **dict.fromkeys(["made", "made/empty"], ("folder", None)),
        "best": ("link", "there"),
    }


def test_shared_memory_and_the_top_folders_are_covered(machine):
    name = f"detsdk-test-{uuid.uuid4().hex}"
    old = Path("/dev/shm", name + "-old")
    old.write_text("old")
    paths = [f"{each}/{name}" for each in ("/dev/shm", "/var/tmp")] + [str(old)]
    if machine.is_nobody:
        os.chown(old, NOBODY, NOBODY)
    elif os.geteuid() == 0:
        paths.append(f"/{name}")
    try:
        (run,) = machine.runs(f"for path in {paths}: open(path, 'w').write('new')")
        assert old.read_text() == "old"
        assert [path for path in paths if os.path.exists(path)] == [str(old)]
    finally:
        for path in paths:
            Path(path).unlink(missing_ok=True)
    assert results(run) == {os.path.relpath(path): ("file", "new") for path in paths}


RANDOM_OPERATIONS = """
import os, random, shutil, stat
top, rng = os.getcwd(), random.Random({seed})

def path():
    names = rng.choices(["a", "b", "c", "f", "g", "l"], [5, 5, 2, 2, 2, 2], k=rng.randint(1, 3))
    return os.path.join(top, *names) if rng.random() < 0.5 else "/".join(names)

def write(mode):
    with open(path(), mode) as file:
        file.write(str(rng.random()))

def enter():
    os.chdir(path())
    try:
        return os.path.relpath(os.getcwd(), top), sorted(os.listdir("..")), write("a")
    finally:
        os.chdir(top)

def below():
    folder = os.open(path(), os.O_RDONLY | os.O_DIRECTORY)
    os.mkdir("c", dir_fd=folder)
    return sorted(os.listdir(folder)), sorted(os.listdir(folder))

operations = [
    lambda: write("w"), lambda: write("a"), lambda: write("x"), lambda: write("r+"), enter, below,
    lambda: os.mkdir(path()), lambda: os.rmdir(path()), lambda: os.unlink(path()),
    lambda: os.rename(path(), path()), lambda: os.rename(path(), path()),
    lambda: os.symlink(path(), path()), lambda: os.link(path(), path(), follow_symlinks=False),
    lambda: open(path()).read(), lambda: sorted(os.listdir(path())),
    lambda: os.readlink(path()), lambda: oct(os.stat(path()).st_mode),
    lambda: os.chmod(path(), rng.choice([0o700, 0o750])), lambda: os.truncate(path(), 2),
    lambda: rng.random() < 0.1 and shutil.rmtree(path()),
]
for number in range(6):
    os.chdir(top := os.path.join(os.path.dirname(top) if number else top, str(number)))
    for _ in range(200):
        try:
            print(number, rng.choice(operations)())
        except OSError as error:
            print(number, "fails", error.errno)
    for folder, folders, files in os.walk("."):
        folders.sort()
        print(folder, folders, sorted(files))
"""


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=slow)])
def test_random_operations_do_what_they_do_to_real_files(machine, seed):
    for number in range(6):
        for name in "f", "a/f", "a/g", "a/a/f", "a/b/g", "b/f", "b/a/g":
            script(name, f"{number}/{name}")
        os.symlink("a/b", f"{number}/l")
        os.symlink("../f", f"{number}/a/l")
    source = RANDOM_OPERATIONS.format(seed=seed)
    kept_aside = machine.output(source).splitlines()
    assert sum("fails" not in line for line in kept_aside) > 200
    assert kept_aside == machine.output(source, in_place=True).splitlines()


def test_what_programs_need_works(machine):
    script("weights", "old/inner/model")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(machine.root / "shared/server"))
        server.listen()
        output = machine.output(
            """
            import ctypes, fcntl, multiprocessing, os, shutil, socket, sqlite3, subprocess, sys
            import tempfile, time
            from multiprocessing import shared_memory
            print(os.getuid(), os.getgid())
            os.rename("old", "new"), os.chdir("new/inner")
            assert os.getcwd().endswith("project/new/inner") and open("model").read() == "weights"
            link = f"/proc/self/fd/{os.open('own', os.O_CREAT)}"
            assert os.readlink(link) == os.path.abspath("own")
            os.chdir("../..")

            socket.socket(socket.AF_UNIX).connect("../shared/server")
            os.makedirs(deep := "d" * 45 + "/" + "e" * 45)
            (own := socket.socket(socket.AF_UNIX)).bind(deep + "/own"), own.listen()
            assert own.getsockname() == deep + "/own"
            socket.socket(socket.AF_UNIX).connect(own.getsockname())
            socket.create_connection((tcp := socket.create_server(("127.0.0.1", 0))).getsockname())

            with multiprocessing.Manager() as manager, multiprocessing.Pool(2) as pool:
                assert pool.map(abs, manager.list([-1, -2])) == [1, 2]
            memory = shared_memory.SharedMemory(create=True, size=8)
            memory.buf[0] = 7
            assert open("/dev/shm/" + memory.name, "rb").read(1) == b"\\7"
            memory.unlink()

            fcntl.flock(held := open("new/inner/model", "a"), fcntl.LOCK_EX)
            lock = "import fcntl; fcntl.flock(open('new/inner/model'), 6)"
            other = subprocess.run([sys.executable, "-c", lock], capture_output=True)
            assert b"BlockingIOError" in other.stderr
            (db := sqlite3.connect("db")).executescript(
                "pragma journal_mode=wal; create table t(x); insert into t values (1)"
            )
            assert sqlite3.connect("db").execute("select x from t").fetchall() == [(1,)]

            shutil.copy("/bin/sh", "shell")
            with open("tool", "w") as file:
                file.write(f'#!{os.getcwd()}/shell -e\\necho "$0" "$1"')
            os.chmod("tool", 0o755)
            assert subprocess.check_output(["./tool", "a b"]) == b"./tool a b\\n"
            library = next(l.split()[-1] for l in open("/proc/self/maps") if "libm" in l)
            assert ctypes.CDLL(shutil.copy(library, "./copy.so")).cos
            for name in "first", "second":
                time.sleep(0.02)  # Python looks again only if the folder's time has changed
                open(name + ".py", "w").close()
                __import__(name)
            tempfile.TemporaryFile().write(b"x"), open("/dev/null", "w").write("x"), os.openpty()
            shutil.rmtree("new")
            print("done", file=open("/dev/stdout", "a"), flush=True)
            """
        )
    user = f"{NOBODY} {NOBODY}" if machine.is_nobody else f"{os.getuid()} {os.getgid()}"
    assert set(output.splitlines()) == {user, "done"}


@slow
def test_a_large_folder_lists_each_name_once(machine):
    for number in range(3000):
        script("", f"data/{number:040}")
    machine.output("""
        import os
        os.chdir("data")
        names = os.listdir()
        for name in names[:1500]:
            os.remove(name)
        for name in names[1500:1600] + (new := [f"new-{n:040}" for n in range(1000)]):
            open(name, "a").close()
        assert sorted(os.listdir()) == sorted(names[1500:] + new)
    """)


def test_signals_interrupt_no_call_on_a_file(machine):
    machine.output("""
        import os, signal
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
        for _ in range(200):
            os.mkdir("out"), os.stat("out"), os.rmdir("out")
        signal.setitimer(signal.ITIMER_REAL, 0)
    """)


def test_a_run_sees_only_its_records_of_verifys_folder(machine):
    source = "import os; print(os.listdir(os.path.dirname(os.environ['RECORDS'])))"
    assert machine.output(source, runs=2) == "['records']\n"


@pytest.mark.parametrize("machine", ["no mounts"], indirect=True)
def test_a_namespace_without_mounts_is_not_relied_on(machine):
    script("old", "file")
    assert results(machine.runs("open('file', 'w').write('new')")[0]) == {"file": ("file", "new")}


@pytest.mark.parametrize("machine", AS_NOBODY, indirect=True)
def test_another_users_shared_file_is_kept_aside_at_the_second_try(machine):
    script("old", "../shared/table")
    machine.command("")
    os.chown("../shared/table", 0, 0)
    os.chmod("../shared/table", 0o666)
    *refused, last = machine.runs("open('../shared/table', 'a').write('+')", keeps_owners=True)
    assert all("shared/table" in each["refusal"] for each in refused)
    assert results(last) == {"../shared/table": ("file", "old+")}


@pytest.mark.parametrize("machine", ["blocked"], indirect=True)
def test_a_refusal_sets_off_no_cleaning_up(machine):
    os.mkfifo("pipe")
    source = """
        try:
            open("pipe", "w")
        finally:
            print("cleaning up", flush=True)
    """
    (run,) = machine.runs(source, status=-9)
    assert "project/pipe" in run["refusal"]
    assert "--allow-overwrite" in run["refusal"]
    assert not run["output"]


DAEMON = """
    import os, subprocess, sys
    late = "import time; time.sleep({seconds}); open('late', 'w').write('x')  # {mark}"
    subprocess.Popen([sys.executable, "-c", late], env={{}}, start_new_session=True)
"""


def marked(mark):
    return [
        each
        for each in psutil.process_iter(["cmdline"])
        if (each.info["cmdline"] or [""])[-1].endswith(mark)
    ]


def test_a_daemon_is_seen_and_can_be_waited_for(machine):
    (run,) = machine.runs(DAEMON.format(seconds=0.5, mark="") + "    sys.exit(3)", status=3)
    assert results(run) == {"late": ("file", "x")}


@pytest.mark.parametrize("options", [{}, {"in_place": True}])
def test_a_daemon_is_ended(machine, options):
    mark = uuid.uuid4().hex
    (run,) = machine.runs(DAEMON.format(seconds=600, mark=mark), waits=False, **options)
    assert [line[-32:] for line in run["background"]] == [mark]
    assert not marked(mark)


def test_nothing_is_left_when_verify_is_killed(machine):
    script("old", "model")
    mark = uuid.uuid4().hex
    source = "\n    open('model', 'w').write('new')" + DAEMON.format(seconds=600, mark=mark)
    command = machine.command(source)
    before = machine.state()
    with subprocess.Popen(command, env=machine.variables) as verify:
        try:
            wait_until(lambda: marked(mark))
        finally:
            verify.kill()
    wait_until(lambda: not marked(mark) and not os.listdir("tmp"))
    assert machine.state() == before


def test_keep_copies_what_a_run_wrote(machine):
    script("old", "model")
    source = """
        import os
        os.makedirs("out/empty"), os.symlink("model", "best")
        open("model", "w").write("new"), open("../shared/log", "w").write("log")
    """
    machine.runs(source, keep="kept")
    assert Path("model").read_text() == "old"
    assert Path("kept/best").read_text() == "new"
    assert Path("kept/out/empty").is_dir()
    assert Path(f"kept/outside-working-folder{machine.root}/shared/log").read_text() == "log"


def test_keep_needs_a_new_or_empty_folder():
    script("", "full/file")
    for path, cause in (
        ("full", "holds files"),
        ("full/file", "not one"),
        ("full/file/a", "not one"),
    ):
        with pytest.raises(UsageError, match=cause):
            check_keep_folder(path)
    check_keep_folder("new/inner")
    assert os.listdir() == ["full"]


@pytest.mark.parametrize("machine", ["best"], indirect=True)
def test_in_place_reports_the_real_changes(machine):
    script("old", "model"), script("old", "out/old"), script("old", "same")
    source = "import shutil; shutil.rmtree('out'); open('model', 'w').write('newer')"
    (run,) = machine.runs(source, in_place=True)
    assert results(run) == {"model": ("file", "newer"), "out": ("deleted", None)}
    assert Path("model").read_text() == "newer"


@pytest.mark.parametrize("in_place", [False, True])
def test_a_missing_command_is_an_os_error(tmp_path, in_place):
    (records := tmp_path / "own/records").mkdir(parents=True)
    workspace = open_workspace(records.parent, in_place=in_place)
    with (records / "output").open("ab") as output, pytest.raises(FileNotFoundError):
        workspace.start(["./missing"], {}, records=records, stdout=output, stderr=output)


def test_bytecode_of_libraries_is_compiled_once_and_results_are_not_shared(machine):
    script("", "venv/site-packages/library.py"), script("", "own.py")
    first, second = machine.runs(
        """
        import glob, os, sys
        print(sorted(glob.glob("**/*.pyc", recursive=True)), os.listdir(os.path.expanduser("~")))
        sys.path.append("venv/site-packages")
        open("venv/site-packages/generated.py", "w").close()
        import generated, library, own
        for path in "~/.cache/joblib/output.pkl", "~/.cache/torch/hub/checkpoints/own.pth":
            os.makedirs(os.path.dirname(path := os.path.expanduser(path)))
            open(path, "w").close()
        open("__pycache__/scores.npy", "w").close()
        """,
        runs=2,
    )
    assert first["output"] == "[] []\n"
    assert second["output"].startswith("['venv/site-packages/__pycache__/library.")
    assert second["output"].endswith(".pyc'] []\n")
    assert second["output"].count(".pyc") == 1
    assert (first["warmed"], second["warmed"]) == (True, False)
    files = {os.path.basename(name) for name, (kind, _) in results(first).items() if kind == "file"}
    assert files == {"generated.py", "output.pkl", "own.pth", "scores.npy"}


DOWNLOADS = """
    import functools, http.server, os, threading
    from detsdk._libraries import by_name
    from detsdk._libraries.python import downloads

    def watch_downloads(library):  # as the observer does
        for function, keyword in by_name()[library].downloaders.items():
            downloads.watch(function, keyword, os.environ["RECORDS"])

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            print(f"served {self.command} {os.path.basename(self.path)};")

        def send_head(self):
            self.path = "/" + os.path.basename(self.path)
            return super().send_head()

        def end_headers(self):
            self.send_header("X-Repo-Commit", "a" * 40), self.send_header("ETag", "b" * 40)
            super().end_headers()

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    os.environ.update(no_proxy="127.0.0.1", HF_ENDPOINT=address)
"""


def downloaded(run):
    return re.findall(r"served GET (\S+);", run["output"])


@slow
@needs("torch")
@own_python
def test_torchs_downloads_are_paid_for_once_unless_the_program_saves_over_them(machine):
    source = """
    import torch
    watch_downloads("torch")
    for name in "base.pt", "tuned.pt":
        torch.save({"weight": 1}, name)
        assert torch.hub.load_state_dict_from_url(f"{address}/{name}") == {"weight": 1}
    torch.save({"weight": 2}, torch.hub.get_dir() + "/checkpoints/tuned.pt")
    loader = torch.utils.data.DataLoader(torch.arange(4), batch_size=2, num_workers=2)
    assert torch.cat(list(loader)).tolist() == [0, 1, 2, 3]
    """
    first, second = machine.runs(DOWNLOADS + source, runs=2)
    assert (downloaded(first), downloaded(second)) == (["base.pt", "tuned.pt"], ["tuned.pt"])
    assert results(first).keys() == results(second).keys()
    assert "../home/.cache/torch/hub/checkpoints/tuned.pt" in results(first)


@slow
@needs("huggingface_hub")
@own_python
def test_the_hubs_downloads_are_paid_for_once(machine):
    script("weights", "model.bin")
    source = """
    from huggingface_hub import hf_hub_download
    path = hf_hub_download("some/model", "model.bin")
    assert open(path).read() == "weights"
    open(os.path.dirname(path) + "/tuned.bin", "x").close()
    """
    first, second = machine.runs(DOWNLOADS + source, runs=2)
    assert (downloaded(first), downloaded(second)) == (["model.bin"], [])
    assert results(first) == results(second)
    assert [Path(name).name for name, (kind, _) in results(first).items() if kind == "file"] == [
        "tuned.bin"
    ]


@slow
@needs("keras", "jax")
@pytest.mark.parametrize("machine", ["best"], indirect=True)
def test_keras_downloads_are_paid_for_once(machine):
    script("weights", "model.h5")
    source = """
    import urllib.request
    watch_downloads("python")
    import keras
    if keras.__version__ < "3":
        watch_downloads("keras")
    keras.utils.get_file(origin=address + "/model.h5", cache_subdir="models")
    """
    machine.variables["KERAS_BACKEND"] = "jax"
    first, second = machine.runs(DOWNLOADS + source, runs=2)
    assert (downloaded(first), downloaded(second)) == (["model.h5"], [])
    assert results(first) == results(second)


def test_compiled_kernels_are_shared_and_an_autotuners_choices_are_not(machine):
    kernel = "triton/0/" + "A" * 52
    shared = ["ab/cabc.so", f"{kernel}/add.cubin", f"{kernel}/add.json"]
    tuned = ["ab/cabc.best_config", f"{kernel}/add.autotune.json", "fxgraph/ab/fabc/entry"]
    source = f"""
        import os, tempfile
        for name in {[*shared, *tuned, "checkpoint.pt"]}:
            path = os.path.join(tempfile.gettempdir(), "torchinductor_me", name)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            print(name) if os.path.exists(path) else open(path, "w").close()
    """
    first, second = machine.runs(source, runs=2)
    assert second["output"].split() == shared
    assert [name for name, (kind, _) in results(first).items() if kind == "file"] == [
        "tmp/torchinductor_me/checkpoint.pt"
    ]


def test_what_gpu_libraries_cache_is_no_result(machine):
    source = """
        import os
        for name in ".triton/autotune/Fp16Matmul_2d_kernel.pickle", ".cupy/kernel_cache/0a.cubin":
            os.makedirs(os.path.dirname(path := os.path.expanduser(f"~/{name}")), exist_ok=True)
            with open(path, "wb") as file:
                file.write(os.urandom(8))
    """
    [run] = machine.runs(source, runs=1)
    assert [name for name, (kind, _) in results(run).items() if kind == "file"] == []
