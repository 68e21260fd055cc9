"""Trains a small image classifier for three epochs of four steps, on one rank or several."""

import random

import numpy as np
import torch
from torch import distributed, nn
from torch.utils.data import DataLoader, Dataset, DistributedSampler


class Images(Dataset):
    def __init__(self, size):
        source = np.random.default_rng(5)
        self.images = source.normal(size=(size, 1, 8, 8)).astype("float32")
        self.labels = source.integers(3, size=size)
        self.epoch = 0

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        image = torch.from_numpy(self.images[index])
        if random.random() < 0.5:
            image = image.flip(2)
        return image + 0.1 * torch.randn(image.shape), self.labels[index]


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 4, 3)
        self.norm = nn.BatchNorm2d(4, momentum=0.1)
        self.dropout = nn.Dropout(0.2)
        self.head = nn.Linear(4 * 6 * 6, 3)

    def forward(self, images):
        features = self.norm(self.conv(images)).relu().flatten(1)
        return self.head(self.dropout(features) * 0.5)


def main():
    is_distributed = distributed.is_initialized()
    data = Images(32 * (distributed.get_world_size() if is_distributed else 1))
    sampler = DistributedSampler(data) if is_distributed else None
    loader = DataLoader(data, 8, shuffle=not sampler, sampler=sampler)
    net = Classifier()
    model = nn.parallel.DistributedDataParallel(net) if is_distributed else net
    criterion = nn.CrossEntropyLoss()
    optimizer = torch.optim.AdamW(model.parameters(), 0.01, eps=1e-8)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 6, gamma=0.5)
    step = 0
    for epoch in range(3):
        data.epoch = epoch
        if sampler:
            sampler.set_epoch(epoch)
        for images, labels in loader:
            step += 1
            optimizer.zero_grad()
            loss = criterion(model(images), labels)
            loss.backward()
            optimizer.step()
            schedule.step()
        # the end of an epoch


if __name__ == "__main__":
    main()
