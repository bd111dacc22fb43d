"""Which split a sample belongs to, in exports, loaders and federated splits alike.

Each sample draws a lot: a hash of its group, or else of its manifest row if that has several URLs,
or else of the bytes that its host sent. Each split has a stretch of the lots. So no sample's split
depends on the others. Twins can still draw different splits, and then the newer is left out.

People have published results on these splits, so the hash must never change.
"""

import contextlib
import itertools
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flowdc.format.column_types import for_duckdb
from flowdc.format.expressions import cursor
from flowdc.format.info import SPLIT_RULES, DatasetInfo
from flowdc.format.ledger import RECIPE_DIGEST
from flowdc.format.sql import literal

# Only where the manifest has several URLs in a row: one digest for the samples of such a row.
GROUP_COLUMN = "flowdc_group"
TWINS_COLUMN = "flowdc_twins"  # where a picture has near twins, the lowest key among them
OPTIONAL_COLUMNS = (GROUP_COLUMN, TWINS_COLUMN, RECIPE_DIGEST)
LOTS = 2**48  # every lot is below this
LEFT_OUT = -1
HISTORY_KEY = b"flowdc"  # of a `SplitHistory`, in the tables of an export without dataset.json

_USUAL_ORDER = ("train", "val", "dev", "test")
_TIE = np.dtype([("digest", "u8"), ("key", "i8"), ("place", "i8")])
_BUCKETS = 32  # ties are sorted a bucket at a time
_BUCKET_MEMORY = 4 << 20  # a larger one goes to disk
_DRAW = r"""
    SELECT ('0x' || md5({salt} || coalesce('group ' || name, siblings, original))[:12])::BIGINT,
           hash(original), hash(digest), hash(siblings), hash(twins)
    FROM (SELECT *, regexp_replace(nullif(trim(grouping::VARCHAR), ''), '^(-?\d+)\.0+$', '\1')
                    AS name
          FROM facts)
"""


@dataclass(frozen=True)
class SplitHistory:
    """The fields of dataset.json on which a split depends."""

    split_rules: int = SPLIT_RULES
    split_seeds: Sequence[int] = ()


@dataclass(frozen=True)
class Draw:
    """The lots of some samples, and the digests that tie them to their twins."""

    lots: NDArray[np.int64]
    ties: NDArray[np.void]  # `place` counts in `lots`


@dataclass(frozen=True)
class Lottery:
    seed: int = 0
    group_by: str | None = None
    earlier_seeds: Sequence[int] = ()  # of the splits that the samples are one part of

    @property
    def columns(self) -> list[str]:
        """What `facts` reads. A ledger may lack the `OPTIONAL_COLUMNS`."""
        return ["row", "sha256", "original_sha256", *OPTIONAL_COLUMNS, self.group_by or "row"]

    def facts(self, ledger: pa.Table) -> pa.Table:
        """The little that decides these samples' lots."""
        blank = pa.nulls(len(ledger), pa.string())
        groups = for_duckdb(ledger[self.group_by]) if self.group_by else blank
        if pa.types.is_floating(groups.type):  # pandas' form of whole numbers with gaps
            groups = pc.if_else(pc.is_nan(groups), None, groups)
        siblings, twins, in_recipe = (
            ledger[name].cast(pa.string()) if name in ledger.column_names else blank
            for name in OPTIONAL_COLUMNS
        )
        return pa.table(
            {
                "key": ledger["row"],
                "digest": ledger["sha256"],
                "original": pc.coalesce(in_recipe, ledger["original_sha256"], ledger["sha256"]),
                "siblings": siblings,
                "twins": twins,
                "grouping": groups,
            }
        )

    def draw(self, facts: pa.Table) -> Draw:
        # A part has only a stretch of its seed's lots, so to be split again it needs new ones.
        salt = f"{self.seed} " + "again " * self.earlier_seeds.count(self.seed)
        with cursor() as database:
            if getattr(facts["grouping"].type, "tz", None):  # or it is spelt in the local time
                database.execute("SET TimeZone = 'UTC'")
            found = database.register("facts", facts).sql(_DRAW.format(salt=literal(salt)))
            lots, original, stored, *others = map(np.asarray, found.to_arrow_table().columns)
        digests = np.concatenate([original, stored, *others])
        is_tie = [np.ones(len(lots), bool), stored != original]
        is_tie += [facts[name].is_valid() for name in ("siblings", "twins")]
        lines = np.flatnonzero(np.concatenate(is_tie))
        ties = np.empty(len(lines), _TIE)
        ties["digest"], ties["place"] = digests[lines], lines % len(lots)
        ties["key"] = facts["key"].to_numpy()[ties["place"]]
        return Draw(lots, ties)


