"""Threads, processes and commands get streams that differ from each other and repeat."""

import json
import os
import random
import sys
from pathlib import Path

import numpy as np
import pytest
from support import (
    are_distinct,
    cli,
    needs,
    posix_only,
    program,
    python,
    repeats_only_under_the_lock,
    script,
)

pytestmark = pytest.mark.by_version

DRAW = "import random, numpy as np; print([random.random(), np.random.default_rng().random()])"
IN_CHILDREN = """
        import multiprocessing

        def send(pipe, function):
            pipe.send(function())

        def in_children(method, function=draw):
            context = multiprocessing.get_context(method)
            pipes = [context.Pipe() for _ in range(2)]
            children = [context.Process(target=send, args=(pipe, function)) for _, pipe in pipes]
            [child.start() for child in children]
            results = [pipe.recv() if pipe.poll(100) else None for pipe, _ in pipes]
            [child.join(10) or child.kill() for child in children]
            return results
"""


@pytest.mark.smoke
@pytest.mark.slow
def test_racing_threads_and_coroutines():
    repeats_only_under_the_lock("""
        import asyncio, threading

        def in_threads(function):
            results = [None] * 4
            def run(number):
                results[number] = function()
            threads = [threading.Thread(target=run, args=(n,)) for n in range(4)]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
            return results

        async def request():
            await asyncio.sleep(random.SystemRandom().random() / 100)
            return [fresh(), await asyncio.to_thread(fresh)]

        async def in_a_pool():
            return await asyncio.to_thread(asyncio.run, serve())

        async def serve():
            return await asyncio.gather(*(request() for _ in range(6)))

        show(
            threads=[fresh(), in_threads(lambda: [fresh(), in_threads(fresh)])],
            tasks=[asyncio.run(serve()), asyncio.run(in_a_pool())],
        )
    """)


@pytest.mark.slow
@posix_only
def test_every_start_method_and_grandchildren():
    repeats_only_under_the_lock(f"""{IN_CHILDREN}
        def family():
            return [draw(), in_children("fork")]

        def forked():
            reader, writer = os.pipe()
            if not os.fork():
                os.write(writer, json.dumps(draw()).encode())
                os._exit(0)
            os.wait()
            return json.loads(os.read(reader, 1000))

        if __name__ == "__main__":
            children = [in_children(method, family) for method in ("fork", "spawn", "forkserver")]
            show(all=[children, forked(), forked(), draw()])
    """)


@pytest.mark.smoke
@pytest.mark.slow
@posix_only
def test_children_do_not_shift_their_parent_and_are_locked_like_it():
    found = program(
        f"""{IN_CHILDREN}
        def report():
            status = detsdk.status()
            return [status.ok, status.seed, status.threads, os.listdir.__module__]

        if __name__ == "__main__":
            show(reports=in_children("fork", report) + in_children("spawn", report), own=draw()[:2])
        """,
        threads=3,
    )
    assert found["reports"] == [[True, 1, 3, "os"]] * 4
    assert found["own"] == [random.Random(1).random(), np.random.RandomState(1).rand()]


@posix_only
def test_a_seed_from_before_a_fork_keeps_its_meaning_even_if_it_is_the_locks():
    found = program(f"""{IN_CHILDREN}
        from numpy.random import seed
        seed(1)
        random.seed(1)
        common = in_children("fork")
        seed()
        afterwards = in_children("fork")
        np.random.set_state(np.random.RandomState(7).get_state())
        show(common=common, afterwards=afterwards, state=in_children("fork"))
    """)
    first, second = found["common"]
    assert first[1] == second[1] == np.random.RandomState(1).rand()
    assert first[0] != second[0]  # as without the lock, `random` is not inherited
    assert are_distinct(found["afterwards"])
    assert [row[1] for row in found["state"]] == [np.random.RandomState(7).rand()] * 2


