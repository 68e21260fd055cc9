"""Lightning, with three loggers, checkpoints and a loader worker."""

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint, TQDMProgressBar
from lightning.pytorch.loggers import CSVLogger, MLFlowLogger, TensorBoardLogger


class Net(lightning.LightningModule):
    def __init__(self, lr=0.1):
        super().__init__()
        self.save_hyperparameters()
        self.net = torch.nn.Sequential(
            torch.nn.Linear(4, 8),
            torch.nn.BatchNorm1d(8),
            torch.nn.Dropout(),
            torch.nn.Linear(8, 1),
        )

    def training_step(self, batch, _):
        loss = (self.net(batch[0]) - batch[1]).pow(2).mean()
        self.log("loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch, _):
        self.log("val_loss", (self.net(batch[0]) - batch[1]).pow(2).mean(), prog_bar=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.lr)


def main():
    data = torch.utils.data.TensorDataset(torch.randn(256, 4), torch.randn(256, 1))
    loader = torch.utils.data.DataLoader(data, 16, shuffle=True, num_workers=1)
    model = Net()
    loggers = [
        TensorBoardLogger("tb"),
        CSVLogger("logs"),
        MLFlowLogger(tracking_uri="file:./mlruns"),
    ]
    callbacks = [
        ModelCheckpoint(monitor="val_loss", filename="{epoch}-{val_loss:.3f}", save_last=True),
        TQDMProgressBar(),
    ]
    trainer = lightning.Trainer(
        max_epochs=3, logger=loggers, callbacks=callbacks, log_every_n_steps=2
    )
    trainer.fit(model, loader, torch.utils.data.DataLoader(data, 64))
    print(trainer.callback_metrics)


if __name__ == "__main__":
    main()
