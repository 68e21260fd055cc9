#!/usr/bin/env python3
"""Score one seeding tool, or `detsdk verify`, on programs that do not repeat by themselves."""

from __future__ import annotations

import argparse
import ast
import fnmatch
import json
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

RUNS = 3
TIMEOUT_S = 600
CULPRIT = "  # culprit"
IMPORT_NAMES = {"estimator": "tensorflow_estimator"}

TORCH = "import torch; torch.manual_seed({seed}); torch.use_deterministic_algorithms(True)"
KERAS = "import keras; keras.utils.set_random_seed({seed})"
TF_OPS = "import tensorflow; tensorflow.config.experimental.enable_op_determinism()"
LOCK = "import detsdk; detsdk.lock({seed})"
ONE_LINERS = {
    "none": "pass",
    "detsdk": LOCK,
    "detsdk-late": LOCK,
    "lightning": "import lightning, torch; lightning.seed_everything({seed}, workers=True); "
    "torch.use_deterministic_algorithms(True)",
    "transformers": "import transformers; transformers.enable_full_determinism({seed})",
    "keras": f"{KERAS}; {TF_OPS}",
}
# What an expert writes by hand from each library's manual, with PYTHONHASHSEED set outside.
CHECKLIST = {
    "random": "import random, numpy; random.seed({seed}); numpy.random.seed({seed})",
    "torch": TORCH,
    "keras": KERAS,
    "tensorflow": f"{KERAS}; {TF_OPS}",
    "mxnet": "import mxnet; mxnet.random.seed({seed})",
    "cv2": "import cv2; cv2.setRNGSeed({seed})",
    "onnxruntime": "import onnxruntime; onnxruntime.set_seed({seed})",
    "polars": "import polars; polars.set_random_seed({seed})",
    "numba": "import numba, numpy, random; "
    "numba.njit(lambda: (numpy.random.seed({seed}), random.seed({seed})))()",
}


class CaseFailedError(Exception):
    """The tool does not handle the case; the message says how."""


@dataclass(frozen=True)
class Case:
    name: str
    source: str
    kind: str
    needs: tuple[str, ...]
    seeded: bool
    culprits: frozenset[int]

    @classmethod
    def read(cls, path: Path) -> Case:
        text = path.read_text()
        header = (ast.get_docstring(ast.parse(text)) or "").split("\n\n")[-1]
        fields = dict(line.split(": ", 1) for line in header.splitlines())
        lines = enumerate(text.splitlines(), 1)
        return cls(
            name=path.stem,
            source=text.replace(CULPRIT, ""),
            kind=fields["kind"],
            needs=tuple(fields["needs"].split(", ")),
            seeded=fields["seeded"] == "yes",
            culprits=frozenset(number for number, line in lines if line.endswith(CULPRIT)),
        )

    def seeded_by(self, tool: str, seed: int) -> str:
        """Put the tool's line where its manual does: first for detsdk, else after the imports."""
        if tool == "checklist":
            line = "; ".join(v for k, v in CHECKLIST.items() if k in ("random", *self.needs))
        else:
            line = ONE_LINERS[tool]
        body = ast.parse(self.source).body
        imports = [node for node in body if isinstance(node, (ast.Import, ast.ImportFrom))]
        after = body[0] if tool == "detsdk" else imports[-1]
        lines = self.source.splitlines()
        lines.insert(after.end_lineno or 0, line.format(seed=seed))
        return "\n".join(lines) + "\n"


@cache
def has_module(python: str, name: str) -> bool:
    code = f"import importlib.util as u; exit(not u.find_spec({IMPORT_NAMES.get(name, name)!r}))"
    return subprocess.run([python, "-c", code], check=False).returncode == 0


