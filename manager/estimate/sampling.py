"""How much a manifest will yield, judged by downloading a uniform sample of its rows."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from flowdc.format.outcomes import Reason
from flowdc.manager.estimate.findings import Duration, Finding, expected_duration
from flowdc.manager.estimate.trial import try_sample
from flowdc.manager.manifests import Manifest, open_manifest
from flowdc.manager.planning.sources import with_path_base
from flowdc.manager.planning.survey import take_survey
from flowdc.settings import Settings

CONFIDENCE = 0.95

_DRAWS = 2000
_UNSEEN_SIZE = 3  # how many times the sample's largest item the rarest items may average
_HOSTS_LISTED, _HOSTS_TIMED = 10, 1000


class Interval(NamedTuple):
    expected: float
    low: float
    high: float


class HostEstimate(NamedTuple):
    name: str
    rows: int
    tried: int
    dead: int  # of those tried


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """What a download would yield. An interval is None where the sample tells nothing of it."""

    manifest: str
    kind: str
    rows: int
    sample: int
    stored: Interval | None  # rows
    dead: Interval | None  # rows
    bytes: Interval | None
    seconds: float | None
    pace: str | None  # what `seconds` rests on, in words
    reasons: dict[str, int]  # the sample's rows; those that gave an item are under "ok"
    undecided: int  # the sample's rows whose host turned us away, or was too slow to wait for
    cut_off: int  # those too large to fetch and of no declared length: `bytes` is only a floor
    hosts: int
    largest_hosts: list[HostEstimate]


def estimate(source: Any, settings: Settings, sample_size: int) -> Estimate:
    settings = with_path_base(source, settings)
    manifest = open_manifest(source, settings)
    survey = take_survey(manifest)
    sample = draw_sample(manifest, survey.rows, sample_size, settings.seed)
    with tempfile.TemporaryDirectory(prefix="flowdc-estimate-") as name:
        trial = try_sample(sample, manifest, settings, Path(name))
    findings = list(trial.findings.values())
    decided = [finding for finding in findings if finding.is_decided]
    undecided, rows = len(sample) - len(decided), survey.rows
    sizes = [finding.size for finding in decided]
    largest = min(settings.max_bytes, _UNSEEN_SIZE * max(sizes, default=0))
    is_stored, is_dead = [f.reason == Reason.OK for f in decided], [f.is_dead for f in decided]
    duration = expected_duration(findings, rows, survey.largest_hosts(_HOSTS_TIMED), settings)
    if cut := trial.unfinished:
        duration = Duration(cut.seconds * rows / len(sample), cut.pace)
    return Estimate(
        manifest=manifest.name,
        kind=trial.kind,
        rows=rows,
        sample=len(sample),
        stored=project(is_stored, undecided, rows, 1) if decided else None,
        dead=project(is_dead, undecided, rows, 1) if any(is_stored + is_dead) else None,
        bytes=project(sizes, undecided, rows, largest) if any(sizes) else None,
        seconds=duration.seconds if duration else None,
        pace=duration.pace if duration else None,
        reasons=dict(Counter(str(finding.reason) for finding in findings).most_common()),
        undecided=undecided,
        cut_off=sum(finding.is_cut_off for finding in findings),
        hosts=survey.hosts,
        largest_hosts=[_host(*host, findings) for host in survey.largest_hosts(_HOSTS_LISTED)],
    )


def _host(name: str, rows: int, findings: list[Finding]) -> HostEstimate:
    tried = [finding for finding in findings if finding.host == name]
    return HostEstimate(name, rows, len(tried), sum(finding.is_dead for finding in tried))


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
