"""Trains on both loaders under real trainers, and logs what each rank saw.

`python -m tests.support.trainers FOLDER` runs the cases in FOLDER/cases.json. Importing the
trainers takes longer than dozens of runs, so it is done once, and the ranks are forked.
"""

import gc
import itertools
import json
import logging
import multiprocessing
import os
import sys
import warnings
from pathlib import Path

import lightning
import torch
from accelerate import Accelerator
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader
from transformers import Trainer, TrainerCallback, TrainingArguments

from tests.support.programs import free_port
from tests.support.trainer_cases import EPOCHS, STEPS, Case, make_loaders, rows_in


class Run:
    """One leg of a case on one rank."""

    def __init__(self, case, leg, folder):
        self.case, self.folder = case, folder / f"{case.number}-{leg}"
        self.training, self.validation = make_loaders(case, folder, case.workers[leg])
        self.trained, self.evaluations, self.saved = [], [], []
        self.checkpoint, self.resumed_after = None, 0
        if leg:
            earlier = json.loads((folder / f"{case.number}-{leg - 1}-0.json").read_text())
            choices = earlier["saved"][:-1]
            self.checkpoint, self.resumed_after = choices[case.pick % len(choices)]

    def note_checkpoint(self, path):
        self.saved.append((str(path), len(self.trained)))

    def run(self, rank):
        print(self.case, file=sys.stderr)  # names the case before any traceback
        self.folder.mkdir(exist_ok=True)
        next(iter(self.validation))  # a look at the data must not shorten the evaluations
        TRAINERS[self.case.trainer](self)
        names = "trained", "evaluations", "saved", "resumed_after"
        log = {name: getattr(self, name) for name in names}
        Path(f"{self.folder}-{rank}.json").write_text(json.dumps(log))


def plain_loop(run):
    """On one rank, it may go through a loader that accelerate has prepared."""
    accelerator, loader = Accelerator(cpu=True), run.training
    if run.case.prepares and accelerator.num_processes == 1:
        loader = accelerator.prepare(DataLoader(loader, batch_size=None))
    accelerator.register_for_checkpointing(run.training)
    if run.checkpoint:
        accelerator.load_state(run.checkpoint)
    loops = (itertools.islice(loader, run.case.limit) for _ in itertools.count())
    for batch in itertools.islice(itertools.chain.from_iterable(loops), STEPS - run.resumed_after):
        run.trained.append(rows_in(batch))
        if len(run.trained) % 2:
            run.note_checkpoint(accelerator.save_state(run.folder / str(len(run.trained))))
    accelerator.wait_for_everyone()


class Module(lightning.LightningModule):
    def __init__(self, run):
        super().__init__()
        self.run, self.weight = run, torch.nn.Parameter(torch.ones(1))

    def training_step(self, batch):
        self.run.trained.append(rows_in(batch))
        return self.weight.sum()

    def on_validation_start(self):
        if not self.trainer.sanity_checking:
            self.run.evaluations.append([])

    def validation_step(self, batch):
        if not self.trainer.sanity_checking:
            self.run.evaluations[-1] += rows_in(batch)

    def on_save_checkpoint(self, checkpoint):
        self.run.note_checkpoint(self.run.folder / f"step={self.global_step}.ckpt")

    def configure_optimizers(self):
        if self.run.case.prepares:
            assert self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), 0.1)


def under_lightning(run):
    case = run.case
    when = {
        "step": {"every_n_train_steps": 1},
        "epoch": {"save_on_train_epoch_end": True},
        "evaluation": {"save_on_train_epoch_end": False},
    }[case.saves]
    ranks = int(os.environ["WORLD_SIZE"])
    validates_often = case.saves == "evaluation" or case.data == "endless stream"
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=ranks,
        strategy="ddp" if ranks > 1 else "auto",
        max_epochs=1000 if case.counts_steps else EPOCHS,
        max_steps=STEPS if case.counts_steps else -1,
        limit_train_batches=case.limit,
        accumulate_grad_batches=case.accumulation,
        val_check_interval=2 if validates_often else None,
        callbacks=[ModelCheckpoint(run.folder, "{step}", save_top_k=-1, **when)],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(Module(run), run.training, run.validation, ckpt_path=run.checkpoint)


class Model(torch.nn.Module):
    def __init__(self, run):
        super().__init__()
        self.run, self.weight = run, torch.nn.Parameter(torch.ones(1))

    def forward(self, input_ids, labels):
        if self.training:
            self.run.trained.append(rows_in([input_ids]))
        return {"loss": self.weight.sum(), "logits": input_ids}


def under_hugging_face(run):
    case = run.case

    class Noting(TrainerCallback):
        def on_save(self, args, state, control, **parts):
            run.note_checkpoint(run.folder / f"checkpoint-{state.global_step}")

    def note_evaluation(results):
        """Every rank gets all ranks' results."""
        run.evaluations.append(rows_in([results.predictions]) if arguments.should_save else [])
        return {}

    # It counts epochs in steps, so a run by epochs must keep its global batch.
    for_missing_rank = 1 if case.counts_steps else max(case.ranks) // int(os.environ["WORLD_SIZE"])
    arguments = TrainingArguments(
        run.folder,
        num_train_epochs=EPOCHS,
        max_steps=STEPS if case.counts_steps else -1,
        gradient_accumulation_steps=case.accumulation * for_missing_rank,
        save_strategy="epoch" if case.saves == "epoch" and not case.counts_steps else "steps",
        save_steps=2,
        eval_strategy="steps",
        eval_steps=3,
        restore_callback_states_from_checkpoint=case.prepares,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    )
    trainer = Trainer(
        Model(run),
        arguments,
        train_dataset=run.training,
        eval_dataset=run.validation,
        compute_metrics=note_evaluation,
        callbacks=[Noting()],
    )
    trainer.train(run.checkpoint)


TRAINERS = {"plain": plain_loop, "lightning": under_lightning, "hugging face": under_hugging_face}


def be_rank(runs, rank, ranks, port):
    os.environ.update(
        RANK=str(rank),
        LOCAL_RANK=str(rank),
        WORLD_SIZE=str(ranks),
        LOCAL_WORLD_SIZE=str(ranks),
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT=str(port),
        GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo",
    )
    if ranks == 1:
        del os.environ["RANK"], os.environ["LOCAL_RANK"]
    while runs:
        environment = dict(os.environ)
        runs.pop().run(rank)
        os.environ.update(environment)  # Lightning removes WORLD_SIZE


def main(folder):
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    cases = [Case(**fields) for fields in json.loads((folder / "cases.json").read_text())]
    for leg, ranks in itertools.product((0, 1), (1, 2)):
        # The loaders are made before there are ranks, as a user of Lightning makes them.
        runs = [Run(case, leg, folder) for case in cases if case.ranks[leg] == ranks]
        gc.freeze()  # the trainers collect garbage often, and would search all that is imported
        port, fork = free_port(), multiprocessing.get_context("fork")
        world = [fork.Process(target=be_rank, args=(runs, n, ranks, port)) for n in range(ranks)]
        for process in world:
            process.start()
        for process in world:
            process.join()
        assert not any(process.exitcode for process in world)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
