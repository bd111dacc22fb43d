"""The schemes, dealt by each sample's lot (its hash), so that few move as the dataset changes.

A unit is what stays together: the samples that have one lot, or one value of `--by`. Each has a
`chance` in [0, 1) of its own.
"""

from typing import Any

import numpy as np
import numpy.typing as npt

from flowdc.errors import InputError
from flowdc.format.classes import class_name
from flowdc.loaders.federated import schemes
from flowdc.loaders.federated.options import SplitOptions
from flowdc.loaders.federated.schemes import MIN_SAMPLES, members, seeded
from flowdc.loaders.shuffle import Indices, uniform

Floats = npt.NDArray[np.float64]

_LOW_BITS = 2**24  # a lot's high bits have chosen between server and clients


def deal_by_lots(lots: Indices, labels: Indices, options: SplitOptions) -> Indices:
    """Each sample's client. The oldest samples come first, and give their units a label."""
    clients, rng = schemes.client_count(len(lots), options), seeded("deal", options.seed)
    lots, oldest, units, sizes = np.unique(
        lots, return_index=True, return_inverse=True, return_counts=True
    )
    chances, labels = lots % _LOW_BITS / _LOW_BITS, labels[oldest]
    owners = np.empty_like(labels)
    match options.scheme:
        case "dirichlet":
            for places in members(labels):
                own = seeded("class", labels.item(places[0]), options.seed)
                weights = schemes.dirichlet_weights(clients, options.alpha, own)
                owners[places] = _pick(chances[places], weights)
        case "classes":
            classes, each = members(labels), options.classes_per_client
            # Beyond what every client needs, a class's size must not sway who holds it.
            counts = np.minimum([len(places) for places in classes], clients * MIN_SAMPLES)
            holders = schemes.class_holders(counts, clients, each, rng)
            for places, sharing in zip(classes, holders, strict=True):
                picks = _pick(chances[places], np.ones(len(sharing)))
                _top_up(picks, sizes[places], len(sharing), MIN_SAMPLES if each == 1 else 1)
                owners[places] = np.take(sharing, picks)
        case "shards":
            by_label = np.lexsort((chances, labels))
            owners = schemes.cut_into_shards(by_label, clients, options.shards_per_client, rng)
        case "size-skew":
            owners = _pick(chances, rng.lognormal(0, options.skew, clients))
        case _:
            owners = _pick(chances, np.ones(clients))
    _top_up(owners, sizes, clients, MIN_SAMPLES)
    return owners[units]


def deal_by_values(groups: Indices, values: list[Any], options: SplitOptions) -> Indices:
    """The natural scheme. `groups` has each sample's place in `values`."""
    present, units, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    names = [class_name(str(values[place])) for place in present]
    order = np.argsort([name.zfill(40) if name.isdigit() else name for name in names])
    owners = np.arange(len(order))
    if options.clients is not None:
        schemes.check_enough_values(len(names), options.clients)
        chances = np.concatenate([uniform(1, "client", options.seed, names[n]) for n in order])
        owners = _pick(chances, np.ones(options.clients))
        _top_up(owners, sizes[order], options.clients, MIN_SAMPLES)
    homes: Indices = owners[np.argsort(order)]
    return homes[units]


def _pick(chances: Floats, weights: Floats) -> Indices:
    ends = np.cumsum(weights[:-1]) / weights.sum()
    return np.searchsorted(ends, chances, side="right")


def _top_up(owners: Indices, sizes: Indices, clients: int, least: int) -> None:
    """A client with fewer than `least` samples takes units from the largest that can spare one."""
    held = np.bincount(owners, sizes, clients)
    for client in np.flatnonzero(held < least):
        while held[client] < least:
            spare = np.flatnonzero(held[owners] - sizes >= least)
            if not len(spare):
                raise InputError(
                    f"Too many samples have to stay together to give each client {MIN_SAMPLES}. "
                    "Use fewer clients."
                )
            unit = spare[held[owners[spare]].argmax()]
            held[owners[unit]] -= sizes[unit]
            held[client] += sizes[unit]
            owners[unit] = client
