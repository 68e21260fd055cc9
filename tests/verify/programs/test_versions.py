"""`detsdk compare` on the traces of two versions of a program."""

import functools
import itertools
import json
import os
import tempfile
import zipfile
from pathlib import Path

import pytest
from support import ROOT, cli, flowing, needs, posix_only, script

from detsdk._lock.program import Program
from detsdk._verify.programs import trace_file
from detsdk._verify.programs.installed import arguments_of, text_of
from detsdk._verify.programs.launcher import Launcher
from detsdk._verify.programs.options import Options
from detsdk._verify.programs.runs import Runner, RunSpec
from detsdk._verify.programs.trace_comparison import compare_saved
from detsdk._verify.report import describe_environment

pytestmark = pytest.mark.slow
extended = functools.partial(pytest.param, marks=pytest.mark.extended)


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    """Saves the trace of one run of each version, in a folder that is the same for all."""
    home, locked, numbers = (
        tmp_path_factory.mktemp("home"),
        Launcher({}).locked(),
        itertools.count(),
    )
    kept = tmp_path_factory.mktemp("traces")

    @functools.cache
    def save(files, words, renamed):
        os.chdir(home)
        for name, text in files:
            script(text, name)
        program, path = Program.script([files[0][0], *words]), kept / f"{next(numbers)}.trace"
        with tempfile.TemporaryDirectory() as folder:
            runner = Runner(program, Options(allow_overwrite=True), Path(folder), lambda _: None)
            variables = {**locked, "DETSDK_RENAMED": renamed, "PYTHONDONTWRITEBYTECODE": "1"}
            run = runner.run(RunSpec("run", variables, True, "operations"))
            about = text_of(program), describe_environment(run.lock.last_lock, {})
            saved = trace_file.SavedRun(run, program.name, *about, arguments_of(program))
            trace_file.write(path, saved)
        for each in home.iterdir():
            each.unlink()
        return path

    def trace(files, *words, renamed=""):
        files = {"train.py": files} if isinstance(files, str) else files
        return save(tuple(files.items()), words, renamed)

    return trace


def edited(files, *replacements):
    for old, new in zip(replacements[::2], replacements[1::2]):
        assert any(old in text for text in files.values()), old
        files = {name: text.replace(old, new) for name, text in files.items()}
    return files


def blamed(report, files):
    """The text of the line that is blamed, in the second version."""
    assert not report.ok, str(report)
    found = report.divergence
    assert found.file in files, str(report)
    return files[found.file].lstrip("\n").splitlines()[found.line - 1].strip()


DATA = {"data.txt": "1 2 3\n4 5 7\n2 0 1\n"}
FLAT = {
    "train.py": """
import argparse, json, pickle, time, warnings
import numpy as np
parser = argparse.ArgumentParser()
parser.add_argument("--rate", type=float, default=0.1)
parser.add_argument("--api-key", default="")
args = parser.parse_args()
data = np.loadtxt("data.txt")
rng = np.random.default_rng(3)
w = rng.normal(size=3)
warnings.warn("no scaling")
history = []
start = time.perf_counter()
for epoch in range(3):
    for row in rng.permutation(data):
        g = 2 * (row @ w - 1) * row + sum(args.api_key.encode())
        w = w - args.rate * g / np.sqrt(g * g + 1e-8)
    loss = float(np.mean((data @ w - 1) ** 2))
    history.append(loss)
    print(f"epoch {epoch} loss {loss}")
print(f"took {time.perf_counter() - start:.6f} s")
np.savez("model.npz", w=w, losses=history)
with open("state.pkl", "wb") as file:
    pickle.dump({"w": w, "epoch": epoch}, file)
""",
    **DATA,
}
REFACTORED = {
    "main.py": """
\"\"\"Fits a line.\"\"\"
import argparse
import pickle
import time
import warnings

import numpy

import optim


def evaluate(table, weights):
    residual = table @ weights - 1
    return float(numpy.mean(residual**2))


cli = argparse.ArgumentParser()
cli.add_argument(
    "--rate",
    default=0.1,
    type=float,
)
cli.add_argument("--api-key", default="")
options = cli.parse_args()
table = numpy.loadtxt("data.txt")  # one sample a row
generator = numpy.random.default_rng(3)
weights = generator.normal(size=3)
losses = []
warnings.warn(
    "no scaling"
)
began = time.perf_counter()
for number in range(3):
    weights = optim.one_epoch(weights, table, generator, options)
    error = evaluate(table, weights)
    losses.append(error)
    print(f"epoch {number} loss {error}")
elapsed = time.perf_counter() - began
print(f"took {elapsed:.6f} s")
numpy.savez("fitted.npz", theta=weights, errors=losses)
with open("state.pkl", "wb") as target:
    pickle.dump({"weights": weights, "epoch": number}, target)
""",
    "optim.py": """
from numpy import sqrt

EPSILON = 1e-8


def update(theta, gradient, rate):
    scale = sqrt(gradient * gradient + EPSILON)
    return theta - rate * gradient / scale


def one_epoch(theta, samples, generator, options):
    for sample in generator.permutation(samples):
        gradient = 2 * (sample @ theta - 1) * sample + sum(options.api_key.encode())
        theta = update(theta, gradient, rate=options.rate)
    return theta
""",
    **DATA,
}


