"""From shards to training. Each name is imported on first use, as some need heavy extras."""

from typing import TYPE_CHECKING

from flowdc.lazy import lazy_exports

if TYPE_CHECKING:
    from flowdc.loaders.shards.data_store import DataStore as DataStore
    from flowdc.loaders.shards.dataset import ShardDataset as ShardDataset
    from flowdc.loaders.shards.gaps import DamagedSampleError as DamagedSampleError
    from flowdc.loaders.shards.gaps import RemovedSampleError as RemovedSampleError
    from flowdc.loaders.shards.mixed import MixedDataset as MixedDataset
    from flowdc.loaders.shards.sample_list import SampleList as SampleList
    from flowdc.loaders.streams.coordinator import DataCoordinator as DataCoordinator
    from flowdc.loaders.streams.io_buffer import IOBuffer as IOBuffer
    from flowdc.loaders.streams.packer import Packer as Packer
    from flowdc.loaders.streams.stream import DataStream as DataStream
    from flowdc.loaders.tokens import TrainingDataLoader as TrainingDataLoader
    from flowdc.loaders.tokens import TrainingDataLoaderConfig as TrainingDataLoaderConfig
    from flowdc.loaders.tokens import (
        load_training_dataloader_config as load_training_dataloader_config,
    )
else:
    _HOMES = {
        "DamagedSampleError": "flowdc.loaders.shards.gaps",
        "RemovedSampleError": "flowdc.loaders.shards.gaps",
        "DataStore": "flowdc.loaders.shards.data_store",
        "MixedDataset": "flowdc.loaders.shards.mixed",
        "SampleList": "flowdc.loaders.shards.sample_list",
        "ShardDataset": "flowdc.loaders.shards.dataset",
        "DataCoordinator": "flowdc.loaders.streams.coordinator",
        "DataStream": "flowdc.loaders.streams.stream",
        "IOBuffer": "flowdc.loaders.streams.io_buffer",
        "Packer": "flowdc.loaders.streams.packer",
        "TrainingDataLoader": "flowdc.loaders.tokens",
        "TrainingDataLoaderConfig": "flowdc.loaders.tokens",
        "load_training_dataloader_config": "flowdc.loaders.tokens",
    }
    __all__ = list(_HOMES)
    __getattr__ = lazy_exports(__name__, _HOMES)
