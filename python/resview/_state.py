"""Nested state, such as an optimizer's, as named arrays and a JSON outline. Reading one runs no code."""

import base64
import json
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from ._errors import Error, FormatError

OUTLINE_KEY = "resview.torch.state"

# A subclass comes before its base. Any other subclass is read back as its base.
_MAPPINGS: dict[str, Any] = {"counter": Counter, "ordered": OrderedDict, "dict": dict}
_SEQUENCES: dict[str, Any] = {"size": torch.Size, "tuple": tuple, "list": list, "set": set}


def taken_apart(state: Any) -> tuple[str, dict[str, Any]]:
    """The outline, whose nodes are JSON scalars or `[kind, contents]`, and arrays named like `state.0.exp_avg`."""
    arrays: dict[str, Any] = {}

    def stored(array: Any, path: tuple[Any, ...]) -> str:
        name = ".".join(map(str, path)) or "data"
        while name in arrays:
            name += f"~{len(arrays)}"
        arrays[name] = array
        return name

    def outline(value: Any, path: tuple[Any, ...]) -> Any:
        if isinstance(value, torch.Tensor):
            return ["tensor", stored(value.detach(), path)]
        if isinstance(value, np.ndarray | np.number | np.bool_):
            return ["array" if isinstance(value, np.ndarray) else "scalar", stored(value, path)]
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, bytes):
            return ["bytes", base64.b64encode(value).decode()]
        if isinstance(value, torch.dtype | torch.device):
            return [type(value).__name__, str(value).removeprefix("torch.")]
        if isinstance(value, Mapping):
            kind = next((kind for kind, base in _MAPPINGS.items() if isinstance(value, base)), "dict")
            return [kind, [[outline(key, path), outline(item, (*path, key))] for key, item in value.items()]]
        for kind, base in _SEQUENCES.items():
            if isinstance(value, base):
                return [kind, [outline(item, (*path, index)) for index, item in enumerate(value)]]
        place = "state" + "".join(f"[{key!r}]" for key in path)
        advice = "store its state_dict(), or tensors, numbers, strings, lists and dicts"
        raise TypeError(f"{place} is a {type(value).__name__}, which only pickle could store; {advice}")

    return json.dumps(outline(state, ()), separators=(",", ":")), arrays


def put_together(path: str, outline: str, tensors: Callable[[list[str]], Any], arrays: Mapping[str, Any]) -> Any:
    """The state again. `tensors` reads all the tensors at once, and `arrays` holds what was NumPy's."""

    def names_in(node: Any) -> list[str]:
        if not isinstance(node, list):
            return []
        kind, contents = node
        if kind in _MAPPINGS:
            return [name for pair in contents for item in pair for name in names_in(item)]
        if kind in _SEQUENCES:
            return [name for item in contents for name in names_in(item)]
        if kind in ("tensor", "array", "scalar") and contents not in arrays:
            raise ValueError(f"there is no array {contents!r}")
        return [contents] if kind == "tensor" else []

    def value(node: Any) -> Any:
        if not isinstance(node, list):
            return node
        kind, contents = node
        if kind in _MAPPINGS:
            return _MAPPINGS[kind]({value(key): value(item) for key, item in contents})
        if kind in _SEQUENCES:
            return _SEQUENCES[kind]([value(item) for item in contents])
        return leaves[kind](contents)

    try:
        root = json.loads(outline)
        read = tensors(names_in(root))
        leaves: dict[str, Callable[[str], Any]] = {
            "tensor": read.__getitem__,
            "array": arrays.__getitem__,
            "scalar": lambda name: arrays[name][()],
            "bytes": base64.b64decode,
            "device": torch.device,
            "dtype": {name: kind for name, kind in vars(torch).items() if isinstance(kind, torch.dtype)}.__getitem__,
        }
        return value(root)
    except (KeyError, RecursionError, TypeError, ValueError) as cause:
        if isinstance(cause, Error):
            raise
        error = FormatError(f"{path}: the outline of the nested state is damaged: {cause!r}")
        error.path = path
        raise error from None
