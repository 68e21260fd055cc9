"""The audit: the environment, the advisories and how they are matched."""

import base64
import hashlib
import json
import os
import platform
import sys
from importlib import metadata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from support import ROOT, cli, flowing, fresh, needs, refuses, script

import detsdk
from detsdk._audit import packages
from detsdk._audit.advisory import SEVERITIES, advisories_for
from detsdk._audit.installs import Install
from detsdk._audit.matching import findings_for
from detsdk._audit.versions import is_affected
from detsdk._libraries import BY_NAME

FILES = sorted((ROOT / "detsdk/_audit/advisories").glob("*/*.toml"))
releases = st.lists(st.integers(0, 12), min_size=3, max_size=3).map(tuple)


def dotted(release):
    return ".".join(map(str, release))


def audited(*options, **how):
    return json.loads(cli("audit", "--format", "json", *options, **how).stdout)


def library(report, name):
    return next(each for each in report["environment"]["libraries"] if each["name"] == name)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_each_advisory_is_complete(path):
    [advisory] = [each for each in advisories_for(path.parent.name) if each.id == path.stem]
    assert path.parent.name in BY_NAME
    assert advisory.severity in SEVERITIES
    assert all(map(SpecifierSet, advisory.affected))
    assert advisory.affected or advisory.build or advisory.machines
    assert all((advisory.packages, advisory.summary, advisory.fix, advisory.evidence))
    assert advisory.sources
    assert all(source.startswith("https://") for source in advisory.sources)


@given(
    releases, releases, releases, st.sampled_from(["", "+cpu", "rc1", "a0+git1", ".post2", ".dev3"])
)
def test_a_version_is_judged_by_its_release_numbers(version, low, high, suffix):
    ranges = [f">={dotted(low)},<{dotted(high)}"]
    assert is_affected(dotted(version) + suffix, ranges) == (low <= version < high)
    assert is_affected(dotted(version) + suffix, [f"=={dotted(low)}"]) == (version == low)


@given(st.text())
def test_any_text_is_a_version_or_unknown(text):
    is_readable = text.strip().removeprefix("v")[:1] in tuple("0123456789")
    assert is_affected(text, [">=0"]) is (True if is_readable else None)


@pytest.mark.parametrize(
    ("name", "package", "version", "build", "expected"),
    [
        ("opencv", "opencv-python-headless", "4.4.0.46", {}, "opencv-dnn-power-fusion-17964"),
        ("opencv", "opencv-contrib-python", "3.4.11.45", {}, "opencv-dnn-power-fusion-17964"),
        ("opencv", "opencv-python", "3.4.13.47", {}, None),
        ("opencv", "opencv-python", "4.5.1.48", {}, None),
        ("mxnet", "mxnet-cu112", "1.9.1", {}, "mxnet-log-softmax-accumulation"),
        ("mxnet", "mxnet", "2.0.0b1", {}, None),
        ("tensorflow", "tensorflow-cpu", "2.15.1", {}, "tf-estimator-ignores-global-seed"),
        ("tensorflow", "tensorflow", "2.16.0rc0", {}, None),
        ("caffe", "caffe", "1.0.0", {"cudnn": True}, "caffe-cudnn-backward"),
        ("caffe", "caffe", "1.0.0", {}, "caffe-cudnn-backward"),
        ("caffe", "caffe", "1.0.0", {"cudnn": False}, None),
    ],
)
def test_matching(name, package, version, build, expected):
    install = Install(BY_NAME[name], {package: version}, build)
    found = [finding.id for finding in findings_for(install, advisories_for(name))]
    assert found == ([expected] if expected else [])


@pytest.mark.parametrize(
    ("machine", "has_caffe2", "count"),
    [("armv7l", True, 1), ("aarch64", False, 0), ("x86_64", True, 0)],
)
def test_the_nnpack_advisory_needs_caffe2_on_arm(monkeypatch, machine, has_caffe2, count):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    install = Install(BY_NAME["torch"], {"torch": "0.4.0"}, {"caffe2": has_caffe2})
    assert len(list(findings_for(install, advisories_for("torch")))) == count