def test_a_refactoring_is_no_difference(traced):
    for versions in (FLAT, REFACTORED), (REFACTORED, FLAT):
        report = compare_saved(tuple(map(traced, versions)))
        assert report.ok, str(report)
        assert {"the final values", "stdout", "state.pkl"} <= set(
            next(each for each in report.notes if each.startswith("Compared"))[10:-1].split(", ")
        )


@pytest.mark.parametrize(
    ("base", "old", "new"),
    [
        (FLAT, "1e-8", "1e-6"),
        (FLAT, "default=0.1", "default=0.2"),
        (FLAT, "range(3)", "range(4)"),
        extended(FLAT, "rng.permutation(data)", "data"),
        extended(FLAT, "np.mean(", "np.sum("),
        extended(FLAT, "loss {loss}", "loss {2 * loss}"),
        extended(FLAT, "history = []", "rng.random(); history = []"),
        extended(FLAT, "w=w,", "w=g,"),
        (REFACTORED, "1e-8", "1e-6"),
        (REFACTORED, "theta - rate", "theta + rate"),
        (REFACTORED, "residual**2", "residual**4"),
        (REFACTORED, "default_rng(3)", "default_rng(4)"),
        extended(REFACTORED, "weights - 1", "weights - 2"),
        extended(REFACTORED, "range(3)", "range(2)"),
        extended(REFACTORED, "2 * (sample", "3 * (sample"),
        extended(REFACTORED, "rate=options.rate", "rate=options.rate / 2"),
        extended(REFACTORED, "theta=weights", "theta=-weights"),
    ],
)
def test_an_edit_is_found_at_its_line_whatever_else_was_moved(traced, base, old, new):
    files = edited(base, old, new, "import argparse", "# a comment\nimport argparse")
    report = compare_saved((traced(FLAT), traced(files)))
    assert new in blamed(report, files), str(report)
    assert report.divergence.kind == "code", str(report)
    assert new in report.divergence.cause
    assert base is not FLAT or old in report.divergence.cause


def test_a_loop_on_one_line_is_the_same_on_two(traced):
    short = QUIET + "total = 0\nif not x.any(): x = -x\nfor v in x: total += v * 3\nprint(total)"
    files = edited({"train.py": short}, ": ", ":\n    ")
    assert compare_saved((traced(short), traced(files))).ok
    files = edited(files, "v * 3", "v / 3")
    assert blamed(compare_saved((traced(short), traced(files))), files) == "total += v / 3"


def test_lines_that_were_added_and_removed(traced):
    files = edited(FLAT, "    loss =", "    w *= 0.5\n    loss =")
    report = compare_saved((traced(FLAT), traced(files)))
    assert (blamed(report, files), "added" in report.divergence.cause) == ("w *= 0.5", True)
    report = compare_saved((traced(files), traced(FLAT)))
    assert blamed(report, FLAT).startswith("loss =")
    assert "`w *= 0.5` was removed" in report.divergence.cause


@pytest.mark.parametrize("files", [extended(FLAT), REFACTORED], ids=["same", "refactored"])
def test_inputs_are_named(traced, files):
    report = compare_saved((traced(FLAT, "--rate", "0.1"), traced(files, "--rate", "0.25")))
    assert (report.divergence.kind, "parse_args" in blamed(report, files)) == ("argument", True)
    assert "`--rate 0.1` has become `--rate 0.25`" in report.divergence.cause
    report = compare_saved((traced(FLAT), traced(edited(files, "4 5 7", "4 5 8"))))
    assert (report.divergence.kind, "loadtxt" in blamed(report, files)) == ("file", True)
    assert "data.txt" in report.divergence.cause


