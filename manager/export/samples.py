"""A partition's samples and columns, for the writers of other formats."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from flowdc.errors import DatasetError
from flowdc.format.ledger import ROW_FIELDS, clear_of, without_hints
from flowdc.format.names import sample_key
from flowdc.manager.export.stored_split import digest_of
from flowdc.protocol.copies import FILE_HINT, STORE_HINT, hint
from flowdc.worker.http.body import Body, Spool, chunks_of
from flowdc.worker.http.content import EXTENSIONS
from flowdc.worker.shard.stored import read_stored


class Sample(NamedTuple):
    key: str
    body: Body
    extension: str


def read_samples(rows: pa.Table, scratch: Path) -> Iterator[Sample]:
    """Each body is good until the next sample is asked for."""
    facts = zip(*(ledger_column(rows, name) for name in ("sha256", "content_type")), strict=True)
    with contextlib.closing(read_stored(rows, scratch)) as bodies:
        for place, (body, (wanted, content_type)) in enumerate(zip(bodies, facts, strict=True)):
            assert body is not None
            key = sample_key(rows["row"][place].as_py())
            with contextlib.closing(body) if isinstance(body, Spool) else contextlib.nullcontext():
                if digest_of(chunks_of(body)) != wanted:
                    tar = "/".join(rows[name][place].as_py() for name in (STORE_HINT, FILE_HINT))
                    raise DatasetError(
                        f"The item of sample {key} in {tar} is damaged. "
                        "Run `flowdc verify --repair` on that dataset."
                    )
                yield Sample(key, body, EXTENSIONS.get(content_type, "bin"))


def ledger_column(rows: pa.Table, name: str) -> list[Any]:
    """One of the ledger's, or nulls if it had none of that name."""
    has_it = hint(name) in rows.column_names
    return list(rows[hint(name)].to_pylist()) if has_it else [None] * len(rows)


def manifest_columns(rows: pa.Table, *but: str | None) -> pa.Table:
    rows = without_hints(rows)
    return rows.select(
        [name for name in rows.column_names if name not in (*ROW_FIELDS.names, *but)]
    )


def joined(ours: dict[str, Any], others: pa.Table, also_taken: str = "") -> pa.Table:
    names = clear_of([*ours, also_taken], others.column_names)
    return pa.table([*ours.values(), *others.columns], names=[*ours, *names])
