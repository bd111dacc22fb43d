"""The Python API."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from flowdc.errors import DatasetError, InputError
from flowdc.format.dataset import Dataset, by_partition
from flowdc.manager.run import EngineName, run_download
from flowdc.manager.status import DatasetStatus, read_status
from flowdc.manager.verify import Verification, verify_dataset
from flowdc.settings.loading import make_settings

if TYPE_CHECKING:
    import pandas as pd

Location = str | os.PathLike[str]


def download(
    manifest: "Location | pa.Table | pd.DataFrame",
    output: Location,
    *,
    config: Location | None = None,
    engine: EngineName = "local",
    **options: Any,
) -> DatasetStatus:
    """Download `manifest` into the folder `output`, or go on with what is there.

    `options` are the command line's flags, with underscores: `chunk_size=5000`,
    `max_rate={"*.example.org": 10}`. They win over the `config` file. Unusable input raises
    `InputError`. A run that had to stop early returns a status whose `finished` is false.
    """
    if engine not in ("local", "taskvine"):
        raise InputError(f'engine cannot be {engine!r}. Use "local" or "taskvine".')
    return run_download(manifest, output, make_settings(config, **options), engine)


def status(output: Location) -> DatasetStatus:
    """Count the rows of a dataset, finished or not, in a folder or at an s3:// URL."""
    return read_status(output)


def verify(output: Location, *, repair: bool = False) -> Verification:
    """Check every shard. `repair` sets the damaged ones aside for the next run to fetch again."""
    return verify_dataset(output, repair=repair)


def read_ledger(output: Location, columns: Sequence[str] | None = None) -> "pd.DataFrame":
    """The outcome that stands for each row, in the manifest's order. `row` is always included."""
    import pandas as pd

    dataset = Dataset(output)
    if not (summaries := dataset.summaries()):
        raise DatasetError(f"{dataset.store.location} has no finished shard yet. Let it download.")
    known = dataset.ledger(summaries[0].stem).column_names
    if unknown := [name for name in columns or () if name not in known]:
        raise InputError(f'The ledger has no column "{unknown[0]}". It has {", ".join(known)}.')
    parts = (dataset.merged_ledger(s, columns) for s in by_partition(summaries).values())
    # Plain conversion turns whole numbers into floats wherever one is missing.
    integers = {
        pa.int16(): pd.Int16Dtype(),
        pa.int32(): pd.Int32Dtype(),
        pa.int64(): pd.Int64Dtype(),
    }
    table = pa.concat_tables(parts).sort_by("row")
    frame: pd.DataFrame = table.to_pandas(types_mapper=integers.get, ignore_metadata=True)
    return frame
