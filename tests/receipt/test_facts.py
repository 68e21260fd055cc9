"""What a receipt holds of a run's environment, arguments, code and files."""

import ast
import json
import os
import random
import shutil
import string
import subprocess
import sys
from pathlib import Path

import pytest
from support import cli, fresh, needs, posix_only, python, script

import detsdk
from detsdk._receipt.facts import code_digests, file_digests, reads
from detsdk._receipt.facts.secrecy import arguments_without_secrets, holds_credentials
from detsdk._receipt.reader import Receipt


def facts(path="a.receipt", kind=None):
    with Receipt(path) as receipt:
        assert [each for each in receipt.facts if each.kind == "unknown"] == []
        return [each for each in receipt.facts if kind in (None, each.kind)]


def named(kind, path="a.receipt"):
    return {each.name: each.value for each in facts(path, kind)}


def files_read(work, path="a.receipt"):
    detsdk.lock(0, receipt=path)
    work()
    detsdk.step(loss=1.0)
    return named("file", path)


@pytest.mark.parametrize(
    "command",
    [
        *("--password hunter2", "--db-password=hunter2", "--hfToken hunter2", "-p hunter2"),
        *("--api_key hunter2", "wandb.api_key=hunter2", "+logger.key=hunter2", "--secret -hunter2"),
        *("--data s3://me:hunter2@bucket/x", "https://host/x?a=1&sig=hunter2", "me:hunter2@host"),
        *("postgres://me:a/hunter2@host/db", "--user me:hunter2", "python3 -u -c hunter2"),
        *(
            '--config {"lr":1,"password":"a,hunter2"}',
            "Server=a;Pwd=hunter2;",
            "hf_hunter2abcdefgh",
        ),
        *("--header Authorization:hunter2", "--note from-hunter2-env"),
    ],
)
def test_secrets_are_hidden(command, monkeypatch):
    monkeypatch.setenv("MY_SERVICE_TOKEN", "hunter2-env")
    assert "hunter2" not in " ".join(arguments_without_secrets(command.split()))


def test_random_tokens_are_hidden_under_any_name():
    draw = random.Random(0)
    for alphabet, size in ("0123456789abcdef", 32), (string.ascii_letters + string.digits, 40):
        for token in ("".join(draw.choices(alphabet, k=size)) for _ in range(200)):
            assert arguments_without_secrets(["--x", f"a/{token}"])[1].endswith("***")


def test_ordinary_arguments_are_kept():
    command = (
        "--lr 3e-4 --tokenizer bert-base-uncased --max-tokens 512 --max-token-length 9 -p 0.1 -c "
        "a.yaml --use-auth-token --seed=1234 model.depth=4 --data /data/imagenet/train_2024 "
        "https://host/data.csv --model AutoModelForSequenceClassification meta-llama/Llama-3.1-8B"
    )
    assert arguments_without_secrets(command.split()) == command.split()


def test_files_of_credentials_are_known_by_name():
    secret = (
        ".env a/.env.local .netrc /h/.ssh/x /h/.aws/config a.pem hf/token api_key.txt secrets.py"
    )
    assert all(map(holds_credentials, secret.split()))
    assert not any(map(holds_credentials, ["tokenizer.json", "tokens.npy", "env.yaml", "a.csv"]))


SOURCE = """
import os
RATE = 0.1
API_KEY = "one"
class Net:
    def forward(self, x):
        hidden = x * 2
        return f"{hidden:{x}}"
def train(steps=3):
    detsdk.lock(0, receipt="a")
train()
"""


def parts(source):
    return code_digests.parts_of(ast.parse(source).body)


@pytest.mark.smoke
def test_digests_of_code_are_the_same_on_every_python():
    assert code_digests.digest_of(sorted(parts(SOURCE).items())) == "28973a6c"


@pytest.mark.parametrize(
    ("old", "new", "edited"),
    [
        ("import os", '"""Text."""\nimport sys  # a comment\n\nimport os', []),
        ("hidden", "inner", []),
        ("x * 2", "(x\n *2)", []),
        ("RATE =", "RATE: float =", []),
        ("(steps=3):", '(steps: int = 3) -> None:\n    """Text."""', []),
        ('"one"', '"two"', []),
        ('receipt="a"', 'receipt="b"', []),
        ("0.1", "0.2", ["RATE ="]),
        ("x * 2", "x * 2.0", ["Net.forward"]),
        ("steps=3", "steps=4", ["train"]),
        ("Net:", "Net(Base):", ["Net"]),
        ("\ntrain()", "\ntrain(5)", ["<module>"]),
    ],
)
def test_only_what_is_edited_gets_another_digest(old, new, edited):
    before, after = parts(SOURCE), parts(SOURCE.replace(old, new))
    assert [name for name in {**before, **after} if before.get(name) != after.get(name)] == edited


