"""Comparing two receipts: the first difference, what is none, and what stands in the way of ok."""

import json
import random
import re
from pathlib import Path

import pytest
from support import ROOT, flowing
from support.made_receipts import LAYERS, digests, from_step, record, steps, usual, value, write

import detsdk
from detsdk._cli import main
from detsdk._contracts.steps import PARTS
from detsdk._receipt.mismatch import difference_between
from detsdk._receipt.reader import Receipt
from detsdk._receipt.records import Fact
from detsdk._verify.receipts.search import Search
from detsdk._verify.receipts.verdicts import compare_receipts


def compared(ours, theirs, is_ended=True, **options):
    return detsdk.compare(write("a", *ours), write("b", *theirs, is_ended=is_ended), **options)


def where(report):
    found = report.divergence
    assert not report.ok
    return found.step, found.part, found.tensor


def codes(report):
    return [each.code for each in report.caveats]


def left_out(report):
    return [place for each in report.not_compared for place in each.places]


@pytest.mark.parametrize("part", PARTS)
def test_the_first_step_and_part_and_tensor_are_found(part):
    name = next(iter(usual(1)[part]))

    def change(step, parts):
        from_step(4, part, name)(step, parts)
        from_step(5, "data", "x")(step, parts)
        from_step(4, "buffers", "mean")(step, parts)

    report = compared(steps(), steps(change=change))
    assert where(report) == (4, part, name)
    assert (report.steps.same_through, report.divergence.rank) == (3, None)


def test_of_the_gradients_the_one_nearest_to_the_loss_is_named():
    report = compared(steps(), steps(change=from_step(2, "gradients", "in", "middle")))
    assert where(report) == (2, "gradients", "middle")
    assert "2 of 3 differ" in str(report)


def test_the_rank_whose_data_differs_is_named_though_all_gradients_differ():
    def job(bad):
        def change(rank):
            def own(step, parts):
                from_step(6, "gradients", *LAYERS)(step, parts)
                from_step(6 if rank == bad else 99, "data", "x")(step, parts)

            return own if bad else None

        return [each for rank in ("0", "2", "10") for each in steps(change=change(rank), rank=rank)]

    report = compared(job(None), job("10"))
    assert (*where(report), report.divergence.rank) == (6, "data", "x", "10")
    assert "on ranks 0, 2, 10" in compared(job(None), job("none")).verdict
    assert codes(missing := compared(job(None), job(None)[:20])) == ["missing-series"]
    assert codes(compared(job(None), job(None)[:20] + job(None)[23:])) == ["missing-steps"]
    assert (missing.ok, "no steps on rank 10" in missing.verdict) == (False, True)


def renamed(_, parts):
    parts["weights"] = {f"net.{name}": each for name, each in parts["weights"].items()}


def reordered(_, parts):
    parts["weights"] = dict(reversed(parts["weights"].items()))


def shifted(_, parts):
    parts["weights"] = dict(zip(("middle", "out", "last"), parts["weights"].values()))


def with_constant(_, parts):
    parts["buffers"] = {"mask": 1, **parts["buffers"]}


def with_idle_generator(_, parts):
    parts["random"]["python"] = "seeded otherwise"


def with_generator(step, parts):
    parts["random"] = {"jax": step, **parts["random"]}


def without_data(_, parts):
    del parts["data"]


HARMLESS = {
    renamed: [],
    reordered: [],
    shifted: [],
    with_constant: ["mask"],
    with_idle_generator: [],
    with_generator: ["jax"],
    without_data: ["the data"],
}


@pytest.mark.parametrize("harmless", HARMLESS)
def test_what_is_no_difference_hides_none(harmless):
    for ours, theirs in (steps(), steps(change=harmless)), (steps(change=harmless), steps()):
        report = compared(ours, theirs)
        assert (report.ok, left_out(report)) == (True, HARMLESS[harmless])
    for part, name in ("weights", "out"), ("buffers", "mean"), ("random", "numpy"):

        def both(step, parts, part=part, name=name):
            from_step(8, part, name)(step, parts)
            harmless(step, parts)

        assert where(compared(steps(), steps(change=both)))[:2] == (8, part)


