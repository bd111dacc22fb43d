"""The loader's JSON config."""

import difflib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from flowdc.errors import InputError
from flowdc.text import printable

Operator = Literal["=", "==", "!=", "<", "<=", ">", ">=", "in", "not in"]
Condition = tuple[str, Operator, Any]


def _listed(value: Any) -> Any:
    return [os.fspath(value)] if isinstance(value, str | os.PathLike) else value


class _Block(BaseModel):
    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, Mapping) else ():
            if key not in cls.model_fields:
                close = difflib.get_close_matches(str(key), cls.model_fields, 1)
                keys = ", ".join(cls.model_fields)
                remedy = f'Did you mean "{close[0]}"?' if close else f"The keys are {keys}."
                if "builder_options" in cls.model_fields and not close:
                    remedy += " An option of the Hugging Face builder goes in builder_options."
                raise ValueError(f'"{key}" is an unknown key. {remedy}')
        return given


class Normalization(_Block):
    normalize_newlines: bool = True
    collapse_whitespace: bool = False
    strip: bool | None = None  # true, except for the lines of a text file
    lowercase: bool = False
    drop_empty: bool | None = None  # the same


class Shuffle(_Block):
    buffer_size: PositiveInt = 1000
    seed: NonNegativeInt | None = None


def _switched(value: Any) -> Any:
    """A buffer of one record shuffles nothing, so it stands for `false`."""
    return {True: {}, False: {"buffer_size": 1}}[value] if isinstance(value, bool) else value


ShuffleOrSwitch = Annotated[Shuffle | None, BeforeValidator(_switched)]


class Mixing(_Block):
    seed: NonNegativeInt | None = None
    exhausted_policy: Literal["stop", "repeat", "drop"] = "stop"
    weight_by: Literal["records", "tokens"] = "records"
    carry_over: bool = True


class DatasetSpec(_Block):
    name: str = Field(min_length=1)
    config: str | None = None
    split: str = "train"
    streaming: bool = True
    text_columns: list[str] = Field(default=["text"], min_length=1)
    text_joiner: str = "\n"
    weight: float = Field(default=1.0, ge=0, allow_inf_nan=False)
    filters: list[list[Condition]] | None = None  # a row must meet one whole inner list
    columns: list[str] | None = None
    data_files: dict[str, list[str]] | list[str] | None = None
    data_dir: Path | None = None
    revision: str | None = None
    sep: str | None = None
    builder_options: dict[str, Any] = {}  # any others that `load_dataset` takes
    extract_html: bool = False
    verbatim: bool = True
    normalization: Normalization | None = None
    record_separator: str | None = None
    shuffle: ShuffleOrSwitch = None

    @field_validator("data_files", mode="before")
    @classmethod
    def _list_files(cls, files: Any) -> Any:
        if isinstance(files, Mapping):
            return {split: _listed(patterns) for split, patterns in files.items()}
        if isinstance(files, list):
            return [str(file) if isinstance(file, Path) else file for file in files]
        return _listed(files)

    @field_validator("filters", mode="before")
    @classmethod
    def _nest_filters(cls, filters: Any) -> Any:
        match filters:
            case []:
                return None
            case [[str(), *_], *_]:
                return [filters]
            case [str(), *_]:
                raise ValueError('Write a list of triplets, such as [["year", ">=", 2020]].')
        return filters

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        for column in self.text_columns:
            if self.columns is not None and column not in self.columns:
                raise ValueError(f'"columns" leaves out the text column "{column}". Add it.')
        if self.name == "flowdc" and self.options_for_builder:
            key = min(self.options_for_builder)
            raise ValueError(
                f'"{key}" is for Hugging Face datasets. Name the folder in data_files.'
            )
        for column, operator, value in self.conditions:
            if operator.endswith("in") != isinstance(value, list | tuple):
                wanted = "a list of values" if operator.endswith("in") else "one value"
                raise ValueError(f'The filter "{column} {operator}" needs {wanted}.')
        return self

    @property
    def options_for_builder(self) -> dict[str, Any]:
        named = self.model_dump(
            mode="json", include={"data_dir", "revision", "sep"}, exclude_none=True
        )
        return self.builder_options | named

    @property
    def conditions(self) -> list[Condition]:
        return [condition for group in self.filters or () for condition in group]

    @property
    def needed_columns(self) -> list[str]:
        return list(dict.fromkeys([*self.text_columns, *(c[0] for c in self.conditions)]))

    @property
    def files(self) -> list[str]:
        """The split's `data_files`. Those given without a split are for training."""
        if isinstance(self.data_files, dict):
            return self.data_files.get(self.split, [])
        return (self.data_files or []) if self.split == "train" else []

    @property
    def label(self) -> str:
        """How messages call this dataset."""
        files = self.files
        where = f" ({files[0]}{', ...' if files[1:] else ''})" if files else ""
        return printable(f'The dataset "{self.name}"{where}')


