"""One rank's batches, and its place among them."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch.utils.data import IterableDataset, get_worker_info

from flowdc.errors import DatasetError, InputError
from flowdc.loaders.shards.dataset import ShardDataset
from flowdc.loaders.shuffle import Permutation
from flowdc.loaders.streams.batches import BatchOrder, BatchReader, Samples
from flowdc.loaders.streams.checkpoint import StreamState, parse_state
from flowdc.loaders.streams.io_buffer import IOBuffer
from flowdc.loaders.streams.ranks import find_rank, seen_by_all
from flowdc.loaders.streams.schedule import Schedule


class DataStream(IterableDataset[Any]):
    """Iterating gives the rest of the current epoch, or epoch after epoch if `endless`.

    An epoch's order depends only on the seed, the epoch and the dataset's length. Each step takes
    the next `batch_size * world_size` samples of it, and each rank its own stretch of those. So
    `epoch` and `position` are all there is to resume from, whatever the ranks and workers.

    Every rank gets the same number of batches, unless `uneven` puts seeing each sample first.
    With `follow`, each epoch takes in the shards that a running download has finished.
    """

    def __init__(
        self,
        dataset: Samples,
        batch_size: int = 1,
        *,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        shuffle: bool = True,
        drop_last: bool = False,
        uneven: bool = False,
        endless: bool = False,
        follow: bool = False,
        packer: Callable[[list[Any]], Any] | None = None,
        skip_damaged: bool = False,
        prefetch: int = 0,
        num_workers: int = 0,
    ) -> None:
        if follow and not isinstance(dataset, ShardDataset):
            raise InputError("Only a ShardDataset can be followed. Give one, or leave out follow.")
        self.rank, self.world_size = find_rank(rank, world_size)
        self.batch_size, self.seed, self.shuffle = batch_size, int(seed), shuffle
        self.epoch = 0
        self.position = 0  # how many of this epoch's samples the ranks have consumed together
        self.skipped = 0  # the damaged samples that this object has passed over
        self._schedule = Schedule(batch_size, self.rank, self.world_size, drop_last, uneven)
        self._endless, self._follow = endless, follow
        self._prefetch, self._num_workers = prefetch, num_workers
        self._iteration: object = None  # stands for the one iterator that may move the position
        self._use(BatchReader(dataset, packer, skip_damaged, self.world_size > 1 and not uneven))

    @property
    def dataset(self) -> Samples:
        return self._reader.dataset

    @property
    def step_size(self) -> int:
        """The global batch: how far a full step moves `position`."""
        return self._schedule.step_size

    @property
    def rank_offset(self) -> int:
        """Where this rank's batch begins within a full step."""
        return self.rank * self.batch_size

    def __len__(self) -> int:
        """The batches that this rank has in a whole epoch."""
        if self._endless:
            raise TypeError("An endless stream has no length.")
        return self._schedule.count(len(self.dataset))

    def __iter__(self) -> Iterator[Any]:
        if get_worker_info():
            raise InputError(
                "A DataStream cannot keep its position inside a DataLoader's workers. "
                "Iterate over it directly, and give num_workers to the DataStream."
            )
        # A loop that counts to len(self) stops short of the end, where the epoch turns.
        if self._iteration and self.position and not any(self._steps()):
            self._turn_epoch()
        iteration = self._iteration = object()
        while True:
            for batch in self._rest_of_epoch():
                yield batch
                if self._iteration is not iteration:
                    raise InputError(
                        "The stream was restored or iterated anew since this iterator was made. "
                        "Start a new loop over it."
                    )
            self._turn_epoch()
            if not self._endless:
                return

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was handed out. Prefetched ones do not count."""
        shards = self.dataset if isinstance(self.dataset, ShardDataset) else None
        state = StreamState(
            seed=self.seed,
            shuffle=self.shuffle,
            epoch=self.epoch,
            position=self.position,
            step_size=self.step_size,
            samples=len(self.dataset),
            fingerprint=None if shards is None else shards.fingerprint(),
            shards=None if shards is None else shards.shard_names,
        )
        return dataclasses.asdict(state)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from any rank's checkpoint, in its order. Nothing is read to get there."""
        state, dataset = parse_state(state_dict), self.dataset
        same_samples = True
        if isinstance(dataset, ShardDataset) and state.shards is not None:
            dataset = dataset.with_shards(state.shards) if self._follow else dataset
            same_samples = dataset.fingerprint() == state.fingerprint
        if not same_samples or len(dataset) != state.samples:
            raise InputError(
                f"The checkpoint is of other samples ({state.samples:,} of them) than this "
                f"stream's {len(dataset):,}. Use the same dataset, filter and split. "
                "If the dataset has only gained shards, pass follow=True."
            )
        self._switch_to(dataset)
        self.seed, self.shuffle = state.seed, state.shuffle
        self.epoch, self.position, self._iteration = state.epoch, state.position, None

    def _rest_of_epoch(self) -> Iterator[Any]:
        whole_epoch = self.position == 0
        if whole_epoch:
            self._begin_epoch()
        delivered = False
        for loaded, step in zip(self._buffer.map(self._orders()), self._steps(), strict=True):
            self.position = step.stop
            self.skipped += loaded.skipped
            if loaded.size:
                delivered = True
                yield loaded.batch
        if self._endless and whole_epoch and not delivered:
            raise DatasetError(
                f"Rank {self.rank} found no readable sample in a whole epoch, so an endless "
                "stream cannot go on. Check the dataset with `flowdc verify`."
            )

    def _begin_epoch(self) -> None:
        if self._follow and isinstance(dataset := self.dataset, ShardDataset):
            agreed = seen_by_all(dataset.available_shards(), self.world_size)
            self._switch_to(dataset.with_shards(agreed))
        if (size := len(self.dataset)) < (needed := self._schedule.smallest_step):
            remedy = "Use fewer ranks, or uneven=True without drop_last."
            if self._follow or not size:
                remedy = "Widen any filter, or wait for the download to finish more shards."
            raise DatasetError(
                f"The dataset has {size} samples, and a step needs {needed}. {remedy}"
            )

    def _turn_epoch(self) -> None:
        self.epoch, self.position = self.epoch + 1, 0

    def _steps(self) -> Iterator[range]:
        return self._schedule.steps(self.position, len(self.dataset))

    def _orders(self) -> Iterator[BatchOrder]:
        # The buffer keeps these. Were they to refer to the stream, its workers would outlive it.
        seed, epoch = self.seed, self.epoch
        order = Permutation(len(self.dataset), "epoch", seed, epoch) if self.shuffle else None
        return (
            BatchOrder(
                order.between(share.start, share.stop).tolist() if order else list(share),
                (seed, epoch, share.start),
            )
            for share in map(self._schedule.share, self._steps())
        )

    def _switch_to(self, dataset: Samples) -> None:
        if dataset is not self.dataset:
            self._use(dataclasses.replace(self._reader, dataset=dataset))

    def _use(self, reader: BatchReader) -> None:
        self._reader = reader
        self._buffer = IOBuffer(reader, prefetch=self._prefetch, num_workers=self._num_workers)
