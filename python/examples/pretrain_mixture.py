"""Trains a small language model on a mixture of Python's own code and its manual, 20 steps at a time.

Each run goes on from the last one's checkpoint, on any number of processes that divides the global batch:

    python pretrain_mixture.py run
    torchrun --nproc-per-node 2 pretrain_mixture.py run
"""

import os
import sys
import sysconfig
from itertools import islice
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
from transformers import LlamaConfig, LlamaForCausalLM

import resview
import resview.torch

GLOBAL_BATCH = 8

directory = Path(sys.argv[1])
directory.mkdir(exist_ok=True)
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
ranks = int(os.environ.get("WORLD_SIZE", 1))


def tokenize(batch: dict[str, Any]) -> dict[str, Any]:
    """Each byte is a token."""
    ids = [np.frombuffer(text.encode(), np.uint8).astype(np.int64) for text in batch["text"].tolist()]
    return {"input_ids": ids, "labels": ids}


def prepared(name: str, texts: list[str]) -> resview.Dataset:
    paragraphs = [paragraph for text in texts for paragraph in text.split("\n\n")]
    corpus = resview.open_or_build(directory / f"{name}.resv", lambda writer: writer.write({"text": paragraphs}))
    train, _valid = corpus.map(tokenize, directory / f"{name}.tokens").split(0.95, 0.05)
    return train.pack(["input_ids", "labels"], 128, overflow="split", fill={"labels": -100})


code = [file.read_text("utf-8") for file in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-c]*.py"))]
sources = {"code": prepared("code", code), "manual": prepared("manual", list(topics.values()))}
mixture = resview.mix(sources, weights={"code": 0.7, "manual": 0.3})
loader = resview.torch.Loader(mixture, GLOBAL_BATCH // ranks)

torch.manual_seed(0)
sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
model: Any = LlamaForCausalLM(LlamaConfig(vocab_size=256, use_cache=False, **sizes))
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
parts: dict[str, Any] = {"model": model, "optimizer": optimizer, "loader": loader}
if (checkpoint := directory / "checkpoint.pt").exists():
    for name, state in torch.load(checkpoint).items():
        parts[name].load_state_dict(state)

parallel = torch.nn.parallel.DistributedDataParallel(model) if ranks > 1 else model
for batch in islice(loader, 20):
    loss = parallel(input_ids=batch["input_ids"], labels=batch["labels"], position_ids=batch["position_ids"]).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

if os.environ.get("RANK", "0") == "0":
    torch.save({name: part.state_dict() for name, part in parts.items()}, checkpoint)
    print(f"loss {loss.item():.2f}, {loader}")
