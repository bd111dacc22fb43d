"""A manifest of one or many files, read as one stream of rows under the ledger's column names."""

import dataclasses
import logging
import os
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from flowdc.errors import InputError
from flowdc.format.info import Columns, DatasetInfo
from flowdc.format.ledger import RECIPE_DIGEST, ledger_names
from flowdc.format.names import Kind
from flowdc.manager.manifests.cells import ANY_LIST, PIPES_AND_BRACKETS
from flowdc.manager.manifests.content import infer_kind, no_rows, suffixes_tell_kind, urls_among
from flowdc.manager.manifests.digests import as_hex
from flowdc.manager.manifests.files import Files, as_input_error
from flowdc.manager.manifests.finding import find_sources
from flowdc.manager.manifests.fingerprint import file_digest, fingerprint_of, values_digest
from flowdc.manager.manifests.nested import (
    Place,
    Unfolded,
    own_caption,
    text_places,
    unfold,
    values_at,
    with_place_called,
)
from flowdc.manager.manifests.reading import (
    CURRENT_RULES,
    LITERAL_RULES,
    Form,
    Reading,
    runs_of,
    total_size,
)
from flowdc.manager.manifests.recipes import KEY_COLUMN, KEY_HINT, recipe_of
from flowdc.manager.manifests.roles import (
    IMAGE_CAPTIONS,
    find_role,
    find_url_column,
    listed,
    unused_role,
)
from flowdc.manager.manifests.tables import TableReader
from flowdc.settings.manifest import ManifestOptions

_SAMPLE_ROWS = 2_000

log = logging.getLogger(__name__)


def open_manifest(
    source: str | os.PathLike[str] | Any,
    options: ManifestOptions,
    stored: DatasetInfo | None = None,
) -> "Manifest":
    """Open a file, a folder, a pattern, an s3:// URL, or an Arrow or pandas table.

    What the options leave open is taken from how the `stored` dataset read its manifest.
    """
    earlier = Reading.of(stored) if stored else None
    if not isinstance(source, str | os.PathLike):
        table = TableReader(source)
        return Manifest(table.name, Files([table], []), options, earlier)
    name = os.fspath(source)
    with as_input_error(name):
        sources = find_sources(name)
    asked = _asked_form(options, earlier)
    forms = earlier.forms_of(sources) if earlier else [Form()] * len(sources)
    files = Files.open(sources, [asked.filled_from(form) for form in forms])
    return Manifest(name, files, options, earlier)


def is_source_of(
    stored: DatasetInfo, source: Any, options: ManifestOptions, planned: list[str]
) -> bool:
    """Whether the dataset, whose plan has the manifest's columns `planned`, was made of `source`.

    Files are not parsed, so this holds for those that an earlier release read in another way.
    """
    fingerprint, earlier = stored.manifests[-1].fingerprint, Reading.of(stored)
    if not isinstance(source, str | os.PathLike):
        return open_manifest(source, options, stored).fingerprint() == fingerprint
    with as_input_error(os.fspath(source)):
        content = list(map(file_digest, find_sources(os.fspath(source))))
    # A column called "url" has become the plan's own, which does not tell where it stood.
    places = range(len(planned) + 1) if stored.columns.url == "url" else ()
    orders = [[*planned[:at], "url", *planned[at:]] for at in places] or [planned]
    asked = _asked_form(options, earlier)
    return any(
        fingerprint_of(content, names, stored.columns, earlier.kind, asked) == fingerprint
        for names in orders
    )