def test_an_unreadable_version_does_not_hide_a_finding():
    [finding] = findings_for(Install(BY_NAME["mxnet"], {"mxnet": None}), advisories_for("mxnet"))
    assert (finding.version, "may not apply" in finding.summary) == ("unknown", True)


def test_the_environment_is_described_with_known_variables_only():
    variables = {"OMP_NUM_THREADS": "1", "MKL_CBWR": "\x1b[31mAUTO", "OMP_TOKEN": "hunter2"}
    text = cli("audit", env=variables, status=None).stdout
    report = audited(env=variables, status=None)
    environment = report["environment"]
    assert "hunter2" not in text + json.dumps(report)
    assert r"MKL_CBWR \x1b[31mAUTO" in flowing(text)
    assert environment["variables"]["OMP_NUM_THREADS"] == "1"
    assert environment["python"]["version"] == platform.python_version()
    assert environment["cpu"]["features"]
    assert library(report, "numpy")["version"] == metadata.version("numpy")
    assert environment["blas"][0]["threads"] == 1


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (
            "raise ImportError('libcudart.so.11 is missing')",
            "ImportError: libcudart.so.11 is missing",
        ),
        ("import os; os.kill(os.getpid(), 4)", "the import was killed by SIGILL"),
        ("import sys; sys.exit('no licence')", "exit status 1: no licence"),
    ],
)
def test_a_library_that_fails_to_import_is_a_line(source, reason):
    script(source, "site/torch/__init__.py")
    script("Name: torch\nVersion: 2.1.0\n", "site/torch-2.1.0.dist-info/METADATA")
    result = cli("audit", env={"PYTHONPATH": "site"}, status=None)
    assert "torch fails to import" in result.stdout.splitlines()[0]
    assert "torch 2.1.0 fails to import" in flowing(result.stdout)
    assert reason in flowing(result.stdout)
    assert result.stderr == ""


def test_a_folder_named_after_a_library_is_not_that_library():
    os.makedirs("caffe")
    names = [each["name"] for each in audited(status=None)["environment"]["libraries"]]
    assert "caffe" not in names


def test_a_cut_binary_or_an_unmet_requirement_is_noticed():
    def looks_intact(size, requirement):
        script(f"thing/core.so,sha256=x,{size}\n", "Some_Thing-1.dist-info/RECORD")
        script(f"Version: 1\nRequires-Dist: {requirement}\n", "Some_Thing-1.dist-info/METADATA")
        return packages.looks_intact(packages.find(["some-*"], [Path()])["some-thing"])

    script("12345", "thing/core.so")
    assert looks_intact(5, "numpy>=1")
    assert looks_intact(5, "absent; extra == 'more'")
    assert not looks_intact(6, "numpy>=1")
    assert not looks_intact(5, "numpy<1")
    assert not looks_intact(5, "absent")


def install(name, version, source=""):
    """Lay a release out under site/ as `pip install --upgrade --target` does."""
    files = {"__init__.py": source, "version.py": f'_version = "{version}"\n', "core.so": "12345"}
    rows = []
    for file, text in files.items():
        script(text, f"site/{name}/{file}")
        digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode()
        rows.append(f"{name}/{file},sha256={digest.rstrip('=')},{len(text)}\n")
    folder = Path(f"site/{name}-{version}.dist-info")
    script("".join(rows), folder / "RECORD")
    script(f"Name: {name}\nVersion: {version}\n", folder / "METADATA")
    return folder


@given(st.permutations(["0.9.0", "0.10.1", "0.10.2"]))
def test_leftover_metadata_does_not_hide_the_installed_release(versions):
    for age, version in enumerate(versions):
        os.utime(install("thing", version), (0, 100 - age))
    assert packages.version_of(packages.find(["thing"], [Path("site")])["thing"]) == versions[-1]


@given(st.sampled_from(["METADATA", "RECORD"]), st.none() | st.binary())
def test_damaged_metadata_is_noticed_and_still_gives_the_version(name, contents):
    folder = install("thing", "1.2")
    assert packages.looks_intact(folder)
    (folder / name).unlink()
    if contents is not None:
        (folder / name).write_bytes(contents)
    assert (packages.version_of(folder), packages.looks_intact(folder)) == ("1.2", False)


