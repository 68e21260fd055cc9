"""Which differences `detsdk verify` excuses in output and files, and which it must not."""

import datetime
import os
import socketserver
import threading
import uuid
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import posix_only, script, verified

from detsdk._libraries.python.identifiers import PROCESSES, TEMPORARY, UUIDS
from detsdk._run_context.listings import SECTION
from detsdk._verify.programs.outputs import figures
from detsdk._verify.programs.outputs.benign import Benign
from detsdk._verify.programs.outputs.lines import Lines
from detsdk._verify.programs.outputs.texts import Texts
from detsdk._verify.programs.run_result import Listing, ResultKey, RunInputs

NOW, SHIFT = 1_800_040_000, 71
IDS = uuid.UUID(int=3**80, version=4), uuid.UUID(int=5**55, version=4)
RUNS = tuple(
    RunInputs(
        clocks={"time": (NOW + late, NOW + late + 5), "monotonic": (900 + late, 905 + late)},
        shift=late or None,
        identifiers={PROCESSES: [pid], TEMPORARY: [name], UUIDS: [made.hex]},
        addresses=[address],
    )
    for late, pid, name, made, address in zip(
        (0, SHIFT), (4101, 4177), ("ab12_x0q", "zz9k77ma"), IDS, (0x7F12 << 32, 0x7FCD << 32)
    )
)


def compared(first, second, mode="ordered", *, is_replay=True):
    texts = Texts(Lines(RUNS, sets_measurements_aside=not is_replay))
    return texts.compare(
        lambda: first.split("\n"),
        lambda: second.split("\n"),
        Listing(ResultKey("output"), mode, Path()),
    )


def stamps(form, ahead=0):
    moments = (NOW + late + ahead + 1.25 for late in (0, SHIFT))
    return [datetime.datetime.fromtimestamp(each).strftime(form) for each in moments]


FORMS = "%Y-%m-%d %H:%M:%S,%f", "%Y-%m-%dT%H:%M:%S.%f", "%Y%m%d-%H%M%S", "%Y_%m_%d_%H_%M_%S"
HANDED = [
    *(
        (*stamps(form), Benign.TIMESTAMPS)
        for form in (*FORMS, "%c", "%b%d_%H-%M-%S", "[%H:%M]", "%I:%M:%S")
    ),
    (*stamps("due %H:%M:%S", 5 * 3600), Benign.TIMESTAMPS),
    (f"{NOW + 1}.25", f"{NOW + 72}.5", Benign.TIMESTAMPS),
    (f"at {(NOW + 1) * 1000}", f"at {(NOW + 72) * 1000}", Benign.TIMESTAMPS),
    ("901.250125", "973.123456", Benign.TIMESTAMPS),
    ("worker 4101 up", "worker 4177 up", PROCESSES),
    ("host1.4101.0", "host1.4177.0", PROCESSES),
    (*map(str, IDS), UUIDS),
    (f"run_{IDS[0].hex[:8]}", f"run_{IDS[1].hex[:8]}", UUIDS),
    ("in /x/tmpab12_x0q/a.pt", "in /x/tmpzz9k77ma/a.pt", TEMPORARY),
    ("<A object at 0x7f12ab345670>", "<A object at 0x7fcd56ef1230>", Benign.ADDRESSES),
]


@pytest.mark.parametrize(("first", "second", "kind"), HANDED)
def test_what_a_run_was_handed_is_excused_and_hides_no_result_beside_it(first, second, kind):
    verdict = compared(f"loss 0.5 {first} acc 0.9", f"loss 0.5 {second} acc 0.9")
    assert (verdict.firsts, verdict.marks.excused, verdict.has_results) == ({}, {kind}, True)
    assert compared(f"loss 0.5 {first} acc 0.9", f"loss 0.6 {second} acc 0.9").firsts
    assert compared(f"loss 0.5 {first} acc 0.9", f"loss 0.5 {second} acc 0.8").firsts
    assert compared(second, first).firsts  # neither was handed the other's