def test_tensors_that_swap_their_values_differ_but_a_list_may_be_reordered():
    def swapped(step, parts):
        if step >= 3:
            parts["weights"].update({"in": ("out", step), "out": ("in", step)})

    assert where(compared(steps(), steps(change=swapped))) == (3, "weights", "in")

    def listed(*values):
        return [record(1, {"weights": {f"w[{i}]": each for i, each in enumerate(values)}})]

    assert compared(listed(1, 2), listed(2, 1)).ok
    assert where(compared(listed(1, 2), listed(1, 2, 3))) == (1, "weights", "w[2]")


def test_a_weight_that_is_frozen_differs_once_the_other_run_has_changed_it():
    def trained(step, parts):
        parts["weights"]["in"] = "initial" if step < 4 else step  # the rate is 0 at first

    def frozen(_, parts):
        del parts["gradients"]["in"], parts["weights"]["in"]
        parts["buffers"]["in"] = "initial"

    def detached(_, parts):
        del parts["gradients"]["in"]
        parts["weights"]["in"] = "initial"

    for ours, theirs in (trained, frozen), (frozen, trained), (trained, detached):
        assert where(compared(steps(change=ours), steps(change=theirs))) == (4, "gradients", "in")


def test_a_generator_with_another_state_differs_if_it_ever_moves():
    def late(step, parts):
        parts["random"]["python"] = "other" if step < 9 else "moved"
        from_step(5, "loss", "loss")(step, parts)

    assert where(compared(steps(), steps(change=late))) == (1, "random", "python")
    assert compared(steps(), steps(change=with_idle_generator)).excused[0].places == ("python",)


def test_the_report_says_whether_a_difference_reaches_the_training():
    text = flowing(compared(steps(), steps(change=from_step(2, "buffers", "mean"))))
    assert "no difference in the loss, gradients, weights up to step 10" in text


@pytest.mark.parametrize("seed", range(30))
def test_lines_that_are_not_parsed_get_the_verdict_of_those_that_are(seed):
    draw = random.Random(seed)
    names = [f"layer{each}" for each in range(draw.choice([1, 5, 64, 150]))]
    order = draw.sample(names, len(names)) if draw.random() < 0.5 else names
    prefix, extra = draw.choice(["", "net."]), draw.choice([{}, {"constant": 0}])
    bad, culprit = draw.randrange(1, 16), draw.choice(names)

    def theirs(step):
        tensors = {prefix + e: (e, step, step == bad and e == culprit) for e in order}
        return record(step, {"buffers": {**extra, **tensors}})

    ours = [record(n, {"buffers": {e: (e, n, False) for e in names}}) for n in range(1, 13)]
    others = [theirs(step) for step in range(1, 13)]
    slow = next((a.step for a, b in zip(ours, others) if difference_between(a, b)), None)
    report = compared(ours, others)
    assert (report.divergence and report.divergence.step) == slow == (bad if bad < 13 else None)
    assert report.ok or prefix + culprit in flowing(report)


def test_a_gpus_digests_are_never_the_same_as_a_cpus():
    on_gpu = {"on_device": ("data", "loss", "gradients", "weights", "buffers")}
    report = compared(steps(), steps(**on_gpu))
    assert (report.ok, report.divergence, codes(report)) == (False, None, ["other-device"])
    other = [*steps(range(1, 7), **on_gpu), *steps(range(7, 11), loss=5.0, **on_gpu)]
    assert where(compared(steps(), other)) == (7, "loss", None)
    assert compared(steps(**on_gpu), steps(**on_gpu)).ok


def test_a_run_that_has_moved_into_a_thread_is_paired():
    assert compared(steps(), steps(scope="ab")).ok
    moved = steps(scope="ab", change=from_step(3, "weights", "in"))
    assert where(compared(steps(), moved)) == (3, "weights", "in")
    assert not compared(steps(), [*steps(), *steps(scope="ab")]).ok


def test_threads_without_a_key_come_in_any_order():
    def job(*contents):  # each thread or process counts from 1
        return [*steps(), *(value(1, 0, each, scope="") for each in contents)]

    assert compared(job(1, 2, 3), job(3, 1, 2)).ok
    assert where(compared(job(1, 2, 3), job(4, 2, 3)))[1:] == ("value", "score")
    assert codes(compared(job(1, 2), job(1, 2, 2))) == ["shorter"]
    other = steps(scope="", change=from_step(3, "weights", "in"))
    assert where(compared(steps(), other)) == (3, "weights", "in")


