"""The pytest plugin. It does nothing until a test or the command line asks for it."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

import detsdk

_LONGEST_NAME = 100


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add --detsdk and --detsdk-update."""
    group = parser.getgroup("detsdk")
    group.addoption("--detsdk", action="store_true", help="lock every test, as the marker does")
    group.addoption("--detsdk-update", action="store_true", help="store the tests' references")


def pytest_configure(config: pytest.Config) -> None:
    """Register the marker."""
    usage = "detsdk(seed=None, **options): run the test under detsdk.lock()"
    config.addinivalue_line("markers", usage)


@pytest.fixture(autouse=True)
def _detsdk_lock_if_asked(request: pytest.FixtureRequest) -> None:
    """Lock the test, after the wider fixtures, whose draws would follow the tests' order."""
    is_asked = request.node.get_closest_marker("detsdk") or request.config.getoption("detsdk")
    if is_asked or {"detsdk_verify", "detsdk_receipt"}.intersection(request.fixturenames):
        request.getfixturevalue("_detsdk_lock")


@pytest.fixture
def _detsdk_lock(request: pytest.FixtureRequest) -> Iterator[None]:
    from detsdk._lock.options import read_request

    options = _marked_options(request)
    # A seed that is named rewinds the streams, also in a process that is locked already.
    seed = options.pop("seed", None)
    with detsdk.lock(read_request({}).values.get("seed", 0) if seed is None else seed, **options):
        request.node.is_locked_by_detsdk = True
        yield


def _marked_options(request: pytest.FixtureRequest) -> dict[str, Any]:
    marker = request.node.get_closest_marker("detsdk")
    if marker and len(marker.args) > 1:
        message = "The marker detsdk takes a seed, and lock()'s options by keyword."
        pytest.fail(message, pytrace=False)
    return {**dict(zip(["seed"], marker.args)), **marker.kwargs} if marker else {}


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: Any) -> Iterator[None]:
    """Put the streams back before the test, since pytest-randomly reseeds after fixtures."""
    if not getattr(item, "is_locked_by_detsdk", False):
        yield
        return
    from detsdk._verify.calls.state.randomness import Randomness

    restore, run = Randomness([]).saved([]), item.runtest

    def runtest() -> None:
        restore()
        run()

    item.runtest = runtest
    yield
    del item.runtest


def file_name(test: str) -> str:
    """A name for a test's file that is distinct on every file system, whatever its case rules."""
    name = re.sub(r"[^a-z0-9_.-]+", "-", test.lower()).strip("-.")[:_LONGEST_NAME]
    digest = hashlib.sha256(test.encode("utf-8", "backslashreplace")).hexdigest()[:8]
    return name if re.fullmatch(r"[a-z0-9_]{1,100}", test) else f"{name}-{digest}"


@pytest.fixture
def detsdk_verify(
    request: pytest.FixtureRequest, _detsdk_lock: None
) -> Callable[..., detsdk.VerifyReport]:
    """Like `detsdk.verify`, under the lock and against a reference that is named after the test."""
    return _checking(request, detsdk.verify, ".json")


@pytest.fixture
def detsdk_receipt(
    request: pytest.FixtureRequest, _detsdk_lock: None
) -> Callable[..., detsdk.VerifyReport]:
    """Check a training script or function against a receipt that is named after the test."""

    def check(target: Any, *args: Any, **options: Any) -> detsdk.VerifyReport:
        __tracebackhide__ = True
        if callable(target):
            return _check_function(target, args, **options)
        words = [*target, *args] if isinstance(target, (list, tuple)) else [target, *args]
        return detsdk.verify_program(words, **{**_marked_options(request), **options})

    return _checking(request, check, ".receipt")


def _check_function(
    train: Callable[..., object],
    args: tuple[object, ...],
    /,
    reference: Any,
    update: bool = False,
    **kwargs: object,
) -> detsdk.VerifyReport:
    from detsdk._verify.programs.function_reference import check_function

    name = getattr(train, "__name__", type(train).__name__)
    return check_function(lambda: train(*args, **kwargs), name, Path(reference), update=update)


def _checking(
    request: pytest.FixtureRequest, check: Callable[..., detsdk.VerifyReport], suffix: str
) -> Callable[..., detsdk.VerifyReport]:
    """The check, with the test's next reference, and with a failure of the test for its own."""
    from detsdk._verify.calls.model_files import is_model

    path = Path(request.node.fspath)
    start = path.parent / "references" / path.stem / file_name(_own_name(request.node))
    calls = 0

    def checked(target: Any, /, *args: object, **options: Any) -> detsdk.VerifyReport:
        __tracebackhide__ = True
        nonlocal calls
        calls += 1
        options.setdefault("reference", f"{start}{f'.{calls}' if calls > 1 else ''}{suffix}")
        reference = options["reference"]
        if isinstance(reference, (str, os.PathLike)) and not is_model(os.fspath(reference)):
            options.setdefault("update", request.config.getoption("detsdk_update"))
        try:
            report = check(target, *args, **options)
        except detsdk.DetsdkError as error:
            problem = "\n".join([str(error), *getattr(error, "__notes__", ())])
        else:
            if report:
                return report
            problem = str(report)
        problem = re.sub(r"update=True\s+\(--update\)|--update\b", "--detsdk-update", problem)
        pytest.fail(problem, pytrace=False)

    return checked


def _own_name(item: Any) -> str:
    """A test's name with its classes. The node id would hold pytest-xdist's group too."""
    classes = (node.name for node in item.listchain() if isinstance(node, pytest.Class))
    return ".".join([*classes, item.name])
