"""What `detsdk verify` ignores in output and files, and what it must not."""

import collections
import datetime
import io
import os
import pickle
import uuid
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import posix_only, script, verified

from detsdk._verify.programs import pickles
from detsdk._verify.programs.noise import Noise
from detsdk._verify.programs.outcome import Listing, Outcome
from detsdk._verify.programs.texts import Texts, numbered

NOW = 1_800_000_000
UUIDS = uuid.UUID(int=3**80, version=4), uuid.UUID(int=5**55, version=4)
RUNS = [
    Outcome(
        Path(),
        window=(NOW, NOW + 5),
        processes=[4101],
        temporary=["work_ab12"],
        uuids=[UUIDS[0].hex],
    ),
    Outcome(
        Path(),
        window=(NOW + 70, NOW + 75),
        processes=[4177],
        temporary=["work_zz9k"],
        uuids=[UUIDS[1].hex],
    ),
]
TEXTS = Texts(Noise(RUNS))


def compared(first, second, mode="ordered", kind="output"):
    listing = Listing(kind, mode, "")
    ours, theirs = (list(numbered(text.split("\n"), listing)) for text in (first, second))
    return TEXTS.compare(ours.__iter__, theirs.__iter__, listing)


def stamps(form):
    return [datetime.datetime.fromtimestamp(NOW + late).strftime(form) for late in (1.25, 72.5)]


FORMS = "%Y-%m-%d %H:%M:%S,%f", "%Y-%m-%dT%H:%M:%S.%f", "%Y%m%d-%H%M%S", "%Y_%m_%d_%H_%M_%S"
NOISE = [
    *((*stamps(form), "timestamps") for form in (*FORMS, "%c", "%b%d_%H-%M-%S", "[%H:%M]")),
    (f"{NOW + 1}.25", f"{NOW + 72}.5", "timestamps"),
    (f"at {(NOW + 1) * 1000}", f"at {(NOW + 72) * 1000}", "timestamps"),
    ("took 0:00:01.5", "took 0:00:02.25", "timestamps"),
    *((form.format(1.5), form.format(12.25), "durations") for form in (
        "({}s)", "{:8} ms", "{}ms/step", "in {} seconds.", "1m {}s", "elapsed={}", "ETA {}",
        "'train_runtime': {},", "Elapsed time: {}", "step_ms='{}'",
    )),
    *((form.format(950.5), form.format(1200), "rates") for form in (
        "{} samples/s", "{}it/s", "{} tokens per second", "'steps_per_second': {}", "img/s: {}",
    )),
    ("1,200 rows/s", "950 rows/s", "rates"),
    ("worker 4101 up", "worker 4177 up", "process ids"),
    ("pid=7", "pid=8", "process ids"),
    (*map(str, UUIDS), "UUIDs"),
    (f"run_{UUIDS[0].hex[:8]}", f"run_{UUIDS[1].hex[:8]}", "UUIDs"),
    ("in /x/work_ab12/a.pt", "in /x/work_zz9k/a.pt", "temporary names"),
    ("<A object at 0x7f12ab34>", "<A object at 0x7fcd56ef>", "addresses"),
]  # fmt: skip


@pytest.mark.parametrize(("first", "second", "kind"), NOISE)
def test_noise_is_ignored_and_named_and_hides_no_result_beside_it(first, second, kind):
    verdict = compared(f"loss 0.5 {first} acc 0.9", f"loss 0.5 {second} acc 0.9")
    assert (verdict.first, verdict.ignored, verdict.has_results) == (None, {kind}, True)
    assert compared(f"loss 0.5 {first} acc 0.9", f"loss 0.6 {second} acc 0.9").first
    assert compared(f"loss 0.5 {first} acc 0.9", f"loss 0.5 {second} acc 0.8").first


@pytest.mark.parametrize(
    "form",
    [
        *("learning rate {}", "error rate: 0.{}", "{} samples", "{} steps", "eta={}", "time {}"),
        *("born 198{}-01-02", "score {}:25", "{} s=3", "seed 170000000{}", "0x7f12ab3{}", "{}m"),
        *("mean {} min 1", "loss 0.{} img/s 90", "took {} iterations", "at {} Hz", "wall {}"),
        *("{}00 min", "{} m/s", "2019-03-01 12:3{}:41", "delay_seconds={}000"),
        "===== 0:00:01 acc {} =====",
        *("a3f{}e9c2", "cat █████ {}0%", "[{}/10]", "6ba7b81{}-9dad-51d1-80b4-00c04fd430c8"),
    ],
)
def test_results_that_resemble_noise_are_compared(form):
    assert compared(form.format(3), form.format(4)).first


