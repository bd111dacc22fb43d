"""`status`, `verify` and `report`, for a dataset or for an export that is not one dataset."""

import html
import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING
from urllib.parse import quote

from flowdc.errors import DatasetError, InputError
from flowdc.files import write_atomically
from flowdc.format.names import INFO_FILE, REPORT_FILE
from flowdc.manager.dataset.verification import Verification
from flowdc.manager.status import DatasetStatus, read_status
from flowdc.manager.verify import verify_dataset
from flowdc.storage import is_s3, open_store
from flowdc.text import format_bytes, printable, some_of

if TYPE_CHECKING:
    from flowdc.manager.export.stored import StoredExport

Location = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class ExportStatus(DatasetStatus):
    """The sums over an export's splits, and each split's own status."""

    splits: dict[str, DatasetStatus] = field(default_factory=dict)

    def __str__(self) -> str:
        lines = [super().__str__()]
        for name, split in self.splits.items():
            tars = f", {split.tars}" if split.tars else ""
            line = f"  {name}: {split.successes:,} samples, {format_bytes(split.bytes)}{tars}"
            lines += [printable(line)] * bool(name)
        return "\n".join(lines)


def status(location: Location) -> DatasetStatus:
    if not (export := _export_at(location)):
        return read_status(location)
    splits = {split: _status_of(export, split) for split in export.splits}
    parts, problems = splits.values(), export.faults()
    return ExportStatus(
        location=export.location,
        rows=sum(part.rows for part in parts),
        successes=sum(part.successes for part in parts),
        failures=dict(sum((Counter(part.failures) for part in parts), Counter[str]())),
        reasons=dict(sum((Counter(part.reasons) for part in parts), Counter[str]())),
        pending=sum(part.pending for part in parts),
        bytes=sum(part.bytes for part in parts),
        shards=sum(part.shards for part in parts),
        finished=not problems and all(part.finished for part in parts),
        problems=problems + [f"{n}: {text}" for n, s in splits.items() for text in s.problems],
        warnings=[f"{n}: {text}" for n, s in splits.items() for text in s.warnings],
        splits=splits,
    )


def verify(location: Location, *, repair: bool = False) -> Verification:
    """In an export, a shard is named as in "train/00003"."""
    if not (export := _export_at(location)):
        return verify_dataset(location, repair=repair)
    if repair and export.format != "webdataset":
        raise InputError(
            f"An export in the format {export.format} cannot be repaired. "
            f"Delete {export.location}, and export it again."
        )
    whole = Verification(shards=0, rows=0)
    for split in export.splits:
        if dataset := export.dataset_of(split):
            found = verify_dataset(dataset.store.location, repair=repair)
        else:
            found = _verified_files(export, split)
        within = f"{split}/" * bool(split)
        for count in ("shards", "rows", "samples", "unsettled_rows", "unread_tars"):
            setattr(whole, count, getattr(whole, count) + getattr(found, count))
        whole.damaged |= {within + stem: fault for stem, fault in found.damaged.items()}
        whole.restored |= {within + stem: fault for stem, fault in found.restored.items()}
        whole.columns += [within + fault for fault in found.columns]
        whole.strays += [within + name for name in found.strays]
    if whole.ok and (faults := export.faults()):
        raise DatasetError(" ".join(faults))
    return whole


def remedy_for_export(location: Location) -> str | None:
    """What to do about an export that fails `verify`: no download can mend it."""
    from flowdc.manager.export.stored import open_export

    if not (export := open_export(location)):
        return None
    if export.format == "webdataset" and not is_s3(location):
        return "Samples are missing or damaged. Run this with --repair, then the export again."
    return f"Samples are missing or damaged. Delete {export.location}, and export it again."


def report(location: Location, file: Location | None = None) -> Path:
    """For a split's root, each split gets a page, and the one that is returned links to them."""
    from flowdc.manager.report.page import write_report

    if not (export := _export_at(location)):
        return write_report(location, file)
    if export.format != "webdataset":
        raise InputError(
            f"{export.location} is in the format {export.format}, which has no ledgers to report "
            "on. Report on the dataset that it was exported from."
        )
    name = PurePosixPath(export.location).name
    if file is None and is_s3(location):
        file = f"{name}-{REPORT_FILE}"
    index = Path(file or Path(export.location, REPORT_FILE)).expanduser()
    links = []
    for split in export.splits:
        own = index.with_stem(f"{index.stem}-{split}") if file else None
        page = write_report(export.places.store_of(split).location, own)
        links.append(f'<li><a href="{quote(str(page.relative_to(index.parent)))}">{split}</a></li>')
    title = html.escape(printable(name))
    head = f'<!doctype html><meta charset="utf-8"><title>{title} · FLOW-DC report</title>'
    write_atomically(index, f"{head}<h1>{title}</h1><ul>{''.join(links)}</ul>\n".encode())
    return index


def _export_at(location: Location) -> "StoredExport | None":
    if open_store(location).sizes(INFO_FILE):
        return None
    from flowdc.manager.export.stored import open_export  # it would slow every `status` down

    return open_export(location)


def _status_of(export: "StoredExport", split: str) -> DatasetStatus:
    if dataset := export.dataset_of(split):
        return read_status(dataset.store.location)
    samples, size, files = 0, 0, set()
    for file, lines in export.listings(split):
        samples, size = samples + len(lines), size + int(lines["size"].to_numpy().sum())
        files.add(file)
    rows = samples if export.record.is_changing else max(samples, export.record.samples[split])
    return DatasetStatus(
        location=export.places.store_of(split).location,
        rows=rows,
        successes=samples,
        failures={},
        reasons={},
        pending=rows - samples,
        bytes=size,
        shards=len(files),
        finished=rows == samples,
    )


def _verified_files(export: "StoredExport", split: str) -> Verification:
    """Reads every item, and compares it with its digest where the format records one."""
    found, files = Verification(shards=0, rows=export.record.samples[split]), set()
    is_recoded = (export.format, export.description.kind) == ("parquet", "text")
    for file, lines in export.listings(split):
        files.add(file)
        has_digests = "sha256" in lines.column_names and not is_recoded
        wanted = lines["sha256"].to_pylist() if has_digests else [None] * len(lines)
        try:
            digests = export.files_of(split).digests(file, lines)
        except (OSError, ValueError) as error:
            found.damaged[file] = f"it cannot be read ({error})"
            continue
        facts = zip(lines["key"].to_pylist(), digests, wanted, strict=True)
        if bad := [key for key, has, wants in facts if not has or wants not in (None, has)]:
            found.damaged[file] = f"the items of {some_of(bad)} are missing or damaged"
        found.samples += len(lines) - len(bad)
    found.shards = len(files)
    found.unsettled_rows = max(0, found.rows - found.samples)
    return found
