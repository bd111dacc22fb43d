"""Datasets that the `datasets` library reads, streaming or map-style."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from flowdc.errors import FlowdcError, InputError
from flowdc.loaders.tokens.config import DatasetSpec
from flowdc.loaders.tokens.shares import PieceRows
from flowdc.loaders.tokens.sources.protocols import Tables
from flowdc.loaders.tokens.sources.texts import check_columns
from flowdc.text import printable

# The rows in a table, and in a map-style dataset's piece. Checkpoints depend on it.
_ROWS = 1024
_CUTS = {"line": "\n", "paragraph": "\n\n"}  # by the text builder's `sample_by`
_OWN_CELL_RULES = {"converters", "features", "keep_default_na", "na_filter", "na_values"}


class HuggingFaceTables:
    def __init__(self, spec: DatasetSpec) -> None:
        self._spec = spec
        with _explained(spec):
            self._builder = self._new_builder()
            converters = self._csv_converters()
            if converters:
                self._builder = self._new_builder(converters=converters)
            files = self._builder.config.data_files or {}
            if spec.split in files:
                files = {spec.split: files[spec.split]}
            paths = [str(path) for group in files.values() for path in group]
            stats = [os.stat(path) for path in paths if "://" not in path]
        self._is_local = bool(paths) and len(stats) == len(paths)
        self.outline: list[object] = [
            spec.name,
            spec.config,
            spec.split,
            [stat.st_size for stat in stats],
        ]
        # Like the files' paths, their folder may change.
        if options := {k: v for k, v in spec.options_for_builder.items() if k != "data_dir"}:
            self.outline.append(options)
        if converters:
            self.outline.append(list(converters))
        self.cut_at, config = None, self._builder.config
        if spec.verbatim and (cut := _CUTS.get(getattr(config, "sample_by", ""))):
            self.cut_at = "" if config.keep_linebreaks and cut == "\n" else cut
        self.identity = [
            self.outline,
            paths or self._builder.cache_dir,  # a Hub file's URL names its commit
            [group.origin_metadata for group in files.values()],  # a remote file's ETag
            [stat.st_mtime_ns for stat in stats],
        ]

    def open(self) -> Tables:
        return self._streamed() if self._spec.streaming else self._mapped()

    def scan(self) -> Iterator[Iterable[pa.Table]]:
        # Streaming local files saves the library's own copy of them, which may also be stale.
        if self._is_local:
            try:
                stream = self._streamed()
            except InputError:  # tar archives and slices of a split cannot be streamed
                pass
            else:
                return ([table] for table in stream.tables(stream.dataset))
        mapped = self._mapped()
        return (mapped.read(PieceRows(piece)) for piece in range(mapped.pieces))

    def _csv_converters(self) -> dict[str, Any]:
        """pandas would read the texts `None` and `NA` as missing, and `007` as 7."""
        spec = self._spec
        is_csv = hasattr(self._builder.config, "keep_default_na")
        if not (is_csv and spec.verbatim) or _OWN_CELL_RULES & spec.builder_options.keys():
            return {}
        is_text = dict.fromkeys(spec.text_columns, True)
        for column, operator, value in spec.conditions:
            if not all(isinstance(v, str) for v in (value if operator.endswith("in") else [value])):
                is_text[column] = False
            elif operator[0] not in "<>":
                is_text.setdefault(column, True)
        return {column: _cell for column in is_text if is_text[column]}

    def _new_builder(self, **options: Any) -> Any:
        import datasets  # takes a second or two, which a FLOW-DC source need not wait

        spec = self._spec
        return datasets.load_dataset_builder(
            spec.name, spec.config, data_files=spec.data_files, **spec.options_for_builder | options
        )

    def _streamed(self) -> "_Streamed":
        spec = self._spec
        with _explained(spec):
            dataset = self._builder.as_streaming_dataset(spec.split)
            if dataset.features:
                check_columns(spec, list(dataset.features))
            # Only Parquet can skip columns and row groups. Other builders refuse these options.
            if hasattr(self._builder.config, "filters"):
                filters = spec.filters if spec.streaming else None
                builder = self._new_builder(columns=spec.needed_columns, filters=filters)
                dataset = builder.as_streaming_dataset(spec.split)
        return _Streamed(spec, dataset)

    def _mapped(self) -> "_Mapped":
        with _explained(self._spec):
            self._builder.download_and_prepare()
            dataset = self._builder.as_dataset(self._spec.split)
        check_columns(self._spec, dataset.column_names)
        return _Mapped(dataset.select_columns(self._spec.needed_columns).with_format("arrow"))


@dataclass(frozen=True)
class _Streamed:
    spec: DatasetSpec
    dataset: Any

    @property
    def pieces(self) -> int:
        return int(self.dataset.num_shards)

    def read(self, part: PieceRows) -> Iterator[pa.Table]:
        first_row = 0
        for table in self.tables(self.dataset.shard(self.pieces, part.piece)):
            rows = part.pick(first_row, len(table))
            first_row += len(table)
            yield table if len(rows) == len(table) else table.take(rows)

    def tables(self, dataset: Any) -> Iterator[pa.Table]:
        # Unlike plain iteration, `iter` does not split the stream among DataLoader workers again.
        with _explained(self.spec):
            for table in dataset.with_format("arrow").iter(_ROWS):
                check_columns(self.spec, table.column_names)
                yield table.select(self.spec.needed_columns)


@dataclass(frozen=True)
class _Mapped:
    dataset: Any

    @property
    def pieces(self) -> int:
        return -(-len(self.dataset) // _ROWS)

    def read(self, part: PieceRows) -> Iterator[pa.Table]:
        table = self.dataset[part.piece * _ROWS : (part.piece + 1) * _ROWS]
        yield table.take(part.pick(0, len(table)))


def _cell(text: str) -> bytes | None:
    """pandas looks for missing values even among the strings that a converter returns."""
    return text.encode() or None


@contextlib.contextmanager
def _explained(spec: DatasetSpec) -> Iterator[None]:
    """The library and the parsers under it raise errors of every type."""
    try:
        yield
    except FlowdcError:
        raise
    except Exception as error:
        reason = printable(error.__cause__ or error).rstrip(".") or type(error).__name__
        raise InputError(
            f"{spec.label} cannot be read: {reason}. Check its name, config, split, data_files, "
            "filters and builder options."
        ) from error
