"""Arrays as PyTorch tensors, for modules that must also load without PyTorch."""

from typing import Any

import numpy as np


def as_tensor(array: Any) -> Any:
    """A tensor of a NumPy or device array, which shares its memory where that is writable. Times become `int64`."""
    import torch

    if isinstance(array, torch.Tensor):
        return array
    if not isinstance(array, np.ndarray):
        return torch.from_dlpack(array)
    array = np.require(array, array.dtype.newbyteorder("="), ["C", "W"])
    if array.dtype.kind in "mM":
        array = array.view(np.int64)
    if array.dtype.type.__module__ == "ml_dtypes":
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
    return torch.from_numpy(array)
