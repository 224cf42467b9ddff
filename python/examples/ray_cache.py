"""Builds a cache with Ray: each task augments some of Fashion-MNIST into a file, and one commit publishes them."""

import argparse
from pathlib import Path
from typing import Any

import fashion_data
import local_ray
import numpy as np

import resview


def augment(batch: dict[str, Any]) -> dict[str, Any]:
    images = np.concatenate([batch["image"], batch["image"][:, :, ::-1]])
    return {"image": (images / 255).astype(np.float32), "label": np.tile(batch["label"], 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    fashion_data.add_arguments(parser)
    arguments = parser.parse_args()

    local_ray.restart_in_namespace()
    with fashion_data.splits(arguments) as (training, _):
        with local_ray.cluster():
            rows = resview.ray.read(training.path, override_num_blocks=4).map_batches(augment)
            cache = resview.ray.write(rows, Path(training.path).with_name("augmented"), mode="overwrite")

        # Training needs no Ray.
        print(cache)
        print(f"an epoch has {sum(len(batch['label']) for batch in cache.loader(batch_size=256))} rows")


if __name__ == "__main__":
    main()
