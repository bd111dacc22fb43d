"""The column that keeps the URLs of one manifest row in one split.

It begins as a digest of the row's first URL. No update changes what a sample's split follows from.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from flowdc.format.secrets import public_urls
from flowdc.format.splits import GROUP_COLUMN
from flowdc.manager.scratch_database import scratch_database

FatesByFile = Iterator[tuple[int, pa.Table]]

# A stored sample that gains siblings lends them the digest of its bytes, and so keeps its split.
_KEPT = f"""
    WITH known AS NOT MATERIALIZED (
        SELECT *, coalesce(earlier, digest) AS held FROM fates LEFT JOIN old USING (key))
    SELECT known.* EXCLUDE (fresh, earlier, digest, held),
           if(fresh ISNULL, earlier, coalesce(held, oldest, fresh)) AS {GROUP_COLUMN}
    FROM known LEFT JOIN (
        SELECT fresh, held AS oldest FROM known SEMI JOIN (
            SELECT min(key) AS key FROM known WHERE held NOTNULL AND fresh NOTNULL GROUP BY fresh
        ) USING (key)) USING (fresh)
    ORDER BY file, position
"""


def first_groups(first_urls: pa.Array) -> pa.Array:
    """Null stays null, for a row of one URL."""
    urls = public_urls(pa.chunked_array([first_urls])).cast(pa.binary()).to_pylist()
    return pa.array([url and xxhash.xxh3_64_hexdigest(url) for url in urls], pa.string())


@contextlib.contextmanager
def with_kept_groups(
    fates_by_file: FatesByFile,
    read_new: Callable[[int], pa.Table],
    old_partitions: Iterable[tuple[pa.Table, pa.Table | None]],
    scratch: Path,
) -> Iterator[FatesByFile]:
    """The fates, with each row's group. An old partition is its rows, and its ledger if any."""
    with scratch_database(scratch) as database:
        database.run("CREATE TABLE earlier (key BIGINT, earlier TEXT)")
        database.run("CREATE TABLE digests (key BIGINT, digest TEXT)")
        for rows, ledger in old_partitions:
            found = pa.table({"key": rows["row"], "earlier": _groups(rows)})
            database.run("INSERT INTO earlier FROM given", given=found)
            if ledger is not None:
                digests = pc.coalesce(ledger["original_sha256"], ledger["sha256"])
                found = pa.table({"key": ledger["row"], "digest": digests})
                database.run("INSERT INTO digests FROM given", given=found)
        database.run("CREATE VIEW old AS FROM earlier LEFT JOIN digests USING (key)")
        for file, fates in fates_by_file:
            fresh = _groups(read_new(file)).take(fates["position"])
            database.append("fates", fates.append_column("fresh", fresh))
        yield database.groups("file", _KEPT)


def _groups(rows: pa.Table) -> pa.Array | pa.ChunkedArray:
    has_them = GROUP_COLUMN in rows.column_names
    return rows[GROUP_COLUMN].cast(pa.string()) if has_them else pa.nulls(len(rows), pa.string())
