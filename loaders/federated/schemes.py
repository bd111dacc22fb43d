"""The schemes, dealt by position as `--exact` does, and what they share with by_lots.py."""

import heapq
from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt

from flowdc.errors import InputError
from flowdc.loaders.federated.options import DEFAULT_CLIENTS, SplitOptions
from flowdc.loaders.shuffle import Indices, derive_seeds

MIN_SAMPLES = 2  # Flotilla's 95/5 split leaves a smaller client nothing to train on

# Unlike numpy's Generator, RandomState promises the same draws in every release.
RandomState = np.random.RandomState


def deal(labels: Indices, groups: Indices | None, options: SplitOptions) -> Indices:
    """Each sample's client, from 0. `groups` is what the natural scheme keeps together."""
    rng = seeded("deal", options.seed)
    if groups is not None:
        return _natural(groups, options.clients, rng)
    clients = client_count(len(labels), options)
    match options.scheme:
        case "dirichlet":
            return _dirichlet(labels, clients, options.alpha, rng)
        case "classes":
            return _few_classes(labels, clients, options.classes_per_client, rng)
        case "shards":
            by_label = np.concatenate(list(_shuffled_classes(labels, rng)))
            return cut_into_shards(by_label, clients, options.shards_per_client, rng)
        case "size-skew":
            weights = rng.lognormal(0, options.skew, clients)
        case _:
            weights = np.ones(clients)
    sizes = MIN_SAMPLES + _apportion(len(labels) - MIN_SAMPLES * clients, weights, rng)
    return rng.permutation(np.repeat(np.arange(clients), sizes))


def seeded(*parts: int | str) -> RandomState:
    return RandomState(derive_seeds(4, *parts).view("<u4"))


def client_count(samples: int, options: SplitOptions) -> int:
    clients = options.clients or DEFAULT_CLIENTS
    if samples < clients * MIN_SAMPLES:
        raise InputError(
            f"{clients:,} clients need {MIN_SAMPLES} samples each, and {samples:,} are left "
            f"after the server's share. Use at most {samples // MIN_SAMPLES:,} clients."
        )
    return clients


def members(owners: Indices) -> list[Indices]:
    """For each number that occurs in `owners`, in rising order, the places that have it."""
    order = np.argsort(owners, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(owners[order])) + 1)


def _apportion(total: int, weights: npt.NDArray[Any], rng: RandomState) -> Indices:
    """Whole shares that add up to `total`. Rounding from a random phase favours no client."""
    bounds = np.cumsum(weights[:-1]) / weights.sum() * total + rng.uniform()
    cuts: Indices = np.minimum(bounds.astype(np.int64), total)
    return np.diff(cuts, prepend=0, append=total)


def _shuffled_classes(labels: Indices, rng: RandomState) -> Iterator[Indices]:
    return (rng.permutation(places) for places in members(labels))


def dirichlet_weights(clients: int, alpha: float, rng: RandomState) -> npt.NDArray[np.float64]:
    # Gamma(a) is Gamma(a + 1) * U ** (1 / a). As logarithms, a tiny alpha cannot underflow.
    logs = np.log(rng.gamma(alpha + 1, size=clients))
    logs -= rng.exponential(size=clients) / max(alpha, 1e-300)
    weights: npt.NDArray[np.float64] = np.exp(logs - logs.max())
    return weights


def _dirichlet(labels: Indices, clients: int, alpha: float, rng: RandomState) -> Indices:
    owners = np.empty_like(labels)
    for places in _shuffled_classes(labels, rng):
        sizes = _apportion(len(places), dirichlet_weights(clients, alpha, rng), rng)
        owners[places] = np.repeat(np.arange(clients), sizes)
    # With a small alpha, drawing until no client is starved may never end. The largest give.
    sizes = np.bincount(owners, minlength=clients)
    for client in np.flatnonzero(sizes < MIN_SAMPLES):
        while sizes[client] < MIN_SAMPLES:
            donor = sizes.argmax()
            owners[rng.choice(np.flatnonzero(owners == donor))] = client
            sizes[donor] -= 1
            sizes[client] += 1
    return owners


