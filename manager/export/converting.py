"""Writing an export's partitions in another format, on this machine."""

import shutil
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
from rich.console import Console
from rich.progress import track

from flowdc.files import empty_folder
from flowdc.format.info import DatasetInfo
from flowdc.format.names import shard_stem
from flowdc.manager.dataset.plan import partition_path
from flowdc.manager.dataset.state import StateFolder
from flowdc.manager.export.folders import write_folders, write_metadata
from flowdc.manager.export.img2dataset import write_img2dataset
from flowdc.manager.export.parquet import write_parquet
from flowdc.manager.export.places import deliver
from flowdc.resources import usable_cores
from flowdc.settings.export import ExportSettings
from flowdc.storage import Store
from flowdc.worker.shard.partition import read_partition

_WRITERS: dict[str, Callable[[pa.Table, DatasetInfo, str, Path], None]] = {
    "folders": write_folders,
    "img2dataset": write_img2dataset,
    "parquet": write_parquet,
}
_MAX_THREADS = 8  # each holds a partition and a batch of items


def convert(folder: Path, info: DatasetInfo, destination: Store, settings: ExportSettings) -> None:
    """`folder` has the partition files, and a mark for each that is whole at the destination."""
    state, count = StateFolder.of(folder), len(info.partition_rows)
    paths = [partition_path(state.plan, index) for index in range(count)]
    state.published.mkdir(exist_ok=True)

    def convert_one(index: int) -> None:
        stem = shard_stem(index, count)
        if (state.published / stem).exists():
            return
        rows, draft = read_partition(paths[index]), empty_folder(state.work / stem)
        _WRITERS[settings.format](rows, info, stem, draft)
        deliver(draft, destination, is_many=settings.format == "folders")
        shutil.rmtree(draft)
        (state.published / stem).touch()

    pool = ThreadPoolExecutor(settings.processes or min(usable_cores(), _MAX_THREADS))
    try:
        done = pool.map(convert_one, range(count))
        is_shown = not settings.quiet and sys.stderr.isatty()
        label = f"Writing {count:,} shard(s)"
        if not (settings.quiet or is_shown):
            print(label, file=sys.stderr)
        list(track(done, label, count, console=Console(stderr=True), disable=not is_shown))
    finally:
        pool.shutdown(cancel_futures=True)
    if settings.format == "folders":
        draft = empty_folder(state.work / "metadata")
        write_metadata(map(read_partition, paths), info, draft)
        deliver(draft, destination)
