"""Times safetensors' own load of a file to the GPU for each line of input."""

import sys
import time

import torch
from safetensors.torch import load_file

torch.cuda.init()
for _ in sys.stdin:
    start = time.perf_counter()
    tensors = load_file(sys.argv[1], device="cuda")
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    del tensors
    # Both sides allocate their device memory in every run.
    torch.cuda.empty_cache()
    print(seconds, flush=True)