@posix_only
def test_a_fork_does_not_wait_for_a_thread_that_was_drawing():
    found = program(f"""{IN_CHILDREN}
        with np.random.mtrand._rand._bit_generator.lock:
            show(drawn=in_children("fork"))
    """)
    assert are_distinct(found["drawn"])


@pytest.mark.slow
def test_a_childs_own_lock_is_obeyed():
    found = program(f"""{IN_CHILDREN}
        def relocked():
            detsdk.lock(5)
            return draw()
        if __name__ == "__main__":
            show(children=in_children("spawn", relocked))
    """)
    assert found["children"] == [program("show(own=draw())", 5)["own"]] * 2


@pytest.mark.slow
@posix_only
def test_every_way_to_start_a_python():
    script(DRAW, "child.py")
    repeats_only_under_the_lock("""
        import asyncio, subprocess
        from concurrent.futures import ThreadPoolExecutor
        child = f"{sys.executable} child.py"

        def run(*arguments, **options):
            return list(
                map(json.loads, subprocess.check_output(*arguments, **options).splitlines())
            )

        def system(number):
            assert os.system(f"{child} > {number}.txt") == 0
            return json.load(open(f"{number}.txt"))

        async def awaited():
            process = await asyncio.create_subprocess_exec(*child.split(), stdout=-1)
            return json.loads((await process.communicate())[0])

        with ThreadPoolExecutor(2) as pool:
            show(all=[
                run(child.split()),
                run(child.split(), env={}),
                run([sys.executable, "-I", "child.py"]),
                run(f"{child}; {child}", shell=True), list(pool.map(system, range(2))),
                asyncio.run(awaited()),
            ])
    """)


@pytest.mark.slow
@posix_only
def test_a_shells_pythons_repeat_after_locking_again_and_leave_no_file(tmp_path):
    script(DRAW, "child.py")
    (tmp_path / "temporary").mkdir()
    source = """
        import subprocess
        def run():
            detsdk.lock(1)
            return subprocess.getoutput(f"{sys.executable} child.py; {sys.executable} child.py")
        show(runs=[run(), run()], meanwhile=os.listdir("temporary"))
    """
    found = program(source, env={"TMPDIR": str(tmp_path / "temporary")})
    assert found["runs"][0] == found["runs"][1]
    assert (len(found["meanwhile"]), os.listdir("temporary")) == (1, [])


@pytest.mark.slow
def test_what_a_parent_sets_for_its_child_is_obeyed():
    script(
        "import detsdk.auto, random; print([random.random(), detsdk.status().threads])", "auto.py"
    )
    found = program("""
        import subprocess
        def run(*words, **variables):
            return json.loads(
                subprocess.check_output([sys.executable, *words], env={**os.environ, **variables})
            )
        show(
            swept=run("auto.py", DETSDK_SEED="7", OMP_NUM_THREADS="5"),
            launched=run("-m", "detsdk", "run", "--seed", "7", "--threads", "5", "auto.py"),
            plain=[run("auto.py")[0], run("auto.py")[0], random.random()],
            verified=subprocess.call([sys.executable, "-m", "detsdk", "verify", "auto.py"]),
        )
    """)
    assert found["swept"] == found["launched"] == [random.Random(7).random(), 5]
    assert are_distinct(found["plain"])
    assert found["verified"] == 0


@posix_only
def test_another_command_keeps_the_environment_that_it_was_given():
    found = program("""
        import subprocess
        show(
            seen=subprocess.check_output(["/usr/bin/env"], env={"A": "1"}, text=True),
            status=os.system("exit 3"),
        )
    """)
    assert found == {"seen": "A=1\n", "status": 3 << 8}


@posix_only
def test_a_command_inherits_what_native_code_has_set():
    found = program("""
        import subprocess
        os.environ["GONE"] = "1"
        os.unsetenv("GONE")
        os.putenv("NATIVE", "a=b")
        show(seen=subprocess.getoutput("echo $GONE$NATIVE"))
    """)
    assert found["seen"] == "a=b"


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="ctypes imports it, and to no harm")
def test_a_locked_child_has_not_imported_threading():
    check = "import sys; sys.exit('threading' in sys.modules or 'detsdk' not in sys.modules)"
    source = f"import subprocess; show(status=subprocess.call([sys.executable, '-c', {check!r}]))"
    assert program(source)["status"] == 0


