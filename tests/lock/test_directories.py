"""Directory listings come back sorted, and otherwise behave as they did."""

import glob
import os
import random
import shutil
import tarfile
from pathlib import Path

import pytest
from support import fresh, posix_only, python, script

import detsdk

NAMES = [f"{number:02}.txt" for number in range(30)]


def make_files(folder):
    os.makedirs(folder)
    for name in random.Random(0).sample(NAMES, len(NAMES)):
        Path(folder, name).touch()


@fresh
def test_every_way_to_list_a_folder():
    make_files("top/data")
    listings = {
        "listdir": lambda: os.listdir("top/data"),
        "bytes": lambda: os.listdir(b"top/data"),
        "scandir": lambda: [entry.name for entry in os.scandir(path="top/data")],
        "walk": lambda: list(os.walk("top"))[1][2],
        "glob": lambda: glob.glob("top/**/*.txt", recursive=True),
        "iglob": lambda: glob.iglob("top/data/*"),
        "iterdir": lambda: Path("top/data").iterdir(),
        "Path.glob": lambda: Path("top").glob("*/*"),
        "rglob": lambda: Path("top").rglob("*.txt"),
    }

    def unsorted():
        names = {
            way: [os.path.basename(os.fsdecode(path)) for path in listing()]
            for way, listing in listings.items()
        }
        return [way for way in names if names[way] != NAMES]

    if not unsorted():
        pytest.skip("this file system lists in order")
    with detsdk.lock(1):
        assert unsorted() == []
    assert unsorted() == list(listings)
    with detsdk.lock(1, skip=["file-order"]):
        assert unsorted() == list(listings)
    with detsdk.lock(1, skip=["python.scandir"]):
        assert "scandir" in unsorted()
        assert "listdir" not in unsorted()


def test_an_alias_from_before_the_lock_is_sorted_too():
    make_files("data")
    source = """
        from os import listdir as ls, scandir
        import detsdk
        with detsdk.lock(1):
            print(*ls("data"), *(entry.name for entry in scandir("data")))
        print(type(ls).__name__)
    """
    assert python(script(source)).stdout.split() == [*NAMES, *NAMES, "builtin_function_or_method"]


@fresh
def test_listings_keep_their_errors_and_their_protocol():
    make_files("data")
    detsdk.lock(1)

    class Holder:
        listdir = os.listdir

    assert Holder().listdir("data") == NAMES
    for function in os.listdir, os.scandir:
        with pytest.raises(FileNotFoundError, match="absent"):
            function("absent")
        with pytest.raises(TypeError):
            function(1.5)
    with os.scandir("data") as entries:
        assert iter(entries) is entries
        assert isinstance(next(entries), os.DirEntry)
    assert list(entries) == []
    with pytest.warns(ResourceWarning, match="unclosed scandir"):
        next(os.scandir("data"))


@posix_only
@fresh
def test_descriptors_and_the_safe_rmtree_still_work():
    make_files("data")
    detsdk.lock(1)
    assert {os.listdir, os.scandir} <= os.supports_fd
    assert [files for _, _, files, _ in os.fwalk("data")] == [NAMES]
    with tarfile.open("data.tar", "w") as archive:
        archive.add("data")
    shutil.rmtree("data")
    assert os.listdir() == ["data.tar"]
