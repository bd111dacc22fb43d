"""How the samples' sizes and added columns are spread, and which samples lie at the ends."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdc.format.added_columns import IMAGES, image_column
from flowdc.format.dataset import Dataset
from flowdc.format.ledger import sample_lines
from flowdc.format.splits import TWINS_COLUMN
from flowdc.format.summary import Summary
from flowdc.manager.report.previews import Preview, Previewer
from flowdc.text import format_bytes

_VALUES_KEPT = 100_000  # of a larger dataset, a histogram counts every so many
_PICTURES_OPENED = 200  # where no column has their sizes
_BINS, _AT_EACH_END, _COMMONEST, _MOST_COLUMNS = 30, 5, 8, 24
_GROUPS_SHOWN, _TWINS_SHOWN = 6, 8


class Histogram(NamedTuple):
    bars: list[tuple[float, str]]  # each one's height in percent, and its title
    low: str
    median: str
    high: str


@dataclass
class Spread:
    name: str
    note: str = ""
    missing: int = 0  # samples without a value
    histogram: Histogram | None = None  # of numbers
    lowest: list[tuple[str, Preview]] = field(default_factory=list)
    highest: list[tuple[str, Preview]] = field(default_factory=list)
    commonest: list[tuple[str, float]] = field(default_factory=list)  # of others, with their shares


class Twins(NamedTuple):
    samples: int
    groups: int
    largest: list[tuple[int, list[Preview]]]


class Spreads:
    def __init__(
        self, dataset: Dataset, summaries: Sequence[Summary], previewer: Previewer
    ) -> None:
        self._dataset, self._previewer = dataset, previewer
        self._shards = [shard for shard in summaries if shard.tar]
        self._samples = sum(shard.successes for shard in self._shards)
        schema = dataset.schema(self._shards[0].stem)
        added = [c for c in dataset.info.added_columns if c.name in schema.names]
        own = [c for c in added if c.origin != IMAGES][:_MOST_COLUMNS]
        plain = [c.name for c in own if not pa.types.is_nested(schema.field(c.name).type)]
        sides = [image_column(added, "width"), image_column(added, "height")]
        if "original_width" in schema.names:
            sides = ["original_width", "original_height"]
        self._columns = {name: _Column() for name in ["size", *plain, *filter(None, sides)]}
        self._has_twins = (
            TWINS_COLUMN in schema.names and schema.field(TWINS_COLUMN).type == "string"
        )
        self._twins: list[np.ndarray] = []  # the groups of each shard's twins
        self._read()
        self.sizes = [Spread("Size", histogram=_histogram(self._kept("size"), format_bytes, True))]
        if dataset.info.kind == "image":
            self.sizes += self._resolutions(sides)
        self.columns = [self._spread(c.name, c.origin, schema.field(c.name).type) for c in own]

    def twins(self) -> Twins | None:
        if not self._has_twins:
            return None
        groups, sizes = np.unique(np.concatenate(self._twins), return_counts=True)
        largest = []
        for place in np.argsort(-sizes, kind="stable")[: min(_GROUPS_SHOWN, (sizes > 1).sum())]:
            shown: list[Preview] = []
            for shard, own in zip(self._shards, self._twins, strict=True):
                if len(shown) < _TWINS_SHOWN and groups[place] in own:
                    lines = self._lines(shard, [TWINS_COLUMN])
                    rows = lines["row"].filter(_groups(lines) == groups[place]).to_pylist()
                    shown += self._previewer.of_rows(shard, rows[: _TWINS_SHOWN - len(shown)])
            largest.append((int(sizes[place]), shown))
        return Twins(int(sizes[sizes > 1].sum()), int((sizes > 1).sum()), largest)

    def _read(self) -> None:
        step, done = math.ceil(self._samples / _VALUES_KEPT), 0
        for shard in self._shards:
            lines = self._lines(shard, [*self._columns, *[TWINS_COLUMN] * self._has_twins])
            kept, done = np.arange(-done % step, len(lines), step), done + len(lines)
            for name in self._columns.keys() & set(lines.column_names):
                self._columns[name].add(shard, lines["row"], lines[name], kept)
            if self._has_twins:
                self._twins.append((groups := _groups(lines))[groups >= 0])

    def _lines(self, shard: Summary, names: list[str]) -> pa.Table:
        return sample_lines(self._dataset.ledger(shard.stem, ["row", "item_offset", *names]))

    def _kept(self, name: str) -> np.ndarray:
        return np.concatenate([np.empty(0), *self._columns[name].numbers])

    def _resolutions(self, sides: list[str | None]) -> list[Spread]:
        note = "of the hosts' pictures" * (sides[0] == "original_width")
        if sides[0] and sides[1]:
            sizes = np.array([self._kept(sides[0]), self._kept(sides[1])])
        else:
            sizes = np.array(self._previewer.dimensions(_PICTURES_OPENED), float).reshape(-1, 2).T
            note = f"of {sizes.shape[1]} pictures at random" * (sizes.shape[1] < self._samples)
        short, long = np.sort(sizes[:, (sizes > 0).all(axis=0)], axis=0)
        return [
            Spread("Short side", note, histogram=_histogram(short, "{:,.0f} px".format, True)),
            Spread(
                "Long side over short", note, histogram=_histogram(long / short, "{:.2f}".format)
            ),
        ]

    def _spread(self, name: str, origin: str, kind: pa.DataType) -> Spread:
        if not (column := self._columns.get(name)):
            return Spread(
                name, f"from {origin}: {'objects' if pa.types.is_struct(kind) else 'lists'}"
            )
        spread = Spread(name, f"from {origin}", column.missing)
        spread.histogram = _histogram(self._kept(name), _number)
        for ends, shown in ((column.lowest, spread.lowest), (column.highest, spread.highest)):
            for value, row, shard in ends:
                shown += ((_number(value), item) for item in self._previewer.of_rows(shard, [row]))
        if column.others:
            counts = (others := pa.chunked_array(column.others)).value_counts()
            order = pc.array_sort_indices(counts.field("counts"), "descending")[:_COMMONEST]
            for found in counts.take(order).to_pylist():
                spread.commonest.append((str(found["values"]), found["counts"] / len(others)))
        return spread


class _Column:
    """Keeps some of its values, and the samples with the lowest and the highest."""

    def __init__(self) -> None:
        self.missing = 0
        self.numbers: list[np.ndarray] = []
        self.others: list[pa.Array] = []
        self.lowest: list[tuple[float, int, Summary]] = []
        self.highest: list[tuple[float, int, Summary]] = []

    def add(
        self, shard: Summary, rows: pa.ChunkedArray, values: pa.ChunkedArray, kept: np.ndarray
    ) -> None:
        self.missing += values.null_count
        if not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
            self.others += filter(len, values.take(kept).drop_null().chunks)
            return
        numbers = np.asarray(values.cast(pa.float64(), safe=False))
        self.numbers.append(numbers[kept])
        order = np.argsort(numbers)[: np.count_nonzero(~np.isnan(numbers))]
        places = {*order[:_AT_EACH_END], *order[-_AT_EACH_END:]}
        ends = [(numbers[place], rows[place].as_py(), shard) for place in places]
        self.lowest = sorted(self.lowest + ends, key=lambda end: end[:2])[:_AT_EACH_END]
        self.highest = sorted(self.highest + ends, key=lambda end: end[:2])[-_AT_EACH_END:]


def _histogram(
    values: np.ndarray, show: Callable[[float], str], is_logarithmic: bool = False
) -> Histogram | None:
    if not len(values := values[np.isfinite(values) & ((values > 0) | (not is_logarithmic))]):
        return None
    low, high = values.min(), values.max()
    edges = (np.geomspace if is_logarithmic else np.linspace)(low, high, _BINS + 1)
    edges = np.maximum.accumulate(edges)  # rounding may undo the order of edges that are equal
    counts = np.bincount(edges[1:-1].searchsorted(values, "right"), minlength=_BINS)
    bars = [
        (100 * count / counts.max(), f"{show(start)} to {show(end)}: {count / len(values):.1%}")
        for count, start, end in zip(counts.tolist(), edges, edges[1:], strict=False)
    ]
    return Histogram(bars, show(low), show(float(np.median(values))), show(high))


def _groups(lines: pa.Table) -> np.ndarray:
    """Each line's group of twins as a number, or -1."""
    texts = lines[TWINS_COLUMN]
    keys = pc.if_else(pc.match_substring_regex(texts, "^[0-9]{1,12}$"), texts, None)
    return np.asarray(keys.cast(pa.int64()).fill_null(-1))


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.3g}"
