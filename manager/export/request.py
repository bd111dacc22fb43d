"""What an export is asked for, checked before anything is written."""

import dataclasses
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from flowdc.errors import InputError
from flowdc.settings.export import ExportSettings
from flowdc.settings.loading import in_units

NO_SPLIT = ""  # the one split of an export without `--split`, written into DIR itself

_SPLIT_NAME = re.compile(r"[A-Za-z0-9_]{1,64}")  # what Hugging Face takes, and any file system
_SHARE_TOLERANCE = 0.0101  # three splits of 0.33 are fine


@dataclass(frozen=True)
class Request:
    """Which samples go into which shard."""

    shard_size: int
    is_in_bytes: bool = False
    shuffle: bool = False
    seed: int = 0
    where: str | None = None
    dedupe_content: bool = False
    drop_placeholders: bool = False
    shares: Mapping[str, float] = dataclasses.field(default_factory=lambda: {NO_SPLIT: 1.0})
    group_by: str | None = None

    @classmethod
    def of(cls, settings: ExportSettings) -> "Request":
        if settings.group_by is not None and not settings.split:
            raise InputError("--group-by keeps samples together in a split. Add --split.")
        return cls(
            *_shard_size(settings.shard_size),
            shuffle=settings.shuffle,
            seed=settings.seed,
            where=settings.where,
            dedupe_content=settings.dedupe_content,
            drop_placeholders=settings.drop_placeholders,
            shares={NO_SPLIT: 1.0} if settings.split is None else _shares(settings.split),
            group_by=settings.group_by,
        )


def _shard_size(given: int | str) -> tuple[int, bool]:
    try:
        size = in_units(given, "bytes")
        if 0 < int(size) < 2**62:
            return int(size), size is not given
    except ValueError:
        pass
    raise InputError(
        f"--shard-size cannot be {given!r}. Give a number of samples, or bytes as in 500MB."
    )


def _shares(given: str | Mapping[str, float]) -> dict[str, float]:
    """By name, so that the order in which they are written moves no sample."""
    example = "Write it like train=0.8,val=0.2, with names of letters, digits and underscores."
    try:
        if isinstance(given, str):
            parts = (part.split("=") for part in given.split(","))
            pairs = [(name.strip(), float(share)) for name, share in parts]
        else:
            pairs = list(given.items())
    except ValueError:
        pairs = []
    if not pairs or not all(_SPLIT_NAME.fullmatch(name) for name, _ in pairs):
        raise InputError(f"--split cannot be {given!r}. {example}")
    if len({name.casefold() for name, _ in pairs}) < len(pairs):
        raise InputError(f"--split {given!r} names a split twice. {example}")
    if any(name == "all" for name, _ in pairs):
        raise InputError(
            '--split cannot use the name "all", which Hugging Face reserves. Rename it.'
        )
    total = sum(share for _, share in pairs)
    if not (
        all(share > 0 for _, share in pairs) and math.isclose(total, 1, abs_tol=_SHARE_TOLERANCE)
    ):
        raise InputError(f"The shares of --split must be above 0 and add up to 1, not {total:g}.")
    return {name: share / total for name, share in sorted(pairs)}
