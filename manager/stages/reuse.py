"""`--reuse`: taking rows' items from other datasets, matched by URL."""

import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from flowdc.errors import DatasetError, InputError
from flowdc.format.dataset import Dataset
from flowdc.format.ledger import (
    DUPLICATE_HINT,
    EXIF_FIELD,
    IMAGE_FIELDS,
    outcome_fields,
    sample_lines,
)
from flowdc.format.names import INFO_FILE, tar_name
from flowdc.format.secrets import without_secrets
from flowdc.locations import DISK
from flowdc.manager.dataset.writer import Writer
from flowdc.manager.scratch_database import ScratchDatabase, scratch_database
from flowdc.manager.stages import img2dataset
from flowdc.manager.stages.copies import PendingCopies
from flowdc.manager.stages.pending import Pending
from flowdc.protocol.alterations import is_altered, is_second_hand
from flowdc.protocol.copies import (
    CARRIED_COLUMNS,
    FILE_HINT,
    PROCESS_HINT,
    STORE_HINT,
    CopyOrder,
    copy_hints,
    hint,
    with_order,
)
from flowdc.settings import ImageOptions, Settings
from flowdc.settings.hosts import applies_to
from flowdc.settings.loading import fixed_settings
from flowdc.storage import Store, open_store
from flowdc.worker.shard.partition import read_partition

_ALTERED_MARK = "reused from an altered copy"  # the `error_message` of such an item's success

# What a copy task is told of a stored item.
_HINTS = pa.schema(
    [
        *((STORE_HINT, pa.string()), (FILE_HINT, pa.string()), (PROCESS_HINT, pa.bool_())),
        *(
            (hint(field.name), pa.int64() if pa.types.is_timestamp(field.type) else field.type)
            for field in outcome_fields()
            if field.name in CARRIED_COLUMNS
        ),
    ]
)

# Of several items for one URL, a row gets the first that is not altered, or else the first.
_MATCHES = """
    CREATE TABLE matches AS
    SELECT partition, position, item FROM wanted JOIN (
        SELECT url, coalesce(min(item) FILTER (NOT is_altered), min(item)) AS item
        FROM items GROUP BY url
    ) USING (url)
"""
_COUNTS = """
    SELECT count(*) FILTER (NOT is_altered) AS whole, count(*) FILTER (is_altered) AS altered
    FROM matches JOIN items USING (item) WHERE source = ?
"""
# Items are numbered in the order of their tars, which is the quickest to read them in.
_TAKEN = """
    SELECT * EXCLUDE (item, url, source, is_altered) FROM matches JOIN items USING (item)
    WHERE ? OR NOT is_altered ORDER BY partition, item, position
"""


def check_sources(locations: Sequence[str], output: Path) -> None:
    for store in map(open_store, locations):
        if os.path.realpath(store.location) == os.path.realpath(output):
            raise InputError("--reuse names the output folder itself. Give -o a new folder.")
        if store.sizes(INFO_FILE):
            _readable_tars(_settled_dataset(store))
        elif not img2dataset.shard_names(store):
            raise InputError(
                f"--reuse finds no dataset in {store.location}. Give the output folder of "
                "FLOW-DC, or of img2dataset in its format `webdataset` or `files`."
            )


def pending_reuse(writer: Writer, to_fetch: Pending, *, from_itself: bool = False) -> PendingCopies:
    """A task for each partition with rows `to_fetch` whose items another dataset has.

    `from_itself` also looks among the dataset's own items, as a URL may have passed to another row.
    """
    pending, settings = PendingCopies(writer), writer.settings
    pending.suits_cluster = False
    sources = [_shards_at(open_store(location), settings) for location in settings.reuse]
    if from_itself and not settings.bbox_col:
        sources.append(_our_shards(writer.dataset, settings))
    if not (sources and to_fetch):
        return pending
    generations = {part.index: part.first_generation for part in to_fetch}
    with scratch_database(writer.state.scratch) as database:
        _load_items(database, sources)
        for part in to_fetch:
            database.append("wanted", _wanted_rows(writer, part.index, to_fetch.positions(part)))
        database.run(_MATCHES)
        for index, found in database.groups("partition", _TAKEN, settings.reuse_altered):
            pq.write_table(found, path := writer.state.scratch / f"found-{index}.parquet")
            make = functools.partial(_copy_table, writer, index, path)
            pending.add(index, len(found), generations[index], make)
        for source, location in enumerate(settings.reuse):
            (counts,) = database.run(_COUNTS, source).to_pylist()
            writer.notices.append(_notice(location, settings, **counts))
    return pending


def _notice(location: str, settings: Settings, whole: int, altered: int) -> str:
    taken = whole + altered * settings.reuse_altered
    notice = f"{location} has the items of {taken:,} rows that are left to fetch."
    if not altered:
        return notice
    how = "were resized, re-encoded or blurred there, or may have been"
    if settings.reuse_altered:
        return f"{notice} {altered:,} of those {how}. The ledger marks them."
    return f"{notice} {altered:,} more {how}, so they are fetched. --reuse-altered takes them."


