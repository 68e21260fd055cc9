"""detsdk pin and the recipes. The real pip lists releases here, from a folder of empty wheels."""

import functools
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version
from support import ROOT, environment, posix_only, script
from support.audit import advisory, command, install, other_python

import detsdk
from detsdk._audit import releases
from detsdk._audit.catalogue import built_in
from detsdk._audit.pins import nearest
from detsdk._audit.recipes import all_recipes


@pytest.fixture
def site(monkeypatch):
    """The packages of ./env. pip takes half a second to start, so no question is asked twice."""
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", "wheels")
    for name in "available", "suits":
        monkeypatch.setattr(releases, name, functools.cache(getattr(releases, name)))
    return other_python()[1]


def publish(name, *versions, tag="py3", python=">=3"):
    for version in versions:
        os.makedirs("wheels", exist_ok=True)
        with zipfile.ZipFile(f"wheels/{name}-{version}-{tag}-none-any.whl", "w") as wheel:
            metadata = f"Name: {name}\nVersion: {version}\nRequires-Python: {python}\n"
            wheel.writestr(
                f"{name}-{version}.dist-info/METADATA", f"Metadata-Version: 2.1\n{metadata}"
            )
            wheel.writestr(f"{name}-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\n")


def pin(*options, status=0):
    python = os.path.join("env", "Scripts" if os.name == "nt" else "bin", "python")
    return command("pin", "--python", python, *options, status=status)


def pins(name="constraints.txt"):
    return [line.split()[0] for line in Path(name).read_text().splitlines() if line[:1].isalpha()]


@pytest.mark.slow
def test_jax_moves_with_jaxlib_to_a_release_for_this_python(site):
    for name in "jax", "jaxlib":
        install(name, "0.10.2", site=site)
        publish(name, "0.9.0", "0.10.1", "0.10.2", "0.10.4rc1")
        publish(name, "0.10.3", tag="py399")
        publish(name, "0.10.2.1", python=">=3.99")
    install("jax_cuda_private", "0.10.2", site=site)
    assert pin().stdout == Path("constraints.txt").read_text()
    assert pins() == ["jaxlib==0.10.1", "jax==0.10.1"]
    assert Path("constraints.txt").read_text().startswith("# These pins move jaxlib away from")
    assert "# jaxlib 0.10.2 has jaxlib-cpu-matvec-reduce" in Path("constraints.txt").read_text()
    assert "no release of jax-cuda-private" in Path("constraints.txt").read_text()
    assert detsdk.audit(requirements="constraints.txt")


@pytest.mark.slow
def test_lightnings_distributions_move_together_and_a_nightly_stops_no_other(site):
    for name, version in ("lightning", "2.5.0"), ("pytorch_lightning", "2.4.0"):
        install(name, version, site=site)
        publish(name, "2.3.3", "2.6.1")
    install("keras_nightly", "3.3.0.dev1", site=site)
    assert "Cannot list the releases of keras-nightly" in pin(status=1).stdout
    assert pins() == ["lightning==2.6.1", "pytorch-lightning==2.6.1"]


@pytest.mark.parametrize(
    ("version", "candidates", "expected"),
    [
        ("3.3.0", "3.2.1 3.3.3 3.4.0", "3.3.3"),
        ("2.5.0", "2.3.3 2.6.1 2.6.6", "2.6.1"),
        ("2.4.0", "2.3.0 2.3.3 2.6.1", "2.3.3"),
        ("1.2.0+cpu", "1.1.9 1.3.0", "1.3.0"),
        (None, "1.0 2.0", "2.0"),
    ],
)
def test_what_is_nearest(version, candidates, expected):
    assert str(nearest(version, list(map(Version, candidates.split())))) == expected


versions = st.lists(st.integers(0, 3), min_size=1, max_size=4).map(
    lambda numbers: Version(".".join(map(str, numbers)))
)


@given(versions, st.lists(versions, min_size=1))
def test_no_release_lies_between_a_version_and_its_nearest(own, candidates):
    low, high = sorted([own, nearest(str(own), candidates)])
    assert [each for each in candidates if low < each < high] == []


