"""Split a dataset among clients with unequal labels, then train on it with FedAvg, on the CPU.

flowdc demo
python examples/federated_averaging.py flowdc-demo
"""

import argparse
import copy
from pathlib import Path

import torch
from torch import nn

from flowdc.loaders.federated import ClientData, ServerData, federate

DATASET_ID = "DEMO"


def main(argv=None):
    args = parse_arguments(argv)
    federation = federate(
        args.dataset,
        args.output,
        dataset_id=DATASET_ID,
        clients=args.clients,
        scheme="dirichlet",
        alpha=args.alpha,
        overwrite=True,
    )
    clients = [ClientData(args.output / client.name) for client in federation.clients]
    server = ServerData(args.output / "server")
    classes = server.details[DATASET_ID]["metadata"]["num_classes"]
    print(f"{len(clients)} clients, {classes} classes: chance is {1 / classes:.3f}")

    torch.manual_seed(0)
    torch.set_num_threads(1)  # more would only wait for each other on a model this small
    model = make_model(classes)
    for number in range(1, args.rounds + 1):
        updates = [train_locally(model, client) for client in clients]
        model.load_state_dict(average(updates))
        score = accuracy(model, server.loader(DATASET_ID, batch_size=64))
        print(f"round {number}: validation accuracy {score:.3f}", flush=True)


def parse_arguments(argv):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", help="a download's folder, or s3://BUCKET/PREFIX")
    parser.add_argument("-o", "--output", type=Path, default="flowdc-federated")
    parser.add_argument("--clients", type=int, default=4)
    parser.add_argument("--alpha", type=float, default=0.5)
    parser.add_argument("--rounds", type=int, default=5)
    return parser.parse_args(argv)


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


def train_locally(model, client):
    """One epoch on a client's own data. Only weights and a sample count leave it."""
    loader, _ = client.loaders(DATASET_ID, batch_size=16)  # loaded once, then reused
    local = copy.deepcopy(model)
    optimizer = torch.optim.Adam(local.parameters(), lr=0.005)
    for images, labels in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(local(images), labels).backward()
        optimizer.step()
    return local.state_dict(), len(loader.dataset)


def average(updates):
    total = sum(samples for _, samples in updates)
    names = updates[0][0]
    return {
        name: sum(state[name] * samples / total for state, samples in updates) for name in names
    }


@torch.no_grad()
def accuracy(model, loader):
    hits = sum(int((model(images).argmax(1) == labels).sum()) for images, labels in loader)
    return hits / len(loader.dataset)


if __name__ == "__main__":
    main()
