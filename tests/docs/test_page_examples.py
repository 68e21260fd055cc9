"""The examples in the docs run, and print what the pages show."""

from pathlib import Path

import pytest
from page_runner import PAGES, ROOT, ExampleError, blocks_of, matches, mismatches, needs_of, rewrite


def case(page):
    needs = needs_of(page)
    marks = [pytest.mark.needs(*needs)] if needs else []
    marks += [] if page.name == "README.md" else [pytest.mark.slow]
    return pytest.param(page, marks=marks, id=page.relative_to(ROOT).as_posix())


@pytest.mark.parametrize("page", [case(page) for page in PAGES if blocks_of(page)])
def test_a_page_shows_what_its_examples_print(page, tmp_path):
    wrong = "\n\n".join(map(str, mismatches(page, tmp_path)))
    assert not wrong, f"{wrong}\n\nIf that is meant, run: python tests/docs/page_runner.py {page}"


@pytest.mark.parametrize(
    ("shown", "printed", "agree"),
    [
        ("a|b", "a|b", True),
        ("a", "a|b", False),
        ("a|...|d", "a|b|c|d", True),
        ("a|...|d", "a|b|c", False),
        ("in ... s", "in 3 s", True),
        ("in ... s", "in 3|4 s", False),
        ("step 12", "step 13", False),
        ("0.1111111|0.1111111", "0.2222222|0.2222222", True),
        ("0.1111111|0.1111111", "0.2222222|0.3333333", False),
        ("0.1111111|0.2222222", "0.3333333|0.3333333", False),
    ],
)
def test_what_counts_as_the_shown_output(shown, printed, agree):
    assert matches(shown.split("|"), printed.split("|")) is agree


def page_with(text):
    Path("page.md").write_text(text)
    return Path("page.md")


def test_stale_output_is_found_and_rewritten_with_its_elisions(tmp_path):
    text = "```console\n$ echo new; echo took 3 s; seq 5\n{}\ntook ... s\n...\n5\n```\n"
    page = page_with(text.format("old"))
    assert [each.printed[0] for each in mismatches(page, tmp_path / "run")] == ["new"]
    rewrite(page)
    assert page.read_text() == text.format("new")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```console\n$ false\n```", "exits with 1"),
        ("<!-- status: 1 -->\n```console\n$ true\n```", "exits with 0"),
        ("```python\nassert False\n```", "AssertionError"),
        ("```python\nprint(1)\n```", "hides its output"),
        ("```sh\ntrue\n```", "mark this block"),
    ],
)
def test_a_broken_example_fails(text, complaint, tmp_path):
    with pytest.raises(ExampleError, match=complaint):
        mismatches(page_with(text), tmp_path / "run")
