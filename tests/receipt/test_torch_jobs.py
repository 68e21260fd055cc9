"""PyTorch's steps under the compiler, across ranks, and in Lightning and transformers."""

import contextlib
import os
from pathlib import Path

import pytest
from support import fresh, needs, posix_only
from support.receipts import recorded_steps, records_of

import detsdk

pytestmark = needs("torch")
with contextlib.suppress(ImportError):
    import torch
    from torch import nn
    from torch.nn import functional

WEIGHTS = tuple(
    f"{layer}.{name}" for layer in ("encoder.0", "encoder.1", "head") for name in ("weight", "bias")
)


def network(base=None):
    class Net(base or nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
            self.head = nn.Linear(4, 2)

        def forward(self, x):
            return self.head(self.encoder(x))

        def training_step(self, batch):
            return functional.cross_entropy(self.head(self.encoder(batch[0])), batch[1])

        validation_step = training_step

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    torch.manual_seed(0)
    return Net()


def batches(seed=0):
    torch.manual_seed(seed)
    return [(torch.randn(8, 4), torch.randint(2, (8,))) for _ in range(3)]


def digests(records, *parts):
    parts = parts or ("data", "loss", "gradients", "weights", "buffers")
    return [[each.parts[part].split()[0] for part in parts] for each in records]


def plain_optimizer(weights):
    """One that the compiler can trace whole, unlike torch's."""

    class Plain(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self):
            for weight in self.param_groups[0]["params"]:
                weight.add_(weight.grad, alpha=-0.1)

    return Plain(weights, {"lr": 0.1})


def train(compiled="", backend=None):
    def maybe(name, target, **options):
        return torch.compile(target, backend=backend, **options) if name in compiled else target

    model = network()
    optimizer = (
        plain_optimizer(model.parameters()) if "plain" in compiled else model.configure_optimizers()
    )
    forward = maybe("model", model, fullgraph=True)
    loss = maybe("loss", lambda x, y: functional.cross_entropy(forward(x), y), fullgraph=True)
    update = maybe("update", lambda: optimizer.step(), fullgraph="plain" in compiled)

    def step(x, y):
        optimizer.zero_grad()
        loss(x, y).backward()
        update()

    step = maybe("step", step)
    for x, y in batches():
        step(x, y)
    return [each.tolist() for each in model.state_dict().values()]


@pytest.mark.parametrize(
    "compiled",
    [
        "model",
        "loss",
        "step",
        "plain update",
        pytest.param("update", marks=pytest.mark.extended),
        pytest.param("plain step", marks=pytest.mark.extended),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # from the compiler's own imports
@pytest.mark.filterwarnings("ignore:The .grad attribute")
def test_the_compiler_makes_the_same_graphs_and_the_steps_are_the_same(compiled):
    def run():
        graphs = []

        def backend(graph, _):
            graphs.append([each.name for each in graph.graph.nodes if each.op.startswith("call")])
            return graph.forward

        torch._dynamo.reset()
        (breaks := torch._dynamo.utils.counters["graph_break"]).clear()
        return train(compiled, backend), graphs, {*breaks}

    weights, graphs, breaks = run()
    with recorded_steps() as records:
        watched = run()
    with recorded_steps() as eager:
        train()
    assert graphs
    assert watched[:2] == (weights, graphs)
    assert watched[2] <= breaks
    assert digests(records) == digests(eager)
    assert records[0].names["weights"] == WEIGHTS


@pytest.mark.extended
@fresh
def test_inductor_computes_the_same_bits():
    with recorded_steps() as records:
        watched = train("loss", "inductor")
    torch._dynamo.reset()
    assert watched == train("loss", "inductor")
    assert [each.names["data"] for each in records] == [("x", "y")] * 3


def as_rank(rank):
    from torch.distributed import fsdp, optim

    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if os.uname().sysname == "Darwin" else "lo"
    store = torch.distributed.FileStore("store", 2)
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    wrappers = [
        nn.parallel.DistributedDataParallel,
        nn.parallel.DistributedDataParallel,
        lambda model: fsdp.FullyShardedDataParallel(model, device_id=torch.device("cpu")),
        lambda model: fsdp.fully_shard(model.encoder) and fsdp.fully_shard(model),
    ]
    for number, wrap in enumerate(wrappers):
        weights = list((model := wrap(network())).parameters())
        if number == 1:
            optimizer = optim.ZeroRedundancyOptimizer(weights, torch.optim.SGD, lr=0.1)
        else:
            optimizer = torch.optim.SGD(weights, 0.1)
        for x, y in batches(rank):
            optimizer.zero_grad()
            functional.cross_entropy(model(x), y).backward()
            optimizer.step()
    torch.distributed.destroy_process_group()


@posix_only
@pytest.mark.filterwarnings("ignore")
@fresh
def test_each_rank_has_its_steps_under_ddp_zero_and_fsdp():
    detsdk.lock(0, threads=1, receipt="job.receipt")
    import torch._dynamo  # once for both

    torch.multiprocessing.start_processes(as_rank, nprocs=2, start_method="fork")
    ranks = [records_of(Path("job.receipt"), rank) for rank in "01"]
    assert [len(each) for each in ranks] == [12, 12]
    (ddp, zero, first, second), others = ([each[i : i + 3] for i in (0, 3, 6, 9)] for each in ranks)
    assert digests(ddp) == digests(zero)
    assert digests(ddp, "gradients", "weights") == digests(others[0], "gradients", "weights")
    assert (
        digests(others[0], "data")
        != digests(ddp, "data")
        == digests(first, "data")
        == digests(second, "data")
    )
    assert tuple(ddp[0].names["weights"]) == tuple(second[0].names["weights"]) == WEIGHTS
    assert {*first[0].names["weights"], *others[2][0].names["weights"]} == {*WEIGHTS}
    assert digests(second, "weights") != digests(others[3], "weights")


@needs("lightning")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_compiled", [False, True])
def test_lightning_takes_the_same_steps_as_a_plain_loop(is_compiled):
    import lightning

    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    with recorded_steps() as plain:
        train()
    with recorded_steps() as records:
        model = network(lightning.LightningModule)
        model = torch.compile(model, backend="eager") if is_compiled else model
        loader = torch.utils.data.DataLoader(batches(), None)
        lightning.Trainer(accelerator="cpu", max_epochs=1, **quiet).fit(model, loader, loader)
    assert digests(records) == digests(plain)
    assert records[0].names["weights"] == WEIGHTS


@needs("transformers")
@pytest.mark.filterwarnings("ignore")
def test_the_trainers_steps_have_the_numbers_that_it_logs():
    import transformers

    sizes = {"n_layer": 1, "n_embd": 8, "n_head": 2, "vocab_size": 20, "n_positions": 8}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
    rows = [{"input_ids": each, "labels": each} for each in torch.randint(20, (32, 8))]
    options = {"gradient_accumulation_steps": 2, "max_steps": 2, "logging_steps": 1}
    arguments = transformers.TrainingArguments("out", report_to=[], use_cpu=True, **options)
    with recorded_steps() as records:
        (trainer := transformers.Trainer(model, arguments, train_dataset=rows)).train()
    logged = [[each["loss"], each["grad_norm"]] for each in trainer.state.log_history[:2]]
    assert [
        pytest.approx([e.numbers["loss"], e.numbers["gradient_norm"]], rel=1e-3) for e in records
    ] == logged
    assert "micro_batch[1].labels" in records[0].names["data"]
    assert records[0].names["weights"] == tuple(dict(model.named_parameters()))
