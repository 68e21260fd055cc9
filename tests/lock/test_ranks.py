"""The ranks of a distributed job. Real jobs run on 127.0.0.1."""

import json
import random
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    are_distinct,
    cli,
    environment,
    flowing,
    fresh,
    needs,
    program,
    python,
    refuses,
    script,
)

import detsdk
from detsdk._system.cpus import usable_cores
from detsdk._verify.ranks import _state_of, report_on

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}


def free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def tf_config(index, role="worker", **cluster):
    return json.dumps(
        {"cluster": {"worker": [], **cluster}, "task": {"type": role, "index": index}}
    )


SPLITTING = "before = draw(); detsdk.split_ranks(); show(before=before, after=draw())"


@pytest.mark.slow
@pytest.mark.parametrize(
    "variables",
    [
        {"RANK": "1"},
        {"RANK": "0", "LOCAL_RANK": "1"},
        {"OMPI_COMM_WORLD_RANK": "1"},
        {"SLURM_PROCID": "1"},
        {"TF_CONFIG": tf_config(1)},
        {"TF_CONFIG": tf_config(0, chief=[])},
    ],
)
def test_ranks_share_the_global_streams_until_they_split_them(variables):
    alone, other = program(SPLITTING), program(SPLITTING, env=variables)
    assert other["before"][:2] == alone["before"][:2]
    assert are_distinct([other["before"][2:], alone["before"][2:], other["after"], alone["after"]])


@pytest.mark.slow
@pytest.mark.parametrize(
    "variables", [{"RANK": "0"}, {"RANK": "-1"}, {"RANK": "gold"}, {"TF_CONFIG": "{"}]
)
def test_the_first_rank_draws_what_a_lone_process_does(variables):
    assert program(SPLITTING, env=variables) == program("show(before=draw(), after=draw())")


def test_split_streams_follow_the_programs_own_seed():
    source = "np.random.seed(int(sys.argv[1])); detsdk.split_ranks(); show(drawn=np.random.rand())"
    draws = [program(source, 1, seed, env={"RANK": "1"})["drawn"] for seed in (5, 5, 6)]
    assert draws[0] == draws[1] != draws[2]