class TrainingDataLoaderConfig(_Block):
    datasets: list[DatasetSpec] = Field(min_length=1)
    add_bos: bool = False
    add_eos: bool = False
    bos_token: str | None = None
    eos_token: str | None = None
    pad_token: str | None = None
    drop_last: bool = True
    token_dtype: Literal["int64", "int32", "int16", "uint16", "uint8"] = "int64"
    pretokenize_batch_size: PositiveInt = 1000
    cache_dir: Path | None = None
    mixing: Mixing = Mixing()
    normalization: Normalization = Normalization()
    record_separator: str | None = None
    shuffle: ShuffleOrSwitch = None
    node_split: bool | None = None
    node_rank: NonNegativeInt | None = None
    node_world_size: PositiveInt | None = None
    equal_batches: bool = True
    packing: Literal["windows", "best_fit"] = "windows"
    mask_padding: bool = True
    return_boundaries: bool = False
    return_positions: bool = False
    special_tokens_as_text: bool | None = None  # true, except in the separator

    @property
    def pads(self) -> bool:
        return not self.drop_last or self.packing == "best_fit"

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.add_bos and self.bos_token is None:
            raise ValueError("add_bos needs bos_token. Name the token.")
        if self.add_eos and self.eos_token is None:
            raise ValueError("add_eos needs eos_token. Name the token.")
        if self.pads and self.pad_token is None and self.eos_token is None:
            why = "best_fit packing" if self.drop_last else "drop_last false"
            raise ValueError(f"With {why}, name a pad_token or eos_token to pad with.")
        if not any(spec.weight for spec in self.datasets):
            raise ValueError("Every dataset has weight 0. Give one a positive weight.")
        return self


ConfigSource = TrainingDataLoaderConfig | Mapping[str, Any] | str | os.PathLike[str]


def load_training_dataloader_config(source: ConfigSource) -> TrainingDataLoaderConfig:
    """Check the config in a JSON file or a dict."""
    where, fields = "The loader's config", source
    if isinstance(source, str | os.PathLike):
        where = os.fspath(source)
        try:
            # Unlike msgspec, json takes a byte order mark, and names the line of a mistake.
            fields = json.loads(Path(source).expanduser().read_bytes())
        except OSError as error:
            raise InputError(f"{where}: {error.strerror}. Give a JSON config's path.") from None
        except ValueError as error:
            raise InputError(f"{where} is not JSON: {error}.") from None
    try:
        return TrainingDataLoaderConfig.model_validate(fields)
    except ValidationError as error:
        problems = (
            [
                where,
                ".".join(map(str, problem["loc"])),
                problem["msg"].removeprefix("Value error, "),
            ]
            for problem in error.errors()
        )
        lines = (printable(": ".join(filter(None, parts))) for parts in problems)
        raise InputError("\n".join(lines)) from None
