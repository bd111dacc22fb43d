"""Whether a shard is sound: the one check behind `status`, `verify`, every commit and every upload.

Only bytes that were read prove anything. A read that fails raises, and nothing is concluded.
"""

import contextlib
import hashlib
import logging
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from flowdc.errors import DatasetError
from flowdc.format.dataset import Dataset
from flowdc.format.integrity import MEMBER_COLUMNS, Damage, check_tar, samples_of
from flowdc.format.names import shard_files, summary_name
from flowdc.format.secrets import public_urls
from flowdc.format.summary import Summary, decode_summary, read_summary
from flowdc.manager.dataset.plan import partition_path
from flowdc.manager.dataset.state import StateFolder
from flowdc.storage import Store, is_listed

log = logging.getLogger(__name__)


class Depth(IntEnum):
    """How much of a shard to read."""

    SIZES = 1  # the listing, and the summary's totals
    LEDGER = 2  # also the ledger, against its digest
    ITEMS = 3  # also every byte of the tar, against the ledger


@dataclass(frozen=True)
class Place:
    """A store that should have a copy of the shard's files, or of some of them."""

    store: Store
    sizes: Mapping[str, int] = field(default_factory=dict)  # its listing, to check a tar there
    has_records: bool = True  # the summary and the ledger
    has_tar: bool = False  # a tar that is listed is checked in any case


@dataclass
class Finding:
    stem: str
    summary: Summary | None = None  # None unless a summary and its ledger are sound somewhere
    ledger: bytes = b""
    fault: str | None = None  # the gravest one, if there are several
    is_lost: bool = False  # one of its files has no sound copy
    has_unread_tar: bool = False  # the tar is in none of the places that were examined
    faulty_copies: list[tuple[str, Store, Store]] = field(default_factory=list)  # name, bad, good

    def restore_copies(self) -> None:
        """Replace each faulty copy with a sound one. The summary comes last, as in a commit."""
        with tempfile.TemporaryDirectory() as scratch:
            for name, faulty, sound in self.faulty_copies:
                log.info("Restoring %s/%s", faulty.location, name)
                sound.get(name, Path(scratch, name))
                faulty.put(Path(scratch, name), name)

    def ledger_columns(self, columns: list[str]) -> pa.Table:
        with pq.ParquetFile(pa.BufferReader(self.ledger)) as file:
            return file.read(columns, use_threads=False)


def examine(
    stem: str,
    places: Sequence[Place],
    depth: Depth,
    *,
    owner: Dataset | None = None,
    names: tuple[str, str, str] | None = None,
) -> Finding:
    """Judge every copy of a shard. Where summaries differ, the first place's is preferred.

    With an `owner`, the shard must also be that dataset's. `names` are those of its summary, tar
    and ledger while it is in a work folder, where it has no stem yet.
    """
    summary_file, tar_file, ledger_file = names or shard_files(stem)
    keepers = [place for place in places if place.has_records]
    summaries = [_summary_in(place.store, summary_file, stem, depth) for place in keepers]
    ledgers = [
        place.sizes.get(ledger_file) if depth < Depth.LEDGER else _read(place.store, ledger_file)
        for place in keepers
    ]
    found = Finding(stem, is_lost=True)
    if not any(summaries):
        found.fault = "its summary is damaged, or that of another shard"
        return found
    for summary in filter(None, summaries):
        ledger_faults = [_ledger_fault(ledger_file, ledger, summary) for ledger in ledgers]
        if None in ledger_faults:
            break
    else:
        found.fault = ledger_faults[0]
        return found
    if owner and _is_foreign(summary, owner, depth):
        found.fault = "it belongs to another dataset"
        return found
    found.summary, found.is_lost = summary, False
    if isinstance(ledger := ledgers[ledger_faults.index(None)], bytes):
        found.ledger = ledger
    holders = [p for p in places if summary.successes and (p.has_tar or tar_file in p.sizes)]
    found.has_unread_tar = bool(summary.successes) and not holders
    tar_faults = [_tar_fault(found, tar_file, place, depth) for place in holders]
    summary_faults = [None if s == summary else f"{summary_file} is damaged" for s in summaries]
    _note_faults(found, tar_file, holders, tar_faults)
    _note_faults(found, ledger_file, keepers, ledger_faults)
    _note_faults(found, summary_file, keepers, summary_faults)
    return found


