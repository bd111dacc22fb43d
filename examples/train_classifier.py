"""Train a small image classifier straight from a dataset's shards, on any number of CPU ranks.

    flowdc demo
    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/train_classifier.py flowdc-demo

Interrupt it at any time. The same command goes on from the last checkpoint with the batches that
were to come, even on another number of ranks.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

from flowdc.loaders import DataCoordinator, Packer, ShardDataset

IMAGE_SIZE = 32
STEPS_BETWEEN_CHECKPOINTS = 5


def main():
    args = parse_arguments()
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))

    dataset = ShardDataset(args.dataset, decode=["image", "label"]).filter("class_id >= 0")
    training, validation = dataset.split([0.9, 0.1], seed=0)
    data = DataCoordinator(
        {"training": training, "validation": validation},
        batch_size=args.global_batch // ranks,
        seed=0,
        packer=Packer("__key__", "jpg", "cls", image_size=IMAGE_SIZE),
        skip_damaged=True,
        prefetch=2,
    )
    stream = data["training"]

    torch.manual_seed(0)
    model = make_model(len(dataset.classes))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    parts = {"model": model, "optimizer": optimizer, "data": data}
    if args.checkpoint.exists():
        for name, state in torch.load(args.checkpoint).items():
            parts[name].load_state_dict(state)
        if rank == 0:
            say(f"resuming in epoch {stream.epoch} after {stream.position} samples")
    replica = nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model

    while (epoch := stream.epoch) < args.epochs:
        for step, batch in enumerate(stream, 1):
            if args.show_batches:
                say(f"batch {rank} {epoch} {stream.position} {' '.join(batch['__key__'])}")
            optimizer.zero_grad()
            nn.functional.cross_entropy(replica(batch["jpg"]), batch["cls"]).backward()
            optimizer.step()
            if rank == 0 and step % STEPS_BETWEEN_CHECKPOINTS == 0:
                save(parts, args.checkpoint)
        score = accuracy(model, data["validation"])
        if rank == 0:
            say(f"epoch {epoch}: validation accuracy {score:.3f}")
            save(parts, args.checkpoint)
    if dist.is_initialized():
        dist.destroy_process_group()


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", help="a download's folder, or s3://BUCKET/PREFIX")
    parser.add_argument("--checkpoint", type=Path, default="classifier.pt")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--global-batch", type=int, default=32)
    parser.add_argument("--show-batches", action="store_true", help="print each batch's keys")
    return parser.parse_args()


def make_model(classes):
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, stride=2, padding=1),
        nn.GroupNorm(4, 16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.AdaptiveMaxPool2d(2),
        nn.Flatten(),
        nn.Linear(32 * 4, classes),
    )


@torch.no_grad()
def accuracy(model, stream):
    """Ranks may get unequal numbers of batches here, so they meet only at the end."""
    counts = torch.zeros(2)
    for batch in stream:
        hits = model(batch["jpg"]).argmax(1) == batch["cls"]
        counts += torch.tensor([hits.sum(), len(hits)])
    if dist.is_initialized():
        dist.all_reduce(counts)
    return float(counts[0] / counts[1])


def save(parts, path):
    draft = path.with_name(f"{path.name}.draft")
    torch.save({name: part.state_dict() for name, part in parts.items()}, draft)
    draft.replace(path)


def say(line):
    print(f"{line}\n", end="", flush=True)  # one write, so that the ranks' lines do not mix


if __name__ == "__main__":
    main()
