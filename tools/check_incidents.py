"""Runs the runtimes' tests on the old releases of the incidents. Arguments: their names.

`opencv-*` need PoCL and `caffe` needs Debian 11, which this installs: run it as root on Debian.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from stacks import ROOT, install, stack

TEST_TOOLS = ("pytest", "hypothesis")
PYTEST = ("-m", "pytest", "-q", "-rs", "--tb=short", "-p", "no:cacheprovider")
FILE = "tests/libraries/test_onnx_opencv_caffe_checks.py"
CAFFE2 = ("torch==1.10.2", "numpy<1.24", "protobuf==3.20.3", "future", "six", "setuptools==59.5.0")
#: The Python, the packages, and the tests that must then run.
STACKS = {
    "onnxruntime-1.29": ("3.11", ("onnxruntime==1.29.0", "onnx"), "maxpool or session"),
    "opencv-4.4": ("3.9", ("opencv-python-headless==4.4.0.46", "numpy<2"), "opencl or opencv"),
    "opencv-4.5": ("3.9", ("opencv-python-headless==4.5.1.48", "numpy<2"), "opencl or opencv"),
    "caffe2": ("3.9", CAFFE2, "caffe2"),
}
DEBIAN_11 = Path(os.environ.get("DEBIAN_11", ROOT / ".nox/debian-11"))


def passes(command: list[str], tests: str, **options: object) -> bool:
    run = subprocess.run(
        [*command, *PYTEST, FILE, "-k", tests], stdout=subprocess.PIPE, text=True, **options
    )
    print(run.stdout, flush=True)
    return run.returncode == 0 and " skipped" not in run.stdout


def apt(*packages: str, inside: tuple[str, ...] = ()) -> None:
    variables = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    for command in ["update"], ["install", "-y", "--no-install-recommends", *packages]:
        subprocess.run([*inside, "apt-get", "-qq", *command], env=variables, check=True)


def in_a_virtual_environment(name: str) -> bool:
    version, packages, tests = STACKS[name]
    if name.startswith("opencv") and not Path("/etc/OpenCL/vendors/pocl.icd").exists():
        apt("pocl-opencl-icd")
    with stack(version, [*packages, *TEST_TOOLS, str(ROOT)]) as python:
        return passes([python], tests, cwd=ROOT, env={**os.environ, "CAFFE2": "1"})


def in_debian_11() -> bool:
    """It has the only packaged Caffe for a Python that detsdk runs on."""
    inside = ("chroot", str(DEBIAN_11))
    if not (DEBIAN_11 / "usr/lib/python3/dist-packages/caffe").exists():
        if not shutil.which("debootstrap"):
            apt("debootstrap")
        subprocess.run(["debootstrap", "--variant=minbase", "bullseye", DEBIAN_11], check=True)
        apt("python3-caffe", "libopenblas0-pthread", inside=inside)
    with tempfile.TemporaryDirectory(dir=DEBIAN_11) as folder, stack("3.9", ["pip"]) as python:
        install(python, [f"--target={folder}/site", "numpy==1.19.5", *TEST_TOOLS, str(ROOT)])
        for name in "tests", "detsdk/_environment/standalone":
            shutil.copytree(
                ROOT / name,
                Path(folder, "project", name),
                ignore=shutil.ignore_patterns("__pycache__"),
            )
        shutil.copy(ROOT / "pyproject.toml", Path(folder, "project"))
        for bundled in Path(folder, "site").glob("numpy*"):  # Caffe was built with Debian's
            shutil.rmtree(bundled)
        here = f"/{Path(folder).name}"
        start = ["env", "-C", f"{here}/project/", f"PYTHONPATH={here}/site"]
        return passes([*inside, *start, "GLOG_minloglevel=2", "python3"], "caffe and not caffe2")


def main() -> int:
    results = {}
    for name in sys.argv[1:] or [*STACKS, "caffe"]:
        print(f"== {name}", flush=True)
        results[name] = in_debian_11() if name == "caffe" else in_a_virtual_environment(name)
    print(", ".join(f"{name} {'passed' if ok else 'FAILED'}" for name, ok in results.items()))
    return int(not all(results.values()))


if __name__ == "__main__":
    sys.exit(main())