def test_a_digest_that_holds_part_of_a_uuid_by_chance_is_still_a_digest():
    form = "scores['fit_time']: float64 [2] digest x{} ~ {}"
    first = form.format(f"18ab{IDS[0].hex[:4]}cd17", "0.5 0.25")
    second = form.format("405976f81274", "0.75 0.125")
    waiting = compared(first, second, is_replay=False)
    assert (waiting.firsts, waiting.marks.excused) == ({}, {Benign.MEASUREMENTS})
    assert compared(first, second).firsts


MEASURED = (
    *("({}s)", "{:8} ms", "{}ms/step", "in {} seconds.", "1m {}s", "elapsed={}", "ETA {}", "{} MB"),
    *("'train_runtime': {},", "Elapsed time: {}", "{} samples/s", "{} tokens per second"),
    "\rtrain: 50%|██  | 3/9 [00:01<00:02, 1.5it/s, loss={}]",
    "10/10 [==============================] - loss: {}",
)


@pytest.mark.parametrize("form", MEASURED)
def test_looks_excuse_nothing_and_only_call_for_a_replay(form):
    texts = form.format(1.5), form.format(12.25)
    waiting = compared(*texts, is_replay=False)
    assert not waiting.firsts
    assert waiting.marks.excused <= {Benign.MEASUREMENTS, "progress bars"}
    assert waiting.marks.excused
    assert compared(*texts).firsts


@pytest.mark.parametrize(
    "form",
    [
        *("learning rate {}", "error rate: 0.{}", "{} samples", "{} steps", "pid={}", "times {}"),
        *("born 198{}-01-02", "seed 170000000{}", "0x7f12ab3{}", "{}m", "at {} Hz"),
        *("query 0 [{}, 1, 4]", "a3f{}e9c2", "cat █████ {}0%", "[{}/10]", "/tmp/tmpabcdefg{}"),
        "6ba7b81{}-9dad-41d1-80b4-00c04fd430c8",
    ],
)
def test_results_that_resemble_what_is_handed_out_always_differ(form):
    assert compared(form.format(3), form.format(4), is_replay=False).firsts


@given(st.floats(1e-4, 1e4), st.integers(2, 6))
def test_durations_and_rates_follow_a_slowed_clock_and_sums_with_them_do_not(seconds, digits):
    def shown(formula):
        return [f"{formula(factor * seconds):.{digits}e}" for factor in (1, 2)]

    assert figures.is_scaled(*shown(lambda t: 1000 * t), 2)
    assert figures.is_scaled(*shown(lambda t: 4e11 / t), 2)
    assert not figures.is_scaled(*shown(lambda t: seconds + t), 2)
    assert not figures.is_scaled("6000", "3000", 2)  # a count of what fits into a time


lines = st.lists(
    st.from_regex(r"(loss|acc) -?[0-9]\.[0-9]{1,3}", fullmatch=True), min_size=1, max_size=6
)
modes = st.sampled_from(["ordered", "unordered", "sections"])


@given(lines, st.data(), modes, st.booleans())
def test_a_changed_number_is_always_a_difference(results, data, mode, is_replay):
    changed = list(results)
    changed[data.draw(st.integers(0, len(results) - 1))] += "1"
    assert compared("\n".join(results), "\n".join(changed), mode, is_replay=is_replay).firsts
    assert not compared("\n".join(results), "\n".join(results), mode, is_replay=is_replay).firsts


@given(lines, st.data())
def test_order_counts_only_where_one_thread_decides_it(results, data):
    shuffled = data.draw(st.permutations(results))
    texts = "\n".join(results), "\n".join(shuffled)
    for mode in "ordered", "sections":
        assert bool(compared(*texts, mode).firsts) == (texts[0] != texts[1])
    apart = (f"\n{SECTION}\n".join(each) for each in (results, shuffled))
    assert not compared(*apart, "sections").firsts


@pytest.mark.parametrize("mode", ["unordered", "sections"])
def test_a_json_text_sequence_is_compared_though_it_begins_like_a_separator(mode):
    first = f'a\n{SECTION}{{"loss": 0.5}}\n{SECTION}\nb'
    assert compared(first, f'b\n{SECTION}\na\n{SECTION}{{"loss": 0.6}}', mode).firsts


