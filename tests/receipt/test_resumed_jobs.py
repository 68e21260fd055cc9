"""A job that is resumed exactly has the receipt of one that was never stopped."""

import gc
import io
import warnings

from support import fresh, needs
from support.receipts import records_of

import detsdk

pytestmark = needs("torch")


def accumulate(receipt, stop=None, saved=None, *, keeps_gradients=True):
    """Take a step after every third batch. Return the checkpoint of the batch `stop`."""
    import torch

    detsdk.lock(0, threads=1, receipt=receipt)
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    if saved:
        model.load_state_dict(saved["model"])
        detsdk.restore(saved["random"])
        for weight, gradient in zip(model.parameters(), saved["gradients"]):
            weight.grad = gradient.clone() if keeps_gradients else None
    for batch in range(saved["batch"] + 1 if saved else 1, 10):
        torch.nn.functional.mse_loss(model(torch.rand(4, 2)), torch.rand(4, 1)).backward()
        if batch == stop:
            state = {"model": model.state_dict(), "gradients": [e.grad for e in model.parameters()]}
            torch.save({**state, "batch": batch, "random": detsdk.snapshot()}, file := io.BytesIO())
            return torch.load(io.BytesIO(file.getvalue()), weights_only=True)
        if batch % 3 == 0:
            optimizer.step()
            optimizer.zero_grad()
    return None


@fresh
def test_a_checkpoint_between_two_backward_passes_keeps_their_part_of_the_step():
    import torch._dynamo  # noqa: F401

    def steps(path):
        return [(each.step, each.parts, each.names, each.numbers) for each in records_of(path)]

    gc.freeze()
    warnings.simplefilter("error", detsdk.DeterminismWarning)
    accumulate("whole.receipt")
    for stop in 1, 4, 5:
        accumulate(path := f"{stop}.receipt", saved=accumulate(path, stop))
        assert steps(path) == steps("whole.receipt"), stop

    accumulate(path := "lost.receipt", saved=accumulate(path, 4), keeps_gradients=False)
    assert records_of(path)[1].parts["data"] != records_of("whole.receipt")[1].parts["data"]
