"""Shrinks real faults that are buried in larger models. Arguments: globs of advisory ids.

For each, `detsdk verify --shrink` runs on the bad release. Its script must then fail on that
release and pass on the good one, both without detsdk. Polygraphy's `debug reduce` gets the same
ONNX file, in its mode `bisect` and then `linear`, as its manual advises, unless
--no-polygraphy is given.
"""

from __future__ import annotations

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "tools"))
from stacks import ROOT, install, stack  # noqa: E402

from detsdk._audit.catalogue import built_in  # noqa: E402

POLYGRAPHY = "polygraphy==0.53.6", "onnx-graphsurgeon==0.6.1"
OPENCV, ORT = "opencv-python-headless==5.1.0.95", "onnxruntime==1.32.0"
OPENCL = {"OPENCV_DNN_OPENCL_ALLOW_ALL_DEVICES": "1", "OPENCV_OPENCL_DEVICE": ":ALL:"}
DRIVERS = Path(os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors"))
AGAINST_ORT = "--runtime", "opencv", "--reference", "model.onnx"
#: Compiles the modules, which both tools would otherwise do on their first run.
WARM_UP = "import detsdk._cli, numpy, onnx, onnx_graphsurgeon, polygraphy.tools"
MEASURE = (
    "import math, onnx; graph = onnx.load('reduced.onnx').graph; print(len(graph.node), "
    "sum(math.prod(d.dim_value for d in i.type.tensor_type.shape.dim) for i in graph.input))"
)


@dataclass(frozen=True)
class Case:
    #: What fails.py compares, or for MXNet the model in gluon.py.
    pair: str
    packages: Sequence[str] = ()
    flags: Sequence[str] = ()


CASES = {
    "ort-pad-maxpool-fusion": Case("ort"),
    "ort-pad-avgpool-fusion": Case("ort"),
    "ort-grouped-conv-add-fusion": Case("ort", ["numpy<2"]),
    "ort-avgpool19-end-pad": Case("opencv", [OPENCV], AGAINST_ORT),
    "ort-avgpool-ceil-divisor": Case("opencv", [OPENCV], AGAINST_ORT),
    "opencv-dnn-pow-mul-fusion": Case("fusion"),
    "opencv-dnn-power-fusion-17964": Case("opencl"),
    "opencv-dnn-reduce-one-axis": Case("opencv", [ORT], AGAINST_ORT),
    "opencv-dnn-reduce-three-axes": Case("opencv", [ORT], AGAINST_ORT),
    # The lock cures this one.
    "mxnet-log-softmax-accumulation": Case("first_axis", flags=["--skip=mxnet.safe-accumulation"]),
    "mxnet-unsafe-accumulation-remains": Case("last_axis"),
}


def run(*command: object, **variables: str) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", **variables}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)


def cpu_seconds() -> float:
    """Of all the processes that have ended. Unlike the clock, it ignores a busy machine."""
    return sum(os.times()[2:4])


def with_detsdk(python: str, target: str, case: Case, variables: dict[str, str]) -> str:
    checks = "backend" if target == "model.onnx" else "precision"
    flags = "--input=input.npy", f"--checks={checks}", "--shrink=bug", "--format=json", *case.flags
    began = cpu_seconds()
    answer = run(python, "-m", "detsdk", "verify", target, *flags, **variables)
    seconds = cpu_seconds() - began
    shrunk = json.loads(answer.stdout).get("shrunk") if answer.stdout else None
    if not (shrunk and shrunk["script"]):
        raise SystemExit(f"Nothing was shrunk:\n{answer.stdout}{answer.stderr}")
    before, after = (sum(map(math.prod, shrunk[key])) for key in ("shapes_before", "shapes"))
    values = "its own values" if shrunk["has_own_values"] else "made-up values"
    return (
        f"{shrunk['operations_before']} nodes and {before:,} inputs to "
        f"{' '.join(shrunk['operations'])} and {after:,} inputs, with {values}, in "
        f"{shrunk['tries']} tries and {seconds:.1f} CPU-s"
    )


def with_polygraphy(python: str, pair: str, variables: dict[str, str]) -> str:
    check = "--check", python, HERE / "fails.py", "polygraphy_debug.onnx", pair
    tool, began, stages = Path(python).with_name("polygraphy"), cpu_seconds(), []
    shutil.copy("model.onnx", "reduced.onnx")
    for mode in "bisect", "linear":
        flags = "reduced.onnx", "-o", "reduced.onnx", f"--mode={mode}"
        answer = run(python, tool, "debug", "reduce", *flags, *check, **variables)
        if answer.returncode:
            raise SystemExit(f"Polygraphy has failed:\n{answer.stdout[-2000:]}{answer.stderr}")
        seconds, tries = cpu_seconds() - began, len(Path("checks.log").read_text().split())
        nodes, inputs = map(int, run(python, "-c", MEASURE).stdout.split())
        stages.append(
            f"{mode}: {nodes} nodes and {inputs:,} inputs, {tries} tries, {seconds:.1f} CPU-s"
        )
    return "; then ".join(stages)


def measure(name: str, case: Case, probe: object) -> bool:
    is_mxnet, variables = name.startswith("mxnet"), OPENCL if case.pair == "opencl" else {}
    version = max(probe.bad["python"], "3.9", key=lambda each: int(each[2:]))  # detsdk's oldest
    extra = [*case.packages, *([] if is_mxnet else ["onnx"])]
    print(f"{name}, on {probe.bad['install'][0]}", flush=True)
    with stack(version, [*probe.bad["install"], *extra]) as python:
        if is_mxnet:
            run(python, shutil.copy(HERE / "gluon.py", ".")).check_returncode()
        else:
            run(python, HERE / "models.py", name).check_returncode()
        install(python, [str(ROOT), *probe.bad["install"], *([] if is_mxnet else POLYGRAPHY)])
        run(python, "-c", WARM_UP)
        target = f"gluon.py:{case.pair}" if is_mxnet else "model.onnx"
        print("  detsdk:", with_detsdk(python, target, case, variables), flush=True)
        if not (is_mxnet or "--no-polygraphy" in sys.argv):
            install(python, ["onnxruntime", *probe.bad["install"]])  # for its shape inference
            run(python, "-c", "import onnxruntime")
            print("  Polygraphy:", with_polygraphy(python, case.pair, variables), flush=True)
    statuses = {}
    for side, wanted in ("bad", probe.bad), ("good", probe.good):
        if wanted:
            with stack(version, [*wanted["install"], *case.packages]) as python:
                answer = run(python, "bug/repro.py")
            statuses[side] = answer.returncode, (answer.stdout or answer.stderr).splitlines()[-1]
            print(f"  the script on {wanted['install'][0]}: {statuses[side][1]}", flush=True)
    found = {side: (status, text.partition(":")[0]) for side, (status, text) in statuses.items()}
    return found.items() <= {"bad": (1, "FAIL"), "good": (0, "OK")}.items()


def main() -> int:
    probes, wrong = {each.id: each.probe for each in built_in()}, []
    globs = [each for each in sys.argv[1:] if each != "--no-polygraphy"]
    for name, case in CASES.items():
        if not any(fnmatch(name, each) for each in globs or ["*"]):
            continue
        if case.pair == "opencl" and not list(DRIVERS.glob("*.icd")):
            print(f"{name}: not tested, since there is no OpenCL driver, such as pocl-opencl-icd")
            continue
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            wrong += [] if measure(name, case, probes[name]) else [name]
            os.chdir(ROOT)
    print(f"WRONG: {', '.join(wrong)}" if wrong else "Every script failed and passed as it should.")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