@given(st.text(max_size=40), st.text(max_size=40), modes, st.booleans())
def test_any_two_texts_compare_alike_in_both_directions(first, second, mode, is_replay):
    one, other = (
        compared(*each, mode, is_replay=is_replay) for each in ((first, second), (second, first))
    )
    assert bool(one.firsts) == bool(other.firsts)


def excused(report):
    return {each["what"] for each in report["excused"]}


@pytest.mark.slow
def test_a_noisy_script_repeats_and_the_report_says_what_was_excused():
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
    assert report["checks"][0]["compared"] == 7
    assert excused(report) >= {
        UUIDS,
        TEMPORARY,
        PROCESSES,
        Benign.TIMESTAMPS,
        "numbers that follow the clock",
    }


@pytest.mark.parametrize(
    "line",
    [
        "print('Training finished')",
        "print(f'took {time.perf_counter() - start:.9f} s')",
        "print(datetime.datetime.now(), 'started')",
        "print(time.perf_counter() - start)",
    ],
)
@pytest.mark.slow
def test_a_script_that_shows_no_result_is_not_ok(line):
    source = f"import datetime, time\nstart = time.perf_counter()\n{line}"
    assert verified(script(source), status=1)["checks"][0]["status"] == "skipped"


@pytest.mark.slow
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


@pytest.mark.slow
def test_progress_that_a_timer_prints_is_excused():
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
    assert "lines that a timer prints" in excused(verified(script(source), status=0))
    noisy = source.replace('end", total)', 'end", total + random.SystemRandom().random())')
    assert verified(script(noisy), status=1)["divergence"]["line"] == 10


@posix_only
@pytest.mark.slow
def test_a_duration_excuses_nothing_that_a_command_prints():
    source = """
        import os, time
        start = time.perf_counter()
        print(time.perf_counter() - start, flush=True)
        os.system("od -An -N6 -tu2 /dev/urandom")
    """
    verified(script(source), status=1)


@pytest.mark.slow
def test_a_figure_that_only_the_second_run_gets_wrong_is_not_taken_for_a_time():
    """A server of the test's own tells the runs apart, since no file can."""
    source = """
        import socket, sys, time
        start = time.perf_counter()
        with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as server:
            print("accuracy", server.recv(9).decode(), "after", time.perf_counter() - start)
    """
    answers = iter([b"91.5%", b"91.7%"])

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.sendall(next(answers, b"91.5%"))

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            report = verified(script(source), server.server_address[1], status=1)
        finally:
            server.shutdown()
    assert "91.7%" in report["checks"][0]["differences"][0]["second"]


@pytest.mark.slow
def test_the_clock_behaves_as_ever_under_verify():
    source = """
        import asyncio, datetime, pickle, threading, time
        class Stopwatch:
            read = time.perf_counter
        class Moment(datetime.datetime):
            pass
        start = Stopwatch().read()
        assert pickle.loads(pickle.dumps(time.time)) is time.time
        assert type(Moment.now(datetime.timezone.utc)) is Moment
        assert abs(datetime.datetime.now().timestamp() - time.time()) < 9
        assert not threading.Event().wait(0.05)
        asyncio.run(asyncio.sleep(0.05))
        assert time.perf_counter() - start >= 0.09
        print(1 + 1, f"{time.perf_counter() - start:.9f} s")
    """
    assert excused(verified(script(source), status=0)) >= {Benign.MEASUREMENTS}


@pytest.mark.parametrize("pool", ["ThreadPoolExecutor", "ProcessPoolExecutor"])
@pytest.mark.slow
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
    assert "from threads and workers" in " ".join(verified(script(source), status=0)["notes"])
    verified(script(source.replace("number * number", "secrets.randbits(40)")), status=1)


@pytest.mark.slow
def test_a_file_outside_the_working_directory_is_compared(tmp_path):
    os.mkdir("project")
    os.chdir("project")
    source = (
        f"import os; print(1 + 1); open({str(tmp_path / 'w.bin')!r}, 'wb').write(os.urandom(9))"
    )
    report = verified(script(source), status=1)
    assert report["checks"][0]["differences"][0]["output"].endswith("w.bin")