def _load_items(database: ScratchDatabase, sources: list["_Shards"]) -> None:
    """Fill the table `items` with the stored items of all sources."""
    count, nothing = 0, pa.table({"url": pa.array([], pa.string())})
    database.append("items", _item_lines(nothing, np.zeros(0, np.bool_), 0, first=0))
    for source, shards in enumerate(sources):
        for items, altered in shards:
            database.append("items", _item_lines(items, altered, source, first=count))
            count += len(items)


def _item_lines(items: pa.Table, altered: NDArray[np.bool_], source: int, first: int) -> pa.Table:
    """`items` has `url` and some of `_HINTS`. The others become null."""
    count, given = len(items), set(items.column_names)
    lines = {
        field.name: (items[field.name] if field.name in given else pa.nulls(count)).cast(field.type)
        for field in _HINTS
    }
    lines[hint("error_message")] = pc.if_else(altered, _ALTERED_MARK, None)
    lines |= {"url": items["url"].cast(pa.string()), "is_altered": altered}
    lines |= {"source": np.full(count, source), "item": np.arange(first, first + count)}
    return without_secrets(pa.table(lines))  # img2dataset's URLs are whole


# A shard's items, and which of them only --reuse-altered may take.
_Shards = Iterator[tuple[pa.Table, NDArray[np.bool_]]]


def _shards_at(store: Store, settings: Settings) -> _Shards:
    if store.sizes(INFO_FILE):
        yield from _our_shards(_settled_dataset(store), settings)
    else:
        yield from _img2dataset_shards(store, settings)


def _settled_dataset(store: Store) -> Dataset:
    dataset = Dataset(store.location)
    if any(map(dataset.awaits_rewrite, dataset.summaries())):
        raise DatasetError(f"An update or a removal in {store.location} is unfinished. Finish it.")
    return dataset


def _our_shards(dataset: Dataset, settings: Settings) -> _Shards:
    theirs, ours = fixed_settings(Settings()) | dataset.info.settings, fixed_settings(settings)
    is_alike = all(theirs[name] == ours[name] for name in vars(ImageOptions()) if name in ours)
    is_alike &= not settings.bbox_col  # the manifest's boxes may differ from those blurred there
    process = settings.decodes_images and not is_alike
    # A download with this run's image options made the very items that this run asks for. An
    # export may have made them from items that were altered before.
    is_as_asked = is_alike and not dataset.info.is_export
    for stem, store in _readable_tars(dataset).items():
        ledger = sample_lines(dataset.ledger(stem)).sort_by("item_offset")
        hints = copy_hints(ledger, store.location, tar_name(stem), process=process)
        items = pa.table({"url": ledger["url"], **hints})
        yield items, is_second_hand(items) if is_as_asked else is_altered(items)


def _readable_tars(dataset: Dataset) -> dict[str, Store]:
    """Where each shard's tar is, by its stem. One that is missing is left out."""
    summaries, home = dataset.summaries(), dataset.store
    tars = {summary.tar: summary.stem for summary in summaries if summary.tar}
    store = dataset.tars(summaries)
    if not store.is_readable:
        raise DatasetError(
            f"--reuse cannot read {store.location}. Copy its tars to {home.location}."
        )
    return {tars[name]: place for place in (store, home) for name in place.sizes() if name in tars}


def _img2dataset_shards(store: Store, settings: Settings) -> _Shards:
    schema = _HINTS.append(pa.field("url", pa.string()))
    common = {STORE_HINT: store.location, PROCESS_HINT: settings.decodes_images}
    for shard in img2dataset.shard_names(store):
        lines = [
            {"url": url, **common, **{hint(name): value for name, value in line.items()}}
            for url, line in img2dataset.stored_items(store, shard)
        ]
        yield (items := pa.Table.from_pylist(lines, schema)), is_altered(items)


def _wanted_rows(writer: Writer, partition: int, positions: list[int] | None) -> pa.Table:
    """The position and URL of the rows that a download would request."""
    rows = writer.rows(partition)
    rows = rows.append_column(hint("position"), pa.array(np.arange(len(rows))))
    rows = rows if positions is None else rows.take(positions)
    if DUPLICATE_HINT in rows.column_names:
        rows = rows.filter(pc.invert(rows[DUPLICATE_HINT]))
    hosts = pc.unique(rows["host"].drop_null()).to_pylist()
    allowed = [host for host in hosts if not applies_to(writer.settings.deny_host, host)]
    # A path may mean another file in another dataset, and is read as quickly as it is copied.
    allowed = [host for host in allowed if host != DISK.host]
    rows = rows.filter(pc.is_in(rows["host"], pa.array(allowed, pa.string())))
    wanted = {"partition": np.full(len(rows), partition), "position": rows[hint("position")]}
    return pa.table({**wanted, "url": rows["url"]})


def _copy_table(writer: Writer, partition: int, found_file: Path) -> pa.Table:
    found, settings = read_partition(found_file), writer.settings
    rows = writer.rows(partition).take(found["position"])
    # The new shard's ledger must have the same columns as those of downloads.
    unwanted = [] if settings.extract_exif else [EXIF_FIELD.name]
    if not settings.decodes_images:  # takedowns and --hash-col need the original's digest
        unwanted += [name for name in IMAGE_FIELDS.names if name != "original_sha256"]
    for field in _HINTS:
        if field.name not in map(hint, unwanted):
            rows = rows.append_column(field, found[field.name].cast(field.type))
    return with_order(rows, CopyOrder("reuse"))
