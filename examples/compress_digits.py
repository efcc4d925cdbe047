"""Train a small CNN on scikit-learn's digits, compress it to a quarter, and fine-tune it."""

import torch
from sklearn.datasets import load_digits
from torch import nn

import polyad

torch.manual_seed(0)
digits = load_digits()
order = torch.randperm(len(digits.target))
images = torch.tensor(digits.images / 16, dtype=torch.float32)[order, None]
labels = torch.tensor(digits.target)[order]


def train(network, epochs, rate):
    optimizer = torch.optim.Adam(network.parameters(), rate)
    for _ in range(epochs):
        for batch in torch.randperm(1200).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
            optimizer.step()


def accuracy(network):
    return 100 * (network(images[1200:]).argmax(1) == labels[1200:]).float().mean().item()


dense = nn.Sequential(
    *(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 32, 3, padding=1), nn.ReLU()),
    *(nn.MaxPool2d(2), nn.Flatten(), nn.Linear(512, 64), nn.ReLU(), nn.Linear(64, 10)),
)
train(dense, epochs=20, rate=3e-3)
small, report = polyad.nn.compress(dense, keep=0.25, calibration=images[:1200].split(200))
print(report)
untuned = accuracy(small)
train(small, epochs=3, rate=5e-4)
print(
    f"accuracy: dense {accuracy(dense):.1f}, compressed {untuned:.1f}, tuned {accuracy(small):.1f}"
)