def _few_classes(labels: Indices, clients: int, each: int, rng: RandomState) -> Indices:
    classes = list(_shuffled_classes(labels, rng))
    holders = class_holders(np.array([len(places) for places in classes]), clients, each, rng)
    owners = np.empty_like(labels)
    for places, sharing in zip(classes, holders, strict=True):
        owners[places] = np.resize(sharing, len(places))
    return owners


def class_holders(counts: Indices, clients: int, each: int, rng: RandomState) -> list[list[int]]:
    """The clients that share each class, given the classes' sizes."""
    slots = _count_holders(counts, clients, each)
    holders: list[list[int]] = [[] for _ in counts]
    for client in range(clients):
        # Taking the classes with the most slots left never runs into a dead end.
        chosen = np.argpartition(-slots - rng.uniform(size=len(slots)), each - 1)[:each]
        slots[chosen] -= 1
        for number in chosen:
            holders[number].append(client)
    return holders


def _count_holders(counts: Indices, clients: int, each: int) -> Indices:
    """How many clients share each class: as equal as the classes' sizes allow."""
    wanted = clients * each
    if not each <= len(counts) <= wanted:
        raise InputError(
            f"{clients:,} clients with {each} classes each cannot hold exactly the dataset's "
            f"{len(counts):,} classes. Give --classes-per-client a number from "
            f"{-(-len(counts) // clients):,} to {len(counts):,}."
        )
    room = np.minimum(counts // (MIN_SAMPLES if each == 1 else 1), clients)
    if room.sum() < wanted or not room.all():
        raise InputError(
            f"Some classes have too few samples (the smallest has {counts.min()}) to give "
            f"{clients:,} clients {each} each. Use fewer clients, or drop rare classes by --where."
        )
    slots = np.zeros_like(counts)
    largest_first = np.argsort(-counts, kind="stable")
    while left := wanted - slots.sum():
        slots[largest_first[(slots < room)[largest_first]][:left]] += 1
    return slots


def cut_into_shards(by_label: Indices, clients: int, each: int, rng: RandomState) -> Indices:
    """`by_label` is the order in which the samples are cut."""
    if (shards := clients * each) > (count := len(by_label)):
        raise InputError(
            f"{count:,} samples cannot be cut into {shards:,} shards. "
            f"Give --shards-per-client at most {count // clients:,}."
        )
    shard_owners = rng.permutation(shards) // each
    owners = np.empty_like(by_label)
    owners[by_label] = shard_owners[np.arange(count) * shards // count]
    return owners


def check_enough_values(values: int, clients: int) -> None:
    if clients > values:
        raise InputError(
            f"The --by column has {values:,} distinct values, too few for {clients:,} "
            "clients. Use fewer clients, or another column."
        )


def check_none_starves(owners: Indices, clients: int) -> None:
    if starved := np.count_nonzero(np.bincount(owners, minlength=clients) < MIN_SAMPLES):
        raise InputError(
            f"{starved:,} of the {clients:,} clients would have a single sample or none, and "
            f"Flotilla needs {MIN_SAMPLES}. Give a smaller --clients, to merge the smallest."
        )


def _natural(groups: Indices, clients: int | None, rng: RandomState) -> Indices:
    _, groups, counts = np.unique(groups, return_inverse=True, return_counts=True)
    if clients is None:
        clients, homes = len(counts), np.arange(len(counts))
    else:
        check_enough_values(len(counts), clients)
        homes = np.empty_like(counts)
        loads = [(0, client) for client in range(clients)]
        for group in np.lexsort((rng.uniform(size=len(counts)), -counts)):
            load, homes[group] = loads[0]
            heapq.heapreplace(loads, (load + counts.item(group), loads[0][1]))
    owners: Indices = homes[groups]
    check_none_starves(owners, clients)
    return owners
