"""Hugging Face Transformers: a `Trainer` that takes resview's loaders."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import transformers
from accelerate.utils import recursively_apply

from ._columns import Masked, Ragged
from ._loader import Loader, Loop
from .torch import Loader as TorchLoader

__all__ = ["Trainer"]

# The loader's entry among the states that `trainer_state.json` holds.
_STATE_KEY = "resview"


class Trainer(transformers.Trainer):
    """A `transformers.Trainer` whose training, evaluation and test data may each be a `resview.torch.Loader`.

    Such a loader sets the batch size, the order and the workers, in place of the `TrainingArguments`, and its
    `transform` does the work of a collator. Checkpoints hold its position. An evaluation counts each row once.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        given = inspect.signature(transformers.Trainer.__init__).bind(self, *args, **kwargs).arguments
        evaluated = self.eval_dataset.values() if isinstance(self.eval_dataset, dict) else [self.eval_dataset]
        sources = [source for source in (self.train_dataset, *evaluated) if source is not None]
        if given.get("data_collator") is not None and sources and all(isinstance(source, Loader) for source in sources):
            raise TypeError("a resview loader makes its own batches; pass it transform= in place of a data_collator")
        self._evaluated: _Batches | None = None
        self.add_callback(_KeepPosition())

    def get_train_dataloader(self) -> Any:
        if not isinstance(self.train_dataset, Loader):
            return super().get_train_dataloader()
        if self.args.auto_find_batch_size:
            raise ValueError("auto_find_batch_size cannot change the batch size of a resview loader")
        return self._batches(self.train_dataset)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        source = self.eval_dataset if eval_dataset is None else eval_dataset
        if isinstance(eval_dataset, str):
            source = self.eval_dataset[eval_dataset]
        return self._batches(source) if isinstance(source, Loader) else super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not isinstance(test_dataset, Loader):
            return super().get_test_dataloader(test_dataset)
        if test_dataset._place().shuffle is not None:
            raise ValueError("predictions must come in the order of the rows; make this loader with shuffle=None")
        return self._batches(test_dataset)

    def _batches(self, loader: Loader) -> "_Batches":
        if not isinstance(loader, TorchLoader):
            raise TypeError("a Trainer needs tensors; pass a resview.torch.Loader")
        if not hasattr(transformers.Trainer, "get_resumed_dataloader"):
            raise ImportError(f"transformers {transformers.__version__} cannot resume a resview loader; upgrade it")
        loader._follow_ranks()
        if loader._has_ranks_of_the_group() and self.get_tp_size() * self.get_cp_size() * self.get_sp_size() > 1:
            raise ValueError(
                "with tensor, context or sequence parallelism, some processes need the same batches; pass the loader "
                "the rank= and world_size= of the data-parallel group"
            )
        self._set_signature_columns_if_needed()
        return _Batches(loader, self._signature_columns if self.args.remove_unused_columns else None)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if not isinstance(dataloader, _Batches):
            return super().get_resumed_dataloader(dataloader, num_batches)
        place = dataloader.loader._place()
        if (place.epoch, place.steps - place.steps_left) != (self._epochs_done(place.steps), num_batches):
            raise ValueError(
                "the checkpoint's step is not where its loader stopped. Resume with the same number of rows in an "
                "optimizer step over all ranks, or pass ignore_data_skip=True to start the epoch again"
            )
        return dataloader

    def _epochs_done(self, batches_per_epoch: int) -> int:
        return int(self.state.global_step // -(-batches_per_epoch // self.args.gradient_accumulation_steps))

    def num_examples(self, dataloader: Any) -> int:
        if isinstance(dataloader, _Batches):
            return dataloader.loader._handle.rows()
        return int(super().num_examples(dataloader))

    def get_total_train_batch_size(self, args: Any) -> int:
        if isinstance(loader := self.train_dataset, Loader):
            return int(loader._batch_size * loader._ranks["world_size"] * args.gradient_accumulation_steps)
        return int(super().get_total_train_batch_size(args))

    def _prepare_input(self, data: Any) -> Any:
        return data.to(self.args.device) if isinstance(data, Ragged | Masked) else super()._prepare_input(data)

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(dataloader, _Batches):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        stock_gather = self.gather_function  # type: ignore[has-type]
        self._evaluated = dataloader
        self.gather_function = self._gather_rows
        try:
            return super().evaluation_loop(dataloader, *args, **kwargs)
        finally:
            self._evaluated = None
            self.gather_function = stock_gather

    def prediction_step(self, *args: Any, **kwargs: Any) -> Any:
        loss, logits, labels = super().prediction_step(*args, **kwargs)
        if loss is not None and self._evaluated is not None:
            # One for each row, so that the mean weighs a short batch rightly.
            loss = loss.expand(len(self._evaluated.counts))
        return loss, logits, labels

    def _gather_rows(self, value: Any) -> Any:
        """All ranks' rows of a step, without repeats. The stock gather needs batches of one size."""
        assert self._evaluated is not None
        counts = self._evaluated.counts.to(self.args.device)
        most_rows = int(self.accelerator.gather(torch.tensor([len(counts)], device=self.args.device)).max())

        def gather(tensor: torch.Tensor) -> Any:
            rows = tensor[: len(counts)]
            return self.accelerator.gather(torch.cat([rows, rows.new_zeros(most_rows - len(rows), *rows.shape[1:])]))

        wanted = gather(counts.to(torch.uint8)).bool()
        return recursively_apply(lambda tensor: gather(tensor)[wanted] if tensor.ndim else tensor, value)


class _Batches:
    """A loader's batches as a model's arguments."""

    def __init__(self, loader: TorchLoader, arguments: list[str] | None) -> None:
        self.loader = loader
        self._arguments = arguments
        self._last_inputs: Any = None
        self._last_repeated: Any = None

    @property
    def counts(self) -> Any:
        """For each row of the last batch, whether it is more than a repeat."""
        rows = _rows_in(self._last_inputs)
        if self._last_repeated is None or not self._last_repeated.any():
            return torch.ones(rows, dtype=torch.bool)
        if self._last_repeated.all():
            return torch.zeros(rows, dtype=torch.bool)
        if len(self._last_repeated) != rows:
            raise ValueError('a transform that changes the number of rows cannot be evaluated with last="pad"')
        return ~self._last_repeated

    def __len__(self) -> int:
        return len(self.loader)

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        loop = iter(self.loader)
        for batch in loop:
            if not isinstance(batch, Mapping):
                raise TypeError(f"for a Trainer, a transform must return a dict, not a {type(batch).__name__}")
            self._last_inputs = self._inputs(batch)
            self._last_repeated = batch.get("_repeated", loop.repeated if isinstance(loop, Loop) else None)
            # The Trainer may pop the labels.
            yield dict(self._last_inputs)

    def _inputs(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        inputs = {name: column for name, column in batch.items() if name != "_repeated"}
        if self._arguments is not None:
            inputs = {name: column for name, column in inputs.items() if name in self._arguments}
        # As the default collator does.
        for name in ("label", "label_ids"):
            if name in inputs and "labels" not in inputs:
                inputs["labels"] = inputs.pop(name)
        return inputs


def _rows_in(inputs: dict[str, Any]) -> int:
    for column in inputs.values():
        if isinstance(column, Ragged | Masked | list) or getattr(column, "ndim", 0) > 0:
            return len(column)
    raise TypeError(f"none of the model's inputs {list(inputs)} has a dimension for the rows")


class _KeepPosition(transformers.TrainerCallback):
    """Keeps the training loader's state in the `TrainerState`, which every checkpoint holds."""

    def on_train_begin(self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any) -> None:
        saved = state.stateful_callbacks.pop(_STATE_KEY, None)
        if isinstance(train_dataloader, _Batches) and saved is not None and not args.ignore_data_skip:
            train_dataloader.loader.load_state_dict(saved)

    def on_step_end(self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any) -> None:
        if isinstance(train_dataloader, _Batches):
            state.stateful_callbacks[_STATE_KEY] = train_dataloader.loader.state_dict()
