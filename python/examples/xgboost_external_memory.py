"""Trains XGBoost on Fashion-MNIST's pixels from external memory, a batch at a time."""

import argparse
import tempfile
from pathlib import Path

import fashion_data
import xgboost

import resview.xgboost

BINS = 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    fashion_data.add_arguments(parser)
    parser.add_argument("--rounds", type=int, default=10)
    arguments = parser.parse_args()

    with fashion_data.splits(arguments) as (training, test), tempfile.TemporaryDirectory() as pages:
        batches = resview.xgboost.DataIter(
            training, "image", label="label", batch_size=len(training) // 4, cache_prefix=Path(pages, "train")
        )
        matrix = xgboost.ExtMemQuantileDMatrix(batches, max_bin=BINS)
        settings = {"objective": "multi:softmax", "num_class": 10, "max_depth": 4, "max_bin": BINS}
        model = xgboost.train(settings, matrix, arguments.rounds)
        del matrix  # XGBoost removes its pages now, while their directory is still there.

        right = 0
        for batch in test.scan():
            pixels = batch["image"].reshape(len(batch["image"]), -1)
            right += int((model.inplace_predict(pixels) == batch["label"]).sum())
        print(f"test accuracy {right / len(test):.3f}")


if __name__ == "__main__":
    main()
