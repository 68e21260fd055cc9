"""A training script as people write them: it logs losses and times, and saves checkpoints."""

import logging
import time

import torch
from torch import nn


def main():
    logging.basicConfig(level="INFO", format="%(asctime)s %(message)s")
    layer = nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
    model = nn.TransformerEncoder(layer, 4)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)
    data = torch.randn(160, 64, 256)
    for epoch in range(2):
        for batch in torch.utils.data.DataLoader(data, 16, shuffle=True):
            start = time.perf_counter()
            optimizer.zero_grad()
            loss = (model(batch) - batch.roll(1, 1)).pow(2).mean()
            loss.backward()
            optimizer.step()
            logging.info("loss %.4f, %.0f ms", loss.item(), 1000 * (time.perf_counter() - start))
        torch.save({"model": model.state_dict(), "epoch": epoch}, "last.pt")


if __name__ == "__main__":
    main()
