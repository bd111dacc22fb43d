"""One rank's batches, and its place among them."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from flowdc.errors import DatasetError, InputError
from flowdc.loaders import ranks
from flowdc.loaders.shards.dataset import ShardDataset
from flowdc.loaders.streams.batches import BatchReader, Samples, can_pin
from flowdc.loaders.streams.checkpoint import StreamState, check_same_data, make_state, parse_state
from flowdc.loaders.streams.defaults import (
    ShuffleOption,
    choose_shuffle,
    draw_seed,
    is_client_share,
)
from flowdc.loaders.streams.epochs import Epoch, warn_if_slow
from flowdc.loaders.streams.io_buffer import IOBuffer
from flowdc.loaders.streams.local_order import WindowShape
from flowdc.loaders.streams.schedule import Schedule
from flowdc.loaders.streams.weights import SampleWeights, Weights, weigh
from flowdc.loaders.trainers.callers import Loop
from flowdc.loaders.trainers.loader import Loader


class DataStream(Loader[tuple[Epoch, int]]):
    """Iterating gives the rest of the current epoch, or epoch after epoch if `endless`.

    An epoch's order depends only on the seed, the epoch and the data. Each step takes the next
    `batch_size * world_size` samples of it, and each rank its own share of those. So `epoch` and
    `position` are all there is to resume from, whatever the ranks and workers.

    `shuffle="local"` reads large blocks ahead, and "global" single samples. True chooses the local
    one for S3 and for many tars. `seed` is 0, or drawn for a federated client's data. `weights` is
    "balanced" or a dict, by class or by the column `weight_by`; or a column of numbers; or a
    number for each sample.

    Every rank gets the same number of batches, unless `uneven` puts seeing each sample first.
    With `restart`, each loop begins its epoch anew; that is the default for evaluation, which is
    any stream that is unshuffled or uneven. With `follow`, each epoch takes in the shards that a
    running download has finished.
    """

    def __init__(
        self,
        dataset: Samples,
        batch_size: int = 1,
        *,
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        shuffle: ShuffleOption = True,
        weights: Weights | None = None,
        weight_by: str | None = None,
        drop_last: bool = False,
        uneven: bool = False,
        endless: bool = False,
        restart: bool | None = None,
        follow: bool = False,
        packer: Callable[[list[Any]], Any] | None = None,
        skip_damaged: bool = False,
        prefetch: int = 0,
        num_workers: int = 0,
        pin_memory: bool = False,
    ) -> None:
        if follow and not isinstance(dataset, ShardDataset):
            raise InputError("Only a ShardDataset can be followed. Give one, or leave out follow.")
        super().__init__()
        self.batch_size, self.seed = batch_size, int(seed or 0)
        self.shuffle = choose_shuffle(dataset, shuffle, follow)
        self._named_shuffle = self.shuffle if isinstance(shuffle, str) else None
        self._draws_seed = seed is None and is_client_share(dataset)
        self.epoch = 0
        self.position = 0  # how many of this epoch's samples the ranks have consumed together
        self.skipped = 0  # the damaged samples that this object has passed over
        self._given_rank, self._weighting = (rank, world_size), (weights, weight_by)
        self._single = Schedule(batch_size, 0, 1, drop_last, uneven)
        if rank is not None and world_size is not None:
            self._schedule()  # refuses an impossible rank at once
        self._endless, self._follow = endless, follow
        self._given_restart = restart
        self._is_for_evaluation = (uneven or not shuffle) and not endless
        self._prefetch, self._num_workers = prefetch, num_workers
        self._window: WindowShape | None = None  # fixed for the epoch, once it has begun
        self._iteration: object = None  # identifies the one iterator that may move the position
        self._abandoned: object = None  # the last one that was dropped before its end
        self._warned = shuffle == "global"
        reader = BatchReader(dataset, packer, skip_damaged, pin_memory and can_pin())
        self._use(reader, weigh(dataset, weights, weight_by))

    @property
    def dataset(self) -> Samples:
        return self._reader.dataset

    @property
    def rank(self) -> int:
        return self._schedule().rank

    @property
    def world_size(self) -> int:
        return self._schedule().world_size

    @property
    def step_size(self) -> int:
        """The global batch: how far a full step moves `position`."""
        return self._schedule().step_size

    @property
    def rank_offset(self) -> int:
        """Where this rank's batch begins within a full step."""
        return self.rank * self.batch_size

    def reset(self) -> None:
        """Go back to the start of the current epoch."""
        self._settle()
        self._to_start()

    def _to_start(self) -> None:
        self.position, self._iteration = 0, None

    def _length(self) -> int | None:
        return None if self._endless else self._schedule().count(len(self.dataset))

    def _run(self, loop: Loop) -> Iterator[Any]:
        if self._draws_seed and self.world_size == 1:  # several ranks must agree on theirs
            self.seed, self._draws_seed = draw_seed(), False
        return super()._run(loop)

    def _batches(self) -> Iterator[Any]:
        schedule = self._schedule()
        # A loop that takes exactly len(self) batches never reaches the end of its iterator.
        if self._has_ended(schedule):
            self._next_epoch()
        elif self._iteration and self._restarts():
            self.position = 0
        iteration = self._iteration = object()
        while True:
            for batch in self._rest_of_epoch(schedule):
                try:
                    yield batch
                except GeneratorExit:
                    self._abandoned = iteration
                    raise
                if self._iteration is not iteration:
                    raise InputError(
                        "The stream was restored, reset or iterated anew since this iterator was "
                        "made. Start a new loop over it."
                    )
            self._next_epoch()
            if not self._endless:
                return

    def _set_epoch(self, epoch: int) -> None:
        if epoch != self.epoch or self._has_ended(self._schedule()):
            self.epoch, self.position, self._iteration = epoch, 0, None

    def _place(self) -> tuple[Epoch, int]:
        return self._epoch(self._schedule()), self.position

    def _checkpoint(self, place: tuple[Epoch, int]) -> dict[str, Any]:
        return make_state(*place, self.step_size)

    def _load(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from any rank's checkpoint, in its order. Nothing is read to get there."""
        state, dataset, weights = parse_state(state_dict), self.dataset, self._weights
        if self._follow and isinstance(dataset, ShardDataset) and state.shards is not None:
            dataset = dataset.with_shards(state.shards)
            weights = weights if dataset is self.dataset else weigh(dataset, *self._weighting)
        check_same_data(state, dataset, weights)
        if dataset is not self.dataset:
            self._use(dataclasses.replace(self._reader, dataset=dataset), weights)
        self._go_to(state)
        with contextlib.suppress(InputError):  # the rank may not be known until the loop begins
            if self._has_ended(self._schedule()):
                self._next_epoch()

    def _load_between_loops(self, state_dict: Mapping[str, Any]) -> None:
        """Between two epochs only the number counts, so the dataset may have changed."""
        state = parse_state(state_dict)
        has_ended = state.samples - state.position < self._schedule().smallest_step
        if state.position and not has_ended and not self._given_restart:
            self._load(state_dict)
        else:
            self._go_to(dataclasses.replace(state, epoch=state.epoch + has_ended, position=0))

    def _go_to(self, state: StreamState) -> None:
        self.seed, self.shuffle, self._window = state.seed, state.shuffle, state.window
        self.epoch, self.position, self._iteration = state.epoch, state.position, None
        self._draws_seed = False

    def _will_restart(self) -> bool:
        was_abandoned = self._iteration is not None and self._iteration is self._abandoned
        return was_abandoned and self._restarts()

    def _schedule(self) -> Schedule:
        """Found anew each time, as frameworks start their ranks after the stream is made."""
        rank, world_size = ranks.find_rank(*self._given_rank)
        return dataclasses.replace(self._single, rank=rank, world_size=world_size)

    def _has_ended(self, schedule: Schedule) -> bool:
        if self._iteration:  # with `uneven`, this rank may have ended before the others
            return self.position > 0 and not any(schedule.steps(self.position, len(self.dataset)))
        return self.position > 0 and len(self.dataset) - self.position < schedule.smallest_step

    def _epoch(self, schedule: Schedule) -> Epoch:
        window = self._window
        if window is None or (not self.position and window.slots != schedule.step_size):
            window = WindowShape.fitting(schedule)
        return Epoch(self.dataset, self._weights, self.shuffle, window, self.seed, self.epoch)

    def _rest_of_epoch(self, schedule: Schedule) -> Iterator[Any]:
        whole_epoch = self.position == 0
        if whole_epoch:
            self._begin_epoch(schedule)
        if not (self._warned or schedule.rank or self.shuffle == "local"):
            self._warned = warn_if_slow(self.dataset, bool(self.shuffle))
        epoch, delivered = self._epoch(schedule), False
        self._window = epoch.window
        batches = self._buffer.map(epoch.requests(schedule, self.position))
        steps = schedule.steps(self.position, len(self.dataset))
        for loaded, step in zip(batches, steps, strict=True):
            self.position = step.stop
            self.skipped += loaded.skipped
            if loaded.size:
                delivered = True
                yield loaded.batch
        if self._endless and whole_epoch and not delivered:
            raise DatasetError(
                f"Rank {schedule.rank} found no readable sample in a whole epoch, so an endless "
                "stream cannot go on. Check the dataset with `flowdc verify`."
            )

    def _begin_epoch(self, schedule: Schedule) -> None:
        if self._named_shuffle:  # a checkpoint's other order holds only until its epoch ends
            self.shuffle = self._named_shuffle
        if self._follow and isinstance(dataset := self.dataset, ShardDataset):
            agreed = ranks.seen_by_all(dataset._shards_on_offer(), schedule.world_size)
            if (grown := dataset.with_shards(agreed)) is not dataset:
                reader = dataclasses.replace(self._reader, dataset=grown)
                self._use(reader, weigh(grown, *self._weighting))
        schedule.check_enough(len(self.dataset), may_grow=self._follow)

    def _next_epoch(self) -> None:
        self.epoch, self.position = self.epoch + 1, 0

    def _use(self, reader: BatchReader, weights: SampleWeights | None) -> None:
        self._reader, self._weights = reader, weights
        self._buffer = IOBuffer(
            reader,
            prefetch=self._prefetch,
            num_workers=self._num_workers,
            pin_memory=reader.pin_memory,
        )
