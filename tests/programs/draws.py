"""Draws from every kind of stream: `draws.py GROUP PLACE [--check]` prints them as JSON.

The names of this file's functions, and the order of the requests inside each, are part of the
streams' keys. Add new functions, and leave the old ones as they are. Every draw is an integer
that depends on neither the CPU nor the library's release.
"""

import asyncio
import json
import multiprocessing
import os
import random
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import detsdk

SEED = 20240229
STORED = Path(__file__).parent.parent / "stored/draws-1.json"
FORK, SPAWN = map(multiprocessing.get_context, ("fork", "spawn"))


def unseeded(*_):
    return [
        random.Random().getrandbits(32),
        int(np.random.default_rng().bit_generator.random_raw()),
    ]


def global_draws(*_):
    return [random.getrandbits(32), int(np.random.randint(2**31))]


def both(*_):
    return [*unseeded(), *global_draws()]


def constructors():
    class Subclass(random.Random):
        pass

    again = random.Random(1)
    again.seed()
    bits = np.random.MT19937, np.random.PCG64, np.random.Philox, np.random.SFC64
    return [
        Subclass().getrandbits(32),
        again.getrandbits(32),
        int(np.random.RandomState().randint(2**31)),
        int(np.random.SeedSequence().generate_state(1)[0]),
        *[int(kind().random_raw()) for kind in bits],
    ]


def reseeded_without_a_seed():
    random.seed()
    np.random.seed()
    return global_draws()


def registered():
    generators = random.Random(), np.random.default_rng()
    first, second = detsdk.register(generators[0]), detsdk.register(generators[1], name="noise")
    return [first.getrandbits(32), int(second.bit_generator.random_raw())]


def in_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def in_native_thread():
    import _thread

    results, done = [], threading.Event()
    _thread.start_new_thread(lambda: (results.append(unseeded()), done.set()), ())
    done.wait()
    return results[0]


def send(connection, function):
    connection.send(function())


def in_process(context, function):
    ours, theirs = context.Pipe()
    process = context.Process(target=send, args=(theirs, function))
    process.start()
    theirs.close()
    result = ours.recv()
    process.join()
    return result


def in_bare_fork():
    ours, theirs = FORK.Pipe()
    if (child := os.fork()) == 0:
        theirs.send(both())
        os._exit(0)
    os.waitpid(child, 0)
    return ours.recv()


def in_command(group, *, through_shell=False, **variables):
    command = [sys.executable, __file__, group, "inherited"]
    if through_shell:
        command = ["sh", "-c", '"$@"', "sh", *command]
    output = subprocess.check_output(command, env={**os.environ, **variables})
    return json.loads(output.splitlines()[-1])


def in_thread_pools():
    with ThreadPoolExecutor(2) as executor, ThreadPool(2) as pool:
        return {
            "task": [executor.submit(unseeded).result(), pool.apply(unseeded)],
            "map": [list(executor.map(unseeded, range(2))), pool.map(unseeded, range(2))],
            "items": list(pool.imap(list, (unseeded() for _ in range(2)))),
        }


def in_process_pools():
    with FORK.Pool(2) as pool:
        tasks, items = [pool.apply(both)], [pool.map(both, range(2))]
    with ProcessPoolExecutor(2, FORK) as executor:
        tasks.append(executor.submit(both).result())
        items.append(list(executor.map(both, range(2))))
    return {"task": tasks, "map": items}


kept = []


def initialize():
    kept[:] = both()


def initialized():
    return kept


def in_initializer(context):
    with context.Pool(1, initialize) as pool:
        return pool.apply(initialized)


def after_own_seed():
    np.random.seed(7)
    with FORK.Pool(2) as pool:
        return pool.map(global_draws, range(2))


async def coroutine():
    return unseeded()


async def coroutines():
    return [unseeded(), *await asyncio.gather(coroutine(), coroutine())]


def during_import():
    import draws_on_import

    return draws_on_import.DRAWN


def operator():
    """Caffe2 is in no current release, so this gives the lock what it reads of an operator."""
    from detsdk._libraries.caffe2.controls import _give_seed

    device = SimpleNamespace(HasField=lambda _: False)
    _give_seed(SimpleNamespace(device_option=device, HasField=lambda _: True), device)
    return device.random_seed


def brief():
    return {"own": both()}


def plain():
    return {
        "global": global_draws(),
        "unseeded": [unseeded(), unseeded()],
        "constructors": constructors(),
        "process": [in_process(FORK, both), in_process(SPAWN, both), in_bare_fork()],
        "process pools": in_process_pools(),
        "initializer": [in_initializer(FORK), in_initializer(SPAWN)],
        "command": [in_command("brief"), in_command("brief", through_shell=True)],
        "launched rank": [in_command("brief", RANK="5") for _ in range(2)],
        "thread": [in_thread(unseeded), in_thread(lambda: in_thread(unseeded))],
        "native thread": in_native_thread(),
        "thread pools": in_thread_pools(),
        "coroutine": asyncio.run(coroutines()),
        "import": during_import(),
        "operator": [operator(), operator()],
        "reseeded": reseeded_without_a_seed(),
        "registered": registered(),
        "after own seed": after_own_seed(),
    }


def torch_global(*_):
    import torch

    return int(torch.randint(2**31, ()))


class Samples:
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return [*both(), torch_global()]


def pytorch():
    import torch

    loader = torch.utils.data.DataLoader(
        Samples(), batch_size=None, num_workers=2, multiprocessing_context=FORK
    )
    return {
        "global": torch_global(),
        "generator": [torch.Generator().seed(), torch.Generator().seed()],
        "process": in_process(FORK, torch_global),
        "loader": [list(loader), list(loader)],
        "reseeded": [torch.seed(), torch_global()],
    }


def tensorflow():
    import tensorflow as tf

    def integer(*_):
        return tf.random.uniform((), maxval=2**30, dtype=tf.int32)

    def integer_from(generator):
        return int(generator.uniform_full_int((), dtype=tf.uint32))

    def in_graph():
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            return int(session.run(integer()))

    mapped = tf.data.Dataset.range(2).map(integer)
    counted = tf.data.Dataset.range(2).scan(0, lambda state, _: (state, integer()))
    return {
        "global": int(integer()),
        "global generator": integer_from(tf.random.get_global_generator()),
        "generator": integer_from(tf.random.Generator.from_non_deterministic_state()),
        "dataset": [[int(each) for each in epoch] for epoch in (mapped, mapped, counted, counted)],
        "graph": [in_graph(), in_graph()],
    }


def others():
    import cv2
    import joblib
    import numba

    jitted = numba.njit(lambda: np.random.randint(2**30))

    def native():
        return [int(jitted()), int(cv2.randu(np.zeros(1, np.int32), 0, 2**30).item())]

    parallel = joblib.Parallel(2, backend="threading")
    return {
        "global": native(),
        "thread": in_thread(native),
        "joblib": parallel(joblib.delayed(unseeded)() for _ in range(2)),
    }


def differences(drawn, stored):
    return {
        name: [drawn.get(name), each] for name, each in stored.items() if drawn.get(name) != each
    }


if __name__ == "__main__":
    group, place, *flags = sys.argv[1:]
    if place != "inherited":
        detsdk.lock(SEED)
    drawn = in_command(group) if place == "child" else globals()[group]()
    if "--check" in flags:
        changed = differences(drawn, json.loads(STORED.read_text())[group][place])
        assert not changed, f"Drawn and stored: {changed}"
    print(json.dumps(drawn))
