"""Drift by rounding and jumps, on real training, and the plot that shows them."""

import math
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from support import fresh, needs
from support.made_receipts import record, write
from support.receipts import recorded_steps

import detsdk
from detsdk._receipt.records import Fact


def trained(path, dtype="f4", rate=0.05, epsilon=1e-8, order=0, flips_from=99):
    """A small network under RMSprop. Flipping a batch only changes the order of its sums."""
    draw = np.random.default_rng(0)
    data, targets, *weights = (
        draw.normal(size=each).astype(dtype) for each in ((256, 8), (256, 1), (8, 16), (16, 1))
    )
    squares, batches = [0, 0], np.random.default_rng(order)
    with recorded_steps() as records:
        for step in range(1, 41):
            rows = batches.permutation(256)[:64][:: -1 if step >= flips_from else 1]
            hidden = np.tanh(data[rows] @ weights[0])
            error = hidden @ weights[1] - targets[rows]
            back = error @ weights[1].T * (1 - hidden**2)
            gradients = [data[rows].T @ back / 64, hidden.T @ error / 64]
            squares = [0.9 * old + 0.1 * new**2 for old, new in zip(squares, gradients)]
            updates = (rate * each / np.sqrt(e + epsilon) for each, e in zip(gradients, squares))
            weights = [each - update for each, update in zip(weights, updates)]
            detsdk.step(loss=(error**2).mean(), gradients=gradients, weights=weights)
    return write(path, *(each._replace(rank="0") for each in records))


@pytest.mark.parametrize(("dtype", "precision"), [("f4", "float32"), ("f8", "float64")])
@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({"flips_from": 1}, "rounding"),
        ({"flips_from": 30}, "rounding"),
        ({"rate": 0.0505}, "jump"),
        ({"epsilon": 1e-6}, "jump"),
        ({"order": 1}, "jump"),
    ],
)
def test_another_order_of_a_sum_is_rounding_and_another_setting_a_jump(
    dtype, precision, change, kind
):
    report = detsdk.compare(trained("a", dtype), trained("b", dtype, **change))
    assert (report.ok, report.to_dict()["drift"]["kind"]) == (False, kind)
    assert (report.drift.precision, "by rounding" in str(report)) == (precision, kind == "rounding")


@needs("torch")
@fresh
def test_rounding_under_autocast_is_measured_against_the_type_that_it_computes_in():
    import torch

    def train(path, is_mixed, pieces=1, scale=1.0):
        with detsdk.lock(1, receipt=path):
            model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.Linear(64, 4))
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            for _ in range(5):
                data, labels = torch.randn(48, 32), torch.randint(4, (48,))
                optimizer.zero_grad()
                with torch.autocast("cpu", torch.bfloat16, enabled=is_mixed):
                    scores = torch.cat([model(each) for each in data.chunk(pieces)])
                    loss = torch.nn.functional.cross_entropy(scores * scale, labels)
                loss.backward()
                optimizer.step()
        return path

    for is_mixed, precision in (False, "float32"), (True, "bfloat16"):
        first = train(f"{precision} a", is_mixed)
        drift = detsdk.compare(first, train(f"{precision} b", is_mixed, pieces=3)).drift
        assert (drift.kind, drift.precision) == ("rounding", precision)
        assert (
            detsdk.compare(first, train(f"{precision} c", is_mixed, scale=1.1)).drift.kind == "jump"
        )


def with_losses(path, losses, *facts, **numbers):
    numbered = enumerate(map(float, losses), 1)
    return write(
        path, *facts, *(record(n, {"loss": {"": e}}, loss=e, **numbers) for n, e in numbered)
    )


LOSSES = np.linspace(2.3, 1.1, 50, dtype="f4")


def test_a_gap_is_measured_against_the_precision_in_use():
    def drift(losses, *facts):
        return detsdk.compare(with_losses("a", LOSSES), with_losses("b", losses, *facts)).drift

    other = LOSSES * np.float32(1.0002)
    assert drift(other).kind == "jump"
    assert drift(other, Fact("setting", "precision", "bfloat16", 1, "0")).kind == "rounding"
    coarse = (LOSSES.view("u4") & 0xFFFF0000).view("f4")
    assert (drift(coarse).kind, drift(coarse).precision) == ("rounding", "bfloat16")


def test_another_rate_is_no_rounding_and_a_later_leap_is_told():
    close = np.nextafter(LOSSES, np.float32(9))
    first = with_losses("a", LOSSES, learning_rate=0.1)
    assert detsdk.compare(first, with_losses("b", close, learning_rate=0.2)).drift.kind == "jump"
    close[30:] *= np.float32(1.1)
    drift = detsdk.compare(first, with_losses("b", close)).drift
    assert (drift.kind, drift.step, drift.leap_step) == ("rounding", 1, 31)


