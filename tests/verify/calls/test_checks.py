"""verify()'s checks on NumPy, where each fault can be planted."""

import os
import random
import threading
from collections import UserDict

import numpy as np
import pytest
import threadpoolctl
from hypothesis import given
from hypothesis import strategies as st
from support import call, flowing, fresh, python, refuses, script

import detsdk
from detsdk._contracts.arrays import Array
from detsdk._verify.calls.checks.rows import pattern_of

X = np.random.RandomState(0).randn(5, 9).astype("float32")
W = np.random.RandomState(1).randn(9, 4).astype("float32")


def check(name, fn, *args, **options):
    [result] = detsdk.verify(fn, *args, checks=name, **options).checks
    return result


def with_odd_rows_off(by):
    def model(x):
        out = x * 2
        out[1::2] *= np.float32(1 + by)
        return out

    return model


def test_a_sound_function_passes_everything_that_applies():
    report = detsdk.verify(lambda x: np.tanh(x @ W), X, checks="all")
    assert report, report
    assert [each.name for each in report.checks if each.status == "skipped"] == ["backend"]
    assert report.verdict == "<lambda> passes 6 checks, and 1 could not run."


def test_a_skip_fails_only_a_check_that_was_named():
    assert not detsdk.verify(np.negative, X, checks=["rerun", "backend"])
    assert not detsdk.verify(np.negative, X, checks=["all", "backend"])
    report = detsdk.verify(lambda x: None, X, checks="all")
    assert (report.ok, report.verdict) == (
        False,
        "<lambda> was not verified: nothing was compared.",
    )


@pytest.mark.parametrize("name", ["rows", "batch-size"])
def test_rounding_passes_unless_bitwise_and_a_gap_of_12_percent_never_does(name):
    slight, gap = with_odd_rows_off(3e-7), with_odd_rows_off(0.12)
    assert (check(name, slight, X).status, check(name, slight, X).ok) == ("rounding", True)
    assert not check(name, slight, X, bitwise=True).ok
    result = check(name, gap, X)
    assert (result.status, result.ok) == ("different", False)
    assert result.differences[0].max_rel == pytest.approx(0.12 / 1.12, rel=1e-3)


def test_the_report_shows_the_pattern():
    report = detsdk.verify(with_odd_rows_off(0.12), X, checks="rows")
    assert report.checks[0].pattern.startswith("ABABABA")
    assert "rows different error 1.2e-01, ABABABA" in flowing(report)


@pytest.mark.parametrize(
    ("by", "checks", "verdict", "next_step"),
    [
        (0.12, "rows", "fails rows: a row's result depends on its place in the batch.", "Wrap"),
        (3e-7, "batch-size", "depends on its batch, by no more than rounding.", "Remove what mix"),
        (
            0,
            "rerun,backend",
            "was not verified in full: backend could not run.",
            "Remove what keep",
        ),
    ],
)
def test_a_failure_leads_with_what_is_wrong_and_ends_with_one_step(by, checks, verdict, next_step):
    text = str(detsdk.verify(with_odd_rows_off(by), X, checks=checks, bitwise=True))
    assert text.splitlines()[0].endswith(verdict)
    assert text.split("\nNext: ")[1].startswith(next_step)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=40))
def test_two_rows_share_a_letter_just_when_they_are_equal(values):
    pattern = pattern_of({"output": Array("int64", np.array(values))})
    assert [pattern.index(letter) for letter in pattern] == [values.index(each) for each in values]


def test_a_fault_in_the_last_row_of_an_odd_batch_and_for_one_row_only():
    def model(x):
        out = x.copy()
        if len(x) % 2 and x[-1, 0] == X[-1, 0]:
            out[-1] += 1
        return out

    assert check("rows", model, X).pattern == "AAAAAAB"