def assign_splits(
    draws: Iterable[Draw],
    shares: Sequence[float],
    order: Sequence[int],
    scratch: Path | None = None,
) -> NDArray[np.int16]:
    """Each sample's split, as a place in `shares`, or LEFT_OUT. `order` is `split_order`'s."""
    with contextlib.closing(Twins(scratch)) as twins:
        pieces = [splits_of(twins.add(draw), shares, order) for draw in draws]
        splits = np.concatenate(pieces or [np.empty(0, np.int16)])
        splits[twins.straddlers(splits)] = LEFT_OUT
    return splits


def splits_of(
    lots: NDArray[np.int64], shares: Sequence[float], order: Sequence[int]
) -> NDArray[np.int16]:
    ends = [int(end * LOTS) for end in itertools.accumulate(shares[split] for split in order)]
    return np.array(order, np.int16)[np.searchsorted(ends[:-1], lots, side="right")]


def split_order(
    shares: Sequence[float] | Mapping[str, float], info: DatasetInfo | SplitHistory | None = None
) -> list[int]:
    """The order of the splits' stretches: the largest first, and of equal ones train, val, test.

    So `[0.8, 0.1, 0.1]` and `test=0.1,train=0.8,val=0.1` are the same splits.
    """
    if not isinstance(shares, Mapping):
        return sorted(range(len(shares)), key=lambda split: -round(shares[split], 9))
    names = list(shares)
    if info and info.split_rules == 1:
        return list(map(names.index, sorted(names)))

    def rank(name: str) -> tuple[float, int, str]:
        is_usual = [*map(name.lower().startswith, _USUAL_ORDER), True]
        return -round(shares[name], 9), is_usual.index(True), name

    return list(map(names.index, sorted(names, key=rank)))


class Twins:
    """Samples with the same bytes, before or after resizing, picture or manifest row."""

    def __init__(self, scratch: Path | None = None) -> None:
        self._count, folder = 0, None if scratch is None else str(scratch)
        self._buckets = [
            tempfile.SpooledTemporaryFile(_BUCKET_MEMORY, dir=folder)  # noqa: SIM115
            for _ in range(_BUCKETS)
        ]

    def add(self, draw: Draw) -> NDArray[np.int64]:
        """Its samples are numbered on from those before. Returns its lots."""
        numbers = (draw.ties["digest"] % _BUCKETS).astype(np.uint8)
        ties = draw.ties.take(np.argsort(numbers, kind="stable"))
        ties["place"] += self._count
        self._count += len(draw.lots)
        ends = np.cumsum(np.bincount(numbers, minlength=_BUCKETS))
        for bucket, piece in zip(self._buckets, np.split(ties, ends[:-1]), strict=True):
            bucket.write(piece.tobytes())
        return draw.lots

    def straddlers(self, splits: NDArray[np.signedinteger]) -> NDArray[np.int64]:
        """The samples that are in another split than their twin with the lowest key."""
        found = []
        for bucket in self._buckets:
            bucket.seek(0)
            ties = np.frombuffer(bucket.read(), _TIE)
            digests = np.sort(ties["digest"])
            repeated = pa.array(digests[1:][digests[1:] == digests[:-1]])
            ties = ties[np.asarray(pc.is_in(pa.array(ties["digest"]), repeated))]
            ties = ties.take(np.lexsort((ties["key"], ties["digest"])))
            oldest = ties["place"][np.searchsorted(ties["digest"], ties["digest"])]
            found.append(ties["place"][splits[ties["place"]] != splits[oldest]])
        return np.unique(np.concatenate(found))

    def close(self) -> None:
        for bucket in self._buckets:
            bucket.close()
