"""PyTorch's steps: each regression is found in its step and part, and no refactor is one."""

import contextlib
import copy
import gc
import io
import pickle
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from support import needs
from support.receipts import recorded_steps

from detsdk._receipt.mismatch import difference_between

pytestmark = needs("torch")
with contextlib.suppress(ImportError):
    import torch
    from torch import nn
    from torch.nn import functional
    from torch.utils.checkpoint import checkpoint


@pytest.fixture(autouse=True, scope="module")
def _quickly():
    """Each job looks for its model among all objects, of which the imports have made most."""
    import torch._dynamo

    count = torch.get_num_threads()
    torch.set_num_threads(1)
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()
    torch.set_num_threads(count)


def network(p=0.1, eps=1e-5, momentum=0.1):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            norm = nn.BatchNorm1d(8, eps, momentum)
            self.encoder = nn.Sequential(nn.Linear(6, 8), norm, nn.ReLU(), nn.Dropout(p))
            self.head = nn.Linear(8, 3)

        def forward(self, x):
            return self.head(self.encoder(x))

    torch.manual_seed(0)
    return Net()


def batches(count=4):
    source = torch.Generator().manual_seed(1)
    inputs, labels = (
        torch.randn(count, 5, 6, generator=source),
        torch.randint(3, (count, 5), generator=source),
    )
    return list(zip(inputs, labels))


def plain_loss(model, x, y):
    return functional.cross_entropy(model(x), y)


def train(loss=plain_loss, *, model=None, data=None, adam=None, before=None, after=None):
    """The records of a small job. `before` and `after` run around each update."""
    model = network() if model is None else model
    with recorded_steps() as records:
        optimizer = torch.optim.Adam(model.parameters(), **{"lr": 0.01, **(adam or {})})
        for number, (x, y) in enumerate(data or batches(), 1):
            job = SimpleNamespace(model=model, optimizer=optimizer, step=number, x=x, y=y)
            optimizer.zero_grad()
            loss(model, x, y).backward()
            if before:
                before(job)
            optimizer.step()
            if after:
                after(job)
    return records


def divergence(ours, theirs):
    assert len(ours) == len(theirs) > 0
    pairs = ((a.step, difference_between(a, b)) for a, b in zip(ours, theirs))
    return next(((step, found.part, found.tensor) for step, found in pairs if found), None)


def parts(records):
    return [
        {part: text.split()[0] for part, text in each.parts.items() if part != "random"}
        for each in records
    ]


def with_third_batch(change):
    data = batches()
    data[2] = change(*data[2])
    return data


def test_a_step_has_every_part_with_the_users_names_and_its_numbers():
    seen = []

    def look(job):
        seen.append(torch.cat([each.grad.flatten() for each in job.model.parameters()]).norm())

    first = train(before=look)[0]
    model, (x, y) = network(), batches()[0]
    weights = tuple(dict(model.named_parameters()))
    assert {part: names for part, names in first.names.items() if part != "random"} == {
        "data": ("x", "target"),
        "loss": ("loss",),
        "gradients": weights,
        "weights": weights,
        "buffers": tuple(dict(model.named_buffers())),
    }
    assert first.numbers == {
        "loss": plain_loss(model, x, y).item(),
        "gradient_norm": pytest.approx(seen[0].item(), rel=1e-5),
        "learning_rate": 0.01,
    }


def clip(job):
    nn.utils.clip_grad_norm_(job.model.parameters(), 1e-3 if job.step == 2 else 1e9)


def decay(job):
    job.optimizer.param_groups[0]["lr"] = 0.01 if job.step < 3 else 0.001


FIRST = "encoder.0.weight"
REGRESSIONS = {
    "order": (lambda: train(data=[batches()[i] for i in (0, 2, 1, 3)]), 2, "data", "x"),
    "augmentation": (
        lambda: train(data=with_third_batch(lambda x, y: (x.flip(1), y))),
        3,
        "data",
        "x",
    ),
    "labels": (
        lambda: train(data=with_third_batch(lambda x, y: (x, (y + 1) % 3))),
        3,
        "data",
        "target",
    ),
    "dropout": (lambda: train(model=network(p=0.3)), 1, "loss", "loss"),
    "norm's epsilon": (lambda: train(model=network(eps=1e-2)), 1, "loss", "loss"),
    "clipping": (lambda: train(before=clip), 2, "gradients", "head.bias"),
    "schedule": (lambda: train(before=decay), 3, "weights", FIRST),
    "Adam's epsilon": (lambda: train(adam={"eps": 1e-4}), 1, "weights", FIRST),
    "weight decay": (lambda: train(adam={"weight_decay": 0.1}), 1, "weights", FIRST),
    "momentum": (
        lambda: train(model=network(momentum=0.9)),
        1,
        "buffers",
        "encoder.1.running_mean",
    ),
}


