"""The first pass over a manifest: its hosts, classes and duplicates."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flowdc.errors import InputError
from flowdc.manager.manifests import Manifest
from flowdc.manager.planning.ahead import one_ahead
from flowdc.manager.planning.classes import Classes, label_texts
from flowdc.manager.planning.duplicates import Duplicates, RowSet
from flowdc.manager.planning.hosts import NO_HOST, HostNumbers, url_starts

STRETCH_BYTES = 48 << 20  # the more rows at once, the fewer look-ups of the same host

_DIGEST_OR_BLANK = r"^\s*(?:[[:xdigit:]]{32}|[[:xdigit:]]{40}|[[:xdigit:]]{64})?\s*$"


@dataclass(frozen=True)
class Survey:
    rows: int
    host_names: pa.Array  # by host number
    host_rows: NDArray[np.int64]  # by host number
    classes: Classes
    duplicates: RowSet
    first_invalid_row: int | None

    @property
    def hosts(self) -> int:
        return len(self.host_names) - 1  # NO_HOST is none

    def largest_hosts(self, count: int) -> list[tuple[str, int]]:
        largest = np.argsort(-self.host_rows, kind="stable")[: count + 1]
        largest = largest[largest != NO_HOST][:count]
        return [(self.host_names[host].as_py(), int(self.host_rows[host])) for host in largest]


def take_survey(manifest: Manifest, row_hosts: IO[bytes], folder: Path) -> Survey:
    """Also writes each row's host number to `row_hosts`, as an int32."""
    columns = manifest.columns
    numbers = HostNumbers()
    host_rows = np.zeros(1, np.int64)
    labels: set[str] = set()
    first_invalid = None
    rows = 0
    with tempfile.TemporaryFile(dir=folder) as scratch:
        duplicates = Duplicates(scratch)
        for table, starts in one_ahead(_stretches(manifest)):
            hosts = numbers.of(starts)
            row_hosts.write(hosts.tobytes())
            counts = np.bincount(hosts, minlength=len(host_rows))
            counts[: len(host_rows)] += host_rows
            host_rows = counts
            valid = hosts != NO_HOST
            if first_invalid is None and not valid.all():
                first_invalid = rows + int(valid.argmin())
            urls = table[columns.url] if valid.all() else table[columns.url].filter(valid)
            duplicates.add(urls, rows + np.flatnonzero(valid))
            if columns.label:
                labels.update(label_texts(table[columns.label].unique()).drop_null().to_pylist())
            if columns.hash:
                _check_digests(manifest, table[columns.hash], rows)
            rows += len(table)
        repeats = duplicates.find(rows)
    return Survey(rows, numbers.names(), host_rows, Classes(labels), repeats, first_invalid)


def _stretches(manifest: Manifest) -> Iterator[tuple[pa.Table, pa.DictionaryArray]]:
    """The columns that the survey needs, and the starts of their URLs."""
    columns = manifest.columns
    wanted = dict.fromkeys(name for name in (columns.url, columns.label, columns.hash) if name)
    batches = manifest.batches(list(wanted))
    while True:
        held, size = [], 0
        while size < STRETCH_BYTES and (batch := next(batches, None)):
            held.append(batch)
            size += batch.nbytes
        if not held:
            return
        table = pa.Table.from_batches(held)
        yield table, url_starts(table[columns.url])


def _check_digests(manifest: Manifest, digests: pa.ChunkedArray, first_row: int) -> None:
    wrong = pc.index(pc.match_substring_regex(digests, _DIGEST_OR_BLANK), False).as_py()
    if wrong >= 0:
        raise InputError(
            f"{manifest.name}, data row {first_row + wrong + 1:,}: "
            f'"{digests[wrong].as_py()[:80]}" in column "{manifest.columns.hash}" '
            "is not an md5, sha1 or sha256 digest in hex. "
            "Correct or empty it, or give --hash-col another column."
        )
