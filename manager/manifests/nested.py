"""URLs inside lists and objects, or joined in one text. Each gets a row of its own."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flowdc.manager.manifests.cells import Syntax, url_lists
from flowdc.manager.manifests.sizes import BATCH_BYTES, spans, value_bytes

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Place:
    """Where texts lie in a table: a column, then a field's name or None for each list."""

    column: str
    syntax: Syntax  # of a text with several URLs
    steps: tuple[str | None, ...] = ()

    @property
    def name(self) -> str:
        return ".".join([self.column, *(step for step in self.steps if step is not None)])


def together(places: list[Place]) -> Place | None:
    """Several fields of one object as one place, such as `photos.front+back`, if they are that."""
    first = places[0]
    fields = [str(place.steps[-1]) for place in places if place.steps and place.steps[-1]]
    are_siblings = all((p.column, p.steps[:-1]) == (first.column, first.steps[:-1]) for p in places)
    if not are_siblings or len(fields) < len(places) or any("+" in field for field in fields):
        return None
    return replace(first, steps=(*first.steps[:-1], "+".join(fields)))


def with_place_called(name: str | None, places: dict[str, Place]) -> dict[str, Place]:
    """The places, and the one that `together` would give this name."""
    start, _, fields = (name or "").rpartition(".")
    parts = [places.get(f"{start}.{field}") for field in fields.split("+")]
    if name in places or None in parts or not (place := together(list(filter(None, parts)))):
        return places
    return places | {place.name: place}


def text_places(schema: pa.Schema, syntax: Syntax) -> dict[str, Place]:
    """Every plain column, and every text inside the others, by name."""

    def inside(place: Place, kind: pa.DataType) -> Iterator[Place]:
        if kind == pa.string():
            yield place
        elif pa.types.is_list(kind):
            yield from inside(replace(place, steps=(*place.steps, None)), kind.value_type)
        elif pa.types.is_struct(kind):
            for field in kind:
                yield from inside(replace(place, steps=(*place.steps, field.name)), field.type)

    places = {f.name: Place(f.name, syntax) for f in schema if not pa.types.is_nested(f.type)}
    for field in schema:
        for place in inside(Place(field.name, syntax), field.type):
            places.setdefault(place.name, place)
    return places


@dataclass(frozen=True)
class Unfolded:
    batch: pa.RecordBatch
    position: Indices  # of each row's URL among those of its manifest row
    siblings: Indices  # how many URLs that manifest row has
    first_urls: pa.Array  # the first of them, or null if there is only one


def unfold(batch: pa.RecordBatch, place: Place) -> Iterator[Unfolded]:
    """A row for each URL at `place`, and one for a row that has none.

    The objects on the way become columns, such as `image.url` and `image.width`.
    """
    columns: dict[str, tuple[pa.Array, Indices]] = {}  # values, and which of them each row has
    name, values = place.column, batch[place.column]
    origin = np.arange(len(batch))
    lists = url_lists(values, place.syntax)
    if not place.steps and lists is None:
        yield Unfolded(
            batch, np.zeros_like(origin), np.ones_like(origin), pa.nulls(len(batch), pa.string())
        )
        return

    def multiply(parents: Indices) -> Indices:
        columns.update({key: (array, rows[parents]) for key, (array, rows) in columns.items()})
        return origin[parents]

    for step in place.steps:
        if step is None:
            values, parents = _elements(values)
            origin = multiply(parents)
            continue
        fields = dict(zip((field.name for field in values.type), values.flatten(), strict=True))
        rows = np.arange(len(origin))
        chosen = {key: fields.pop(key) for key in ([step] if step in fields else step.split("+"))}
        columns |= {f"{name}.{key}": (array, rows) for key, array in fields.items()}
        if step in chosen:
            values = chosen[step]
        else:
            keys = [pc.if_else(urls.is_valid(), key, None) for key, urls in chosen.items()]
            values, parents = _elements(_side_by_side(list(chosen.values())))
            origin = multiply(parents)
            columns[f"{name}.field"] = _elements(_side_by_side(keys))[0], np.arange(len(values))
        name = f"{name}.{step}"
    if (lists := url_lists(values, place.syntax) if place.steps else lists) is not None:
        values, parents = _elements(lists)
        origin = multiply(parents)
    columns = {name: (values, np.arange(len(values)))} | columns
    yield from _assembled(batch, place.column, columns, origin)


def values_at(batch: pa.RecordBatch, place: Place) -> pa.Array:
    """The texts that `unfold` would give a row each."""
    values = batch[place.column]
    for step in place.steps:
        if step is None:
            values = values.flatten()
        else:
            keys = [step] if values.type.get_field_index(step) >= 0 else step.split("+")
            values = pa.concat_arrays([pc.struct_field(values, [key]) for key in keys])
    return values if (lists := url_lists(values, place.syntax)) is None else _elements(lists)[0]


def _assembled(
    batch: pa.RecordBatch, root: str, inner: dict[str, tuple[pa.Array, Indices]], origin: Indices
) -> Iterator[Unfolded]:
    """The columns in the manifest's order. Repeats take room, so the rows come in pieces."""
    columns = {}
    for name, values in zip(batch.schema.names, batch.columns, strict=True):
        if name != root:
            columns[name] = values, origin
            continue
        for key, column in inner.items():
            while key != root and (key in columns or batch.schema.get_field_index(key) >= 0):
                key += "_"
            columns[key] = column
    sizes = np.zeros(len(origin), np.int64)
    for values, rows in columns.values():
        size = value_bytes(values)
        sizes += size if isinstance(size, int) else size[rows]
    counts = np.bincount(origin)
    urls, firsts = next(iter(inner.values()))[0], (np.cumsum(counts) - counts)[origin]
    position = np.arange(len(origin)) - firsts
    for span in spans(sizes, BATCH_BYTES):
        piece = {name: values.take(rows[span]) for name, (values, rows) in columns.items()}
        siblings = counts[origin[span]]
        first_urls = urls.take(pa.array(firsts[span], mask=siblings == 1))
        yield Unfolded(pa.record_batch(piece), position[span], siblings, first_urls)


def _side_by_side(columns: list[pa.Array]) -> pa.Array:
    """A list for each row, of its values in these columns."""
    order = np.arange(len(columns) * len(columns[0])).reshape(len(columns), -1).T.ravel()
    return pa.FixedSizeListArray.from_arrays(pa.concat_arrays(columns).take(order), len(columns))


def _elements(lists: pa.Array) -> tuple[pa.Array, Indices]:
    """The elements that are not null, and their lists' numbers. A list without any gives a null."""
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0), np.int64)
    values = lists.flatten()
    kept = np.flatnonzero(values.is_valid().to_numpy(zero_copy_only=False))
    parents = np.repeat(np.arange(len(lists)), lengths)[kept]
    empty = np.flatnonzero(np.bincount(parents, minlength=len(lists)) == 0)
    parents = np.concatenate([parents, empty])
    order = np.argsort(parents, kind="stable")
    picks = np.concatenate([kept, np.full(len(empty), -1)])[order]
    return values.take(pa.array(picks, mask=picks < 0)), parents[order]


def own_caption(lists: pa.Array, rows: Unfolded) -> pa.Array:
    """Of as many captions as URLs, the URL's own. Otherwise the first."""
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0), np.int64)
    picks = np.cumsum(lengths) - lengths + np.where(lengths == rows.siblings, rows.position, 0)
    return lists.flatten().take(pa.array(picks, mask=lengths == 0)).cast(pa.string())