def test_recorded_values_are_placed_by_their_step():
    def job(second, change=None, last=10):
        values = [value(1, 3, "same"), value(2, 6, second), value(3, last, ("final", last))]
        return [*steps(range(1, last + 1), change), *values]

    assert where(compared(job(1), job(2, from_step(9, "loss", "loss")))) == (6, "value", "score")
    assert where(compared(job(1), job(2, from_step(7, "loss", "loss"))))[:2] == (7, "loss")
    assert compared(job(1), job(2), steps=6).ok
    assert not compared(job(1), job(2), steps=7).ok
    assert codes(compared(job(1), job(1)[:-1])) == ["shorter"]
    shorter = compared(job(1), job(1, last=8))
    assert (shorter.ok, shorter.divergence) == (False, None)
    assert left_out(report := compared(job(1), steps())) == ["the record 'score'"]
    assert (report.ok, compared(job(1), steps(), is_ended=False).ok) == (True, False)


def test_a_resumed_jobs_new_receipt_is_compared_where_they_overlap():
    whole = [*steps(), value(1, 0, "setup"), value(2, 2, 2), value(3, 8, 8)]
    report = compared(whole, [value(1, 0, "again"), *steps(range(6, 11)), value(3, 8, 8)])
    assert (report.ok, report.steps.first, codes(report)) == (True, 6, ["resumed"])

    def anew(change=None):
        start = Fact("start", "weights", digests(usual(5)["weights"]).split()[0], 1, "0")
        counted = [each._replace(step=each.step - 5) for each in steps(range(6, 11), change)]
        return [start, *counted, value(1, 3, 8)]

    for ours, theirs in (whole, anew()), (anew(), whole):
        report = compared(ours, theirs)
        assert (report.ok, report.steps.first, report.steps.last) == (True, 6, 10)
    assert where(compared(whole, anew(from_step(6, "data", "x"))))[:2] == (6, "data")


def test_the_later_way_of_a_job_that_went_back_is_compared():
    report = compared(steps(), [*steps(change=from_step(7, "loss", "loss")), *steps(range(6, 11))])
    assert (report.ok, "from step 6" in flowing(report)) == (True, True)


@pytest.mark.parametrize(
    ("theirs", "is_ended", "code", "text"),
    [
        (steps(range(1, 8)), True, "shorter", "agree up to step 7, but b has ended after step 7"),
        (steps(range(1, 8)), False, "shorter", "killed, truncated or is still running"),
        (steps(range(1, 13)), True, "shorter", "b goes on to step 12"),
        (steps([1, 2, 3, 5, 6, 7, 8, 9, 10]), True, "missing-steps", "step 3, but b lacks step 4"),
        (steps(range(11, 15)), True, "nothing-compared", "no step in common"),
        ([Fact("arguments", "command", [], 1, "0"), *steps()[2:]], True, "missing-steps", "step 1"),
        ([], True, "nothing-compared", "b holds no step"),
        (
            [Fact("start", "weights", "0", 1, "0"), *steps(range(3, 11))],
            True,
            "missing-steps",
            "b lacks step 1",
        ),
        (
            [record(n, {"random": usual(n)["random"], "value": {"": n}}) for n in range(1, 11)],
            True,
            "nothing-compared",
            "no kind of result in common",
        ),
    ],
)
def test_what_is_missing_is_never_ok(theirs, is_ended, code, text):
    report = compared(steps(), theirs, is_ended)
    assert (report.ok, report.divergence, codes(report)[0]) == (False, None, code)
    assert text in report.verdict


def test_a_limit_on_the_steps_can_make_it_ok():
    theirs = steps(range(1, 8), from_step(7, "loss", "loss"))
    assert "the same run up to step 6" in compared(steps(), theirs, steps=6).verdict
    assert not compared(steps(), theirs, steps=7).ok
    assert not compared(steps(), steps(range(1, 8)), steps=8).ok
    with pytest.raises(detsdk.UsageError, match="1 or more"):
        compared(steps(), theirs, steps=0)


def test_a_gap_in_a_receipt_is_listed():
    report = compared(steps(), [Fact("gap", "the batch", "TypeError", 1, "0"), *steps()])
    assert (report.ok, left_out(report)) == (True, ["the batch"])


def small_job():
    made = [record(n, {"loss": {"loss": n}}, rank, loss=0.5) for n in (1, 2) for rank in "01"]
    return [*made, value(1, 2, "final")]