def test_the_start_up_hook_does_nothing_unless_a_parent_asks():
    check = "import sys; print('detsdk' in sys.modules)"
    assert python("-c", check).stdout == "False\n"
    source = f"""
        import subprocess
        show(seen=subprocess.check_output([sys.executable, "-c", {check!r}], text=True).strip())
    """
    assert program(source)["seen"] == "True"
    assert program(source, skip=["python.subprocess"])["seen"] == "False"
    damaged = python("-c", "print('ran')", env={"_DETSDK_PARENT": "{"}, status=2)
    assert (damaged.stdout, "_DETSDK_PARENT is damaged" in damaged.stderr) == ("", True)


@pytest.mark.slow
@posix_only
def test_children_are_locked_where_detsdk_is_only_on_the_path():
    python("-m", "venv", "--without-pip", "bare")
    source = """
        import detsdk, subprocess, sys
        detsdk.lock(1)
        for _ in range(2):
            subprocess.run([sys.executable, "-c", "import random; print(random.random())"])
    """
    command = "import subprocess; subprocess.run(['bare/bin/python', 'script.py'], check=True)"
    script(source)
    path = os.pathsep.join([str(Path(sys.modules["detsdk"].__file__).parent.parent), *sys.path])
    first, second = (python("-c", command, env={"PYTHONPATH": path}).stdout for _ in range(2))
    assert first == second
    assert are_distinct(first.split())


@pytest.mark.slow
def test_a_launchers_children_repeat_under_detsdk_run():
    source = f"""
        import subprocess, sys
        for _ in range(2):
            subprocess.run([sys.executable, "-c", {DRAW!r}])
    """
    first, second = (cli("run", script(source)) for _ in range(2))
    assert (first.stdout, first.stderr) == (second.stdout, "")
    assert are_distinct(list(map(json.loads, first.stdout.splitlines())))


@pytest.mark.slow
def test_a_server_that_skips_seeds_has_unpredictable_children():
    source = f"""{IN_CHILDREN}
        if __name__ == "__main__":
            show(all=[fresh(), in_children("spawn")])
    """
    assert are_distinct([program(source, skip=["seeds"])["all"] for _ in range(2)])


@posix_only
def test_forks_that_are_skipped_do_not_share_unseeded_generators():
    source = f"""{IN_CHILDREN}
        show(all=in_children("fork", lambda: [random.random(), *fresh()]))
    """
    assert are_distinct([program(source, skip=["python.fork"])["all"] for _ in range(2)])


@posix_only
@needs("torch")
def test_a_fork_does_not_hang_on_openmp_and_keeps_torchs_own_seed():
    source = f"""{IN_CHILDREN}
        import signal, torch

        def work():
            signal.alarm(int(sys.argv[1]))
            total = torch.ones(4_000_000).mul(1.1).sum().item()
            return [torch.get_num_threads(), total, torch.rand(1).item()]

        def forked():
            if not os.fork():
                print(json.dumps(work()), file=open("result", "w"), flush=True)
                os._exit(0)
            return json.load(open("result")) if os.wait()[1] == 0 else "hangs"

        parent = work()
        signal.alarm(0)
        distinct = [forked(), forked()] if sys.argv[1] == "60" else []
        torch.manual_seed(1)
        show(parent=parent, distinct=distinct, common=forked())
    """
    assert program(source, 1, 3, threads=2, skip=["native.fork"])["common"] == "hangs"
    found = program(source, 1, 60, threads=2)
    assert [child[:2] for child in found["distinct"]] == [found["parent"][:2]] * 2
    assert are_distinct([found["parent"][2], *(child[2] for child in found["distinct"])])
    assert found["common"] == found["parent"]