def execute(command: list[str], source: str, **env: str) -> tuple[int, str, str]:
    """Run `command case.py` in an empty folder; return the exit status, stdout and stderr."""
    inherited = {key: value for key, value in os.environ.items() if key != "PYTHONHASHSEED"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "case.py").write_text(source)
        process = subprocess.Popen(
            [*command, "case.py"],
            cwd=folder,
            env={**inherited, **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        try:
            stdout, stderr = process.communicate(timeout=TIMEOUT_S)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            raise CaseFailedError(f"no answer in {TIMEOUT_S} s") from None
    return process.returncode, stdout, stderr


def last_line(text: str) -> str:
    return (text.strip().splitlines() or [""])[-1][:160]


def digest(case: Case, python: str, tool: str, seed: int) -> str:
    env = {"PYTHONHASHSEED": "0"} if tool == "checklist" else {}
    status, stdout, stderr = execute([python], case.seeded_by(tool, seed), **env)
    if status or not stdout.strip():
        raise CaseFailedError(f"exit {status}: {last_line(stderr)}")
    return last_line(stdout)


def judge_seeding(case: Case, python: str, tool: str) -> None:
    first = digest(case, python, tool, seed=1)
    if any(digest(case, python, tool, seed=1) != first for _ in range(RUNS - 1)):
        raise CaseFailedError("runs differ")
    if case.seeded and digest(case, python, tool, seed=2) == first:
        raise CaseFailedError("the seed has no effect")
    if case.kind == "clean":
        # Deterministic kernels may round differently, so those cases get another seed instead.
        other = tool if {"torch", "tensorflow"} & set(case.needs) else "none"
        if digest(case, python, other, seed=2) != first:
            raise CaseFailedError("the program's own seeds no longer decide its result")


def judge_verify(case: Case, python: str) -> None:
    command = [python, "-m", "detsdk", "verify", "--format", "json"]
    status, stdout, stderr = execute(command, case.source)
    try:
        report = json.loads(stdout)
    except json.JSONDecodeError:
        raise CaseFailedError(f"exit {status}, no JSON: {last_line(stderr)}") from None
    expected = (0, True) if case.kind == "clean" else (1, False)
    if (status, report.get("ok")) != expected:
        raise CaseFailedError(f"exit {status}, ok={report.get('ok')}")
    if case.kind == "detect":
        place = report.get("divergence") or {}
        if (
            Path(place.get("file") or "").name != "case.py"
            or place.get("line") not in case.culprits
        ):
            raise CaseFailedError(f"blames line {place.get('line')}, not {sorted(case.culprits)}")


def outcome(case: Case, pythons: list[str], tool: str) -> tuple[str, str]:
    python = next((p for p in pythons if all(has_module(p, n) for n in case.needs)), None)
    if python is None:
        return "skip", f"no interpreter has {', '.join(case.needs)}"
    try:
        if tool == "verify":
            judge_verify(case, python)
        else:
            judge_seeding(case, python, tool)
    except CaseFailedError as failure:
        return "FAIL", str(failure)
    return "pass", ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", choices=[*ONE_LINERS, "checklist", "verify"])
    parser.add_argument("patterns", nargs="*", default=["*"], help="case names, as globs")
    parser.add_argument("--python", action="append", help="an interpreter; the first to fit runs")
    parser.add_argument("--cases", type=Path, default=Path(__file__).parent / "cases")
    parser.add_argument("--kind", action="append", choices=["fixable", "detect", "clean"])
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_intermixed_args()

    kinds = args.kind or ["detect" if args.tool == "verify" else "fixable", "clean"]
    pythons = [os.path.abspath(python) for python in args.python or [sys.executable]]
    cases = [
        case
        for case in map(Case.read, sorted(args.cases.glob("*.py")))
        if case.kind in kinds and any(fnmatch.fnmatch(case.name, p) for p in args.patterns)
    ]
    passed = dict.fromkeys(kinds, 0)
    with ThreadPoolExecutor(args.jobs) as pool:
        outcomes = pool.map(lambda case: outcome(case, pythons, args.tool), cases)
        for case, (word, reason) in zip(cases, outcomes):
            passed[case.kind] += word == "pass"
            print(f"{word}  {case.kind:8}{case.name:36}{reason}".rstrip(), flush=True)
    scores = [f"{k} {n}/{sum(case.kind == k for case in cases)}" for k, n in passed.items()]
    print(f"{args.tool}: {', '.join(scores)}")
    return 0 if cases and sum(passed.values()) == len(cases) else 1


if __name__ == "__main__":
    sys.exit(main())