def test_a_receipt_that_is_cut_at_any_byte_is_read_as_far_as_it_is_whole():
    data = Path(write("a", *small_job())).read_bytes()
    complete = data.index(b'\n{"end"')
    for size in range(len(data)):
        Path("b").write_bytes(data[:size])
        if size < data.index(b"\n"):
            with pytest.raises(detsdk.UsageError, match="cut short"):
                detsdk.compare("a", "b")
            continue
        with Receipt("a") as first, Receipt("b") as second:
            lines = (data[:size] + b"\n").count(b'"}}\n')
            assert sum(len(each.steps) for each in second.series.values()) == lines
            report = compare_receipts(first, second)
        assert report.divergence is None
        assert size >= complete or not report.ok


@pytest.mark.parametrize("seed", range(10))
def test_an_edited_receipt_gets_a_report_or_a_clear_error(seed):
    draw, data = random.Random(seed), Path(write("a", *small_job())).read_bytes()
    for _ in range(40):
        at = draw.randrange(len(data))
        new = draw.choice([b"", b"9", b"-", b'"', b"\n", b"\xff", b"e999", b"9" * 30, b".5", b" "])
        Path("b").write_bytes(data[:at] + new + data[at + draw.randrange(3) :])
        try:
            report = detsdk.compare(*draw.sample("ab", 2))
        except detsdk.UsageError as error:
            report, code = None, error.code
        if report is None:
            assert code in ("damaged-file", "foreign-file", "newer-format")
        else:
            assert (
                report.verdict in json.loads(json.dumps(report.to_dict(), allow_nan=False)).values()
            )
            assert report._as_page().endswith("</html>")


def test_a_receipt_that_a_json_tool_has_written_again_is_read():
    for theirs, step in (steps(), None), (steps(change=from_step(4, "loss", "loss")), 4):
        lines = Path(write("b", *theirs)).read_text().splitlines()
        text = "".join(f"{json.dumps(json.loads(each), sort_keys=True)}\r\n" for each in lines)
        text = re.sub(r'("step": \d+)', r"\1.0", text)
        Path("b").write_bytes(text.encode())
        report = detsdk.compare(write("a", *steps()), "b")
        assert (report.ok, report.divergence and report.divergence.step) == (not step, step)


def test_a_growing_receipt_differs_once_every_rank_has_the_step():
    def job(bad):
        changes = from_step(bad, "gradients", "in"), from_step(bad, "data", "x")
        ranks = [steps(change=each, rank=str(rank)) for rank, each in enumerate(changes)]
        return [each for step in zip(*ranks) for each in step]

    data = Path(write("b", *job(4))).read_bytes()
    due = data.index(b"\n", data.index(b'{"step":4,"rank":"1"')) + 1
    Path("b").write_bytes(data[:40])
    with Receipt(write("a", *job(99))) as first, Receipt("b") as second, open("b", "ab") as file:
        search = Search(first, second)
        for size in range(40, due + 97, 97):
            file.write(data[file.tell() : size])
            file.flush()
            second.read_on()
            assert search.has_differed() == (size >= due)
        report = compare_receipts(first, second, is_stopped=True)
    assert (*where(report), report.divergence.rank, report.caveats) == (4, "data", "x", "1", ())
    assert second.damaged_lines == 0


def test_the_command_tells_the_files_by_their_contents(capsys):
    write("a.trace", *steps())
    write("b.trace", *steps(change=from_step(4, "weights", "out")))
    assert main(["compare", "a.trace", "a.trace"]) == 0
    assert main(["compare", "a.trace", "b.trace", "--steps", "3"]) == 0
    capsys.readouterr()
    assert main(["compare", "a.trace", "b.trace", "--format", "json"]) == 1
    found = json.loads(capsys.readouterr().out)["divergence"]
    assert (found["step"], found["part"], found["tensor"]) == (4, "weights", "out")
    assert all(found[key] for key in ("kind", "cause", "cure"))
    Path("newer").write_text('{"kind":"detsdk-receipt","format":99}\n')
    Path("notes").write_text("loss,step\n")
    Path("empty").touch()
    problems = {
        str(ROOT / "tests/stored/trace-2.zip"): "a.trace is a receipt and",
        "newer": "Upgrade detsdk",
        "notes": "not a receipt or a trace",
        "empty": "cut short",
        "absent": "Cannot read",
        ".": "not a receipt or a trace",
    }
    for name, text in problems.items():
        assert main(["compare", name, "a.trace"]) == 2
        assert text in capsys.readouterr().err