@pytest.mark.parametrize("name", REGRESSIONS)
def test_a_regression_is_found_in_its_step_and_part(name):
    run, *expected = REGRESSIONS[name]
    assert divergence(train(), run()) == tuple(expected)


def validate(job, context):
    job.model.eval()
    with context():
        plain_loss(job.model, job.x + 1, job.y.flip(0))
    job.model.train()


def look_at_saliency(job):
    job.model.eval()
    job.model((job.x + 1).requires_grad_()).sum().backward()
    job.model.train()


def with_a_metric(model, x, y):
    logits = model(x)
    functional.l1_loss(logits[:, 0], y.float()).item()
    return functional.cross_entropy(logits, y)


def with_a_recomputed_head(is_reentrant):
    def loss(model, x, y):
        logits = checkpoint(model.head, model.encoder(x), use_reentrant=is_reentrant)
        return functional.cross_entropy(logits, y)

    return train(loss)


REFACTORS = {
    "a loss module": lambda: train(lambda m, x, y: nn.CrossEntropyLoss()(m(x), y)),
    "keywords": lambda: train(lambda m, x, y: functional.cross_entropy(target=y, input=m(x=x))),
    "a wrapper": lambda: train(model=nn.Sequential(nn.Identity(), network())),
    "two calls": lambda: train(lambda m, x, y: functional.cross_entropy(m.head(m.encoder(x)), y)),
    "forward": lambda: train(lambda m, x, y: functional.cross_entropy(m.forward(x), y)),
    "validation": lambda: train(after=lambda job: validate(job, torch.no_grad)),
    "inference mode": lambda: train(after=lambda job: validate(job, torch.inference_mode)),
    "validation with a graph": lambda: train(before=lambda job: validate(job, torch.enable_grad)),
    "a saliency map": lambda: train(after=look_at_saliency),
    "a metric": lambda: train(with_a_metric),
    "checkpointing": lambda: with_a_recomputed_head(False),
    "reentrant checkpointing": lambda: with_a_recomputed_head(True),
}


@pytest.mark.parametrize("name", REFACTORS)
def test_a_harmless_refactor_changes_no_digest(name):
    assert parts(REFACTORS[name]()) == parts(train())


def test_a_loss_functions_class_weights_are_neither_data_nor_buffers():
    weight = torch.tensor([1.0, 2.0, 3.0])
    module = train(lambda m, x, y: nn.CrossEntropyLoss(weight)(m(x), y))
    assert parts(module) == parts(train(lambda m, x, y: functional.cross_entropy(m(x), y, weight)))


def test_a_loss_function_that_the_program_already_holds_is_followed():
    def loss(model, x, y, criterion=functional.cross_entropy):
        return pickle.loads(pickle.dumps(criterion))(model(x), y)

    assert parts(train(loss)) == parts(train())


def test_labels_that_were_the_inputs_are_data_when_they_change():
    def run(shift):
        return train(
            lambda m, x, y: functional.l1_loss(m(x), x.roll(shift)),
            model=network().encoder[:1].append(nn.Linear(8, 6)),
        )

    assert divergence(run(0), run(1)) == (1, "data", "target")


def test_a_program_may_set_the_gradients_itself():
    model = network()
    with recorded_steps() as records:
        optimizer = torch.optim.Adam(weights := list(model.parameters())[::-1], 0.01)
        for x, y in batches():
            for weight, gradient in zip(
                weights, torch.autograd.grad(plain_loss(model, x, y), weights)
            ):
                weight.grad = gradient
            optimizer.step()
    assert parts(records) == parts(train())
    assert records[0].names["weights"][0] == FIRST


def test_the_output_of_a_frozen_encoder_is_not_the_batch():
    def frozen():
        model = network()
        model.encoder.requires_grad_(False)
        return model

    def split(model, x, y):
        with torch.no_grad():
            features = model.encoder(x)
        return functional.cross_entropy(model.head(features), y)

    whole = train(model=frozen())
    assert parts(train(split, model=frozen())) == parts(whole)
    assert whole[0].names["weights"] == ("head.weight", "head.bias")
    assert FIRST in whole[0].names["buffers"]


