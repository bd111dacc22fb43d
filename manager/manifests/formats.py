"""Telling a file's format by its content."""

from collections.abc import Iterator

import pyarrow as pa

from flowdc.manager.manifests.columnar import ParquetPart
from flowdc.manager.manifests.part import Part
from flowdc.manager.manifests.sources import Source
from flowdc.settings.manifest import ManifestOptions


def open_part(source: Source, options: ManifestOptions) -> Part:
    with source.open() as file:
        start = file.read(8)
    return ParquetPart(source) if start.startswith(b"PAR1") else _UrlList(source)


class _UrlList:
    schema = pa.schema({"url": pa.string()})

    def __init__(self, source: Source) -> None:
        self.name = source.name
        self._source = source

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        with self._source.open() as file:
            while lines := file.readlines(1 << 22):
                urls = [url for line in lines if (url := line.decode().strip())]
                yield pa.record_batch([urls], self.schema)
