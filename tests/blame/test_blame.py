"""The search, on traces made here, for orders of events that a real run leaves to chance."""

import contextlib
import json

import pytest

from detsdk._blame.flow import Link
from detsdk._blame.search import Search
from detsdk._blame.store import Store
from detsdk._tracing.events import ARRAY, Event, Value

CULPRIT, NEGATIONS, STEP = 1, (10, 11), 20


def trace(path, run, ranks):
    """Rank 1 makes an array that varies, and then each of `ranks` negates it."""
    made, negated = ({"0": Value(f"{name} in run {run}", 0, ARRAY)} for name in ("x", "-x"))
    entries = [Event(CULPRIT, None, None, "1|1|0", 1, 2, "a.py:1", "aten.add", {}, made, {})]
    for turn, rank in enumerate(ranks, 1):
        when = f"{rank}|{rank}|0", 10 * turn, 10 * turn + 1, "a.py:2"
        entries.append(Event(NEGATIONS[rank], None, None, *when, "aten.neg", made, negated, {}))
    entries.append(Event(STEP, None, None, "0|0|0", 50, 51, "a.py:3", "step", negated, {}, {}))
    path.write_text("".join(f"{json.dumps(each)}\n" for each in entries))
    return [path]


@pytest.mark.parametrize("second_order", [(0, 1), (1, 0)])
def test_ranks_that_compute_the_same_value_lead_to_its_origin(tmp_path, second_order):
    traces = trace(tmp_path / "1", 1, (0, 1)), trace(tmp_path / "2", 2, second_order)
    store = Store(tmp_path / "store", traces)
    with contextlib.closing(store.db):
        search = Search(store, [Link(STEP)])
        assert search.origin is not None
        assert search.origin.pair.event.key == CULPRIT
