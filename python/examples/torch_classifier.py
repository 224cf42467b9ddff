"""Trains a PyTorch classifier on Fashion-MNIST, then saves its weights and scores a reloaded copy."""

import argparse
import tempfile
from pathlib import Path

import fashion_data
import torch
from torch import nn

import resview
import resview.torch

# Pixels are stored, and cross the bus, as bytes.
CONVERT = {"image": resview.Convert(torch.float32, scale=1 / 255), "label": torch.int64}


def new_model() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 128), nn.ReLU(), nn.Linear(128, 10))


def train(model: nn.Module, dataset: resview.Dataset, epochs: int, device: str) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    loader = resview.torch.Loader(dataset, batch_size=64, convert=CONVERT, device=device)
    for epoch in range(epochs):
        for batch in loader:
            loss = nn.functional.cross_entropy(model(batch["image"]), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}")
    print(f"waited {loader.stats().seconds_waited:.3f} s for data")


@torch.no_grad()
def accuracy(model: nn.Module, dataset: resview.Dataset, device: str) -> float:
    batches = resview.torch.Loader(dataset, batch_size=1024, shuffle=None, convert=CONVERT, device=device)
    return sum(int((model(batch["image"]).argmax(1) == batch["label"]).sum()) for batch in batches) / len(dataset)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    fashion_data.add_arguments(parser)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    with fashion_data.splits(arguments) as (training, test), tempfile.TemporaryDirectory() as directory:
        model, weights = new_model().to(arguments.device), Path(directory, "weights.resv")
        train(model, training, arguments.epochs, arguments.device)
        resview.save(weights, model.state_dict())

        reloaded = new_model()
        reloaded.load_state_dict(resview.torch.load(weights, arguments.device), assign=True)
        print(f"test accuracy {accuracy(reloaded, test, arguments.device):.3f}")


if __name__ == "__main__":
    main()
