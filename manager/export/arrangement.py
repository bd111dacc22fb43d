"""Which samples are exported, and where each goes. DuckDB works it out, on disk if need be."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flowdc.errors import InputError
from flowdc.format.ledger import SIDECAR_SUFFIXES
from flowdc.format.splits import LEFT_OUT, Lottery, assign_splits, split_order
from flowdc.format.summary import PLACEHOLDER_URLS
from flowdc.format.tar import BLOCK
from flowdc.manager.computing import Workforce
from flowdc.manager.export.choosing import Choosing, Step
from flowdc.manager.export.request import Request
from flowdc.manager.export.source import Source
from flowdc.manager.scratch_database import ScratchDatabase, scratch_database
from flowdc.worker.shard.tar import END_OF_ARCHIVE

TWINS = "a twin in another split"  # why a sample is left out


@dataclass(frozen=True)
class Arrangement:
    """Shards are counted through all splits. The two arrays are by a sample's number."""

    shard_rows: dict[str, list[int]]  # the size of each shard, by split
    shard_of: NDArray[np.int32]  # or LEFT_OUT
    place_of: NDArray[np.int64]  # sorts a shard's samples
    left_out: dict[str, int]  # by the flag that did it, or TWINS


def arrange(
    source: Source,
    request: Request,
    scratch: Path,
    choosing: Choosing | None = None,
    workforce: Workforce | None = None,
) -> Arrangement:
    """`workforce` computes any hashes that `choosing` needs."""
    lottery = Lottery(request.seed, request.group_by, source.info.split_seeds)
    with scratch_database(scratch) as database:
        for facts in _facts(source, request, lottery, choosing):
            database.append("samples", facts)
        left_out = _filter(database, _steps(database, request, choosing, scratch, workforce))
        if sum(left_out.values()) == source.samples:
            causes = " and ".join(left_out)
            raise InputError(f"None of the {source.samples:,} samples is left after {causes}.")
        if twins := _assign(database, source, request, lottery, scratch):
            left_out[TWINS] = twins
        shard_of = np.memmap(scratch / "shards", np.int32, "w+", shape=source.samples)
        place_of = np.memmap(scratch / "places", np.int64, "w+", shape=source.samples)
        shard_of[:] = LEFT_OUT
        shard_rows: dict[str, list[int]] = {}
        for index, split in enumerate(request.shares):
            sizes = shard_rows[split] = []
            first, placed, last_slot = sum(map(len, shard_rows.values())), 0, -1
            for numbers, slots in _slots(database, request, index):
                # A sample larger than a shard skips slots, and numbers may have no gaps.
                shards = len(sizes) - 1 + np.cumsum(np.diff(slots, prepend=last_slot) > 0)
                shard_of[numbers] = first + shards
                place_of[numbers] = placed + np.arange(len(slots))
                sizes += [0] * (int(shards[-1]) + 1 - len(sizes))
                for shard, count in zip(*np.unique(shards, return_counts=True), strict=True):
                    sizes[shard] += int(count)
                placed, last_slot = placed + len(slots), slots[-1]
    return Arrangement(shard_rows, shard_of, place_of, left_out)


def _facts(
    source: Source, request: Request, lottery: Lottery, choosing: Choosing | None
) -> Iterator[pa.Table]:
    """The little that decides a sample's place."""
    sizes = ["size", *(f"{suffix}_size" for suffix in SIDECAR_SUFFIXES)]
    needed = ["url", *sizes, *lottery.columns, *(choosing.columns if choosing else ())]
    condition, first = source.condition(request.where), 0
    for _, ledger in source.ledgers(needed + (condition.columns if condition else [])):
        count = len(ledger)
        members = (np.asarray(ledger[name].fill_null(-BLOCK)) for name in sizes)
        facts = {
            "number": np.arange(first, first := first + count),
            "bytes": sum(BLOCK + size + -size % BLOCK for size in members),
            "is_wanted": condition.matching(ledger) if condition else np.ones(count, bool),
            "url": ledger["url"] if request.drop_placeholders else pa.nulls(count, pa.string()),
        }
        facts |= choosing.facts(ledger) if choosing else {}
        decisive = lottery.facts(ledger)
        yield pa.table(facts | dict(zip(decisive.column_names, decisive.columns, strict=True)))


