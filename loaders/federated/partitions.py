"""A split without an export: each client gets a dataset that reads the shards where they lie."""

import os
import warnings
from typing import Any

from flowdc.errors import InputError
from flowdc.loaders.federated.options import EXPORT_ONLY, flag, make_options
from flowdc.loaders.federated.plan import TWINS, make_plan
from flowdc.loaders.shards.dataset import ShardDataset


class FederatedSplit:
    """The split that `federate` makes with the same `options`, as ShardDatasets.

    `dataset` is a path, or a ShardDataset whose decoding and transform the parts are to have.
    Processes that give the same dataset and options get the same split.
    """

    def __init__(self, dataset: ShardDataset | str | os.PathLike[str], **options: Any) -> None:
        settings = make_options(options)
        for name in sorted(settings.model_fields_set & EXPORT_ONLY):
            raise InputError(
                f"{flag(name)} applies to an export, and a FederatedSplit writes nothing. "
                "Prepare the images with the dataset's transform, or a Packer."
            )
        if not isinstance(dataset, ShardDataset | str | os.PathLike):
            raise InputError(
                "A FederatedSplit takes one dataset. Split each of several, and mix their parts."
            )
        if not isinstance(dataset, ShardDataset):
            dataset = ShardDataset(dataset, decode=["image", "label"])
        self._dataset = dataset.filter(settings.where) if settings.where else dataset
        plan = make_plan(self._dataset, settings, images_only=False)
        *self._clients, self._server = (share.indices for share in plan.shares)
        self._seed = None if settings.exact else settings.seed
        self.left_out = dict(plan.left_out)
        if twins := self.left_out.get(TWINS):
            warnings.warn(
                f"{twins:,} samples are left out, as an older one with the same bytes is with "
                "another client, or the server.",
                stacklevel=2,
            )

    @property
    def num_partitions(self) -> int:
        return len(self._clients)

    def load_partition(self, partition_id: int) -> ShardDataset:
        """One client's samples. Clients count from 0."""
        if partition_id not in range(self.num_partitions):
            raise InputError(
                f"There is no partition {partition_id!r}. "
                f"The {self.num_partitions} clients count from 0."
            )
        partition = self._dataset._at(self._clients[int(partition_id)], self._seed)
        partition._is_client_share = True
        return partition

    def load_validation(self) -> ShardDataset:
        """The server's samples, which no client has."""
        return self._dataset._at(self._server, self._seed)
