"""Verifying a function or a model loses nothing, and claims no more than it has checked."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import flowing, fresh, needs, posix_only, refuses, script, verified

import detsdk
from detsdk._system.memory import free_memory
from detsdk._verify.calls.state import models

WRITES = """
    import os, shutil
    import numpy as np

    def overwrite():
        np.save("weights.npy", np.zeros(2))
        shutil.rmtree("old", ignore_errors=True)
        os.system("echo changed > notes.txt")
        return np.arange(3)

    def cached():
        if not os.path.exists("cache.npy"):
            np.save("cache.npy", np.frombuffer(os.urandom(16), "uint8"))
        return np.load("cache.npy")
"""


def files():
    found = (each for each in Path().rglob("*") if "__pycache__" not in each.parts)
    return {str(each): each.read_bytes() for each in found if each.is_file()}


@posix_only
def test_a_function_changes_no_file_and_its_reference_is_stored():
    for name in "weights.npy", "notes.txt", "old/checkpoint":
        script("precious", name)
    script(WRITES, "job.py")
    before = files()
    report = verified("--reference=stored/job.json", "--update", "job:overwrite", status=0)
    assert report["checks"][-1]["reason"] == "Stored in stored/job.json."
    assert "kept aside and discarded" in report["notes"][-1]
    after = files()
    assert json.loads(after.pop("stored/job.json"))["outputs"]
    assert after == before


@posix_only
def test_a_cache_on_disk_does_not_pass_for_a_repeat():
    script(WRITES, "job.py")
    report = verified("--reference=job.json", "--update", "job:cached", status=1)
    assert report["checks"][0]["status"] == "different"
    assert "cache.npy" in report["checks"][0]["reason"]
    assert list(files()) == ["job.py"]


@needs("cv2", "torch")
def test_portable_is_not_ok_once_an_uncovered_library_has_computed():
    source = """
        import numpy as np

        def covered():
            import torch
            return torch.ones(4).exp()

        def uncovered():
            import cv2
            return cv2.exp(np.ones(4))
    """
    script(source, "job.py")
    verified("--portable", "job:covered", status=0)
    verified("job:uncovered", status=0)
    report = verified("--portable", "job:uncovered", status=1)
    assert report["verdict"].endswith("portable mode does not cover opencv.")


def test_an_output_whose_rows_change_shape_is_listed_as_not_compared():
    def encode(texts):
        longest = max(map(len, texts))
        return np.array([[len(each)] for each in texts]), np.zeros((len(texts), longest))

    report = detsdk.verify(encode, ["a", "bb", "ccc"], checks="batch-size")
    assert [each.name for each in report.checks[0].cases if each.status == "skipped"] == [
        "output[1]"
    ]
    assert "output[1]: The shape of its rows depends on the batch" in flowing(report)


@needs("numba")
@fresh
def test_numbas_threads_are_varied():
    import numba

    @numba.njit(parallel=True)
    def total(values):
        result = 0.0
        for index in numba.prange(len(values)):
            result += values[index]
        return result

    # In one pass each 1 is lost beside the first value. A thread that starts later keeps its own.
    [check] = detsdk.verify(total, np.array([2.0**53, *[1.0] * 29]), checks="threads").checks
    assert check.status == "rounding"


def training_step():
    import torch

    model = torch.nn.Linear(30, 30)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def step(x):
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()
        return x

    return step, model, model.weight.detach().clone(), torch.ones(2, 30)


@needs("torch")
def test_a_large_model_is_put_back_whole_or_not_trained_at_all(monkeypatch):
    monkeypatch.setattr(models, "_ALWAYS_SAVED", 1000)
    step, model, before, x = training_step()
    assert "They were put back" in flowing(detsdk.verify(step, x))
    assert model.weight.equal(before)
    monkeypatch.setattr(models, "free_memory", lambda: 0)
    with refuses("too large for a copy"):
        detsdk.verify(step, x)
    assert model.weight.equal(before)
    assert "only its smallest arrays" in flowing(detsdk.verify(model, x))


@pytest.mark.parametrize(
    ("line", "limit", "usage"),
    [
        ("0::/pod/job", "pod/memory.max", "pod/memory.current"),
        ("4:memory:/job", "memory/job/memory.limit_in_bytes", "memory/job/memory.usage_in_bytes"),
    ],
)
def test_a_containers_limit_bounds_the_free_memory(line, limit, usage):
    assert free_memory(".") > 1000
    script(line, "proc/self/cgroup")
    script("1000", f"sys/fs/cgroup/{limit}")
    script("400", f"sys/fs/cgroup/{usage}")
    assert free_memory(".") == 600


@needs("torch")
def test_portable_takes_an_exported_model_and_names_a_compiled_one():
    source = """
        import torch

        model, x = torch.nn.Tanh(), torch.ones(2)

        def exported():
            return torch.export.export(model, (x,)).module()(x)

        def compiled():
            result = torch.compile(model)(x)
            torch.compiler.reset()
            return result
    """
    script(source, "job.py")
    verified("--portable", "job:exported", status=0)
    assert "torch.compile" in verified("--portable", "job:compiled", status=1)["verdict"]