class Manifest:
    """It has at least one row, and one URL in each. Its URL, caption and hash columns are text."""

    def __init__(
        self, name: str, files: Files, options: ManifestOptions, earlier: Reading | None
    ) -> None:
        self.name = os.fsencode(name).decode(errors="replace")
        self._files = files
        self._asked = _asked_form(options, earlier)
        self._advice: list[str] = []
        self.recipe = recipe_of(self.name, files)
        if self.recipe:
            options = self.recipe.with_roles(options)
        elif {KEY_COLUMN, RECIPE_DIGEST} <= set(files.schema.names) and not (
            options.hash_col or earlier
        ):
            raise InputError(
                f"{self.name} has a recipe's columns, but has lost its header, as pandas drops it. "
                "Use the recipe itself, with --where for a part of it. For new keys and no image "
                f"options, pass --hash-col {RECIPE_DIGEST}."
            )
        self.has_several_urls = False  # in a row; known once the files have been read
        with as_input_error(self.name):
            urls = self._find_urls(options, earlier)
            self.kind: Kind = options.kind or (earlier.kind if earlier else infer_kind(urls))
            self.kind_is_guess = not (options.kind or suffixes_tell_kind(urls))
            schema = next(self._unfolded(_null_row(files.schema))).batch.schema
        self._name_columns(schema, self._find_roles(schema, options, earlier))
        log.debug("Opened %s: %s, kind %s, %s", self.name, self.columns, self.kind, self.notes)

    @property
    def is_literal(self) -> bool:
        """Whether it is read by the rules of the first two releases, which a plan must repeat."""
        return bool(self._asked.literal)

    @property
    def reading(self) -> dict[str, Any]:
        """For the dataset to store. It is complete once the files have been read."""
        return Reading(
            rules=LITERAL_RULES if self._asked.literal else CURRENT_RULES,
            columns=self.columns,
            kind=self.kind,
            caption_list=self._caption_list,
            asked=dataclasses.replace(self._asked, literal=None),
            forms=runs_of(reader.form for reader in self._files.readers),
            size=total_size(self._files.sources),
        ).to_json()

    @property
    def notes(self) -> list[str]:
        """How the files were understood. It is complete once they have been read."""
        notes = self._files.notes
        if self.has_several_urls:
            notes.append(f'a row for each URL in "{self._url.name}"')
        if self._caption_list:
            notes.append(f'a caption from each list in "{self._caption_list}"')
        return notes

    @property
    def notices(self) -> list[str]:
        """What is left out, or may be a mistake. It is complete once the files have been read."""
        return self._files.notices + self._advice

    @property
    def is_one_file(self) -> bool:
        return len(self._files.readers) == 1

    @property
    def files_ending_mid_line(self) -> list[str]:
        """It is complete once the files have been read."""
        return [reader.name for reader in self._files.readers if reader.ends_mid_line]

    @property
    def all_captions(self) -> str | None:
        """The column with every caption of a row's URL: texts, or lists of them."""
        if self._caption_list and not self.has_several_urls:
            return next(name for name, own in self._own.items() if own == self._caption_list)
        return self.columns.caption

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """The rows in order, in batches that are never empty."""
        return (batch for batch, _ in self.batches_with_first_urls(columns))

    def batches_with_first_urls(
        self, columns: Sequence[str] | None = None
    ) -> Iterator[tuple[pa.RecordBatch, pa.Array]]:
        """Where a manifest row has several URLs, each of them comes with the first.

        Without `columns`, a recipe's rows also have their keys, as `KEY_HINT`.
        """
        names = list(columns or self.schema.names)
        needed = {self._url.column, *(self._own[name] for name in names)}
        recipe, last_key = None if columns else self.recipe, -1
        needed.update([KEY_COLUMN] * bool(recipe))
        for batch in self._files.batches([f for f in self._fields if f.name in needed]):
            for rows in self._unfolded(batch):
                values = [self._column(rows, name) for name in names]
                found = pa.record_batch(values, names)
                if recipe:
                    keys = recipe.checked_keys(self.name, rows.batch[KEY_COLUMN], last_key)
                    found, last_key = found.append_column(KEY_HINT, keys), keys[-1].as_py()
                yield found, rows.first_urls

    def fingerprint(self) -> str:
        """Covers the content and how it is read, but neither file names nor times."""
        with as_input_error(self.name):
            content: list[Any] = list(map(file_digest, self._files.sources))
            content = content or [values_digest(self.batches())]
        if any(self._files.folder_values):
            content.append(self._files.folder_values)
        return fingerprint_of(content, self.schema.names, self.columns, self.kind, self._asked)

    def _find_urls(self, options: ManifestOptions, earlier: Reading | None) -> pa.Array:
        """Settle where the URLs are, and return a sample of them."""
        syntax = PIPES_AND_BRACKETS if self._asked.literal else ANY_LIST
        places = text_places(self._files.schema, syntax)
        asked = options.url_col or (earlier.own_columns(list(places)).url if earlier else None)
        places = with_place_called(asked, places)
        # Other columns are read only to suggest one, as they may be many or large.
        sample = self._sample({asked: places[asked]}) if asked in places else None
        if sample is None or not len(urls_among(values_at(sample, places[str(asked)]), paths=True)):
            bulky = {name for reader in self._files.readers for name in reader.bulky_columns}
            places = {k: p for k, p in places.items() if k == asked or p.column not in bulky}
            sample = self._sample(places)
        self._url, others = find_url_column(self.name, sample, places, asked)
        if others:
            self._advice.append(
                f'Only the URLs in "{self._url.name}" are fetched, and not those in '
                f"{listed(others)}. For those, pass --url-col {shlex.quote(others[0])}."
            )
        for reader in self._files.readers:
            if reader.schema.names and self._url.column not in reader.schema.names:
                raise InputError(
                    f'{reader.name} has no column "{self._url.column}", unlike the other files. '
                    "Rename its URL column, or leave it out with a pattern such as '*.parquet'."
                )
        return urls_among(values_at(sample, self._url), paths=True)

    def _sample(self, places: dict[str, Place]) -> pa.RecordBatch:
        """Rows spread over the first batch that has a URL, or else the last batch."""
        sample = None
        wanted = {place.column for place in places.values()} or self._files.schema.names
        for batch in self._files.batches([f for f in self._files.schema if f.name in wanted]):
            for sample in (batch[:: -(-len(batch) // _SAMPLE_ROWS)], batch):
                if any(
                    len(
                        urls_among(values_at(sample, place), paths=len(places) == 1 or key == "url")
                    )
                    for key, place in places.items()
                ):
                    return sample
        if sample is None:
            raise no_rows(self.name)
        return sample

    def _find_roles(
        self, schema: pa.Schema, options: ManifestOptions, earlier: Reading | None
    ) -> dict[str, str]:
        """The column of each role that has one, under the manifest's own names."""
        before = vars(earlier.own_columns(schema.names)) if earlier else {}
        inside = self._url.name.rpartition(".")[0] if self._url.steps else ""
        captions = IMAGE_CAPTIONS if self.kind == "image" else IMAGE_CAPTIONS[:1]
        usual = {"label": ["label"], "caption": list(captions), "hash": []}
        roles = {"url": self._url.name}
        for role, defaults in usual.items():
            # What the URL's own object says of it comes before what its row says.
            defaults = [f"{inside}.{name}" for name in defaults if inside] + defaults
            asked = getattr(options, f"{role}_col") or before.get(role)
            if column := find_role(
                self.name, schema, role, asked, () if earlier or self.recipe else defaults
            ):
                roles[role] = column
        for role in ("label", "caption") if self.kind == "image" else ("label",):
            if role not in roles and not self.recipe:
                self._advice += unused_role(schema, role, list(roles.values()))
        return roles

    def _name_columns(self, schema: pa.Schema, roles: dict[str, str]) -> None:
        types = dict(zip(schema.names, schema.types, strict=True))
        if self.recipe:
            del types[KEY_COLUMN]
        own = {name: name for name in types}
        self._caption_list = None
        if (caption := roles.get("caption")) and pa.types.is_list(types[caption]):
            first = "caption"
            while first in types:
                first = f"first_{first}"
            self._caption_list, roles["caption"], own[first] = caption, first, caption
        for role, column in roles.items():
            if role != "label" or types[column] == pa.binary():
                types[column] = pa.string()
        names = ledger_names(list(types), roles["url"])
        self.schema = pa.schema({names[name]: kind for name, kind in types.items()})
        self.columns = Columns(**{role: names[column] for role, column in roles.items()})
        self._own = {names[name]: source for name, source in own.items()}
        self._fields = [
            f
            if f.name == self._url.column and self._url.steps
            else f.with_type(types.get(f.name, f.type))
            for f in self._files.schema
        ]

    def _unfolded(self, batch: pa.RecordBatch) -> Iterator[Unfolded]:
        for rows in unfold(batch, self._url):
            self.has_several_urls |= bool(rows.siblings.max() > 1)
            yield rows

    def _column(self, rows: Unfolded, name: str) -> pa.Array:
        values = rows.batch[self._own[name]]
        if name == self.columns.caption and self._caption_list:
            return own_caption(values, rows)
        if values.type != (kind := self.schema.field(name).type):
            values = values.cast(kind)  # a role's field inside the URL's object
        return as_hex(values) if name == self.columns.hash else values


def _asked_form(options: ManifestOptions, earlier: Reading | None) -> Form:
    before = dataclasses.replace(earlier.asked, literal=earlier.is_literal) if earlier else Form()
    return Form.asked_by(options).filled_from(before)


def _null_row(schema: pa.Schema) -> pa.RecordBatch:
    return pa.record_batch([pa.nulls(1, kind) for kind in schema.types], schema)
