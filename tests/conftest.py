"""What holds for every test: an empty working directory, fixed examples and no telemetry."""

import os
from importlib import metadata

import pytest
from hypothesis import settings
from support import follows_the_seed, repeats_only_under_the_lock

pytest_plugins = ["support.selection"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=100, database=None
)
settings.load_profile("seeded")

# No test may report to a library's makers.
os.environ.update(
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    MLFLOW_DISABLE_TELEMETRY="true",
    ORT_DISABLE_TELEMETRY="1",
    WANDB_MODE="disabled",
)
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

# Idle threads sleep at once. Spinning, they would take the core from another test.
os.environ.update(OMP_WAIT_POLICY="passive", OPENBLAS_THREAD_TIMEOUT="4")


@pytest.fixture(
    params=[follows_the_seed, pytest.param(repeats_only_under_the_lock, marks=pytest.mark.extended)]
)
def assert_repeats(request):
    """For a heavy program. Only the extended tier adds the two runs that vary without the lock."""
    return request.param


@pytest.fixture(autouse=True)
def _empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="session")
def _bear_with_numpy_1_23(tmp_path_factory):
    """MXNet has no other NumPy on Python 3.11, and on some CPUs every lock would warn of it."""
    if metadata.version("numpy").startswith("1.23."):
        table = "[tool.detsdk.ignore]\nnumpy-openblas-cooperlake-dgemm = 'MXNet needs it'\n"
        (tmp_path_factory.getbasetemp() / "pyproject.toml").write_text(table)
