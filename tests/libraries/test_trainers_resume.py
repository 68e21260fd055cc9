"""The transformers Trainer and Lightning resume exactly from their own checkpoints."""

import contextlib
import gc
import socket
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import call, fresh, needs, posix_only, warns

import detsdk


@contextlib.contextmanager
def no_complaints():
    gc.freeze()  # each snapshot searches the heap, most of which is the frameworks' own
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", detsdk.DeterminismWarning)
        yield


def check_transformers(folder, stops, **options):
    from support.trainers import after, train_transformers

    with no_complaints():
        whole = train_transformers(folder, **options)
        wrong = [e for e in stops if train_transformers(folder, e, **options) != after(whole, e)]
    assert not wrong, (folder, wrong)
    return whole


def check_lightning(folder, stops, **options):
    from support.trainers import after, fit_lightning

    with no_complaints():
        whole = fit_lightning(folder, **options)
        rests = {stop: after(whole, int(stop.partition("-")[2])) for stop in stops}
        wrong = [stop for stop in stops if fit_lightning(folder, stop, **options) != rests[stop]]
    assert not wrong, (folder, wrong)
    return whole


@posix_only
@needs("torch", "transformers", "accelerate")
@fresh
def test_transformers_resumes_from_any_checkpoint():
    detsdk.lock(0)
    from support.trainers import after, train_transformers

    train_transformers("warm", num_train_epochs=1, save_strategy="no")
    whole = check_transformers("plain", [1, 4, 5, 7])
    check_transformers("epochs", [5], save_strategy="epoch")
    check_transformers(
        "accumulating",
        [2, 3, 4],
        gradient_accumulation_steps=2,
        eval_strategy="steps",
        eval_steps=2,
    )
    check_transformers("stream", [2, 5, 6, 8], is_stream=True, max_steps=14)
    workers = {"dataloader_num_workers": 2, "dataloader_persistent_workers": True}
    check_transformers("workers", [5, 7], **workers)

    # Without the lock's file, it is the Trainer's own inexact resume.
    Path("plain/checkpoint-7/detsdk_state.json").unlink()
    with warns("has no detsdk_state.json"):
        assert train_transformers("plain", 7) != after(whole, 7)
    Path("plain/checkpoint-4/detsdk_state.json").write_text("{")
    with warns("is of no use"):
        assert max(train_transformers("plain", 4)) == 15

    # A checkpoint is whole although the lock's file cannot be written.
    Path("blocked/checkpoint-5/detsdk_state.json").mkdir(parents=True)
    with warns("saved without the lock's state"):
        train_transformers("blocked", save_strategy="epoch", num_train_epochs=1)
    assert Path("blocked/checkpoint-5/trainer_state.json").is_file()


@posix_only
@needs("torch", "lightning", "pytorch_lightning")
@fresh
def test_lightning_resumes_from_any_checkpoint():
    detsdk.lock(0)
    import lightning.pytorch  # noqa: F401
    import torch
    from support.loaders import Noisy, Stream
    from support.trainers import after, fit_lightning
    from torch.utils.data import DataLoader

    stops = ["batch-1", "batch-4", "validated-4", "epoch-4", "batch-6", "fetched-6", "epoch-8"]
    whole = check_lightning("plain", stops)
    check_lightning("older name", ["batch-6"], package="pytorch_lightning")
    stops = ["batch-2", "validated-2", "batch-7"]
    check_lightning("accumulating", stops, accumulate_grad_batches=3, val_check_interval=2)
    stops = ["batch-3", "batch-4", "batch-6"]
    check_lightning("stream", stops, loader=lambda: DataLoader(Stream(), batch_size=3))
    check_lightning(
        "two loaders",
        ["batch-3", "epoch-4"],
        loader=lambda: [DataLoader(Noisy(size), batch_size=3, shuffle=True) for size in (12, 6)],
    )
    check_lightning(
        "workers",
        ["epoch-4", "batch-7"],
        loader=lambda: DataLoader(Noisy(), 3, shuffle=True, num_workers=2, persistent_workers=True),
    )
    with no_complaints():
        for steps in 4, 6:
            fit_lightning("stopped", max_steps=steps)
            assert fit_lightning("stopped", f"stopped-{steps}") == after(whole, steps)

    checkpoint = torch.load("plain/batch-6.ckpt", weights_only=True)
    del checkpoint["detsdk"]
    torch.save(checkpoint, "plain/bare.ckpt")
    with warns("has no snapshot"):
        assert fit_lightning("plain", "bare") != after(whole, 6)


def as_rank():
    detsdk.lock(0)
    import lightning.pytorch  # noqa: F401
    from support.loaders import Noisy
    from torch.utils.data import DataLoader

    options = {"ddp_backend": "gloo", "num_train_epochs": 2, "dataloader_num_workers": 1}
    first = check_transformers("transformers", [2, 3, 4], **options)
    second = check_lightning(
        "lightning",
        ["batch-2", "epoch-4", "batch-6"],
        loader=lambda: DataLoader(Noisy(24), batch_size=3, shuffle=True, num_workers=1),
        strategy="ddp",
        devices=2,
        max_epochs=2,
    )
    return [len(first), len(second)]


@pytest.mark.extended
@posix_only
@needs("torch", "transformers", "accelerate", "lightning")
def test_both_resume_on_two_ranks():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
    shared |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "HF_HUB_DISABLE_TELEMETRY": "1"}
    ranks = [{**shared, "RANK": each, "LOCAL_RANK": each} for each in "01"]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda env: call(as_rank, env), ranks)) == [[6, 8], [6, 8]]
