"""Jobs of the transformers Trainer and of Lightning, whose only line of detsdk is the lock."""

import importlib
import logging
from pathlib import Path

import torch
from torch.utils import data

import detsdk
from support.loaders import Noisy, Stream, digest, noise


def network():
    return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(0.3), torch.nn.Linear(8, 1))


def as_inputs(samples):
    return {"x": torch.stack(samples).float()}


class Regressor(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = network()

    def forward(self, x, return_loss=True):
        return {"loss": self.layers(x).square().mean()}


def train_transformers(folder, resume=None, *, is_stream=False, lock=None, **options):
    """Return a digest for each step."""
    import transformers

    digests = {}

    class Noting(transformers.TrainerCallback):
        def on_epoch_begin(self, args, state, control, **_):
            noise()

        def on_step_end(self, args, state, control, model, **_):
            digests[state.global_step] = digest(*model.parameters())

    detsdk.lock(0, threads=1, **(lock or {}))
    defaults = {"save_steps": 1, "num_train_epochs": 3, "eval_strategy": "epoch"}
    arguments = transformers.TrainingArguments(
        str(folder),
        per_device_train_batch_size=2,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
        remove_unused_columns=False,
        learning_rate=0.01,
        **{**defaults, **options, **({"save_strategy": "no"} if resume else {})},
    )
    trainer = transformers.Trainer(
        Regressor(),
        arguments,
        data_collator=as_inputs,
        train_dataset=Stream() if is_stream else Noisy(10),
        eval_dataset=Noisy(4),
        callbacks=[Noting()],
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train(resume_from_checkpoint=resume and str(Path(folder, f"checkpoint-{resume}")))
    return digests


def fit_lightning(folder, resume=None, *, package="lightning.pytorch", loader=None, **options):  # noqa: C901
    """Return a digest for each batch. It saves after each batch, validation and epoch."""
    lightning, digests = importlib.import_module(package), {}
    logging.getLogger(package).setLevel(logging.ERROR)

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = network()

        def training_step(self, batch):
            batch = torch.cat(batch) if isinstance(batch, list) else batch
            return self.layers(batch.float()).square().mean()

        def validation_step(self, batch):
            self.log("held_out", self.layers(batch.float()).square().mean(), sync_dist=True)

        def on_train_epoch_start(self):
            noise()

        def configure_optimizers(self):
            optimizer = torch.optim.Adam(self.parameters(), 0.01)
            plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, threshold=1)
            return {"optimizer": optimizer, "lr_scheduler": plateau, "monitor": "held_out"}

    class Saving(lightning.Callback):
        def save(self, trainer, name):
            if not resume and not trainer.sanity_checking:
                count = trainer.fit_loop.epoch_loop.batch_progress.total.processed
                trainer.save_checkpoint(Path(folder, f"{name}-{count}.ckpt"))

        def on_train_batch_start(self, trainer, *_):
            self.save(trainer, "fetched")

        def on_train_batch_end(self, trainer, module, *_):
            count = trainer.fit_loop.epoch_loop.batch_progress.total.processed
            digests[count] = digest(*module.parameters())
            self.save(trainer, "batch")

        def on_validation_end(self, trainer, _):
            self.save(trainer, "validated")

        def on_train_epoch_end(self, trainer, _):
            self.save(trainer, "epoch")

    detsdk.lock(0, threads=1)
    trainer = lightning.Trainer(
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        callbacks=[Saving()],
        **{"max_epochs": 3, **options},
    )
    module, held_out = Module(), data.DataLoader(Noisy(4), batch_size=2)
    train = loader() if loader else data.DataLoader(Noisy(), batch_size=3, shuffle=True)
    trainer.fit(module, train, held_out, ckpt_path=resume and Path(folder, f"{resume}.ckpt"))
    if not resume:
        trainer.save_checkpoint(Path(folder, f"stopped-{max(digests)}.ckpt"))
    return digests


def after(digests, step):
    return {number: each for number, each in digests.items() if number > step}