@pytest.mark.parametrize(
    "line",
    [
        'os.environ["HF_TOKEN"] = "hunter2"',
        'self.password = "hunter2"',
        'login(token="hunter2")',
        'URL = "postgres://me:hunter2@host"',
        'run_line_magic("env", "API_KEY=hunter2")',
    ],
)
def test_no_digest_of_code_helps_to_guess_a_secret(line):
    assert parts(line) == parts(line.replace("hunter2", "another")) != parts("")


@pytest.mark.by_version
def test_the_head_of_a_receipt():
    script("def scale(x):\n    return x * 2", "helpers.py")
    script("1 2 3", "data/numbers.txt")
    script("PASSWORD=hunter2", ".env")
    source = """
        import os, numpy as np, detsdk, helpers
        data, secrets = np.loadtxt("data/numbers.txt"), open(".env").read()
        rate, url = os.environ.get("RATE"), os.getenv("DATABASE")
        open("log.txt", "w").close(), open("log.txt").close(), open(os.devnull).close()
        for step in range(50):
            detsdk.step(weights=helpers.scale(data), data=open("data/numbers.txt").read())
    """
    launcher = "import subprocess, sys; subprocess.run([sys.executable, 'train.py', *sys.argv[2:]])"
    script(source, "train.py"), script(launcher, "launch.py")
    variables = {"RATE": "0.5", "DATABASE": "hunter2"}
    words = "launch.py", "--nodes=1", "--password", "hunter2"
    cli("run", "--receipt", "a.receipt", "--seed", 7, *words, env=variables)

    arguments = named("arguments")
    assert arguments["command"] == ["train.py", "--password", "***"]
    assert (arguments["$RATE"], len(arguments["$DATABASE"])) == ("0.5", len("digest 123"))
    assert list(named("file")) == ["data/numbers.txt"]
    assert list(named("code")) == ["train.py", "helpers.py"]
    assert named("environment")["lock"]["seed"] == 7
    assert "numpy" in named("environment")["packages"]
    assert {each.step for each in facts()} == {1}
    text = Path("a.receipt").read_text()
    assert "hunter2" not in text
    assert "a.receipt" not in text
    assert text.index('{"step"') < 5000


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_commit_is_noted_and_the_numbers_stay():
    source = """
        import subprocess, sys, numpy as np, detsdk
        detsdk.lock(0, receipt=sys.argv[1])
        detsdk.step(loss=1.0)
        print(np.random.default_rng().random(), flush=True)
        subprocess.run([sys.executable, "-c", "import random; print(random.random())"])
    """
    name = script(source)
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for words in ["init"], ["add", name], ["commit", "-m", "first"]:
        subprocess.run([*git, *words], check=True, capture_output=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert python(name, "a.receipt").stdout == python(name, "").stdout
    assert named("code")["git"] == {"commit": commit, "dirty": False}
    Path(name).write_text(f"{Path(name).read_text()}# a comment\n")
    python(name, "b.receipt")
    assert named("code", "b.receipt")["git"]["dirty"]
    assert named("code", "b.receipt")[name] == named("code")[name]


@fresh
def test_files_are_digested_by_their_contents_and_many_are_summed_up():
    paths = [Path(script("x" * 9, f"images/{c}/{n}.png")) for n in range(30) for c in range(10)]

    def read_all():
        return [each.read_bytes() for each in paths]

    before = files_read(read_all)
    assert len(before) == reads.MOST_ALIKE + 1
    assert before["images/**/*.png"]["files"] == 300
    for each in paths[0], paths[-1]:
        status = each.stat()
        each.write_text("y" * 9)
        os.utime(each, ns=(status.st_atime_ns, status.st_mtime_ns))
    after = files_read(read_all, "b.receipt")
    assert [e for e in before if before[e] != after[e]] == ["images/0/0.png", "images/**/*.png"]
    assert "each" not in after["images/**/*.png"]
    paths.sort()
    assert "images/**/*.png" in files_read(read_all, "c.receipt")


@posix_only
@fresh
def test_a_huge_file_is_sampled_and_a_pipe_is_left_alone():
    os.mkfifo("pipe")
    with Path("huge.bin").open("wb") as file:
        file.truncate(1 << 36)

    def work():
        os.close(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK))
        Path("huge.bin").open("rb").close()

    [(name, value)] = files_read(work).items()
    assert (name, value["size"], value["sampled"]) == ("huge.bin", 1 << 36, True)
    assert value["size"] > file_digests.MOST_BYTES