def test_jax_is_judged_by_the_jaxlib_that_is_there():
    def outcome():
        report = audited(env={"PYTHONPATH": "site"}, status=None)
        found = [each["version"] for each in report["findings"] if each["package"] == "jaxlib"]
        return found, library(report, "jax")["imports"]

    install("jax", "0.10.2", "import jaxlib; assert open('site/jaxlib/core.so').read()")
    if not BY_NAME["jax"].is_installed:
        assert outcome() == ([], False)
    install("jaxlib", "0.10.1")
    assert outcome() == ([], None)
    install("jaxlib", "0.10.2")
    assert outcome() == (["0.10.2"], None)
    script("", "site/jaxlib/core.so")
    assert outcome() == (["0.10.2"], False)


def test_a_script_named_after_a_library_is_never_run():
    install("jax", "0.10.1")
    install("onnxruntime", "1.0", "import caffe")
    for name in "jax.py", "caffe.py":
        script("open('ran', 'w')", name)
    report = audited("--builds", env={"PYTHONPATH": "site"}, status=None)
    assert "jax.py hides it" in library(report, "jax")["import_error"]
    assert "caffe" not in [each["name"] for each in report["environment"]["libraries"]]
    assert not os.path.exists("ran")


@pytest.mark.skipif(os.name != "posix", reason="uses a shell script")
def test_gpus_are_read_from_the_drivers_tool():
    def audit_with(body):
        Path(script(f"#!/bin/sh\n{body}", "bin/nvidia-smi")).chmod(0o755)
        return audited(env={"PATH": os.path.abspath("bin")}, status=None)["environment"]

    gpu = {"name": "NVIDIA H100", "driver": "580.65", "memory": "81559 MiB"}
    assert audit_with(f"echo '{', '.join(gpu.values())}'")["gpus"] == [gpu]
    broken = audit_with("echo 'Driver/library version mismatch'; exit 18")
    assert (broken["gpus"], "mismatch" in broken["gpu_note"]) == ([], True)


def test_bad_options():
    with refuses("fail_on must be one of error, warning, notice, not 'fatal'"):
        detsdk.audit(fail_on="fatal")
    with refuses("no option 'build'. Did you mean 'builds'"):
        detsdk.audit(build=True)


@needs("jax", "torch", "tensorflow")
@fresh
def test_the_bad_jaxlib_fails_the_audit_and_nothing_is_imported():
    report = detsdk.audit()
    assert not report
    assert [finding.id for finding in report.findings] == ["jaxlib-cpu-matvec-reduce"]
    assert not {"jax", "torch", "tensorflow"} & set(sys.modules)
    [finding] = audited(status=1)["findings"]
    keys = ["id", "package", "version", "severity", "probe", "summary", "fix", "sources"]
    assert list(finding) == keys
    assert [finding[key] for key in keys[1:5]] == ["jaxlib", "0.10.2", "error", "not-run"]


@needs("jax", "torch", "tensorflow")
def test_what_the_files_say_of_a_build_is_what_the_library_says():
    read, imported = audited(status=1), audited("--builds", status=1)
    for name in "torch", "tensorflow", "jax", "keras", "onnxruntime":
        assert (library(read, name)["imports"], library(imported, name)["imports"]) == (None, True)
        assert library(read, name)["build"].items() <= library(imported, name)["build"].items()
        assert "unknown" not in library(imported, name)["build"]


@pytest.mark.parametrize(
    ("advisory", "severity"),
    [
        pytest.param("mxnet-log-softmax-accumulation", "warning", marks=needs("mxnet")),
        pytest.param(
            "tf-estimator-ignores-global-seed", "notice", marks=needs("tensorflow_estimator")
        ),
    ],
)
def test_a_milder_finding_fails_only_when_asked(advisory, severity):
    [finding] = audited()["findings"]
    assert (finding["id"], finding["severity"]) == (advisory, severity)
    assert "lock()" in flowing(cli("audit", "--fail-on", severity, status=1).stdout)