@pytest.mark.parametrize(
    ("fn", "args", "options"),
    [
        (lambda x: gap(x.T).T, [X.T], {"batch_axis": 1}),
        (lambda x: gap(x.T), [X.T], {"batch_axis": -1}),
        (lambda batch: {"y": gap(batch["x"] * batch["m"]), "n": 3}, [{"x": X, "m": X}], {}),
        (lambda batch: gap(batch["x"]), [UserDict(x=X)], {}),
        (lambda x, w: gap(x @ w), [], {"kwargs": {"w": W, "x": X}}),
        (lambda w, x: gap(x @ w), [np.ones((9, 9)), np.ones((9, 9))], {}),
        (lambda h, x: gap(x + h[0]), [X[None], X], {"batch_axis": {0: 1, 1: 0}}),
        (lambda texts: gap(np.array([[len(t) + 0.0] for t in texts])), [["a", "bb"]], {}),
        (lambda x: gap(x.sum(1, keepdims=True)).squeeze(), [X], {}),
        (lambda x: gap(x), [X[:1]], {}),
        (lambda w, x: gap(x @ w.T), [W.T, X], {}),
        (lambda x, h: gap(x + h[0].reshape(x.shape)), [X, X[None]], {}),
    ],
)
@pytest.mark.parametrize("name", ["rows", "batch-size"])
def test_the_batch_is_found_wherever_it_is(name, fn, args, options, monkeypatch):
    monkeypatch.setitem(globals(), "gap", with_odd_rows_off(0))
    assert check(name, fn, *args, **options).ok
    monkeypatch.setitem(globals(), "gap", with_odd_rows_off(0.12))
    assert check(name, fn, *args, **options).status == "different"


gap = None


@pytest.mark.parametrize(
    ("fn", "argument", "reason"),
    [
        (np.sum, X, "No output has one row for each"),
        (lambda x: x @ x.T, X, "No output has one row for each"),
        (lambda x: x.reshape(9, 5), X, "With another number of rows: It raises ValueError"),
        (abs, 3, "No argument is an array"),
    ],
)
def test_a_function_that_is_not_batched_is_skipped_with_the_reason(fn, argument, reason):
    for result in detsdk.verify(fn, argument, checks=["rows", "batch-size"]).checks:
        assert (result.status, reason in result.reason) == ("skipped", True)


def test_a_fixed_batch_still_has_its_rows_compared():
    model = with_odd_rows_off(0.12)
    rows, sizes = detsdk.verify(
        lambda x: model(x.reshape(5, 9)), X, checks="rows,batch-size"
    ).checks
    assert (rows.pattern, sizes.status) == ("ABABA", "skipped")


def test_a_fault_in_large_batches_only_and_an_output_that_is_left_out():
    def model(x):
        return with_odd_rows_off(0.12 * (len(x) > 32))(x), x.sum()

    report = detsdk.verify(model, np.tile(X, (13, 1)), checks="rows")
    assert report.checks[0].status == "different"
    assert "not compared row by row: output[1]" in flowing(report)


def test_rows_that_mix_depend_on_the_batch():
    assert check("batch-size", lambda x: x - x.mean(0), X).status == "different"
    assert check("batch-size", lambda x: x - x[1], X).status == "different"  # one row raises


def test_an_output_near_zero_is_judged_on_the_whole_batchs_scale():
    def model(x):
        return x[:, :1] + np.arange(len(x), dtype="float32")[:, None] % 2 * 1e-7

    assert check("rows", model, np.array([[1e-6], [1]], "float32")).status == "rounding"


def blas_threads():
    return [each["num_threads"] for each in threadpoolctl.threadpool_info()]


@pytest.mark.skipif(not blas_threads(), reason="this NumPy's BLAS has no pool")
def test_threads_are_varied_and_put_back_also_after_an_exception():
    before = blas_threads()
    assert check("threads", lambda x: x * blas_threads()[0], X).status == "different"

    def interrupted(x):
        if blas_threads()[0] == 3 != before[0] or blas_threads()[0] == 1 != before[0]:
            raise KeyboardInterrupt
        return x

    with pytest.raises(KeyboardInterrupt):
        check("threads", interrupted, X)
    assert blas_threads() == before


def test_a_closure_goes_to_a_fresh_interpreter_or_is_skipped_with_the_reason():
    weights, mutex = W.copy(), threading.Lock()
    assert check("process", lambda x: x @ weights, X.T.copy().T[::2]).status == "identical"
    assert check("process", lambda x: x + os.getpid(), X).status == "different"
    result = check("process", lambda x: mutex and x, X)
    assert (result.status, "cannot pickle '_thread.lock'" in result.reason) == ("skipped", True)
    parent = os.getpid()
    crash = check("process", lambda x: x if os.getpid() == parent else os._exit(9), X)
    assert (crash.status, "exit status 9" in crash.reason) == ("skipped", True)


@pytest.mark.slow
@pytest.mark.parametrize(("hash_seed", "status"), [("random", "different"), ("0", "identical")])
def test_hash_order_shows_in_a_fresh_interpreter(hash_seed, status):
    source = """
        import detsdk
        def vocabulary(words): return list(set(words))
        print(detsdk.verify(vocabulary, list("abcdefghijklmn"), checks="process").checks[0].status)
    """
    assert python(script(source), env={"PYTHONHASHSEED": hash_seed}).stdout.strip() == status


