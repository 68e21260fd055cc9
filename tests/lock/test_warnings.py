"""Each warning has a slug, by which it can be silenced alone."""

import ast
import pickle
import warnings

import pytest
from support import ROOT, fresh, python, script

import detsdk

TWO_WARNINGS = """
    import detsdk
    detsdk.lock(1, threads=1)
"""
CONFLICTING = {"DETSDK_SEED": "2", "OMP_DYNAMIC": "TRUE"}


@pytest.mark.parametrize(
    ("silenced", "shown"),
    [("seed-overridden", "setting-conflict"), ("setting-conflict", "seed-overridden")],
)
def test_a_slug_silences_its_warning_alone(silenced, shown):
    stderr = python("-W", f"ignore:{silenced}", script(TWO_WARNINGS), env=CONFLICTING).stderr
    assert f"DeterminismWarning: {shown}: " in stderr
    assert silenced not in stderr


@fresh
def test_each_message_is_a_warning_and_under_strict_an_error_with_its_slug():
    import os

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with detsdk.lock(1):
            os.environ.update(OMP_DYNAMIC="TRUE", MKL_CBWR="OFF")
    assert [each.message.code for each in caught] == ["drifted", "drifted"]
    with pytest.raises(detsdk.DetsdkError) as raised, detsdk.lock(1, strict=True):
        os.environ["OMP_DYNAMIC"] = "TRUE"
    assert raised.value.code == "drifted"


def test_a_warning_keeps_its_slug_through_pickle():
    copy = pickle.loads(pickle.dumps(detsdk.DeterminismWarning("Text.", code="drifted")))
    assert (str(copy), copy.code) == ("drifted: Text.", "drifted")


def test_no_warnings_slug_is_the_start_of_another():
    calls = [
        node
        for path in (ROOT / "detsdk").rglob("*.py")
        if "code=" in (text := path.read_text(encoding="utf-8"))
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call)
        if getattr(node.func, "id", "") in ("Message", "DeterminismWarning")
    ]
    values = [each.value for call in calls for each in call.keywords if each.arg == "code"]
    slugs = {each.value for each in values if isinstance(each, ast.Constant)}
    assert "seed-overridden" in slugs
    assert [(a, b) for a in slugs for b in slugs - {a} if b.startswith(a)] == []
