"""Compares digests across CPUs and core counts: all agree with portable=True, and not without."""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detsdk._system import cpus

TOOLS = Path(__file__).parent
STORED = TOOLS.parent / "tests/stored/portable-digests.json"
CPU_INFO = Path("/proc/cpuinfo")
COVERED = ("numpy", "torch", "training")
#: Kilobytes in L1, L2 and L3.
CACHES = ((48, 256, 2048), (32, 512, 32768), (48, 2048, 4096))


@dataclass(frozen=True)
class Machine:
    cpu: str
    cores: int
    is_real: bool = False
    prefix: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.cpu}, {self.cores} core{'s' * (self.cores > 1)}"

    def run(self, *arguments: str, first_core: int = 0) -> dict[str, Any]:
        allowed = sorted(os.sched_getaffinity(0))[first_core:][: self.cores]
        if len(allowed) < self.cores:
            sys.exit("This needs two cores.")
        command = ["taskset", "-c", ",".join(map(str, allowed)), *self.prefix, sys.executable]
        work = [*command, str(TOOLS / "portable_work.py"), *arguments]
        result = subprocess.run(work, capture_output=True, text=True, check=False)
        if result.returncode:
            sys.exit(f"{self} failed:\n{_without_notes(result.stderr)}")
        return dict(json.loads(result.stdout))


def _without_notes(stderr: str) -> str:
    return "\n".join(line for line in stderr.splitlines() if "TCG doesn't support" not in line)


def this_cpu() -> str:
    """A virtual machine may give every generation one name."""
    numbers = re.findall(r"(?m)^(?:cpu )?(family|model)\s*: (\d+)", CPU_INFO.read_text())
    return ", ".join([cpus.model(), *map(" ".join, numbers[:2])])


def machines(cores: int) -> list[Machine]:
    emulated = (
        Machine(f"QEMU {model}", cores, prefix=("qemu-x86_64", "-cpu", model))
        for model in ("Haswell", "EPYC")
    )
    return [Machine(this_cpu(), cores, is_real=True), *emulated]


def with_other_caches(folder: str) -> list[Machine]:
    if not (shutil.which("cc") and "cpuid_fault" in CPU_INFO.read_text()):
        print("Other cache sizes are not tried: that needs cc, and a CPU with cpuid_fault.")
        return []
    found = []
    for sizes in CACHES:
        library = f"{folder}/{sizes[1]}.so"
        macros = [f"-DL{level}={size}" for level, size in enumerate(sizes, 1)]
        source = TOOLS / "other_caches.c"
        subprocess.run(["cc", "-shared", "-fPIC", *macros, "-o", library, source], check=True)
        name = f"caches of {'/'.join(map(str, sizes))} kB"
        found.append(Machine(name, 2, prefix=("env", f"LD_PRELOAD={library}")))
    return found


def compare(candidates: list[Machine], *arguments: str) -> tuple[dict[str, Any], int]:
    """The first one's result, and how many digests of the others differ from it."""
    print(f"\n{' '.join(arguments)}", flush=True)
    with ThreadPoolExecutor(2) as pool:
        runs = [
            pool.submit(each.run, *arguments, first_core=number % 2 * (each.cores == 1))
            for number, each in enumerate(candidates)
        ]
    first, total = runs[0].result(), 0
    for machine, run in zip(candidates, runs):
        found = run.result()
        if machine.cpu.startswith("QEMU") and found["cpu"] == first["cpu"]:
            sys.exit(f"{machine} was not emulated.")
        names = [name for name, each in found["digests"].items() if each != first["digests"][name]]
        shown = f": {', '.join(names)}" if 0 < len(names) <= 12 else ""
        print(f"  {machine}: {len(names)} of {len(first['digests'])} differ{shown}", flush=True)
        total += len(names)
    return first, total


def store(result: dict[str, Any], seen_on: list[Machine]) -> None:
    """An entry is never changed: another CPU can only be added to it."""
    entries = json.loads(STORED.read_text()) if STORED.exists() else []
    entry = next((each for each in entries if each["versions"] == result["versions"]), None)
    if entry is None:
        entries.append(entry := {"versions": result["versions"], "seen_on": [], "digests": {}})
    if any(result["digests"].get(name) != each for name, each in entry["digests"].items()):
        sys.exit(f"These digests are not those in {STORED.name}.")
    entry["digests"] = result["digests"]
    cpus = [{"cpu": each.cpu, "cores": each.cores, "real": each.is_real} for each in seen_on]
    entry["seen_on"] += [each for each in cpus if each not in entry["seen_on"]]
    STORED.write_text(json.dumps(entries, indent=1) + "\n")


def check_covered(*, is_stored: bool) -> None:
    candidates = [*machines(2), *machines(1)]
    result, differing = compare(candidates, *COVERED)
    if not compare([*machines(2), machines(1)[0]], "--plain", *COVERED)[1]:
        sys.exit("Nothing differs without portable, so this shows nothing.")
    with tempfile.TemporaryDirectory() as folder:
        native = [machines(2)[0], machines(1)[0], *with_other_caches(folder)]
        differing += compare(native, "large")[1]
    if differing:
        sys.exit("Some digests differ with portable=True.")
    if is_stored:
        store(result, candidates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", action="store_true", help=f"add the digests to {STORED.name}")
    parser.add_argument("others", nargs="*", help="measure tensorflow, jax or onnxruntime instead")
    arguments = parser.parse_args()
    if not shutil.which("qemu-x86_64"):
        sys.exit("qemu-x86_64 is missing. On Debian: apt-get install qemu-user")
    if not arguments.others:
        check_covered(is_stored=arguments.store)
    for library in arguments.others:
        compare(machines(2), library)
        compare(machines(2), "--plain", library)


if __name__ == "__main__":
    main()
