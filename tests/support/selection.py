"""A pytest plugin that selects tests by what they need, and records which of them ran."""

import importlib.util
import json
import os
import shutil
from pathlib import Path

import pytest

#: A test with one of these markers may go without running in CI.
EXCUSES = "gpu", "optional", "extended"

_outcomes = {}


def pytest_addoption(parser):
    parser.addoption("--outcomes", type=Path, help="a folder, in which to record which tests ran")
    parser.addoption(
        "--elsewhere",
        default="",
        help="modules of another environment: a test that needs no others is marked `elsewhere`",
    )


@pytest.hookimpl(tryfirst=True)  # before -m and -k select
def pytest_collection_modifyitems(config, items):
    elsewhere = set(config.getoption("elsewhere").split())
    has_gpu = shutil.which("nvidia-smi") is not None
    for item in items:
        needs = [module for mark in item.iter_markers("needs") for module in mark.args]
        item.extra_keyword_matches.update(needs)
        if needs and elsewhere.issuperset(needs):
            item.add_marker("elsewhere")
        if item.get_closest_marker("gpu") and not has_gpu:
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))
        elif missing := [module for module in needs if importlib.util.find_spec(module) is None]:
            item.add_marker(pytest.mark.skip(reason=f"needs {', '.join(missing)}"))
        excuse = next(filter(item.get_closest_marker, EXCUSES), None)
        _outcomes[item.nodeid] = {"needs": needs, "excuse": excuse, "ran": False, "reason": None}
    # With the long tests first, no worker is left to finish one alone.
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


def pytest_runtest_logreport(report):
    if outcome := _outcomes.get(report.nodeid):  # xdist's controller collects nothing
        outcome["ran"] |= report.when == "call" and not report.skipped
        if report.skipped and isinstance(report.longrepr, tuple):
            outcome["reason"] = report.longrepr[2].removeprefix("Skipped: ")


def pytest_sessionfinish(session):
    if folder := session.config.getoption("outcomes"):
        folder.mkdir(exist_ok=True)
        (folder / f"{os.getpid()}.json").write_text(json.dumps(_outcomes))
