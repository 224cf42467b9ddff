"""For each line of input, reads a file to the GPU with kvikio on 16 threads and prints the seconds."""

import sys
import time

import cupy
import kvikio
import kvikio.defaults

path, size = sys.argv[1], int(sys.argv[2])
kvikio.defaults.set("num_threads", 16)
target = cupy.empty(size, dtype=cupy.uint8)
for _ in sys.stdin:
    start = time.perf_counter()
    with kvikio.CuFile(path, "r") as file:
        read = file.pread(target, size, 0).get()
    cupy.cuda.Device().synchronize()
    seconds = time.perf_counter() - start
    assert read == size
    print(seconds, flush=True)