@pytest.mark.parametrize("change", [lambda w: w[7, 3].add_(1), lambda w: w.data.mul_(0.9)])
def test_a_change_of_a_large_frozen_weight_is_found(change):
    def run(step):
        model = network()
        model.table = nn.Parameter(torch.randn(300, 100), requires_grad=False)
        return train(model=model, before=lambda job: job.step == step and change(model.table))

    assert divergence(run(0), run(3)) == (3, "buffers", "table")


def test_the_batch_is_read_before_the_model_writes_to_it():
    model = nn.Sequential(nn.ReLU(inplace=True), network())
    assert parts(train(model=model))[0]["data"] == parts(train())[0]["data"]


def test_an_output_that_is_a_view_may_be_written_to():
    def loss(model, x, y):
        return model(x[None]).relu_().sum()

    assert train(loss, model=nn.Linear(6, 3))[0].names["data"] == ("input",)


def test_a_batch_may_be_nested_or_an_object():
    class Batch:
        def __init__(self, x):
            self.fields = {"x": [x], "ids": x.numpy().argsort(), "flag": True}

    class Reader(nn.Linear):
        def forward(self, batch):
            return super().forward(batch.fields["x"][0])

    records = train(lambda m, x, y: m(Batch(x)).sum(), model=Reader(6, 3))
    assert records[0].names["data"] == ("batch.fields.x[0]", "batch.fields.ids")


def test_a_model_may_return_a_distribution():
    class Policy(nn.Linear):
        def forward(self, state):
            return torch.distributions.Categorical(logits=super().forward(state))

    records = train(lambda m, x, y: m(x).log_prob(y).sum(), model=Policy(6, 3))
    assert records[0].names["data"] == ("state",)


def test_another_threads_gradients_are_never_read():
    class Watched(nn.Parameter):
        @property
        def grad(self):
            raise AssertionError("torch crashes if its thread drops it meanwhile")

    with recorded_steps(), ThreadPoolExecutor(1) as pool:
        theirs = pool.submit(torch.optim.SGD, [Watched(torch.ones(1))], 0.1).result()
        assert len(train()) == 4
        del theirs


def accumulate(data, size):
    model, losses = network(), []
    with recorded_steps() as records:
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for number, (x, y) in enumerate(data, 1):
            (loss := plain_loss(model, x, y) / size).backward()
            losses.append(loss.item())
            if number % size == 0:
                optimizer.step()
                optimizer.zero_grad()
    assert records[0].numbers["loss"] == pytest.approx(sum(losses[:size]))
    return records


def test_every_micro_batch_counts_and_so_does_their_order():
    ours = accumulate(batches(), 2)
    changed = with_third_batch(lambda x, y: (x + 1, y))
    assert divergence(ours, accumulate(changed, 2)) == (2, "data", "micro_batch[0].x")
    swapped = [batches()[i] for i in (0, 1, 3, 2)]
    assert divergence(ours, accumulate(swapped, 2))[:2] == (2, "data")


def test_very_many_micro_batches_are_kept_in_bounded_memory():
    data = batches(300)
    [ours] = accumulate(data, 300)
    assert len(ours.names["data"]) < 100
    data[0] = data[0][0] + 1, data[0][1]
    assert divergence([ours], accumulate(data, 300))[:2] == (1, "data")


@pytest.mark.parametrize("is_fused", [False, True])
def test_a_scaled_loss_is_unscaled_and_a_skipped_step_counts(is_fused):
    model, losses = network(), []
    with recorded_steps() as records:
        optimizer = torch.optim.Adam(model.parameters(), fused=is_fused)
        scaler = torch.amp.GradScaler("cpu", init_scale=1024)
        for number, (x, y) in enumerate(batches()):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.bfloat16):
                loss = plain_loss(model, x, y)
            scaler.scale(loss).backward()
            if number == 1:
                model.head.bias.grad[0] = float("inf")
            scaler.step(optimizer)
            scaler.update()
            losses.append(loss.item())
    assert [each.numbers["loss"] for each in records] == losses
    weights = [each.parts["weights"] for each in records]
    assert weights[0] == weights[1] != weights[2]
    assert records[0].numbers["gradient_norm"] == pytest.approx(
        train()[0].numbers["gradient_norm"], rel=0.1
    )


