"""Running the selftest, and keeping its evidence file up to date."""

from __future__ import annotations

import contextlib
import json
import platform
import time
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path

import detsdk
from detsdk._environment import machine, packages
from detsdk._libraries import by_name
from detsdk._selftest import processes
from detsdk._selftest.catalogue import Case
from detsdk._selftest.report import EVIDENCE, SelftestReport, judged
from detsdk._system.files import write_atomically


def selftest(
    cases: Sequence[Case],
    device: str,
    out: Path,
    limits: processes.Limits,
    on_progress: Callable[[str], None],
) -> SelftestReport:
    """Run the cases. `out` is rewritten after each answer, so that a kill loses nothing."""
    if out.exists():
        EVIDENCE.read(out)  # only earlier evidence is replaced
    start, date = time.monotonic(), time.strftime("%Y-%m-%d", time.gmtime())
    gpus = () if device == "cpu" else machine.gpus()[0] or ()
    versions = _versions(cases)
    found: dict[Case, list[processes.Answer]] = {case: [] for case in cases}
    for case in cases:
        if not by_name()[case.library].is_installed:
            absent = processes.Answer(case, False, 0, skipped=f"{case.library} is not installed")
            found[case] += [absent] * len(processes.SIDES)
    results = {case: judged(case, found[case]) for case in cases}

    def saved() -> SelftestReport:
        seconds = round(time.monotonic() - start, 1)
        report = SelftestReport(device, date, gpus, versions, seconds, tuple(results.values()))
        write_atomically(out, json.dumps(report.to_dict(), indent=2).encode() + b"\n")
        return report

    saved()
    runnable = [case for case in cases if not found[case]]
    with contextlib.closing(processes.answers(runnable, device, limits)) as answers:
        for answer in answers:
            found[answer.case].append(answer)
            results[answer.case] = judged(answer.case, found[answer.case])
            done = sum(each.outcome != "unfinished" for each in saved().cases)
            on_progress(f"{done} of {len(cases)} cases done")
    return saved()


def _versions(cases: Sequence[Case]) -> dict[str, str]:
    """Those of the cases' libraries, and of the packages that compute for them on a GPU."""
    libraries = [by_name()[name] for name in {case.library for case in cases}]
    patterns = [
        name for each in libraries for name in (each.name, *each.packages, *each.companions)
    ]
    patterns += ["numpy", "nvidia-cublas*", "nvidia-cudnn*", "nvidia-nccl*"]
    found: dict[str, str] = {}
    for each in metadata.distributions():
        name = packages.normalised(each.metadata["Name"] or "")
        if packages.matches(name, patterns):
            found.setdefault(name, each.version)
    own = {"detsdk": detsdk.__version__, "python": platform.python_version()}
    return {**own, **dict(sorted(found.items()))}