@pytest.mark.parametrize(
    ("facts", "kind"),
    [
        ([("setting", "Adam.eps", each) for each in (1e-8, 1e-7)], "jump"),
        ([("arguments", "command", ["a.py", "--adam-eps", e]) for e in ("1e-8", "1e-7")], "jump"),
        ([("setting", "Adam.fused", each) for each in (None, True)], "rounding"),
        ([("setting", "backward passes in a step", each) for each in (1, 2)], "rounding"),
    ],
)
def test_a_narrow_gap_is_no_rounding_if_a_hyperparameter_has_changed(facts, kind):
    def job(path, fact, losses):
        steps = enumerate(map(float, losses), 1)
        records = (record(n, {"loss": {"": e}, "weights": {"": path}}, loss=e) for n, e in steps)
        return write(path, Fact(*fact, 1, "0"), *records)

    close = np.append(LOSSES[:1], np.nextafter(LOSSES[1:], np.float32(9)))
    report = detsdk.compare(job("a", facts[0], LOSSES), job("b", facts[1], close))
    assert (report.drift.kind, "by rounding" in str(report)) == (kind, kind == "rounding")


@pytest.mark.parametrize(("factor", "kind"), [(1.01, "jump"), (1 + 1e-7, "rounding")])
def test_a_clipped_norm_does_not_pass_other_gradients_off_as_rounding(factor, kind):
    def job(path, norm, losses):
        parts = ({"loss": {"": each}, "gradients": {"": norm}} for each in losses)
        steps = enumerate(zip(parts, map(float, losses)), 1)
        return write(path, *(record(n, p, loss=e, gradient_norm=norm) for n, (p, e) in steps))

    other = np.append(LOSSES[:1], LOSSES[1:] * np.float32(factor))
    report = detsdk.compare(job("a", 0.24999996, LOSSES), job("b", 0.24999998, other))
    assert (report.divergence.step, report.drift.kind) == (1, kind)


def test_other_weights_at_the_start_are_told():
    first, second = (Fact("start", "weights", each, 1, "0") for each in "ab")
    old = with_losses("a", LOSSES, first)
    assert "already differ" in str(detsdk.compare(old, with_losses("b", LOSSES * 2, second)))
    assert "already differ" not in str(detsdk.compare(old, with_losses("c", LOSSES * 2, first)))


def test_the_gap_is_judged_in_the_first_step_that_the_difference_can_reach():
    def job(path, is_changed):
        return write(
            path,
            *(
                record(
                    step,
                    {
                        "loss": {"": is_changed and step > 2},
                        "weights": {"": is_changed and step > 1},
                    },
                    loss=1.1 + 0.1 * (is_changed and step > 2),
                    gradient_norm=1 + 1e-15 * is_changed,  # summed in another order
                )
                for step in (1, 2, 3)
            ),
        )

    report = detsdk.compare(job("a", False), job("b", True))
    assert (report.divergence.step, report.drift.step, report.drift.kind) == (2, 3, "jump")


def svg_in(page):
    return ElementTree.fromstring(re.search("<svg.*</svg>", page)[0])


def test_the_plot_is_thinned_and_keeps_spikes_and_the_divergence():
    ours = np.linspace(3, 1, 6000)
    theirs = ours.copy()
    theirs[2501:] += 1e-9
    ours[1234] = theirs[1234] = 9
    theirs[4321], theirs[5000] = 0.25, math.nan
    report = detsdk.compare(with_losses("a", ours), with_losses("<script>b", theirs))
    plot = report._page.plot
    assert len(plot.curves[1]) < 1000
    assert {(1235, 9), (4322, 0.25)} < set(plot.curves[1])
    assert [gap > 0 for step, gap in plot.gaps if step in (2501, 2502)] == [False, True]
    for page in report._as_page(), report._repr_html_():
        texts = [each.text for each in svg_in(page).iter("text")]
        assert {"<script>b", "the runs diverge: step 2,502", "NaN or infinite"} < set(texts)
        assert not re.search("<script|https?:|href|src=", page)


@pytest.mark.parametrize(
    "losses",
    [[1.0], [0.0, 0.0], [math.nan] * 2, [-1.7e308, 1.7e308], [5e-324, 1e300], [math.inf, -1.0]],
)
def test_any_losses_can_be_plotted(losses):
    for theirs in losses, [2.0] * len(losses):
        report = detsdk.compare(with_losses("a", losses), with_losses("b", theirs))
        paths = [each.get("d") for each in svg_in(report._as_page()).iter("path")]
        assert not re.search("nan|inf", " ".join(paths))
        assert report.ok == (theirs is losses)