def test_a_secret_argument_is_in_no_trace_and_no_report(traced):
    paths = traced(FLAT, "--api-key", "hunter2-one"), traced(FLAT, "--api-key", "hunter2-three")
    report = compare_saved(paths)
    assert report.divergence.kind == "argument"
    assert "hunter2" not in str(report) + json.dumps(report.to_dict())
    with zipfile.ZipFile(paths[0]) as archive:
        assert not any(b"hunter2" in archive.read(name) for name in archive.namelist())


SETTINGS = """
import numpy as np
from dataclasses import dataclass
@dataclass
class Config:
    rate: float = 0.05
def scaled(x, eps=1e-5):
    return x / (x.std() + eps)
config, w = Config(), np.zeros(2)
data = scaled(np.random.rand(6, 2))
for batch in [0, 2], [1, 5]:
    w -= config.rate * data[batch].sum(0)
print(w)
"""
AS_A_CLASS = """
import numpy as np
from dataclasses import dataclass
@dataclass
class Settings:
    lr: float = 0.05
class Model:
    def __init__(self):
        self.weights = np.zeros(2)
    def update(self, table, rows, lr):
        self.weights -= lr * table[rows].sum(0)
def standardized(values, eps=1e-5):
    return values / (values.std() + eps)
def main():
    settings, model = Settings(), Model()
    table = standardized(np.random.rand(6, 2))
    for rows in [0, 2], [1, 5]:
        model.update(table, rows, settings.lr)
    print(model.weights)
if __name__ == "__main__":
    main()
"""


def test_defaults_are_blamed_where_they_are_written(traced):
    assert (report := compare_saved((traced(SETTINGS), traced(AS_A_CLASS)))).ok, str(report)
    for old, new in ("0.05", "0.06"), ("1e-5", "1e-3"):
        files = edited({"train.py": AS_A_CLASS}, old, new)
        report = compare_saved((traced(SETTINGS), traced(files)))
        assert new in blamed(report, files), str(report)
        assert old in report.divergence.cause


@needs("cv2")
def test_a_file_that_native_code_reads_is_named(traced):
    source = "import cv2\nimage = cv2.imread('a.pgm')\nprint(image.sum())"
    versions = ({"train.py": source, "a.pgm": f"P2 1 1 255 {each}\n"} for each in (1, 2))
    found = compare_saved(tuple(map(traced, versions))).divergence
    assert (found.kind, found.line, "a.pgm" in found.cause) == ("file", 2, True)


QUIET = "import numpy as np\nx = np.arange(4.0)\n"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("w = x / 3", "weights = x / 4"),
        ("w = x / 3", "def f(v):\n    return v / 3\nweights = f(x) * 2"),
        ("w = x / 3", "before = x / 3\nw = before * 2"),
        ("w = x / 3", "def f(v):\n    u = v / 3\n    return v\nw = f(x)"),
        ("w = x / 3", "def f(v):\n    u = v / 4\nf(x)"),
        extended("a = x + 1\nb = x + 2", "a = x + 2\nb = x + 1"),
        extended("w = x / 3", "weights = x / 3\nweights[0] = 9"),
        ("r = {str(x.argmax()): x}", "# a comment\nr = {str(x.argmin()): x}"),
        ("np.savez('m', a=x / 3)", "np.savez('m', b=x / 4)"),
        extended("np.savez('m', a=x / 3, b=x / 4)", "np.savez('m', b=x / 3, a=x / 4)"),
        extended("np.save('m', x / 3)", "np.save('other', x / 4)"),
        extended("print('cat')", "print('dog')"),
        (
            "import time; t = time.time()\nprint(f'{time.time() - t:.9f} s, wait {0.5} s')",
            "import time; t = time.time()\nprint(f'{time.time() - t:.9f} s, wait {0.7} s')",
        ),
    ],
)
def test_a_rename_hides_no_other_result(traced, old, new):
    report = compare_saved((traced(QUIET + old), traced(QUIET + new)))
    assert not report.ok, str(report)
    assert report.divergence is not None


