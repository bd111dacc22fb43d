"""`flowdc recipe`: the one file from which others rebuild a dataset or an export."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flowdc.errors import DatasetError, InputError
from flowdc.files import replacing
from flowdc.format.added_columns import IMAGES, OUR_PREFIX, RECHECK
from flowdc.format.exports import ExportNote, settled
from flowdc.format.info import Columns
from flowdc.format.ledger import RECIPE_DIGEST, clear_of
from flowdc.format.names import sample_key, stem_of
from flowdc.manager.computing import Pictures, Workforce, hiring
from flowdc.manager.export.samples import manifest_columns
from flowdc.manager.export.source import Source
from flowdc.manager.export.stored import sources_at, unshared_columns
from flowdc.manager.manifests.recipes import KEY_COLUMN, Recipe
from flowdc.manager.planning.sorter import Sorter
from flowdc.manager.run import OnProgress
from flowdc.protocol.copies import hint
from flowdc.settings.curating import RecipeSettings
from flowdc.text import counted, printable

_KEYS_AT_ONCE = 20_000  # sorted in memory, and a row group
_SPLIT_COLUMN = "split"


@dataclass(frozen=True, kw_only=True)
class WrittenRecipe:
    """The result of `flowdc.recipe`."""

    path: Path
    samples: dict[str, int]  # by split; without splits, the one is named ""
    warnings: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        splits = [f"  {name}: {count:,}" for name, count in self.samples.items() if name]
        total = counted(sum(self.samples.values()), "sample")
        lines = [f"Wrote the recipe of {total} to {self.path}.", *splits, *self.warnings]
        return "\n".join(map(printable, lines))


def make_recipe(
    dataset: str | os.PathLike[str],
    file: str | os.PathLike[str],
    options: RecipeSettings,
    on_progress: OnProgress | None = None,
) -> WrittenRecipe:
    path = Path(file).expanduser().absolute()
    if path.suffix != ".parquet" or not path.parent.is_dir() or path.is_dir() or stem_of(path.name):
        raise InputError(
            f"-o {file} must name a .parquet file in a folder that exists, as recipe.parquet does."
        )
    sources = sources_at(dataset)
    unshared = unshared_columns([source.dataset for source in sources.values()])
    for split, source in sources.items():
        sources[split] = _narrowed(source, options.drop_columns, unshared)
    first = next(iter(sources.values()))
    recipe = Recipe.of(first.info)
    if len(sources) > 1:  # together they are the whole again, and can draw the same lots
        recipe = dataclasses.replace(recipe, split_seeds=recipe.split_seeds[:-1])
    phash = None
    if recipe.kind == "image" and not {"phash", f"{OUR_PREFIX}phash"} & {*options.drop_columns}:
        is_taken = "phash" in map(str.casefold, set(first.schema.names) - first.dropped)
        phash = first.info.phash_column or f"{OUR_PREFIX * is_taken}phash"
        recipe.added_columns[phash] = IMAGES
    if any(sources):  # the splits take the place of a column of that name
        renamed = dict(
            zip(first.schema.names, clear_of([_SPLIT_COLUMN], first.schema.names), strict=True)
        )
        roles = {role: renamed.get(name, name) for role, name in vars(recipe.columns).items()}
        recipe = dataclasses.replace(recipe, columns=Columns(**roles))
    with (
        tempfile.TemporaryDirectory(prefix=".flowdc-recipe-", dir=path.parent) as name,
        hiring(options, scratch := Path(name), on_progress) as workforce,
    ):
        tables = (
            table
            for split, source in sources.items()
            for table in _rows(source, split, phash, scratch, workforce)
        )
        write_recipe(path, recipe, tables, scratch)
    for source in sources.values():
        note = ExportNote(source.notes.location, settled(path), is_recipe=True)
        source.notes.add(dataclasses.replace(note, followed=source.takedown_state))
    is_finished = all(source.is_finished for source in sources.values())
    return WrittenRecipe(
        path=path,
        samples={split: source.samples for split, source in sources.items()},
        warnings=["The dataset is unfinished. The recipe has what is stored so far."]
        * (not is_finished),
    )


def write_recipe(path: Path, recipe: Recipe, tables: Iterable[pa.Table], scratch: Path) -> None:
    """The first column of `tables` is the key, as a number. They may come in any order."""
    with contextlib.closing(Sorter(scratch, recipe.next_key // _KEYS_AT_ONCE + 1)) as sorter:
        schema = None
        for table in tables:
            schema = schema or table.schema
            sorter.add(
                table.select(schema.names).cast(schema), table[0].to_numpy() // _KEYS_AT_ONCE
            )
        assert schema
        schema = schema.set(0, pa.field(KEY_COLUMN, pa.string())).with_metadata(recipe.header)
        with replacing(path) as draft, pq.ParquetWriter(draft, schema, compression="zstd") as file:
            for _, table in sorter.tables():
                keys, *others = table.sort_by(table.column_names[0]).columns
                file.write_table(
                    pa.table([list(map(sample_key, keys.to_pylist())), *others], schema=schema)
                )


def _narrowed(source: Source, dropped: list[str], unshared: set[str]) -> Source:
    """Leaves out what would not be true of a copy, too."""
    location, info = source.dataset.store.location, source.info
    if source.dataset.awaits_audit or any(map(source.dataset.awaits_rewrite, source.shards)):
        raise DatasetError(f"A download or a removal in {location} is unfinished. Run it again.")
    stale = [*source.size_columns, *(c.name for c in info.added_columns if c.origin == RECHECK)]
    source = source.without([*source.columns_to_drop(dropped), *stale, *unshared])
    for step in Recipe.of(source.info).image_options:
        if (boxes := step.get("bbox_col")) and boxes not in set(
            source.schema.names
        ) - source.dropped:
            raise InputError(
                f'The pictures of {location} were blurred by the column "{boxes}", so a recipe '
                "needs it. Keep it out of --drop-columns, here and in the export."
            )
    return source


def _rows(
    source: Source, split: str, phash: str | None, scratch: Path, workforce: Workforce
) -> Iterator[pa.Table]:
    pictures = Pictures(source.dataset)
    if phash:
        pictures.complete(scratch, workforce)
    for shard, rows in zip(source.shards, source.copy_rows(process=False), strict=True):
        others = manifest_columns(rows)
        names = clear_of([_SPLIT_COLUMN] * bool(split), others.column_names)
        columns = {"row": rows["row"]}
        if source.info.columns.url == "url":
            columns["url"] = rows["url"]
        columns |= dict(zip(names, others.columns, strict=True))
        if split:
            columns[_SPLIT_COLUMN] = pa.repeat(split, len(rows))
        digests = [columns.get(RECIPE_DIGEST), rows[hint("original_sha256")], rows[hint("sha256")]]
        columns[RECIPE_DIGEST] = pc.coalesce(*(each for each in digests if each is not None))
        if phash:
            columns[phash] = pictures.of(shard)["phash"]
        yield pa.table(columns)
