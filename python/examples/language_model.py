"""Tokenizes text once with GPT-2's tokenizer, then draws next-token batches from it and resumes mid-epoch."""

import argparse
import json
import platform
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from tokenizers import Tokenizer

import resview

MODEL = "openai-community/gpt2"
END_OF_TEXT = 50256


def documents(files: list[Path]) -> Iterator[str]:
    if files:
        return (file.read_text(encoding="utf-8") for file in files)
    return iter(topics.values())


def tokenized(path: Path, files: list[Path], tokenizer: Tokenizer) -> resview.Dataset:
    def build(writer: resview.Writer) -> None:
        for text in documents(files):
            writer.write({"tokens": [np.array([*tokenizer.encode(text).ids, END_OF_TEXT], np.uint16)]})

    # The key stands for all that the tokens depend on, apart from the files.
    key = MODEL if files else f"{MODEL} over Python {platform.python_version()}"
    return resview.open_or_build(path, build, sources=files, key=key)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="*", help="a document each; default: Python's language reference")
    parser.add_argument("--cache", type=Path, help="the cache's file; default: a temporary one")
    parser.add_argument("--context", type=int, default=128)
    parser.add_argument("--batch-size", type=int, default=8)
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_pretrained(MODEL)
    with tempfile.TemporaryDirectory() as directory:
        dataset = tokenized(arguments.cache or Path(directory, "tokens.resv"), arguments.files, tokenizer)
        print(dataset)

        def new_loader() -> resview.Loader:
            # A window has one token more than the context, so that each input has its target.
            windows = {"seq_len": arguments.context + 1, "stride": arguments.context}
            return dataset.loader(arguments.batch_size, convert={"tokens": np.int64}, **windows)

        loader = new_loader()
        for step, batch in enumerate(islice(loader, 3)):
            inputs, targets = batch["tokens"][:, :-1], batch["tokens"][:, 1:]
            sample = f"{tokenizer.decode(inputs[0, :12].tolist())!r} -> {tokenizer.decode([int(targets[0, 11])])!r}"
            print(f"step {step}: {inputs.shape}, such as {sample}")
        checkpoint = json.dumps(loader.state_dict())

        resumed = new_loader()
        resumed.load_state_dict(json.loads(checkpoint))
        print(f"resumed for the last {sum(1 for _ in resumed)} of {len(resumed)} steps")


if __name__ == "__main__":
    main()
