"""Both examples, on what `flowdc demo` downloads."""

import os
import re
import runpy
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pytest
import torch

from flowdc.loaders import DataStream, ShardDataset
from tests.support.programs import free_port, wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"


def start_training(demo, checkpoint, epochs, log):
    launcher = ["torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    script = [EXAMPLES / "train_classifier.py", demo, "--show-batches"]
    options = ["--checkpoint", checkpoint, "--epochs", str(epochs)]
    with log.open("w") as output:
        return subprocess.Popen(
            [*launcher, f"--master-port={free_port()}", *script, *options],
            stdout=output,
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        )


def batches_in(log, rank):
    lines = re.findall(rf"^batch {rank} \d+ \d+ (.*)\n", log.read_text(), re.MULTILINE)
    return [line.split() for line in lines]


def last_accuracy(output):
    return float(re.findall(r"validation accuracy (\S+)", output)[-1])


@pytest.mark.slow
def test_an_interrupted_torchrun_resumes_with_the_same_batches(demo, tmp_path):
    checkpoint, before, after = (tmp_path / name for name in ("model.pt", "before", "after"))
    with start_training(demo, checkpoint, 1000, before) as run:
        try:
            wait_until(lambda: checkpoint.exists() or run.poll() is not None, 180)
        finally:
            run.terminate()
    saved = torch.load(checkpoint)["data"]["streams"]["training"]
    epochs = saved["epoch"] + 2
    with start_training(demo, checkpoint, epochs, after) as run:
        assert run.wait() == 0

    labelled = ShardDataset(demo, transform=lambda sample: sample["__key__"]).filter(
        "class_id >= 0"
    )
    training, _ = labelled.split([0.9, 0.1], seed=0)
    for rank in range(2):
        stream = DataStream(training, 16, rank=rank, world_size=2)
        uninterrupted = [batch for _ in range(epochs) for batch in stream]
        done = saved["epoch"] * len(stream) + -(-saved["position"] // 32)
        assert done > 0
        assert [*islice(batches_in(before, rank), done), *batches_in(after, rank)] == uninterrupted
    assert last_accuracy(after.read_text()) > 0.6


@pytest.mark.slow
def test_federated_averaging_learns(demo, tmp_path, capsys):
    main = runpy.run_path(str(EXAMPLES / "federated_averaging.py"))["main"]
    threads = torch.get_num_threads()
    try:
        main([str(demo), "-o", str(tmp_path), "--rounds", "3"])
    finally:
        torch.set_num_threads(threads)
    output = capsys.readouterr().out
    assert "chance is 0.167" in output and last_accuracy(output) > 0.6