def test_a_module_that_verifies_while_it_is_imported_does_not_recurse():
    source = """
        import detsdk
        def model(x): return x + 1
        report = detsdk.verify(model, 1, checks="process")
    """
    script(source, "eager.py")
    assert python("-c", "import eager; print(eager.report.ok)").stdout == "True\n"


def test_precision_finds_a_sum_that_saturates():
    ones = np.full((2**16, 2), 4e-8, "float32")
    ones[0] = 1
    assert check("precision", lambda x: x.sum(0), ones).status == "different"
    assert check("precision", lambda x: float(x.sum(0)[0]), ones).status == "different"
    assert check("precision", lambda x: x.sum(0, dtype="float64"), ones).status != "different"


@pytest.mark.parametrize("fn", [lambda x: x.astype("float32") ** 2, lambda x: len(x)])
def test_precision_is_skipped_where_nothing_ran_wider(fn):
    assert check("precision", fn, X).status == "skipped"
    assert check("precision", np.exp, X.astype("float64")).status == "skipped"


def test_masks_and_nans_match_across_precisions_and_hide_nothing():
    def masked(x):
        return np.where(x > 1, np.finfo(x.dtype).min, np.where(x < -1, np.nan, x / 3 + 0.1)).astype(
            x.dtype
        )

    assert check("precision", masked, X).status == "rounding"
    assert check("precision", lambda x: masked(x) + (x.itemsize == 4), X).status == "different"


def test_the_tolerance_follows_the_inputs_and_not_a_wider_output():
    half = X.astype("float16")
    assert check("precision", lambda x: (x / 3).astype("float64"), half).status == "rounding"
    stray = check("precision", lambda x, m: (x / 3).astype(m.dtype).astype(x.dtype), X, half)
    assert stray.status == "different"


def test_any_callable_can_be_the_reference():
    def status(reference):
        _, result = detsdk.verify(lambda x: (x @ W,), X, reference=reference).checks
        return result.name, result.status

    assert status(lambda x: {"y": x.astype("float64") @ W})[1] in ("identical", "rounding")
    assert status(lambda x: x @ W[::-1]) == ("backend", "different")
    assert status(lambda x: None) == ("backend", "different")
    with pytest.raises(ZeroDivisionError):
        status(lambda x: 1 // 0)


def test_a_function_that_does_not_repeat_blames_no_other_check():
    report = detsdk.verify(lambda x: x + random.random(), X, checks="all")
    assert [each.status for each in report.checks] == ["different", *["skipped"] * 6]


@pytest.mark.slow
@fresh
def test_a_function_that_is_meant_to_draw_and_the_state_afterwards():
    def noisy(x):
        x += np.random.rand(*x.shape).astype(x.dtype)
        return x

    x = X.copy()
    np.random.seed(3)
    before = np.random.get_state()[1].tolist(), random.getstate(), dict(os.environ)
    report = detsdk.verify(noisy, x, checks="all", reseed=True)
    ran = {each.name: each.status for each in report.checks if each.status != "skipped"}
    assert ran == dict.fromkeys(("rerun", "threads", "process"), "identical")
    assert (np.random.get_state()[1].tolist(), random.getstate(), dict(os.environ)) == before
    assert (x == X).all()


def settings_in_a_fresh_interpreter():
    detsdk.lock(5, threads=3, skip=["file-order"])

    def settings():
        return detsdk.status().seed, blas_threads(), os.environ["MKL_CBWR"]

    return check("process", settings).status


@pytest.mark.slow
def test_the_fresh_interpreter_has_this_ones_lock():
    assert call(settings_in_a_fresh_interpreter) == "identical"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"checks": "batchsize"}, "Did you mean 'batch-size'"),
        ({"checks": "reference"}, "reference=PATH"),
        ({"update": True}, "reference=PATH"),
        ({"bitwise": 1}, "bitwise must be True or False"),
        ({"batch_axis": "0"}, "batch_axis must be an integer"),
        ({"batch_axis": {"y": 0}, "checks": "rows"}, "names the argument 'y'"),
        ({"reference": 3}, "reference must be a file's path or a callable"),
    ],
)
def test_bad_options(options, complaint):
    with refuses(complaint):
        detsdk.verify(np.negative, X, **options)
