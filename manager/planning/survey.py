"""The first pass over a manifest: its hosts, classes and duplicates."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flowdc.errors import InputError
from flowdc.manager.manifests import Manifest
from flowdc.manager.manifests.content import count_other_schemes
from flowdc.manager.manifests.digests import HEX_OR_BLANK
from flowdc.manager.planning.ahead import one_ahead
from flowdc.manager.planning.classes import NO_KNOWN_CLASSES, Classes, KnownClasses, label_texts
from flowdc.manager.planning.duplicates import Duplicates
from flowdc.manager.planning.hosts import NO_HOST, HostNumbers, distinct_starts

STRETCH_BYTES = 64 << 20  # the more rows at once, the fewer look-ups of the same host

_MAX_CLASSES_LENGTH = 100_000_000  # of all distinct labels together, in characters
_MAX_SCHEMES = 20


@dataclass(frozen=True)
class Survey:
    rows: int
    host_names: pa.Array  # by host number
    host_rows: NDArray[np.int64]  # by host number
    classes: Classes
    first_invalid_row: int | None
    other_schemes: Counter[str]  # rows whose URL is invalid for its scheme, such as ftp://

    @property
    def hosts(self) -> int:
        return len(self.host_names) - 1  # NO_HOST is none

    def largest_hosts(self, count: int) -> list[tuple[str, int]]:
        largest = np.argsort(-self.host_rows, kind="stable")[: count + 1]
        largest = largest[largest != NO_HOST][:count]
        return [(self.host_names[host].as_py(), int(self.host_rows[host])) for host in largest]

    def hosts_among(self, names: list[str]) -> list[str]:
        """Those of the `names` that the manifest has."""
        found = pc.is_in(self.host_names, pa.array(names, pa.string()))
        return list(self.host_names.filter(found).to_pylist())


def take_survey(
    manifest: Manifest,
    row_hosts: IO[bytes] | None = None,
    duplicates: Duplicates | None = None,
    known: KnownClasses = NO_KNOWN_CLASSES,
) -> Survey:
    """Also writes each row's host number to `row_hosts` as int32, and its URL to `duplicates`."""
    columns = manifest.columns
    numbers = HostNumbers(web_only=manifest.is_literal)
    host_rows = np.zeros(1, np.int64)
    labels = _Labels(manifest)
    schemes: Counter[str] = Counter()
    first_invalid = None
    rows = 0
    for batch, hosts in _with_hosts(manifest, numbers):
        if row_hosts:
            row_hosts.write(hosts.data)
        counts = np.bincount(hosts, minlength=len(host_rows))
        counts[: len(host_rows)] += host_rows
        host_rows = counts
        urls, valid = batch[columns.url], hosts != NO_HOST
        if not valid.all():
            if first_invalid is None:
                first_invalid = rows + int(valid.argmin())
            schemes += count_other_schemes(urls.filter(~valid))
            schemes = Counter(dict(schemes.most_common(_MAX_SCHEMES)))
            urls = urls.filter(valid)
        if duplicates:
            duplicates.add(urls, rows + np.flatnonzero(valid))
        if columns.label:
            labels.add(batch[columns.label])
        if columns.hash:
            _check_digests(manifest, batch[columns.hash], rows)
        rows += len(batch)
    classes = Classes(labels.distinct, known)
    return Survey(rows, numbers.names(), host_rows, classes, first_invalid, schemes)


def _with_hosts(
    manifest: Manifest, numbers: HostNumbers
) -> Iterator[tuple[pa.RecordBatch, NDArray[np.int32]]]:
    for batches, starts, places in one_ahead(_stretches(manifest)):
        hosts = numbers.of(starts)
        while batches:
            yield batches.pop(0), hosts.take(places.pop(0))


def _stretches(
    manifest: Manifest,
) -> Iterator[tuple[list[pa.RecordBatch], pa.Array, list[NDArray[np.int32]]]]:
    """The columns that the survey needs, with the distinct starts of their URLs."""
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
        yield held, *distinct_starts([batch[columns.url] for batch in held])


class _Labels:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._length = 0
        self.distinct: set[str] = set()

    def add(self, labels: pa.Array) -> None:
        try:
            new = set(label_texts(labels.unique()).drop_null().to_pylist()) - self.distinct
        except UnicodeError:
            raise InputError(
                f'Column "{self._manifest.columns.label}" of {self._manifest.name} has labels that '
                "are not UTF-8. Export it again, or give --label-col another column."
            ) from None
        self.distinct |= new
        self._length += sum(map(len, new))
        if self._length > _MAX_CLASSES_LENGTH:
            raise InputError(
                f'The distinct labels in column "{self._manifest.columns.label}" of '
                f"{self._manifest.name} have more than {_MAX_CLASSES_LENGTH:,} characters, which "
                "is the limit. Give --label-col a column of classes, or rename this one."
            )


def _check_digests(manifest: Manifest, digests: pa.Array, first_row: int) -> None:
    wrong = pc.index(pc.match_substring_regex(digests, HEX_OR_BLANK), False).as_py()
    if wrong >= 0:
        text = digests.cast(pa.binary())[wrong].as_py().decode(errors="replace")
        raise InputError(
            f"{manifest.name}, data row {first_row + wrong + 1:,}: "
            f'"{text[:80]}" in column "{manifest.columns.hash}" '
            "is not an md5, sha1 or sha256 digest in hex or base64. "
            "Correct or empty it, or give --hash-col another column."
        )