def test_progress_bars_are_dropped_however_often_they_are_drawn():
    bar = "\rtrain: {}%|██  | 3/9 [00:0{}<00:02, 1.5it/s, loss=0.3]"
    keras = "\x1b[1m{}/8\x1b[0m \x1b[32m━━━━━━\x1b[0m \x1b[1m0s\x1b[0m 2ms/step - loss: 0.{}\n"
    first = bar.format(10, 1) + bar.format(90, 2) + "loss 0.5\n" + keras.format(1, 9) * 2
    second = bar.format(50, 3) + "loss {}\n" + keras.format(8, 1)
    first += f"Epoch 1/1 ━━━━━━━━ 4/4 0:00:00 • 0:00:00 186.9it/s loss:\n{' ' * 60}0.18\n"
    assert not compared(first, second.format(0.5)).first
    assert compared(first, second.format(0.6)).first
    assert not compared(bar.format(10, 1), bar.format(20, 1)).has_results


lines = st.lists(
    st.from_regex(r"(loss|acc) -?\d\.\d{1,3}", fullmatch=True).filter(str.isascii),
    min_size=1,
    max_size=6,
)


@given(lines, st.data(), st.sampled_from(["ordered", "unordered", "log"]))
def test_a_changed_number_is_always_a_difference(results, data, mode):
    changed = list(results)
    changed[data.draw(st.integers(0, len(results) - 1))] += "1"
    assert compared("\n".join(results), "\n".join(changed), mode).first
    assert not compared("\n".join(results), "\n".join(results), mode).first


@given(lines, st.data())
def test_order_counts_only_where_one_thread_decides_it(results, data):
    texts = "\n".join(results), "\n".join(data.draw(st.permutations(results)))
    assert bool(compared(*texts).first) == (texts[0] != texts[1])
    assert not compared(*texts, "unordered").first


@given(st.text(max_size=40), st.text(max_size=40), st.sampled_from(["ordered", "unordered", "log"]))
def test_any_two_texts_compare_alike_in_both_directions(first, second, mode):
    assert bool(compared(first, second, mode).first) == bool(compared(second, first, mode).first)


values = st.recursive(
    st.one_of(
        st.none(),
        st.integers(),
        st.floats(allow_nan=False),
        st.text(max_size=3),
        st.binary(max_size=3),
    ),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("ab ", max_size=2), inner, max_size=3)
    ),
    max_leaves=6,
)


def listed(value, protocol=4):
    return pickles.lines_of(io.BytesIO(pickle.dumps(value, protocol)))


@given(values, values)
def test_two_pickles_list_alike_only_if_they_hold_the_same(first, second):
    assert (listed(first) == listed(second)) == (repr(first) == repr(second))


@given(st.binary(max_size=30))
def test_a_damaged_pickle_is_left_to_its_bytes(tail):
    listing = pickles.lines_of(io.BytesIO(b"\x80\x04" + tail))
    assert listing is None or b"." in tail


def test_reading_a_pickle_runs_none_of_it():
    class Touching:
        def __reduce__(self):
            return os.mkdir, ("made",)

    assert "mkdir" in " ".join(listed(collections.OrderedDict(a=Touching())))
    assert not os.path.exists("made")


