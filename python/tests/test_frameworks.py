"""The rows that reach a model in a plain loop and under Accelerate, Lightning and Trainer, on the CPU."""

import os
import random
import re

import accelerate
import lightning
import numpy as np
import pytest
import torch
import transformers
from lightning.pytorch.callbacks import ModelCheckpoint
from ranks import on_ranks
from support import ROOT, write
from torch.utils.data import DataLoader

import resview
import resview.transformers
from resview.torch import Loader

pytestmark = pytest.mark.filterwarnings("ignore")

# On two ranks that is three steps with one row left, so the last two steps share their rows.
ROWS, GLOBAL_BATCH, STEPS, EPOCHS = 13, 6, 3, 2

on_one_and_two_ranks = pytest.mark.parametrize("world_size", [1, 2])


@pytest.fixture(autouse=True)
def offline_in_a_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("ACCELERATE_USE_CPU", "1")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def dataset(path):
    return write(path, {"id": np.arange(ROWS), "label": np.arange(ROWS) * 10.0, "unused": np.zeros(ROWS)})


def loader_maker(dataset, world_size, workers=0):
    def augment(batch, rng):
        draws = [rng.random()]
        if workers:
            draws += [torch.rand(()).item(), np.random.random(), random.random()]
        return batch | {"noise": torch.tensor(draws, dtype=torch.float64).expand(len(batch["id"]), -1)}

    return lambda: Loader(dataset, GLOBAL_BATCH // world_size, seed=3, transform=augment, workers=workers)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.seen = []

    def forward(self, id, noise=None, labels=None):
        if self.training:
            self.seen.append((id.tolist(), noise[0].tolist()))
        return {"loss": (self.weight * 0 + id).mean(), "logits": id[:, None].float()}


def plain_loop(make_loader, world_size):
    def run(state):
        loader, model, states = make_loader(), Model(), []
        if world_size > 1 and not torch.distributed.is_initialized():
            torch.distributed.init_process_group("gloo")
        if state:
            loader.load_state_dict(state)
        for _ in range(loader.epoch, EPOCHS):
            for batch in loader:
                model(batch["id"], batch["noise"])
                states.append(loader.state_dict())
        return model.seen, states

    unbroken, states = run(None)
    return unbroken, [run(state)[0] for state in states]


def under_accelerate(make_loader, world_size):
    def run(checkpoint):
        loader, model = make_loader(), Model()
        accelerator = accelerate.Accelerator(cpu=True)
        prepared, loader = accelerator.prepare(model, loader)
        accelerator.register_for_checkpointing(loader)
        if checkpoint:
            accelerator.load_state(checkpoint)
        for _ in range(loader.epoch, EPOCHS):
            for batch in loader:
                accelerator.backward(prepared(batch["id"], batch["noise"])["loss"])
                if not checkpoint:
                    accelerator.save_state(f"step-{len(model.seen)}")
        accelerator.wait_for_everyone()
        return model.seen

    return run(None), [run(f"step-{step + 1}") for step in range(EPOCHS * STEPS)]


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = Model()
        self.validated = []

    def training_step(self, batch):
        return self.model(batch["id"], batch["noise"])["loss"]

    def validation_step(self, batch):
        if not self.trainer.sanity_checking:
            self.validated += batch["id"].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def lightning_trainer(world_size, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    options.setdefault("enable_checkpointing", "callbacks" in options)
    strategy = "ddp" if world_size > 1 else "auto"
    return lightning.Trainer(accelerator="cpu", devices=world_size, strategy=strategy, **quiet, **options)


def fit(loader, world_size, checkpoint=None, validation=None, **options):
    module = Module()
    if "max_steps" not in options:
        options.setdefault("max_epochs", EPOCHS)
    lightning_trainer(world_size, **options).fit(module, loader, validation, ckpt_path=checkpoint)
    return module.model.seen


def under_lightning(make_loader, world_size):
    every_step = ModelCheckpoint(".", "{step}", every_n_train_steps=1, save_top_k=-1)
    unbroken = fit(make_loader(), world_size, callbacks=[every_step])
    return unbroken, [fit(make_loader(), world_size, f"step={step + 1}.ckpt") for step in range(EPOCHS * STEPS)]


def arguments(**options):
    quiet = {"report_to": "none", "disable_tqdm": True, "logging_strategy": "no", "save_strategy": "no"}
    return transformers.TrainingArguments(".", use_cpu=True, num_train_epochs=EPOCHS, **quiet | options)


def train(loader, checkpoint=None, **options):
    model = Model()
    trainer = resview.transformers.Trainer(model, arguments(**options), train_dataset=loader)
    trainer.train(checkpoint)
    trainer.accelerator.wait_for_everyone()
    return model.seen


def under_trainer(make_loader, world_size):
    unbroken = train(make_loader(), save_strategy="steps", save_steps=1)
    return unbroken, [train(make_loader(), f"checkpoint-{step + 1}") for step in range(EPOCHS * STEPS)]


@on_one_and_two_ranks
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("framework", [plain_loop, under_accelerate, under_lightning, under_trainer])
def test_each_row_comes_once_and_a_resume_from_any_step_is_exact(dataset, framework, workers, world_size):
    results = on_ranks(world_size, lambda _: framework(loader_maker(dataset, world_size, workers), world_size))
    for unbroken, resumed in results:
        assert len(unbroken) == EPOCHS * STEPS
        assert resumed == [unbroken[step + 1 :] for step in range(EPOCHS * STEPS)]
    epochs = [
        [row for unbroken, _ in results for rows, _ in unbroken[start : start + STEPS] for row in rows]
        for start in range(0, EPOCHS * STEPS, STEPS)
    ]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(ROWS)) and epochs[0] != epochs[1]
    draws = [draw for unbroken, _ in results for _, noise in unbroken for draw in noise]
    assert len(set(draws)) == len(draws)


@pytest.mark.parametrize(
    ("world_size", "options"),
    [
        (1, {}),
        (2, {}),
        (1, {"val_check_interval": 1}),
        (2, {"val_check_interval": 2}),
        (1, {"reload_dataloaders_every_n_epochs": 1}),
        (1, {"limit_val_batches": 0}),
        (1, {"limit_train_batches": 2}),
    ],
    ids=str,
)
@pytest.mark.parametrize("length", [{"max_epochs": 3}, {"max_steps": 3 * STEPS}], ids=str)
def test_lightning_resumes_from_its_default_checkpoints(dataset, options, length, world_size):
    def work(_):
        def run(checkpoint=None, **more):
            validation = Loader(dataset, 2)
            return fit(
                loader_maker(dataset, world_size)(), world_size, checkpoint, validation, **options | length | more
            )

        unbroken = run(callbacks=[ModelCheckpoint(".", "{step}", save_top_k=-1)])
        steps = sorted(int(re.search(r"\d+", name)[0]) for name in os.listdir() if name.endswith(".ckpt"))
        assert len(steps) >= EPOCHS
        assert [run(f"step={step}.ckpt") for step in steps] == [unbroken[step:] for step in steps]

    on_ranks(world_size, work)


@pytest.mark.parametrize("options", [{"max_steps": 3 * STEPS}, {"limit_train_batches": 2, "max_epochs": 3}], ids=str)
def test_lightning_resumes_a_limited_run_from_any_step(dataset, options):
    def work(_):
        make_loader = loader_maker(dataset, 1)
        every_step = ModelCheckpoint(".", "{step}", every_n_train_steps=1, save_top_k=-1)
        unbroken = fit(make_loader(), 1, callbacks=[every_step], **options)
        for step in range(1, len(unbroken)):
            assert fit(make_loader(), 1, f"step={step}.ckpt", **options) == unbroken[step:], step

    on_ranks(1, work)


@on_one_and_two_ranks
def test_lightning_goes_on_after_max_steps(dataset, world_size):
    def work(_):
        make_loader = loader_maker(dataset, world_size)
        unbroken = fit(make_loader(), world_size, max_steps=9)
        for stops in [[1, 9], [3, 9], [2, 4, 6, 9], [1, 2, 7, 9]]:
            seen, checkpoint = [], None
            for stop in stops:
                saver = ModelCheckpoint(f"{stops}/{stop}", "last")
                seen += fit(make_loader(), world_size, checkpoint, max_steps=stop, callbacks=[saver])
                checkpoint = f"{stops}/{stop}/last.ckpt"
            assert seen == unbroken, stops

    on_ranks(world_size, work)


@pytest.mark.parametrize("options", [{}, {"limit_train_batches": 3}], ids=str)
def test_lightning_resumes_again_from_the_stray_epoch_after_a_resume(dataset, options):
    def work(_):
        def make_loader():
            return Loader(dataset, 3, transform=lambda batch, rng: batch | {"noise": torch.zeros(1)})

        end = options.get("limit_train_batches", len(make_loader()))
        unbroken = fit(make_loader(), 1, max_steps=3 * end, **options)
        for every in (None, 1):
            for stops in [[end - 1, end], [end, end + 1], [end, end + 1, end + 2], [end, 2 * end]]:
                seen, checkpoint = [], None
                for stop in [*stops, 3 * end]:
                    saver = ModelCheckpoint(f"{every}{stops}/{stop}", "last", every_n_train_steps=every)
                    seen += fit(make_loader(), 1, checkpoint, max_steps=stop, callbacks=[saver], **options)
                    checkpoint = saver.best_model_path
                assert seen == unbroken, (every, stops)

    on_ranks(1, work)


def test_lightning_validates_each_row_once(dataset):
    def work(_):
        module, validation = Module(), Loader(dataset, 2)
        trainer = lightning_trainer(2, max_epochs=EPOCHS)
        trainer.fit(module, loader_maker(dataset, 2)(), validation)
        trainer.validate(module, validation, verbose=False)
        return module.validated

    first, second = on_ranks(2, work)
    assert sorted(first + second) == sorted(list(range(ROWS)) * (EPOCHS + 1))


def test_lightning_finds_ranks_with_different_seeds(dataset):
    def work(rank):
        with pytest.raises(resview.Error, match="the seed is"):
            lightning_trainer(2, max_epochs=1).validate(Module(), Loader(dataset, 2, seed=rank))

    on_ranks(2, work)


def test_frameworks_move_and_convert_containers(path):
    [batch] = Loader(write(path, {"lists": [[1], None], "n": [None, 2.0], "s": ["é", ""]}), shuffle=None)
    for move in (lightning.fabric.utilities.move_data_to_device, accelerate.utils.send_to_device):
        moved = move(batch, torch.device("meta"))
        assert all(
            part.is_meta for column in moved.values() for part in (column.values, column.valid) if part is not None
        )
        assert moved["lists"].offsets.is_meta and moved["s"].offsets.is_meta
    half = lightning.pytorch.plugins.HalfPrecision("bf16-true").convert_input(batch)
    assert half["n"].values.dtype == torch.bfloat16


def test_accelerate_knows_where_a_loop_is(dataset):
    def work(_):
        accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
        loader, steps, gathered = accelerator.prepare(Loader(dataset, 3)), [], []
        for _ in range(2):
            for _ in loader:
                with accelerator.accumulate():
                    steps.append(accelerator.sync_gradients)
        assert steps == [False, True, True] * 2
        next(iter(loader))
        assert not accelerator.gradient_state.in_dataloader

        # At its last step, this outer loop would have all gathered rows but one cut off.
        for _ in accelerator.prepare(DataLoader(range(1), 2)):
            for batch in Loader(dataset, 3):
                gathered += accelerator.gather_for_metrics(batch["id"].tolist())
        assert sorted(gathered) == list(range(ROWS))

        with pytest.raises(TypeError, match="workers="):
            list(accelerator.prepare(DataLoader(loader)))

    on_ranks(2, work)


@on_one_and_two_ranks
def test_trainer_evaluates_and_predicts_each_row_once(dataset, world_size):
    def rows_seen(prediction):
        assert prediction.label_ids.tolist() == (prediction.predictions[:, 0] * 10).tolist()
        return {"rows": str(sorted(prediction.predictions[:, 0].astype(int).tolist()))}

    def forget_marks(batch, rng):
        return {"id": batch["id"], "labels": batch["label"]}

    def work(_):
        loaders = {
            "shared": Loader(dataset, 3),
            "short": Loader(dataset, 10),
            "repeated": Loader(dataset, 1),
            "padded": Loader(dataset, 4, last="pad"),
            "transformed": Loader(dataset, 1, transform=forget_marks, workers=1),
        }
        trainer = resview.transformers.Trainer(Model(), arguments(), eval_dataset=loaders, compute_metrics=rows_seen)
        metrics = trainer.evaluate()
        for name in loaders:
            assert metrics[f"eval_{name}_rows"] == str(list(range(ROWS)))
            assert name == "padded" or metrics[f"eval_{name}_loss"] == pytest.approx(np.arange(ROWS).mean())
        assert trainer.predict(Loader(dataset, 3, shuffle=None)).predictions[:, 0].tolist() == list(range(ROWS))
        with pytest.raises(ValueError, match="shuffle=None"):
            trainer.predict(Loader(dataset, 3))

    on_ranks(world_size, work)


def test_trainer_resumes_with_accumulation_and_on_other_ranks(dataset):
    saving = {"save_strategy": "steps", "save_steps": 1, "gradient_accumulation_steps": 2}
    first, second = on_ranks(2, lambda _: train(loader_maker(dataset, 2)(), **saving))

    def work(_):
        for step, batches in enumerate([2, 3, 5], 1):
            seen = train(loader_maker(dataset, 1)(), f"checkpoint-{step}", gradient_accumulation_steps=2)
            expected = [row for rows, _ in first[batches:] + second[batches:] for row in rows]
            assert sorted(row for rows, _ in seen for row in rows) == sorted(expected)
        with pytest.raises(ValueError, match="ignore_data_skip"):
            train(loader_maker(dataset, 3)(), "checkpoint-1", gradient_accumulation_steps=2)
        assert train(loader_maker(dataset, 3)(), "checkpoint-1", ignore_data_skip=True)

    on_ranks(1, work)


def test_what_a_trainer_cannot_do_is_refused(dataset):
    def work(_):
        loader = Loader(dataset, 3)
        with pytest.raises(TypeError, match=r"resview\.transformers\.Trainer"):
            transformers.Trainer(Model(), arguments(), train_dataset=loader).train()
        with pytest.raises(TypeError, match="transform="):
            resview.transformers.Trainer(Model(), arguments(), print, loader)
        with pytest.raises(TypeError, match=r"resview\.torch\.Loader"):
            train(dataset.loader(3))
        with pytest.raises(TypeError, match="must return a dict"):
            train(Loader(dataset, transform=lambda batch, rng: [batch]))

    on_ranks(2, work)


def test_the_stock_trainer_takes_the_dataset_itself(path):
    dataset = write(path, {"id": np.arange(16), "noise": np.zeros((16, 1))})

    def work(_):
        model = Model()
        transformers.Trainer(model, arguments(per_device_train_batch_size=4), train_dataset=dataset).train()
        return [row for rows, _ in model.seen for row in rows]

    first, second = on_ranks(2, work)
    assert sorted(first + second) == sorted(list(range(16)) * EPOCHS)


@pytest.mark.parametrize("heading", ["A plain loop", "Accelerate", "Lightning", "Trainer"])
def test_the_manuals_programs_run_on_two_ranks(heading):
    page = (ROOT / "docs" / "python-frameworks.md").read_text()
    data, program = (
        re.search(r"```python\n(.*?)```", text, re.DOTALL)[1] for text in (page, page.split(f"# {heading}\n")[1])
    )
    exec(data, {})

    def work(rank):
        names = {"__name__": "__main__"}
        exec(program, names)
        assert len(names["loader"]) == 8 and names["loader"].stats().rows == 3 * 500
        return torch.cat([parameter.detach().flatten() for parameter in names["model"].parameters()]).tolist()

    first, second = on_ranks(2, work)
    assert first == second
