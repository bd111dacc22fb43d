"""Finding the rows that `flowdc remove` is to take down."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdc.format.conditions import Condition
from flowdc.format.ledger import clear_of, outcome_fields, without_hints
from flowdc.format.names import sample_key
from flowdc.format.outcomes import Reason
from flowdc.manager.dataset.sameness import differing_cells
from flowdc.manager.dataset.takedowns import RemovedRows, read_takedowns
from flowdc.manager.dataset.writer import Writer
from flowdc.text import printable


@dataclass(kw_only=True)
class Removal:
    """What `remove` did, or with `dry_run` would do."""

    rows: int = 0  # taken down now, whether or not they had a sample
    samples: int = 0  # of those rows, the ones whose item was stored
    already_removed: int = 0
    unmatched: int = 0  # listed URLs and digests that no row has. They stay out in future too
    pending: int = 0  # other rows that are left to fetch, as when their item turned out damaged
    problems: list[str] = field(default_factory=list)  # what kept the bytes from leaving

    def __str__(self) -> str:
        lines = [f"{self.rows:,} row(s) to take down, with {self.samples:,} stored sample(s)."]
        if self.already_removed:
            lines.append(f"{self.already_removed:,} more were taken down before.")
        if self.unmatched:
            lines.append(f"{self.unmatched:,} of the listed match no row, and are only kept out.")
        if self.pending and not self.problems:
            lines.append(f"{self.pending:,} other row(s) have no outcome. Run the download again.")
        return "\n".join([*lines, *map(printable, self.problems)])


class Search:
    def __init__(
        self, where: str | None, urls: pa.Array, digests: pa.Array, why: str | None
    ) -> None:
        self.found = Removal()
        self._where, self._why = where, why
        self._listed = {"url": urls, "sha256": digests}
        self._places = {
            name: {value: place for place, value in enumerate(values.to_pylist())}
            for name, values in self._listed.items()
        }
        self._is_matched = {name: np.zeros(len(v), np.bool_) for name, v in self._listed.items()}

    def takedowns(self, writer: Writer, changed: set[int]) -> Iterator[pa.Table]:
        """The new lines of removed.jsonl. Adds to `changed` the partitions to rewrite."""
        removed = RemovedRows(writer.folder, writer.info)
        condition = None if self._where is None else _condition(self._where, writer)
        for index, rows in _all_rows(writer):
            whys, later = self._whys(rows, condition), rows
            is_outdated = any(shard.outdated for shard in writer.shards.of(index))
            if is_outdated and index not in writer.lost_partitions:  # such a sample has two forms
                later = _as_planned(rows, writer.rows(index))
                whys = pc.coalesce(whys, self._whys(later, condition))
            is_old = np.asarray(removed.whys(rows["row"]).is_valid(), np.bool_)
            is_hit = np.asarray(whys.is_valid(), np.bool_)
            self.found.already_removed += int((is_hit & is_old).sum())
            lines = pa.table({"row": rows["row"], "url": rows["url"], "why": whys})
            reasons = rows["reason"].filter(is_hit & ~is_old)
            self.found.rows += len(reasons)
            self.found.samples += reasons.to_pylist().count(Reason.OK)
            if reasons.null_count < len(reasons):
                changed.add(index)
            yield lines.filter(is_hit & ~is_old)
            has_moved = differing_cells(rows["url"], later["url"])
            yield pa.table({"url": later["url"], "why": whys}).filter(is_hit & ~is_old & has_moved)
        for name, values in self._listed.items():
            is_new = ~np.asarray(
                pc.is_in(values, read_takedowns(writer.folder, writer.info, name)[name]), np.bool_
            )
            is_unmatched = ~self._is_matched[name]
            self.found.unmatched += int((is_unmatched & is_new).sum())
            values = values.filter(is_new & (is_unmatched | (name == "sha256")))
            yield pa.table({name: values, "why": pa.repeat(self._why_listed(name), len(values))})

    def _whys(self, rows: pa.Table, condition: Condition | None) -> pa.Array:
        """Null for a row that stays."""
        whys = np.full(len(rows), None, object)
        if condition:
            whys[condition.matching(rows)] = self._why or f"removed where {self._where}"
        sought = {"url": ("url", "final_url"), "sha256": ("sha256", "original_sha256")}
        for name, columns in sought.items():
            for column in columns:
                if (places := self._places[name]) and column in rows.column_names:
                    found = np.array([places.get(v, -1) for v in _texts(rows[column])], np.int64)
                    whys[found >= 0] = self._why_listed(name)
                    self._is_matched[name][found[found >= 0]] = True
        return pa.array(whys, pa.string())

    def _why_listed(self, name: str) -> str:
        return self._why or f"its {'URL' if name == 'url' else name} was taken down"


def _texts(values: pa.ChunkedArray) -> list[str | None]:
    return list(pc.utf8_trim_whitespace(values).to_pylist())


def _as_planned(lines: pa.Table, planned: pa.Table) -> pa.Table:
    planned = without_hints(planned).take(pc.index_in(lines["row"], planned["row"]))
    return pa.table(
        {
            name: (planned if name in planned.column_names else lines)[name]
            for name in lines.column_names
        }
    )


def _condition(where: str, writer: Writer) -> Condition:
    def read(columns: list[str]) -> Iterator[pa.Table]:
        return (rows for _, rows in _all_rows(writer))

    return Condition(
        where,
        next(read([])).schema,
        read,
        url_column=writer.info.columns.url,
        recorded=writer.info.manifests[-1].types,
    )


def _all_rows(writer: Writer) -> Iterator[tuple[int, pa.Table]]:
    """Each partition's standing ledger lines, and its other rows with nulls for an outcome."""
    settings = writer.settings
    fields = outcome_fields(images=settings.decodes_images, exif=settings.extract_exif)
    for index, count in enumerate(writer.info.partition_rows):
        done = pa.array([], pa.int64())
        if shards := writer.shards.of(index):
            yield index, (ledger := writer.dataset.merged_ledger(shards))
            done = ledger["row"]
        if len(done) < count:
            rows = without_hints(writer.rows(index))
            rows = rows.filter(pc.invert(pc.is_in(rows["row"], done)))
            outcome = {field.name: pa.nulls(len(rows), field.type) for field in fields}
            outcome["key"] = pa.array(map(sample_key, rows["row"].to_pylist()), pa.string())
            names = clear_of(fields.names, rows.column_names)
            yield index, pa.table(dict(zip(names, rows.columns, strict=True)) | outcome)
