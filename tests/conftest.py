import importlib.util
import json
import os
from importlib import metadata
from pathlib import Path

import pytest
import tiers
from hypothesis import settings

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

_outcomes = {}


def pytest_addoption(parser):
    parser.addoption("--outcomes", type=Path, help="write which tests ran here, for the nox run")


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        for marker in tiers.markers_of(item.path.name, item.originalname):
            item.add_marker(marker)
        needs = [module for mark in item.iter_markers("needs") for module in mark.args]
        may_skip = any(item.get_closest_marker(name) for name in ("gpu", "optional"))
        item.user_properties += [("needs", needs), ("may_skip", may_skip)]
        if missing := [module for module in needs if importlib.util.find_spec(module) is None]:
            item.add_marker(pytest.mark.skip(reason=f"needs {', '.join(missing)}"))


def pytest_runtest_logreport(report):
    outcome = _outcomes.setdefault(report.nodeid, {**dict(report.user_properties), "ran": False})
    outcome["ran"] |= report.when == "call" and not report.skipped


def pytest_sessionfinish(session):
    path = session.config.getoption("outcomes")
    if path and not hasattr(session.config, "workerinput"):
        path.write_text(json.dumps(_outcomes))


@pytest.fixture(autouse=True)
def _empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="session")
def _bear_with_numpy_1_23(tmp_path_factory):
    """MXNet has no other NumPy on Python 3.11, and on some CPUs every lock would warn of it."""
    if metadata.version("numpy").startswith("1.23."):
        table = "[tool.detsdk.ignore]\nnumpy-openblas-cooperlake-dgemm = 'MXNet needs it'\n"
        (tmp_path_factory.getbasetemp() / "pyproject.toml").write_text(table)