@posix_only
@fresh
def test_only_the_first_epochs_workers_note_their_files():
    import multiprocessing

    paths = [Path(script(str(n), f"epoch{n // 2}/{n}.txt")) for n in range(4)]
    with detsdk.lock(0, receipt="a.receipt"):
        for epoch in paths[:2], paths[2:]:
            with multiprocessing.get_context("fork").Pool(2) as pool:
                detsdk.step(data=pool.map(Path.read_text, epoch * 4, chunksize=1))
    assert sorted(each.name for each in facts(kind="file")) == ["epoch0/0.txt", "epoch0/1.txt"]
    assert len(facts(kind="arguments")) == 1


def test_ranks_write_one_copy_of_what_they_share():
    source = """
        import os, detsdk
        detsdk.step(data=[open(each).read() for each in ("all.txt", os.environ["RANK"] + ".txt")])
    """
    names = [script(each, f"{each}.txt") for each in ("0", "1", "all")]
    for rank in "01":
        cli("run", "--receipt", "a.receipt", script(source), env={"RANK": rank, "WORLD_SIZE": "2"})
    assert sorted(each.name for each in facts(kind="file")) == names
    assert [each.name for each in facts() if each.rank == "1" and each.kind != "resume"] == [
        "1.txt"
    ]
    assert named("environment")["ranks"] == 2


@fresh
def test_a_failure_to_gather_does_not_end_the_job():
    with detsdk.lock(0, strict=True, receipt="a.receipt"):
        sys.argv = None
        detsdk.step(loss=1.0)
    sys.argv = []
    lines = map(json.loads, Path("a.receipt").read_text().splitlines())
    assert "arguments" in [each["name"] for each in lines if each.get("fact") == "unknown"]


@needs("h5py", "pyarrow", "safetensors", "polars", "cv2")
@fresh
def test_native_readers_are_seen():
    import cv2
    import h5py
    import numpy as np
    import polars as pl
    import pyarrow.csv
    import pyarrow.parquet
    import safetensors.numpy

    values = np.ones((2, 2), np.uint8)
    for name in "a.h5", "out.h5":
        with h5py.File(name, "w") as file:
            file["x"] = values
    Path("parts").mkdir()
    for name in "a.parquet", "b.parquet", "parts/0.parquet":
        pyarrow.parquet.write_table(pyarrow.table({"x": [1]}), name)
    for name in "a.safetensors", "mapped.safetensors":
        safetensors.numpy.save_file({"x": values}, name)
    np.save("a.npy", values), cv2.imwrite("a.png", values), script("x\n1\n", "a.csv")
    kept = []

    def work():
        h5py.File("a.h5").close(), h5py.File("out.h5", "w").close()
        pyarrow.parquet.read_table("a.parquet"), pyarrow.parquet.read_table("parts")
        pyarrow.csv.read_csv("a.csv"), pl.scan_parquet("b*.parquet")
        safetensors.numpy.load_file("a.safetensors"), cv2.imread("a.png")
        kept.extend(
            [np.load("a.npy", mmap_mode="r"), safetensors.safe_open("mapped.safetensors", "np")]
        )

    expected = {str(each) for each in Path().rglob("*.*")} - {"out.h5"}
    assert set(files_read(work)) == expected


@needs("tensorflow")
@fresh
def test_the_files_of_datasets_are_seen():
    import tensorflow as tf

    names = [script("a line", f"{each}.txt") for each in ("a", "b0", "b1", "c")]

    def work():
        lines, datasets = tf.data.TextLineDataset, tf.data.Dataset
        assert len(list(lines("a.txt"))) == 1
        assert len(list(datasets.list_files("b*.txt").interleave(lines))) == 2
        paths = datasets.from_tensor_slices((["c.txt"], [0]))
        assert len(list(paths.map(lambda path, _: tf.io.read_file(path)))) == 1
        assert len(list(paths.from_tensor_slices(["*", ".", "some text"]))) == 3

    script("never read", "d.txt")
    assert sorted(files_read(work)) == names