def test_a_noisy_script_repeats_and_the_report_says_what_was_ignored():
    source = """
        import csv, datetime, json, logging, os, pickle, tarfile, tempfile, time, uuid
        import numpy as np
        form = "%(asctime)s %(process)d %(message)s"
        logging.basicConfig(filename="train.log", level="INFO", format=form)
        table = csv.writer(open("history.csv", "w", newline=""))
        table.writerow(["loss", "time"])
        print("run", uuid.uuid4().hex[:8], tempfile.mkdtemp(prefix="out", dir="."), os.getpid())
        w, history = np.zeros(3), []
        for epoch in range(3):
            start = time.perf_counter()
            w += np.random.rand(3)
            taken = time.perf_counter() - start
            print(epoch, w.sum(), taken, 3 / taken)
            logging.info("loss %f", w.sum())
            table.writerow([w.sum(), taken])
            history.append({"loss": w.sum(), "time": taken})
        with open("history.json", "w") as file:
            json.dump(history, file)
        with open("model.pkl", "wb") as file:
            pickle.dump({"w": w, "saved": datetime.datetime.now(), "at": time.time()}, file)
        with tarfile.open("all.tar.gz", "w:gz") as archive:
            archive.add("model.pkl")
    """
    report = verified(script(source), status=0)
    notes = " ".join(report["notes"])
    assert report["checks"][0]["compared"] == 6
    for kind in "UUIDs", "temporary names", "process ids", "timestamps", "shows to be times":
        assert kind in notes


@pytest.mark.parametrize(
    "line",
    [
        "print('Training finished')",
        "print(f'took {time.perf_counter() - start:.9f} s')",
        "print(datetime.datetime.now(), 'started')",
        "print(time.perf_counter() - start)",
    ],
)
def test_a_script_that_shows_no_result_is_not_ok(line):
    source = f"import datetime, time\nstart = time.perf_counter()\n{line}"
    assert verified(script(source), status=1)["checks"][0]["status"] == "skipped"


def test_a_rare_difference_is_not_excused_by_a_duration_on_its_line():
    source = """
        import os, sys, time
        start = time.perf_counter()
        result = 0
        if not sys.gettrace():
            result = int.from_bytes(os.urandom(6), "big")
        print(result, time.perf_counter() - start)
    """
    assert verified(script(source), status=1)["divergence"]["kind"] == "vanishes"


def test_progress_that_a_timer_prints_is_ignored():
    source = """
        import random, time
        total, last = 0, time.perf_counter()
        for step in range(100):
            total += random.random()
            time.sleep(random.SystemRandom().random() / 500)
            now = time.perf_counter()
            if now - last > 0.01:
                print(f"step {step} total {total:.3f}")
                last = now
        print("in the end", total)
    """
    assert "lines that a timer prints" in " ".join(verified(script(source), status=0)["notes"])
    noisy = source.replace('end", total)', 'end", total + random.SystemRandom().random())')
    assert verified(script(noisy), status=1)["divergence"]["line"] == 10


@posix_only
def test_a_traced_duration_excuses_nothing_that_a_command_prints():
    source = """
        import os, time
        start = time.perf_counter()
        print(time.perf_counter() - start, flush=True)
        os.system("od -An -N6 -tu2 /dev/urandom")
    """
    verified(script(source), status=1)


def test_a_database_is_compared_by_its_rows_and_a_hidden_file_is_named():
    source = """
        import os, secrets, sqlite3
        with sqlite3.connect("results.db") as database:
            database.execute("CREATE TABLE IF NOT EXISTS scores (score)")
            database.execute("DELETE FROM scores")
            database.execute("INSERT INTO scores VALUES (?)", [{}])
        print(os.getpid(), file=open(".state", "w"))
    """
    assert "(hidden): .state" in " ".join(verified(script(source.format(5)), status=0)["notes"])
    verified("--allow-overwrite", script(source.format("secrets.randbits(40)")), status=1)


@pytest.mark.parametrize("pool", ["ThreadPoolExecutor", "ProcessPoolExecutor"])
def test_lines_from_workers_may_come_in_any_order(pool):
    source = f"""
        import concurrent.futures, secrets, sys, time
        def work(number):
            time.sleep(secrets.randbelow(30) / 1000)
            sys.stdout.write(f"part {{number}} gives {{number * number}}\\n")
        if __name__ == "__main__":
            with concurrent.futures.{pool}(4) as pool:
                list(pool.map(work, range(10)))
    """
    assert "order of lines" in " ".join(verified(script(source), status=0)["notes"])


def test_a_file_outside_the_working_directory_is_compared(tmp_path):
    os.mkdir("project")
    os.chdir("project")
    source = (
        f"import os; print(1 + 1); open({str(tmp_path / 'w.bin')!r}, 'wb').write(os.urandom(9))"
    )
    report = verified(script(source), status=1)
    assert report["checks"][0]["differences"][0]["output"].endswith("w.bin")