def evident_faults(dataset: Dataset) -> dict[str, Finding]:
    """The shards that the folder's listing and the summaries show to be unsound, by stem."""
    store, stems = dataset.store, dataset.stems()
    here = [Place(store, store.sizes(), has_tar=not dataset.uploaded_to)]
    findings = (examine(stem, here, Depth.SIZES, owner=dataset) for stem in stems)
    # A running download may have replaced a shard meanwhile. Its summary is the first to go.
    return {f.stem: f for f in findings if f.fault and store.sizes(summary_name(f.stem))}


def _note_faults(found: Finding, name: str, places: list[Place], faults: list[str | None]) -> None:
    """Note what is wrong with the copies of one file."""
    sound = [place.store for place, fault in zip(places, faults, strict=True) if not fault]
    for place, fault in zip(places, faults, strict=True):
        if fault:
            where = f" in {place.store.location}" if len(places) > 1 else ""
            found.fault = found.fault or fault + where
            found.is_lost |= not sound
            found.faulty_copies += [(name, place.store, store) for store in sound[:1]]


def _summary_in(store: Store, name: str, stem: str, depth: Depth) -> Summary | None:
    with contextlib.suppress(FileNotFoundError, ValueError, DatasetError):
        is_brief = depth < Depth.LEDGER
        summary = read_summary(store, stem) if is_brief else decode_summary(store.read(name))
        return summary if stem in ("", summary.stem) else None
    return None


def _read(store: Store, name: str) -> bytes | None:
    with contextlib.suppress(FileNotFoundError):
        return store.read(name)
    return None


def _ledger_fault(name: str, ledger: bytes | int | None, summary: Summary) -> str | None:
    """`ledger` is its content, or only its size."""
    if ledger is None:
        return f"{name} is missing"
    if isinstance(ledger, bytes) and hashlib.sha256(ledger).hexdigest() != summary.ledger_sha256:
        return "its ledger does not match its summary"
    return None


def _tar_fault(found: Finding, name: str, place: Place, depth: Depth) -> str | None:
    assert found.summary
    size = found.summary.tar_size
    if name not in place.sizes:
        return f"{name} is missing"
    if not is_listed(place.sizes, name, size):
        return f"its tar has {place.sizes[name]:,} bytes, not {size:,}"
    if depth >= Depth.ITEMS:
        try:
            with contextlib.closing(place.store.open(name)) as tar:
                check_tar(tar, samples_of(found.ledger_columns(MEMBER_COLUMNS)), size)
        except FileNotFoundError:
            return f"{name} is missing"
        except Damage as damage:
            return f"its tar is {damage}"
    return None


def _is_foreign(summary: Summary, owner: Dataset, depth: Depth) -> bool:
    if not 0 <= summary.partition < len(owner.info.partition_rows):
        return True
    if summary.dataset or depth < Depth.ITEMS or owner.awaits_rewrite(summary):
        return summary.dataset not in (None, owner.info.identity)
    # A summary of release 0.1 does not name its dataset, so its rows have to tell.
    plan = StateFolder.of(Path(owner.store.location)).plan
    try:
        planned = pq.read_table(partition_path(plan, summary.partition), columns=["row", "url"])
        return not _pairs(owner.ledger(summary.stem, ["row", "url"])) <= _pairs(planned)
    except (OSError, pa.ArrowException, DatasetError):
        return False  # a copy without its plan has nothing to compare with


def _pairs(rows: pa.Table) -> set[tuple[int, str | None]]:
    return set(zip(rows["row"].to_pylist(), public_urls(rows["url"]).to_pylist(), strict=True))
