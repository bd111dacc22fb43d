"""Downloading an estimate's sample, within a budget of bytes and of time."""

import dataclasses
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from flowdc.errors import FlowdcError
from flowdc.format.dataset import Dataset
from flowdc.format.outcomes import Reason
from flowdc.manager.download import run_download
from flowdc.manager.estimate.findings import Duration, Finding
from flowdc.manager.manifests import Manifest
from flowdc.manager.monitor.progress import Progress
from flowdc.protocol.progress import HostBound
from flowdc.settings import HttpOptions, Settings, SourceOptions

BYTES_PER_ROW = 2_000_000  # what the sample may fetch, on average
PATIENCE = 60.0  # seconds; under a Crawl-delay of 10, a thousand rows would take three hours

# These hold back a row whatever its size, so the rows that came first are still a fair sample.
_LIMITS_ON_REQUESTS = (
    HostBound.REFUSALS,
    HostBound.ANNOUNCED,
    HostBound.CRAWL_DELAY,
    HostBound.MAX_RATE,
    HostBound.FIXED_RATE,
)


@dataclass
class Trial:
    kind: str
    findings: dict[int, Finding] = field(default_factory=dict)  # by the row's place in the sample
    unfinished: Duration | None = None  # if it was cut short: how long the whole sample would take


class _TooSlow(Exception):
    def __init__(self, duration: Duration) -> None:
        self.duration = duration


def try_sample(sample: pa.Table, manifest: Manifest, settings: Settings, folder: Path) -> Trial:
    """Each row may use an equal share of the bytes. Rows that were cut off are fetched again with
    what the others left, for as long as that more than doubles their share."""
    trial, settings = Trial(manifest.kind), _sample_settings(settings, manifest)
    budget = BYTES_PER_ROW * len(sample)
    open_rows, allowance = list(range(len(sample))), 0
    while open_rows and budget // len(open_rows) > 2 * allowance and not trial.unfinished:
        allowance = min(budget // len(open_rows), settings.max_bytes)
        output = folder / str(allowance)
        limited = dataclasses.replace(settings, max_bytes=allowance)
        trial.unfinished = _download(sample.take(open_rows), output, limited)
        dataset = Dataset(output)
        trial.kind, summaries = dataset.info.kind, dataset.summaries()
        columns = ["host", "reason", "size", "declared_size", "fetched_at"]
        for line in dataset.merged_ledger(summaries, columns).to_pylist() if summaries else ():
            finding = _finding(line, allowance, settings.max_bytes)
            trial.findings[open_rows[line["row"]]] = finding
            budget -= allowance if finding.is_cut_off else line["size"] or 0
        open_rows = [row for row, finding in trial.findings.items() if finding.is_cut_off]
    return trial


def _download(rows: pa.Table, output: Path, settings: Settings) -> Duration | None:
    """None if it finished."""
    began = time.monotonic()

    def give_up_if_slow(progress: Progress) -> None:
        spent, left = time.monotonic() - began, progress.seconds_left or 0
        if progress.bound in _LIMITS_ON_REQUESTS and progress.hosts and min(spent, left) > PATIENCE:
            raise _TooSlow(Duration(spent + left, f"the rate allowed for {progress.hosts[0].name}"))

    try:
        status = run_download(rows, output, settings, on_progress=give_up_if_slow, audits=False)
    except _TooSlow as slow:
        return slow.duration
    if status.pending:
        raise FlowdcError("\n".join(["The sample could not be finished.", *status.problems]))
    return None


def _sample_settings(settings: Settings, manifest: Manifest) -> Settings:
    """Only the options of requests carry over: a config's upload, above all, must not."""
    fields = dataclasses.fields(HttpOptions) + dataclasses.fields(SourceOptions)
    http = {field.name: getattr(settings, field.name) for field in fields}
    hash_col = "hash" if manifest.columns.hash else None
    kind = None if manifest.kind_is_guess else manifest.kind
    return Settings(**http, hash_col=hash_col, kind=kind, processes=1, quiet=True)


def _finding(line: dict[str, Any], allowance: int, max_bytes: int) -> Finding:
    host, reason = line["host"], Reason.named(line["reason"])
    if reason == Reason.OK:
        return Finding(host, reason, line["size"], fetched_at=line["fetched_at"].timestamp())
    if reason != Reason.TOO_MANY_BYTES:
        return Finding(host, reason)
    declared = line["declared_size"]
    size = declared or allowance + 1
    if size > max_bytes:
        return Finding(host, reason)
    return Finding(host, Reason.OK, size, is_cut_off=not declared)
