"""The unusual ways to use Lightning and accelerate. One process."""

import lightning
import pytest
import torch
from accelerate.data_loader import prepare_data_loader
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

from flowdc.errors import InputError
from flowdc.loaders import DataStream

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.seen, self.weight = [], torch.nn.Parameter(torch.ones(1))

    def training_step(self, batch):
        self.seen.append(batch)
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.fixture
def fit(tmp_path):
    def fit(loader, after=None, every=None, module=None, **options):
        saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=every)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(
            accelerator="cpu", max_epochs=2, callbacks=[saver], **quiet | options
        )
        module = module or Module()
        trainer.fit(module, loader, ckpt_path=after and tmp_path / f"step={after}.ckpt")
        return module.seen

    return fit


def epoch(number, samples=6):
    (stream := DataStream(range(samples), 2)).set_epoch(number)
    return list(stream)


def test_the_dataset_may_change_between_epochs(fit):
    fit(DataStream(range(6), 2))
    assert fit(DataStream(range(8), 2), after=3) == epoch(1, samples=8)


def test_an_unshuffled_stream_goes_on_under_a_limit(fit):
    whole = fit(DataStream(range(9), shuffle=False), limit_train_batches=2)
    assert whole == [[0], [1], [2], [3]]
    assert fit(DataStream(range(9), shuffle=False), after=2, limit_train_batches=2) == whole[2:]


def test_overfitting_repeats_its_batches(fit):
    assert fit(DataStream(range(6), 2), overfit_batches=2) == epoch(0)[:2] * 2


def test_a_stream_that_is_made_for_each_epoch_takes_its_number(fit):
    module = Module()
    module.train_dataloader = lambda: DataStream(range(6), 2)
    assert fit(None, module=module, reload_dataloaders_every_n_epochs=1) == epoch(0) + epoch(1)


def test_a_stream_inside_a_data_loader_resumes_only_between_epochs(fit):
    fit(DataLoader(DataStream(range(6), 2), None), every=1)
    assert fit(DataLoader(DataStream(range(6), 2), None), after=3) == epoch(1)
    with pytest.raises(InputError, match=r"set_epoch\(1\)"):
        fit(DataLoader(DataStream(range(6), 2), None), after=2)


def test_a_batch_that_was_read_before_the_checkpoint_is_not_trained_on(fit):
    class Early(Module):
        def setup(self, stage):
            assert self.trainer.estimated_stepping_batches

    fit(DataStream(range(6), 2, endless=True), every=1, max_steps=4)
    with pytest.raises(InputError, match="configure_optimizers"):
        fit(DataStream(range(6), 2, endless=True), after=2, module=Early(), max_steps=4)


@pytest.mark.parametrize("dispatch", [True, False])
def test_accelerate_may_not_divide_the_data_again(dispatch):
    stream = DataStream(range(8), 2, rank=0, world_size=2)
    prepared = prepare_data_loader(
        DataLoader(stream, None), dispatch_batches=dispatch, put_on_device=True
    )
    with pytest.raises(InputError, match="out of prepare"):
        list(prepared)