def test_a_closure_is_followed():
    model = network(p=0)

    def closure():
        optimizer.zero_grad()
        (loss := plain_loss(model, *batches()[0])).backward()
        return loss

    with recorded_steps() as records:
        optimizer = torch.optim.LBFGS(model.parameters(), max_iter=3)
        losses = [optimizer.step(closure).item(), optimizer.step(closure=closure).item()]
    assert [each.numbers["loss"] for each in records] == losses
    assert records[0].names["data"] == ("x", "target")
    assert parts(records)[0]["gradients"] == parts(train(model=network(p=0)))[0]["gradients"]


def test_each_of_two_optimizers_has_its_own_steps():
    maker, judge = nn.Sequential(nn.Linear(2, 6)), nn.Sequential(nn.Linear(6, 1))
    with recorded_steps() as records:
        makers, judges = (torch.optim.SGD(each.parameters(), 0.1) for each in (maker, judge))
        fake = maker(torch.ones(5, 2))
        judge(fake.detach()).mean().backward()
        judges.step()
        judge(fake).mean().backward()
        makers.step()
    assert [len(each.names["data"]) for each in records] == [1, 1]
    assert records[0].names["weights"] == ("0.weight", "0.bias")
    assert records[0].parts["data"] != records[1].parts["data"]


def test_bare_tensors_are_trained_too():
    weight, (x, y) = torch.zeros(6, 3, requires_grad=True), batches()[0]
    with recorded_steps() as records:
        optimizer = torch.optim.SGD([weight], 0.1)
        functional.cross_entropy(x @ weight, y).backward()
        optimizer.step()
    assert (records[0].names["data"], records[0].names["weights"]) == (
        ("target",),
        ("parameter 0",),
    )


def test_sparse_gradients_have_a_digest_and_a_norm():
    table = nn.Embedding(9, 2, sparse=True)
    with recorded_steps() as records:
        optimizer = torch.optim.SparseAdam(table.parameters())
        table(torch.tensor([1, 1, 4])).sum().backward()
        optimizer.step()
    assert records[0].numbers["gradient_norm"] == pytest.approx(10**0.5)
    assert not table.weight.grad.is_coalesced()


def test_a_job_that_is_followed_from_the_middle_has_the_same_records():
    model = network()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    records = []
    for x, y in batches():
        with recorded_steps() as own:
            optimizer.zero_grad()
            plain_loss(model, x, y).backward()
            optimizer.step()
        records += own
    assert parts(records) == parts(train())


def test_a_model_can_be_copied_scripted_and_freed():
    with recorded_steps(), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of TorchScript
        model, (x, y) = network().encoder.eval(), batches()[0]
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        plain_loss(model, x, y).backward()
        optimizer.step()
        pickle.loads(pickle.dumps((copy.deepcopy(model), optimizer, functional.l1_loss)))
        criterion = torch.jit.script(nn.CrossEntropyLoss())
        torch.jit.save(scripted := torch.jit.script(model), io.BytesIO())
        assert criterion(scripted(x), y) == plain_loss(torch.fx.symbolic_trace(model), x, y)
        assert torch.jit.trace(model, x)(x).allclose(torch.func.vmap(model)(x[None])[0], atol=1e-5)
        alive = weakref.ref(model), weakref.ref(model[0].weight), weakref.ref(optimizer)
        del model, optimizer, scripted
        gc.collect()
        assert [each() for each in alive] == [None] * 3


def test_hooks_come_with_an_optimizer_and_go_with_the_last_follower():
    def hooks():
        return (
            nn.Module.__call__,
            functional.mse_loss.__code__,
            torch._dynamo.eval_frame._TorchDynamoContext.__call__,
            torch.amp.GradScaler.step,
        )

    gc.collect()
    before = hooks()
    with recorded_steps():
        assert nn.Module.__call__ is before[0]
        torch.optim.SGD(network().parameters(), 0.1)
        assert nn.Module.__call__ is not before[0]
    assert hooks() == before


def test_hyperparameters_are_noted_without_the_programs_names(monkeypatch):
    from detsdk._random import lock_state

    facts = {}
    monkeypatch.setattr(
        lock_state, "on_fact", lambda kind, name, value: facts.update({(kind, name): value})
    )
    train(model=network(momentum=0.9), adam={"eps": 1e-4})
    settings = {name: value for (kind, name), value in facts.items() if kind == "setting"}
    expected = {
        "optimizer": "Adam",
        "Adam.eps": 1e-4,
        "BatchNorm1d.momentum": 0.9,
        "Dropout.p": 0.1,
    }
    assert settings.items() >= {**expected, "Dropout mode": "train", "dtype": "float32"}.items()
    assert not [name for name in settings if "Net" in name or "encoder" in name or "lr" in name]