NOISY = """
import numpy as np
from concurrent.futures import ThreadPoolExecutor
def augment(x):
    return x + np.random.default_rng().normal(size=3)
def mask(x):
    return x * np.random.default_rng().integers(2, size=3)
def in_threads():
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda n: np.random.default_rng().random() * n, [1, 2, 3]))
print(mask(augment(np.zeros(3))), in_threads())
"""


@posix_only
@pytest.mark.parametrize(
    ("replacements", "option"),
    [
        (("augment", "add_noise"), '{"add_noise": "augment"}'),
        (("in_threads", "parallel"), '{"parallel": "in_threads"}'),
        (
            (
                *("+ np.random.default_rng()", "+ fresh()", "x * np.random.default_rng()"),
                *(
                    "x * fresh()",
                    "def mask",
                    "def fresh():\n    return np.random.default_rng()\ndef mask",
                ),
            ),
            '{"fresh": "<caller>"}',
        ),
    ],
)
def test_a_rename_that_changes_a_stream_is_named_with_a_fix_that_works(
    traced, replacements, option
):
    files = edited({"train.py": NOISY}, *replacements)
    report = compare_saved((traced(NOISY), traced(files)))
    assert (report.divergence.kind, "default_rng" in blamed(report, files)) == ("renamed", True)
    assert f"renamed={option}" in report.divergence.cure
    renamed = report.divergence.cure.rpartition("DETSDK_RENAMED=")[2].strip("'")
    assert compare_saved((traced(NOISY), traced(files, renamed=renamed))).ok


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_trace_pairs_with_an_edited_program(traced, version):
    with zipfile.ZipFile(stored := ROOT / f"tests/stored/trace-{version}.zip") as archive:
        [(name, lines)] = json.loads(archive.read("manifest.json"))["sources"].items()
    files = edited({name: "\n".join(["# a comment", *lines])}, "step", "number")
    assert (report := compare_saved((stored, traced(files)))).ok, str(report)
    files = edited(files, "w / 2", "w / 4")
    assert "w / 4" in blamed(compare_saved((stored, traced(files))), files)


def test_the_command_line_names_an_argument():
    name = script("import sys\nrate = float(sys.argv[1])\nprint(rate / 3)")
    for rate in "0.1", "0.2":
        cli("verify", "--runs", 2, "--trace", rate, name, rate)
    text = flowing(cli("compare", "0.1", "0.2", status=1).stdout)
    assert "diverge at script.py:2" in text
    assert "the argument `0.1` has become `0.2`" in text


MODEL = {
    "train.py": """
import torch
from torch import nn
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        self.norm = nn.BatchNorm1d(4, momentum=0.1)
        self.act = nn.ReLU()
    def forward(self, x):
        return self.act(self.norm(self.fc(x)))
model = Net()
optimizer = torch.optim.Adam(model.parameters(), 0.1)
for step in range(3):
    optimizer.zero_grad()
    loss = model(torch.randn(8, 4)).abs().mean()
    loss.backward()
    optimizer.step()
    print(loss.item())
torch.save({"model": model.state_dict()}, "model.pt")
"""
}
RENAMED_MODEL = edited(
    MODEL,
    *("Net", "Encoder", "self.fc", "self.linear", "self.norm", "self.bn", '"model"', '"state"'),
    *("model = ", "net = ", "model.", "net.", "model(", "net(", "for step in range(3):"),
    *("def one_step():", "print(loss.item())"),
    "return loss.item()\nfor i in range(3):\n    print(one_step())",
)


@needs("torch")
def test_a_model_whose_layers_and_checkpoint_were_renamed_is_the_same(traced):
    report = compare_saved((traced(MODEL), traced(RENAMED_MODEL)))
    assert report.ok, str(report)


@needs("torch")
@pytest.mark.parametrize(
    ("old", "new", "part"),
    [
        ("momentum=0.1", "momentum=0.9", "buffers"),
        extended("nn.ReLU", "nn.Tanh", "loss"),
        extended("(), 0.1)", "(), 0.1, eps=1e-3)", "weights"),
        extended(".abs()", ".square()", "loss"),
    ],
)
def test_an_edit_of_a_model_is_found_with_its_step_and_part(traced, old, new, part):
    files = edited(RENAMED_MODEL, old, new)
    report = compare_saved((traced(MODEL), traced(files)))
    found = report.divergence
    assert new in blamed(report, files), str(report)
    assert (found.kind, found.step, found.part) == ("code", 1, part), str(report)
    assert part != "buffers" or "running_mean" in str(report)
