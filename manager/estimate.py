"""How much a manifest will yield, judged by downloading a uniform sample of its rows."""

import dataclasses
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from flowdc.errors import FlowdcError
from flowdc.format.dataset import Dataset
from flowdc.format.outcomes import Reason, Status
from flowdc.manager.manifests import Manifest, open_manifest
from flowdc.manager.planning.survey import Survey, take_survey
from flowdc.manager.run import run_download
from flowdc.settings import HttpOptions, Settings

CONFIDENCE = 0.95
BYTES_PER_ROW = 2_000_000  # what the sample may fetch, on average

_DRAWS = 2000
_UNSEEN_SIZE = 3  # how many times the sample's largest item the rarest items may average
_DECLARED_LENGTH = re.compile(r"[0-9]+")
_ALIVE = (Status.SUCCESS, Status.TOO_LARGE, Status.DISALLOWED)


class Interval(NamedTuple):
    expected: float
    low: float
    high: float


class Finding(NamedTuple):
    """What a download would make of one sampled row."""

    host: str | None
    reason: Reason
    size: int = 0
    is_cut_off: bool = False  # we stopped reading, and the host gave no length: `size` is a floor

    @property
    def is_decided(self) -> bool:
        """A host that turned us away has told us nothing of the row."""
        return self.reason.status != Status.DEFERRED and self.reason != Reason.RATE_LIMITED

    @property
    def is_dead(self) -> bool:
        return self.is_decided and self.reason.status not in _ALIVE


@dataclass(frozen=True)
class Estimate:
    manifest: Manifest
    survey: Survey
    findings: list[Finding]
    stored: Interval  # rows
    dead: Interval  # rows
    bytes: Interval


def estimate(source: str, settings: Settings, sample_size: int) -> Estimate:
    manifest = open_manifest(source, settings)
    with tempfile.TemporaryDirectory(prefix="flowdc-estimate-") as name:
        with open(os.devnull, "wb") as nowhere:
            survey = take_survey(manifest, nowhere, Path(name))
        sample = draw_sample(manifest, survey.rows, sample_size, settings.seed)
        findings = _examine(sample, _sample_settings(settings, manifest), Path(name))
    decided = [finding for finding in findings if finding.is_decided]
    undecided = len(findings) - len(decided)
    sizes = [finding.size for finding in decided]
    largest = min(settings.max_bytes, _UNSEEN_SIZE * max(sizes, default=0))
    return Estimate(
        manifest,
        survey,
        findings,
        stored=project([f.reason == Reason.OK for f in decided], undecided, survey.rows, 1),
        dead=project([f.is_dead for f in decided], undecided, survey.rows, 1),
        bytes=project(sizes, undecided, survey.rows, largest),
    )


def draw_sample(manifest: Manifest, rows: int, size: int, seed: int) -> pa.Table:
    """The `url`, and any `hash`, of rows drawn without replacement."""
    roles = {"url": manifest.columns.url, "hash": manifest.columns.hash}
    columns = {role: name for role, name in roles.items() if name}
    chosen = np.sort(Random(seed).sample(range(rows), min(size, rows)))
    pieces, start = [], 0
    for batch in manifest.batches(list(columns.values())):
        first, last = np.searchsorted(chosen, [start, start + len(batch)])
        pieces.append(batch.take(chosen[first:last] - start))
        start += len(batch)
    return pa.Table.from_batches(pieces).rename_columns(list(columns))


def project(values: Sequence[float], undecided: int, rows: int, ceiling: float) -> Interval:
    """The sum over all `rows` of a quantity between 0 and `ceiling`, from a sample of it.

    The other rows are simulated from the sample (a Bayesian bootstrap). Each bound adds one
    imagined row, and counts the undecided ones, at its own extreme. That keeps it wide where the
    sample may have missed something rare; for shares it gives Clopper and Pearson's interval.
    """
    random = np.random.default_rng(0)
    levels, counts = np.unique(np.array(values, float), return_counts=True)
    seen, unseen = float(levels @ counts), rows - len(values) - undecided

    def bound(extreme: float, quantile: float) -> float:
        outcomes, weights = np.append(levels, extreme), np.append(counts, 1 + undecided)
        sums = [
            random.multinomial(unseen, random.dirichlet(weights)) @ outcomes for _ in range(_DRAWS)
        ]
        return seen + undecided * extreme + float(np.quantile(sums, quantile))

    tail = (1 - CONFIDENCE) / 2
    return Interval(seen * rows / max(1, len(values)), bound(0, tail), bound(ceiling, 1 - tail))


def _sample_settings(settings: Settings, manifest: Manifest) -> Settings:
    """Only the options of requests carry over: a config's upload, above all, must not."""
    http = {field.name: getattr(settings, field.name) for field in dataclasses.fields(HttpOptions)}
    hash_col = "hash" if manifest.columns.hash else None
    return Settings(**http, hash_col=hash_col, kind=manifest.kind, processes=1, quiet=True)


def _examine(sample: pa.Table, settings: Settings, folder: Path) -> list[Finding]:
    """Each row gets an equal part of the budget. What is left goes to those that were cut off."""
    findings: dict[int, Finding] = {}
    budget = BYTES_PER_ROW * len(sample)
    open_rows, allowance = list(range(len(sample))), 0
    while open_rows and budget // len(open_rows) > 2 * allowance:
        allowance = min(budget // len(open_rows), settings.max_bytes)
        output = folder / str(allowance)
        limited = dataclasses.replace(settings, max_bytes=allowance)
        status = run_download(sample.take(open_rows), output, limited)
        if status.pending:
            raise FlowdcError("\n".join(["The sample could not be finished.", *status.problems]))
        dataset = Dataset(output)
        columns = ["host", "reason", "size", "error_message"]
        ledger = dataset.merged_ledger(dataset.summaries(), columns)
        for line in ledger.to_pylist():
            finding = _finding(line, allowance, settings.max_bytes)
            findings[open_rows[line["row"]]] = finding
            budget -= allowance if finding.is_cut_off else line["size"] or 0
        open_rows = [row for row, finding in findings.items() if finding.is_cut_off]
    return list(findings.values())


def _finding(line: dict[str, Any], allowance: int, max_bytes: int) -> Finding:
    host, reason = line["host"], Reason.named(line["reason"])
    if reason != Reason.TOO_MANY_BYTES:
        return Finding(host, reason, line["size"] if reason == Reason.OK else 0)
    declared = _DECLARED_LENGTH.match(line["error_message"])
    size = int(declared[0]) if declared else allowance + 1
    if size > max_bytes:
        return Finding(host, reason)
    return Finding(host, Reason.OK, size, is_cut_off=not declared)
