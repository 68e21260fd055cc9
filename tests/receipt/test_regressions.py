"""Regressions that are planted in a real training script are found, and refactors are not."""

import os
import runpy
from pathlib import Path

from support import PROGRAMS, fresh, needs, posix_only

import detsdk

SOURCE = (PROGRAMS / "jobs/classifier_job.py").read_text()
NEXT = "\n            "
COUNTED, EPOCH_END = "step += 1", "# the end of an epoch"
LOSS = "loss = criterion(model(images), labels)"

#: Each has its step, part and tensor, and then pairs of texts to replace.
REGRESSIONS = {
    "data order": (1, "data", None, "shuffle=not sampler", "shuffle=False"),
    "augmentation": (5, "data", None, "+ 0.1 *", "+ (0.2 if self.epoch else 0.1) *"),
    "labels": (7, "data", None, COUNTED, f"{COUNTED}{NEXT}labels = (labels + (step > 6)) % 3"),
    "a stray draw": (3, "random", "torch", LOSS, f"torch.rand(int(step == 3)){NEXT}{LOSS}"),
    "dropout": (1, "loss", None, "Dropout(0.2)", "Dropout(0.3)"),
    "a norm's epsilon": (1, "loss", None, "momentum=0.1", "momentum=0.1, eps=1e-3"),
    "label smoothing": (1, "loss", None, "EntropyLoss()", "EntropyLoss(label_smoothing=0.1)"),
    "a norm left in eval": (9, "loss", None, EPOCH_END, "net.norm.train(epoch < 1)"),
    "no zero_grad": (2, "gradients", None, "optimizer.zero_grad()", "pass"),
    "clipping": (
        *(4, "gradients", "head.bias", "loss.backward()"),
        f"loss.backward(){NEXT}nn.utils.clip_grad_value_(net.head.bias, 1e-4 if step > 3 else 9)",
    ),
    "the schedule": (6, "weights", None, "optimizer, 6,", "optimizer, 5,"),
    "Adam's epsilon": (1, "weights", None, "eps=1e-8", "eps=1e-4"),
    "weight decay": (1, "weights", None, "eps=1e-8", "eps=1e-8, weight_decay=0.1"),
    "a buffer's momentum": (1, "buffers", "norm.running_mean", "momentum=0.1", "momentum=0.9"),
    "a buffer reset": (
        5,
        "buffers",
        "norm.running_var",
        EPOCH_END,
        "net.norm.running_var.fill_(1)",
    ),
}

REFACTORS = {
    "comments and blank lines": ("import random\n", "# A comment.\n\n\nimport random\n"),
    "renamed layers": ("self.conv", "self.stem", "self.norm", "self.batch_norm"),
    "renamed classes and functions": ("Classifier", "Net", "main()", "train()", "Images", "Scans"),
    "renamed arguments": ("self, images", "self, x", "(images)).relu", "(x)).relu"),
    "a keyword argument": ("model(images)", "model(images=images)"),
    "a functional loss": ("criterion(model", "nn.functional.cross_entropy(model"),
    "a wrapper": ("if is_distributed else net", "if is_distributed else nn.Sequential(net)"),
    "a helper": (
        *(LOSS, "loss = loss_of(model, criterion, images, labels)", "def main"),
        "def loss_of(net, criterion, x, y):\n    return criterion(net(x), y)\n\n\ndef main",
    ),
    "zero_grad moved": (
        *("optimizer.zero_grad()", "pass"),
        *("schedule.step()", f"schedule.step(){NEXT}optimizer.zero_grad()"),
    ),
    "logging": ("schedule.step()", f"schedule.step(){NEXT}print(loss.item(), images.mean())"),
    "validation": (
        EPOCH_END,
        f"net.eval()\n        with torch.no_grad():{NEXT}criterion(net(images * 2), labels)\n"
        "        net.train()",
    ),
    "a checkpoint": (EPOCH_END, "torch.save([net.state_dict(), detsdk.snapshot()], 'last.pt')"),
    "a constant as a buffer": (
        *("self.dropout =", "self.register_buffer('half_', torch.tensor(0.5)); self.dropout ="),
        *("* 0.5)", "* self.half_)"),
    ),
    "parameters in groups": (
        "model.parameters()",
        "[{'params': each.parameters()} for each in (net.head, net.norm, net.conv)]",
    ),
    "an unused seed": ("    step = 0", "    step = 0; np.random.seed(3)"),
}


def receipt_of(name, *replacements):
    source = SOURCE
    for old, new in zip(replacements[::2], replacements[1::2]):
        assert old in source, (name, old)
        source = source.replace(old, new)
    Path(script := f"train{os.getpid()}.py").write_text(source)
    with detsdk.lock(0, threads=1, receipt=f"{name}.receipt"):
        runpy.run_path(script, {"detsdk": detsdk}, "__main__")
    return f"{name}.receipt"


@needs("torch")
@fresh
def test_each_regression_gets_its_step_and_part_and_no_refactor_gets_any():
    import torch  # noqa: F401  # before the blocks, as in a notebook

    old, found, wanted = receipt_of("old"), {}, {}
    for name, (step, part, tensor, *replacements) in REGRESSIONS.items():
        report = detsdk.compare(old, receipt_of(name, *replacements))
        where, wanted[name] = report.divergence, (False, step, part, tensor)
        found[name] = where and (report.ok, where.step, where.part, tensor and where.tensor)
    assert found == wanted
    reports = {name: detsdk.compare(old, receipt_of(name, *r)) for name, r in REFACTORS.items()}
    assert {name: str(each) for name, each in reports.items() if not each.ok} == {}


@needs("torch")
@fresh
def test_a_moving_average_in_a_model_of_its_own_counts_among_the_buffers():
    import torch  # noqa: F401

    def averaged(name, rate):
        update = f"[a.data.lerp_(b, {rate}) for a, b in zip(mean.parameters(), net.parameters())]"
        made = "    step = 0; import copy; mean, kept = copy.deepcopy(net), copy.deepcopy(net)"
        return receipt_of(
            name, "    step = 0", made, "schedule.step()", f"schedule.step(); {update}"
        )

    old = averaged("old", 0.1)
    where = detsdk.compare(old, averaged("new", 0.2)).divergence
    assert (where.step, where.part, where.tensor) == (2, "buffers", "Classifier.conv.weight")
    assert detsdk.compare(old, averaged("again", 0.1)).ok
    assert detsdk.compare(old, receipt_of("without")).ok


@needs("torch")
@posix_only
@fresh
def test_a_regression_on_one_rank_is_found_there():
    import multiprocessing

    import torch.nn.parallel
    from torch import distributed

    torch.optim.AdamW([torch.ones(1)])  # it imports much, which the forks can share
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"

    def rank(number):
        store = f"file://{Path('store').resolve()}"
        distributed.init_process_group("gloo", store, rank=number, world_size=2)
        receipt_of("old")
        change = "images = images * (1.5 if step == 6 and distributed.get_rank() == 1 else 1)"
        receipt_of("new", COUNTED, f"{COUNTED}{NEXT}{change}")
        distributed.destroy_process_group()

    ranks = [multiprocessing.get_context("fork").Process(target=rank, args=[n]) for n in (0, 1)]
    for each in ranks:
        each.start()
    for each in ranks:
        each.join()
    assert [each.exitcode for each in ranks] == [0, 0]
    where = detsdk.compare("old.receipt", "new.receipt").divergence
    assert (where.step, where.part, where.rank) == (6, "data", "1")
