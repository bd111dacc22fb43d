"""Who gets which samples. It reads only ledgers, so an impossible request fails at once."""

import contextlib
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdc.errors import InputError
from flowdc.format.ledger import NO_CLASS
from flowdc.format.splits import LEFT_OUT, Twins, split_order, splits_of
from flowdc.loaders.federated.by_lots import deal_by_lots, deal_by_values
from flowdc.loaders.federated.options import SplitOptions
from flowdc.loaders.federated.schemes import MIN_SAMPLES, check_none_starves, deal, members
from flowdc.loaders.shards.dataset import ShardDataset
from flowdc.loaders.shards.selection import group_numbers
from flowdc.loaders.shards.splitting import deal_exactly
from flowdc.loaders.shuffle import Indices, spread_order

SERVER = "server"
CLIENT_PREFIX = "client-"
TWINS = "with a twin elsewhere"  # why samples are left out

_HELD_OUT = -2  # the server, as a sample's owner


@dataclass(frozen=True)
class Assignment:
    """A client's samples or the server's, in an order whose every stretch is representative."""

    name: str
    indices: Indices
    labels: Indices
    values: list[str] = field(default_factory=list)  # of the natural scheme's column


@dataclass(frozen=True)
class SplitPlan:
    shares: list[Assignment]  # the server's is last
    left_out: Counter[str]


def make_plan(dataset: ShardDataset, options: SplitOptions, images_only: bool = True) -> SplitPlan:
    _check_suitable(dataset, images_only)
    labels = dataset.column("class_id").to_numpy().astype(np.int64)
    usable = labels != NO_CLASS
    left_out = Counter({"unlabelled": int(np.count_nonzero(~usable))})
    groups = distinct = None
    if options.by:
        column = dataset.column(options.by)
        groups, distinct = group_numbers(column)
        blank = usable & pc.is_null(column, nan_is_null=True).to_numpy()
        left_out[f"without {options.by}"] = int(np.count_nonzero(blank))
        usable &= ~blank
    candidates = np.flatnonzero(usable)
    if len(candidates) <= MIN_SAMPLES:
        raise InputError(
            f"Only {len(candidates)} labelled samples can be used, too few for a client and the "
            "server. Check the dataset's labels, and any --where or --by."
        )
    own_groups = None if groups is None else groups[candidates]
    if options.exact:
        owners = _by_position(labels[candidates], own_groups, options)
    else:
        chosen = dataset._at(candidates)
        owners = _by_lots(chosen, labels[candidates], own_groups, distinct, options)
    left_out[TWINS] = int(np.count_nonzero(owners == LEFT_OUT))
    dealt = candidates[owners >= 0]

    def share(name: str, indices: Indices) -> Assignment:
        indices = indices[spread_order(labels[indices], "order", options.seed, name)]
        if groups is None or distinct is None or name == SERVER:
            return Assignment(name, indices, labels[indices])
        values = distinct.take(np.unique(groups[indices])).to_pylist()
        return Assignment(name, indices, labels[indices], list(map(str, values)))

    clients = members(owners[owners >= 0])
    digits = max(2, len(str(len(clients) - 1)))
    shares = [share(f"{CLIENT_PREFIX}{n:0{digits}}", dealt[own]) for n, own in enumerate(clients)]
    return SplitPlan([*shares, share(SERVER, candidates[owners == _HELD_OUT])], +left_out)


def _check_suitable(dataset: ShardDataset, images_only: bool) -> None:
    if dataset.info is None:
        fault = "plain tars. Give a folder that a FLOW-DC download wrote"
    elif images_only and dataset.info.kind not in ("image", "any"):
        fault = f"{dataset.info.kind} items. Give a dataset of images"
    elif not dataset.classes:
        fault = "no labels. Download it with --label-col"
    else:
        return
    raise InputError(f"{dataset.location} cannot be split among clients: it has {fault}.")


def _by_position(labels: Indices, groups: Indices | None, options: SplitOptions) -> Indices:
    server = min(max(round(options.val_fraction * len(labels)), 1), len(labels) - 1) / len(labels)
    is_dealt = deal_exactly(labels, [1 - server, server], options.seed) == 0
    owners = np.full(len(labels), _HELD_OUT)
    owners[is_dealt] = deal(labels[is_dealt], None if groups is None else groups[is_dealt], options)
    return owners


def _by_lots(
    dataset: ShardDataset,
    labels: Indices,
    groups: Indices | None,
    values: pa.Array | None,
    options: SplitOptions,
) -> Indices:
    """The server gets what `split` and an export would give a validation set of its share."""
    shares = [1 - options.val_fraction, options.val_fraction]
    with contextlib.closing(Twins()) as twins:
        lots = np.concatenate([*map(twins.add, dataset._draws(options.seed, options.group_by))])
        oldest_first = np.argsort(np.concatenate([*dataset.sample_list.files.values()]))
        dealt = oldest_first[splits_of(lots[oldest_first], shares, split_order(shares)) == 0]
        owners = np.full(len(lots), _HELD_OUT)
        if groups is None or values is None:
            owners[dealt] = deal_by_lots(lots[dealt], labels[dealt], options)
        else:
            owners[dealt] = deal_by_values(groups[dealt], values.to_pylist(), options)
        clients = owners.max() + 1
        owners[twins.straddlers(owners)] = LEFT_OUT
    if clients < 1 or _HELD_OUT not in owners:
        raise InputError(
            f"Of {len(lots):,} samples, none fell to the {'clients' if clients < 1 else 'server'}. "
            "Give another --val-fraction or --seed, or --exact."
        )
    check_none_starves(owners[owners >= 0], clients)
    return owners