def test_local_ranks_divide_the_cores_unless_a_count_was_chosen():
    source, ranks = "show(threads=detsdk.status().threads)", {"RANK": "0", "LOCAL_WORLD_SIZE": "2"}
    assert program(source, env=ranks)["threads"] == max(1, usable_cores() // 2)
    assert program(source, env={**ranks, "OMP_NUM_THREADS": "3"})["threads"] == 3


@pytest.mark.slow
def test_a_locked_parents_ranks_share_its_seed_and_their_own_children_do_not():
    script(
        """
        import json, random, subprocess, sys
        child = subprocess.check_output(
            [sys.executable, "-c", "import random; print(random.random())"]
        )
        print(json.dumps([random.random(), random.Random().random(), float(child)]))
        """,
        "rank.py",
    )
    found = program("""
        import subprocess
        def rank(number):
            env = {**os.environ, "LOCAL_RANK": number}
            return json.loads(subprocess.check_output([sys.executable, "rank.py"], env=env))
        show(ranks=[rank("1"), rank("2"), rank("1")])
    """)
    first, second, again = found["ranks"]
    assert first[0] == second[0] == again[0] == random.Random(1).random()
    assert are_distinct([first, second[1:], again[1:]])


@fresh
def test_without_a_lock_or_a_job():
    with refuses(r"Call detsdk.lock\(seed\) first"):
        detsdk.split_ranks()
    report = detsdk.compare_ranks()
    assert not report
    assert "not connected to others" in flowing(report)


def facts(**weights):
    return {"builds": {"python": "3"}, "settings": {}, "weights": weights}


@given(st.integers(3, 9), st.data())
def test_the_odd_rank_is_the_one_outside_the_majority(size, data):
    odd = data.draw(st.integers(0, size - 1))
    theirs = data.draw(st.sampled_from([facts(w="b"), facts(), facts(w="a", extra="c")]))
    everyone = [theirs if rank == odd else facts(w="a") for rank in range(size)]
    report = report_on(everyone)
    assert (report.ok, report.odd_ranks) == (False, (odd,))
    assert str(report).startswith(f"Rank {odd} differs from the others in weights.")
    assert report_on([facts(w="a")] * size)
    assert not report_on([facts(w="a")])


def test_a_library_that_one_rank_alone_has_imported_is_no_difference():
    logging = {**facts(), "builds": {"python": "3", "tensorflow": "2"}}
    assert report_on([logging, facts()])
    assert report_on([logging, facts(), {**facts(), "builds": {"tensorflow": "1"}}]).odd_ranks == (
        2,
    )


TORCH_JOB = """
    import json, os, sys, warnings
    import detsdk
    if sys.argv[1] == "lock":
        detsdk.lock(1)
    import numpy as np, torch, torch.distributed as dist
    from torch.utils.data import DataLoader, random_split

    class Noise:
        def __len__(self):
            return 4
        def __getitem__(self, index):
            return np.array(
                [np.random.rand(), torch.rand(()).item(), np.random.default_rng().random()]
            )

    def split(**options):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            indices = random_split(range(20), [15, 5], **options)[1].indices
        return indices, any("random_split draws" in str(each.message) for each in caught)

    dist.init_process_group("gloo")
    rank, result = dist.get_rank(), {}
    result["split"] = split()
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout())
    result["at first"] = detsdk.compare_ranks(model).to_dict()
    result["workers"] = [batch.tolist() for batch in DataLoader(Noise(), 2, num_workers=1)]
    if sys.argv[1] != "plain":
        detsdk.split_ranks()
        result["noise"] = torch.rand(3).tolist()
        parallel = torch.nn.parallel.DistributedDataParallel(model)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for batch in DataLoader(Noise(), 2, num_workers=1):
            parallel(batch.float()).square().sum().backward()
            optimizer.step()
        result["weights"] = model[0].weight.tolist()
        result["trained"] = str(detsdk.compare_ranks(parallel))
        result["inner"] = detsdk.compare_ranks(model).to_dict()
        parallel.broadcast_buffers = False
        result["not broadcast"] = str(detsdk.compare_ranks(parallel))
        parallel.broadcast_buffers = True
        result["late splits"] = [split(), split()]
        torch.manual_seed(rank)
        result["own seeds leak"] = split()[1]
        assert detsdk.status().ok != result["own seeds leak"]
        if rank == 1:
            model[0].bias.data[0] += 1e-6
            torch.backends.cudnn.benchmark = True
        result["odd"] = str(detsdk.compare_ranks(model))
        torch.backends.cudnn.benchmark = False
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            layers = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.LayerNorm(3))
            packed = torch.ao.quantization.quantize_dynamic(layers, {torch.nn.Linear})
        result["quantized"] = detsdk.compare_ranks([packed, model[1].parameters()]).odd_ranks
        try:
            detsdk.compare_ranks(object() if rank else model)
        except detsdk.DetsdkError as error:
            result["error"] = str(error)
        del parallel
    json.dump(result, open(f"{rank}.json", "w"))
    dist.barrier()
    dist.destroy_process_group()
"""


def torchrun(mode, run=python, *before):
    [port] = free_ports(1)
    options = (
        f"--nproc-per-node 2 --master-addr 127.0.0.1 --local-addr 127.0.0.1 --master-port {port}"
    )
    arguments = "-m", "torch.distributed.run", *options.split(), script(TORCH_JOB), mode
    run(*before, *arguments, env={**LOOPBACK, "OMP_NUM_THREADS": "1"})
    return [json.loads(Path(f"{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
@needs("torch")
def test_a_torchrun_job():
    ranks, launched = torchrun("lock"), torchrun("launched", cli, "run", "--seed", "1")
    leaks = [rank.pop("own seeds leak") for rank in ranks + launched]
    assert (sum(leaks[:2]), sum(leaks[2:])) == (1, 1)  # the rank that comes second notices
    assert ranks == launched
    first, second = ranks
    assert first["split"] == second["split"] == [first["split"][0], False]
    assert are_distinct([first["workers"], second["workers"], first["noise"], second["noise"]])
    assert first["weights"] == second["weights"]
    assert first["late splits"] == second["late splits"] != first["late splits"][::-1]
    for rank in ranks:
        assert (rank["at first"]["ok"], rank["at first"]["weights"]) == (True, 4)
        assert rank["trained"].startswith(
            "The 2 ranks agree in builds and settings, and in 4 weights."
        )
        assert "They differ in 2 of 3 buffers" in flowing(rank["trained"])
        awaiting = [each["name"] for each in rank["inner"]["awaiting_broadcast"]]
        assert (rank["inner"]["ok"], awaiting) == (True, ["1.running_mean", "1.running_var"])
        assert rank["not broadcast"].startswith("Rank 1 differs from rank 0 in buffers.")
        assert "module.1.running_var" in rank["not broadcast"]
        assert [was_warned for _, was_warned in rank["late splits"]] == [False, False]
        assert rank["odd"].startswith("Rank 1 differs from rank 0 in settings and weights.")
        assert "0.bias" in rank["odd"]
        assert "0.weight" not in rank["odd"]
        assert "torch.cudnn-benchmark" in rank["odd"]
        assert rank["quantized"] == [1]
        assert "failed on rank 1" in rank["error"]

    first, second = torchrun("plain")
    assert first["split"] != second["split"]
    assert first["at first"]["odd_ranks"] == [1]


TENSORFLOW_JOB = """
    import json, sys
    import detsdk
    detsdk.lock(1)
    import numpy as np, tensorflow as tf

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    result = {
        "shared": tf.random.normal((2,)).numpy().tolist(),
        "own": [np.random.default_rng().random()],
    }
    with strategy.scope():
        model = tf.Module()
        model.kernel = tf.Variable(tf.random.normal((3,)))
    detsdk.split_ranks()
    result["own"] += tf.random.normal((2,)).numpy().tolist()

    def step(x):
        gradient = tf.distribute.get_replica_context().all_reduce("mean", x * model.kernel)
        return gradient

    noise = tf.data.Dataset.range(2).map(lambda _: tf.random.normal((3,)))
    for x in strategy.distribute_datasets_from_function(lambda _: noise):
        result["own"] += x.values[0].numpy().tolist()
        model.kernel.assign_sub(0.1 * strategy.run(tf.function(step), (x,)))
    names = [f"{sys.argv[1]}-{number}.txt" for number in range(2)]
    for number, name in enumerate(names):
        tf.io.write_file(name, f"{number}\\n{number}\\n")
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.FILE
    lines = tf.data.TextLineDataset(names).map(tf.strings.to_number).with_options(options)
    noisy = lines.map(lambda file: file + tf.random.uniform(())).batch(2)
    sharded = strategy.experimental_distribute_dataset(noisy)
    result["sharded"] = [float(x.values[0][0]) for _ in "ab" for x in sharded]
    result["weights"] = model.kernel.numpy().tolist()
    result["trained"] = str(detsdk.compare_ranks(model))
    if sys.argv[1] == "1":
        model.kernel.values[0].assign_add([1e-3, 0, 0])
    result["odd"] = str(detsdk.compare_ranks(model))
    json.dump(result, open(f"{sys.argv[1]}.json", "w"))
"""


def tf_distribute():
    addresses = [f"127.0.0.1:{port}" for port in free_ports(2)]
    with ExitStack() as stack:
        workers = []
        for index in range(2):
            variables = environment(
                TF_CONFIG=tf_config(index, worker=addresses), no_proxy="127.0.0.1"
            )
            command = [sys.executable, script(TENSORFLOW_JOB, f"job{index}.py"), str(index)]
            workers.append(stack.enter_context(subprocess.Popen(command, env=variables)))
            stack.callback(workers[-1].kill)
        assert [worker.wait(300) for worker in workers] == [0, 0]
    return [json.loads(Path(f"{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.slow
@needs("tensorflow")
def test_a_tf_distribute_job():
    first, second = tf_distribute()
    assert tf_distribute() == [first, second]
    assert (first["shared"], first["weights"]) == (second["shared"], second["weights"])
    assert are_distinct([first["own"], second["own"]])
    assert [list(map(int, rank["sharded"])) for rank in (first, second)] == [[0] * 4, [1] * 4]
    assert are_distinct([first["sharded"], second["sharded"]])
    assert first["trained"].startswith("The 2 ranks agree in builds and settings, and in 1 weight.")
    assert first["odd"] == second["odd"]
    assert first["odd"].startswith("Rank 1 differs from rank 0 in weights.")


@needs("keras", "tensorflow")
@fresh
def test_keras_statistics_and_frozen_weights_are_compared():
    import keras

    norm, frozen = keras.layers.BatchNormalization(), keras.layers.Dense(1, trainable=False)
    model = keras.Sequential([keras.Input((2,)), norm, frozen])
    before = {**facts(), **_state_of(model)}
    for variable in norm.moving_mean, frozen.bias:
        variable.assign(variable + 1)
    report = report_on([before, {**facts(), **_state_of(model)}])
    assert (report.ok, report.buffers) == (False, 4)
    assert [each.kind for each in report.differences] == ["buffers"] * 2
