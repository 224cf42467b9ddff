"""Python objects through a socket. Large arrays go from their own memory straight into that of their copies.

A message is two lengths, a pickle, the sizes of its large buffers, and those buffers. No shared memory is used, so
none can run out or outlive a killed job.
"""

import io
import mmap
import pickle
import socket
import struct
import sys
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

Message = list[bytes | memoryview]

_HEADER = struct.Struct("<QQ")
# A smaller buffer costs less inside the pickle than in a system call of its own.
_LARGE_BYTES = 64 << 10
_MAPPED_BYTES = 2 << 20


def pack(value: Any) -> Message:
    large: list[memoryview] = []

    def is_small(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _LARGE_BYTES:
            return True
        large.append(buffer.raw())
        return False

    pickled = io.BytesIO()
    _Pickler(pickled, protocol=5, buffer_callback=is_small).dump(value)
    header = _HEADER.pack(pickled.tell(), len(large))
    sizes = np.array([buffer.nbytes for buffer in large], np.uint64)
    return [b"".join([header, pickled.getbuffer(), sizes.data]), *large]


def send(connection: socket.socket, message: Message) -> None:
    for part in message:
        connection.sendall(part)


def receive(connection: socket.socket) -> tuple[memoryview, list[NDArray[np.uint8]]]:
    """A pickle and its buffers. Raises `EOFError` if the other end has gone."""
    pickle_bytes, buffers = _HEADER.unpack(_read(connection, _HEADER.size).data)
    body = _read(connection, pickle_bytes + 8 * buffers).data
    sizes = np.frombuffer(body[pickle_bytes:], np.uint64).tolist()
    return body[:pickle_bytes], [_read(connection, size) for size in sizes]


def _read(connection: socket.socket, size: int) -> NDArray[np.uint8]:
    buffer = _allocate(size)
    rest = buffer.data
    while rest:
        try:
            received = connection.recv_into(rest, 0, socket.MSG_WAITALL)
        except ConnectionError:
            received = 0
        if not received:
            raise EOFError
        rest = rest[received:]
    return buffer


def _allocate(size: int) -> NDArray[np.uint8]:
    if size < _MAPPED_BYTES:
        return np.empty(size, np.uint8)
    # The heap would keep freed batches, for each receiving thread, and the next loop's workers would inherit them.
    pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """PyTorch would pickle all of a tensor's storage, and copy it twice."""
        torch = sys.modules.get("torch")
        if not (torch and type(value) is torch.Tensor and value.is_cpu and value.layout == torch.strided):
            return NotImplemented
        if value.requires_grad or value.is_quantized or value.is_nested or not value.numel():
            return NotImplemented
        # In the order of its memory, a permuted image needs no copy and keeps its layout.
        axes = sorted(range(value.ndim), key=value.stride, reverse=True)
        stored = value.resolve_conj().resolve_neg().permute(axes).contiguous()
        data = stored.as_strided([stored.numel()], [1]).view(torch.uint8).numpy()
        return _tensor, (data, stored.dtype, tuple(stored.shape), axes)


def _tensor(data: NDArray[np.uint8], dtype: Any, shape: tuple[int, ...], axes: list[int]) -> Any:
    import torch

    return torch.from_numpy(data).view(dtype).view(shape).permute(np.argsort(axes).tolist())