def test_it_heeds_other_packages_and_unknown_ends(site):
    def chosen(**fields):
        advisory("mine", **fields)
        text = pin("--advisories", "ours", "--force").stdout
        return pins(), "has to move too" in text, "may have it too" in text

    install("thing", "1.3", site=site)
    publish("thing", "1.1", "1.3", "1.4")
    assert chosen(unknown_ends=["last"]) == (["thing==1.1"], False, False)
    assert chosen(unknown_ends=["first", "last"]) == (["thing==1.4"], False, True)
    install("user", "1", site=site, needs=["Thing<1.4"])
    assert chosen() == (["thing==1.1"], False, False)
    install("user", "1", site=site, needs=["thing==1.3"])
    assert chosen() == (["thing==1.4"], True, False)


def test_it_says_when_there_is_no_way_out_and_pins_the_rest(site):
    advisory("mine", summary="Wrong.\nevil==1 \\")
    install("thing", "1.3", site=site)
    install("keras", "3.3.0", site=site)
    publish("thing", "1.2", "1.3")
    publish("keras", "3.3.0", "3.3.3")
    result = pin("--advisories", "ours", status=1)
    assert "No release of thing for Python" in result.stdout
    assert "no release is free of errors: thing" in result.stderr
    assert pins() == ["keras==3.3.3"]


def test_without_an_index_nothing_is_written_unless_nothing_has_to_move(site):
    install("keras", "3.3.0", site=site)
    assert "Cannot list the releases of keras" in pin(status=2).stderr
    assert not os.path.exists("constraints.txt")
    script("[tool.detsdk.ignore]\nkeras-directory-dataset-labels = 'no images'", "pyproject.toml")
    assert "none has to move" in pin().stdout
    assert pins() == []


def test_without_pip_it_says_how_to_get_it(site, monkeypatch):
    install("keras", "3.3.0", site=site)
    monkeypatch.setitem(sys.modules, "pip", None)
    assert "python -m ensurepip" in pin(status=2).stderr


def test_a_file_is_replaced_only_when_asked():
    Path(script("mine", "constraints.txt")).chmod(0o600)
    assert "constraints.txt exists" in command("pin", "numpy", status=2).stderr
    assert "numpy==" in command("pin", "numpy", "-o", "-").stdout
    assert Path("constraints.txt").read_text() == "mine"
    command("pin", "NumPy", "--force")
    assert Path("constraints.txt").read_text() == (ROOT / "recipes/numpy.txt").read_text()
    assert os.name == "nt" or Path("constraints.txt").stat().st_mode & 0o777 == 0o600
    assert "Cannot write absent/x" in command("pin", "numpy", "-o", "absent/x", status=2).stderr
    assert "Did you mean 'pytorch'" in command("pin", "torch", status=2).stderr
    assert os.listdir() == ["constraints.txt"]


@posix_only
def test_the_shell_may_redirect_into_the_default_file():
    with open("constraints.txt", "w") as file:
        command = [sys.executable, "-m", "detsdk", "pin", "numpy"]
        subprocess.run(command, stdout=file, env=environment(), check=True)
    assert Path("constraints.txt").read_text() == (ROOT / "recipes/numpy.txt").read_text()


def test_the_recipes_are_listed():
    listed = json.loads(command("recipes", "--format", "json").stdout)["recipes"]
    assert {each["name"] for each in listed} == {path.stem for path in ROOT.glob("recipes/*")}
    text = command("recipes").stdout
    assert len([each for each in listed if f"{each['name']}: {each['title']}" in text]) >= 7


@pytest.mark.parametrize("recipe", all_recipes(), ids=lambda recipe: recipe.name)
def test_a_recipe_gives_its_reasons_and_names_every_advisory_that_its_pins_match(recipe):
    assert recipe.pythons
    assert (ROOT / recipe.example).is_file()
    assert len(recipe.pins) == sum(line[0] != "#" for line in recipe.text.splitlines())
    assert recipe.remaining.keys() <= {each.id for each in built_in()}
    report = detsdk.audit(requirements=script(recipe.text, "r.txt"))
    assert report.unread == ()
    if sys.platform == "linux":
        assert {each.id for each in report.findings} <= recipe.remaining.keys()


def test_a_pip_py_in_the_working_folder_is_not_run(site):
    install("keras", "3.3.0", site=site)
    publish("keras", "3.3.3")
    script("open('ran', 'w').close()", "pip.py")
    pin()
    assert not os.path.exists("ran")
    assert pins() == ["keras==3.3.3"]
