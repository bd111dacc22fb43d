"""A recipe: a parquet manifest whose header says how to make the same dataset again.

It is a stranger's file. Its header has no place for an option but those that shape the shards.
"""

import dataclasses
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowdc.errors import InputError
from flowdc.format.added_columns import AddedColumn, encode_type
from flowdc.format.info import Columns, DatasetInfo
from flowdc.format.ledger import RECIPE_DIGEST
from flowdc.format.names import Kind, Layout
from flowdc.format.records import decode_record, encode_record
from flowdc.manager.manifests.files import Files
from flowdc.settings import ImageOptions, Settings
from flowdc.settings.images import image_options_among
from flowdc.settings.loading import checked_options
from flowdc.settings.manifest import ManifestOptions

Options = TypeVar("Options", bound=ManifestOptions)

KEY_COLUMN = "key"
KEY_HINT = "flowdc:recipe_key"  # as a number, on its way through the planner

_HEADER_KEY = b"flowdc:recipe"
_Few = msgspec.Meta(max_length=100)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    version: Literal[1] = 1
    kind: Kind
    layout: Layout = "webdataset"
    columns: Columns
    classes: list[str] = field(default_factory=list)
    image_options: Annotated[list[dict[str, Any]], _Few]  # of each step, first to last
    key_origin: str | None = None
    next_key: Annotated[int, msgspec.Meta(gt=0, le=2**36)]
    split_rules: Literal[1, 2] = 2
    split_seeds: Annotated[list[int], _Few] = field(default_factory=list)
    added_columns: dict[str, str] = field(default_factory=dict)  # the origin of each

    @classmethod
    def of(cls, info: DatasetInfo) -> "Recipe":
        return cls(
            kind=info.kind,
            layout=info.layout,
            columns=dataclasses.replace(info.columns, hash=None),
            classes=info.classes,
            image_options=[*info.earlier_image_options, image_options_among(info.settings)],
            key_origin=info.key_origin,
            next_key=info.key_count,
            split_rules=1 if info.split_rules == 1 else 2,
            split_seeds=info.split_seeds,
            added_columns={column.name: column.origin for column in info.added_columns},
        )

    @property
    def header(self) -> dict[bytes, bytes]:
        return {_HEADER_KEY: encode_record(self)}

    def with_roles(self, options: Options) -> Options:
        roles = vars(self.columns) | {"hash": RECIPE_DIGEST}
        given = {f"{role}_col": name for role, name in roles.items()} | {"kind": self.kind}
        return _with_defaults(options, given)

    def with_options(self, settings: Settings) -> Settings:
        """The user's own win."""
        given = {"layout": self.layout, "classes": self.classes or None}
        return _with_defaults(settings, given | [{}, *self.image_options][-1])

    def info_fields(self, schema: pa.Schema, info: DatasetInfo) -> dict[str, Any]:
        """What it adds to the dataset.json of a copy. `schema` is its manifest's."""
        own = {column.name: column for column in info.column_files}
        inherited = {column.name: column for column in self._inherited_columns(schema)}
        return {
            "next_key": max(self.next_key, info.next_key or 0),
            "added_columns": list((inherited | own).values()),
            "earlier_image_options": self.image_options[:-1],
            "source_fingerprint": self.key_origin,
            "split_rules": self.split_rules,
            "split_seeds": self.split_seeds,
        }

    def _inherited_columns(self, schema: pa.Schema) -> list[AddedColumn]:
        return [
            AddedColumn(name, encode_type(schema.field(name).type), origin)
            for name, origin in self.added_columns.items()
            if name in schema.names
        ]

    def checked_keys(self, name: str, texts: pa.Array, last: int) -> pa.Array:
        """As numbers, which must go on from `last`."""
        texts = texts.cast(pa.string())
        are_digits = pc.match_substring_regex(texts, "^[0-9]{1,12}$").fill_null(False)
        keys = pc.if_else(are_digits, texts, "-1").cast(pa.int64())
        if (np.diff(keys, prepend=last) <= 0).any() or keys[-1].as_py() >= self.next_key:
            raise InputError(
                f"The keys of the recipe {name} repeat, are out of order or are not its own. "
                f'If you have edited it, sort it by "{KEY_COLUMN}".'
            )
        return keys


def recipe_of(name: str, files: Files) -> Recipe | None:
    """None if `files` are an ordinary manifest."""
    headers = {(reader.schema.metadata or {}).get(_HEADER_KEY) for reader in files.readers}
    if headers == {None}:
        return None
    if len(headers) > 1:
        raise InputError(f"{name} has a recipe among other files. Download the recipe by itself.")
    try:
        recipe = decode_record(headers.pop() or b"", Recipe)
    except ValueError as error:
        raise InputError(
            f"{name} is a recipe that is damaged, or of a newer FLOW-DC ({error}). "
            "Upgrade FLOW-DC, or fetch the file again."
        ) from None
    steps = []
    for given in recipe.image_options:
        # The limit on pixels guards this machine's memory, so it is the user's to raise.
        given = {option: value for option, value in given.items() if option != "max_pixels"}
        steps.append(checked_options(given, f"The recipe {name}", ImageOptions))
        ImageOptions(**steps[-1])
    needed = [KEY_COLUMN, RECIPE_DIGEST, *(step.get("bbox_col") for step in steps)]
    if lacking := [column for column in needed if column and column not in files.schema.names]:
        raise InputError(f'The recipe {name} has lost its column "{lacking[0]}". Fetch it again.')
    return dataclasses.replace(recipe, image_options=steps)


def _with_defaults(options: Options, values: dict[str, Any]) -> Options:
    plain = type(options)()
    unset = {n: value for n, value in values.items() if getattr(options, n) == getattr(plain, n)}
    return dataclasses.replace(options, **unset)