def _assign(
    database: ScratchDatabase, source: Source, request: Request, lottery: Lottery, scratch: Path
) -> int:
    """Make `assigned`: the wanted samples with their `split`. Returns how many twins get none."""
    wanted = "FROM samples WHERE is_wanted"
    if len(request.shares) == 1:
        database.run(f"CREATE VIEW assigned AS SELECT *, 0 AS split {wanted}")
        return 0
    # The database keeps the order of insertion, so both queries give the samples in one order.
    draws = (lottery.draw(pa.table(facts)) for facts in database.batches(wanted))
    order = split_order(request.shares, source.info)
    splits = assign_splits(draws, list(request.shares.values()), order, scratch)
    done = 0
    for batch in database.batches(f"SELECT number, key, bytes {wanted}"):
        own = splits[done : (done := done + len(batch))]
        database.append("assigned", batch.append_column("split", pa.array(own)))
    return int(np.count_nonzero(splits == LEFT_OUT))


def _steps(
    database: ScratchDatabase,
    request: Request,
    choosing: Choosing | None,
    scratch: Path,
    workforce: Workforce | None,
) -> Iterator[Step]:
    yield "--where", "false"  # it has been applied already
    if request.drop_placeholders:
        yield (
            "--drop-placeholders",
            f"""digest IN (
            SELECT digest FROM (SELECT DISTINCT digest, url FROM samples)
            GROUP BY digest HAVING count(*) >= {PLACEHOLDER_URLS})""",
        )
    if choosing and workforce:
        yield from choosing.by_content(database, scratch, workforce)
    if request.dedupe_content:
        firsts = "SELECT min(key) FROM samples WHERE is_wanted GROUP BY digest"
        yield "--dedupe-content", f"key NOT IN ({firsts})"
    if choosing:
        yield from choosing.by_count(database)


def _filter(database: ScratchDatabase, steps: Iterator[Step]) -> dict[str, int]:
    """Unmark the samples that the flags leave out. Returns how many each did."""
    counts: Counter[str] = Counter()
    for flag, condition in steps:
        database.run(f"UPDATE samples SET is_wanted = false WHERE is_wanted AND {condition}")
        unwanted = database.first("SELECT count(*) FROM samples WHERE NOT is_wanted")
        counts[flag] += unwanted - counts.total()
    return dict(+counts)


def _slots(
    database: ScratchDatabase, request: Request, split: int
) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """A split's samples in order, each with the one of equal slots in which it begins."""
    cost, rows = "bytes" if request.is_in_bytes else "1", f"FROM assigned WHERE split = {split}"
    total = database.first(f"SELECT sum({cost})::BIGINT {rows}")
    if not total:
        return
    room = request.shard_size
    if request.is_in_bytes and total + len(END_OF_ARCHIVE) > room:
        largest = database.first(f"SELECT max(bytes) {rows}")
        room = max(room - largest - len(END_OF_ARCHIVE), room // 2, 1)  # the last may stick out
    count, start = math.ceil(total / room), 0
    order = f"md5_number('{request.seed} order ' || key)" if request.shuffle else "number"
    query = f"SELECT number, {cost}::BIGINT AS cost {rows} ORDER BY {order}"
    for batch in database.batches(query):
        numbers, costs = (np.asarray(column) for column in batch.columns)
        starts = start + np.cumsum(costs) - costs
        start += int(costs.sum())
        # Python's integers, as bytes times shards can exceed 64 bits.
        yield numbers, (starts.astype(object) * count // total).astype(np.int64)
