"""How far a dataset is."""

import os
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from flowdc.format.audit import Audit, AuditCounts
from flowdc.format.dataset import Dataset, by_partition, settled_rows
from flowdc.format.outcomes import Reason
from flowdc.format.patterns import tar_pattern
from flowdc.format.summary import Summary, commonest_bodies
from flowdc.manager.dataset.change import Changes
from flowdc.manager.dataset.destination import Destination
from flowdc.manager.dataset.soundness import evident_faults
from flowdc.manager.monitor.live_file import read_live
from flowdc.manager.monitor.progress import Progress, detail_lines
from flowdc.manager.rot import in_words
from flowdc.storage import is_s3
from flowdc.text import counted, format_bytes, printable

_REPEATS_SHOWN = _FAULTS_SHOWN = 3


@dataclass(frozen=True, kw_only=True)
class DatasetStatus:
    """Counts of the rows in finished shards. `rows` = `successes` + all `failures` + `pending`."""

    location: str
    rows: int
    successes: int
    failures: dict[str, int]  # by the ledger's `status`, `deferred` among them
    reasons: dict[str, int]  # the same rows, by the ledger's `reason`
    pending: int
    bytes: int
    shards: int  # those with samples
    finished: bool  # every row has a final outcome, and every shard is where it belongs
    problems: list[str] = field(default_factory=list)  # what kept a run from finishing
    warnings: list[str] = field(default_factory=list)
    outdated: int = 0  # of the successes, those that an update could not replace
    audit: AuditCounts = field(default_factory=AuditCounts)  # what was asked again, and found
    tars: str | None = None  # a brace pattern that names exactly the tars
    bound: str | None = field(default=None, compare=False)  # what bounded the last run, in words
    changes: Changes | None = field(default=None, compare=False)  # those of this run's --update
    recipe: dict[str, int] | None = field(default=None, compare=False)  # its rows, by verdict
    running: Progress | None = field(default=None, compare=False)

    def __str__(self) -> str:
        share = self.successes / max(1, self.rows)
        lines = [
            f"{'Finished' if self.finished else 'Unfinished'}: {self.location}",
            f"  {self.successes:,} of {self.rows:,} rows stored ({share:.1%}), "
            f"{format_bytes(self.bytes)} in {counted(self.shards, 'shard')}",
        ]
        for name, count in self.reasons.items():
            reason = Reason.named(name)
            cause = reason.status if reason.status == name else f"{reason.status} ({name})"
            lines.append(f"  {count:,} {cause}. {reason.advice}")
        if self.pending:
            lines.append(f"  {self.pending:,} without an outcome yet")
        lines += [f"  {sentence}" for sentence in self.audit.sentences()]
        if self.recipe:
            lines.append(f"  Of the recipe's samples: {in_words(self.recipe)}.")
        if self.tars:
            lines.append(f"  Tars: {self.tars}")
        lines += [*self.warnings, *self.problems]
        if run := self.running:
            details = detail_lines(run, len(run.hosts), len(run.worker_details))
            lines += [f"Running, with the open shards: {run}", run.explanation, *details]
        elif self.bound:
            lines.append(f"For most of the last run: {self.bound}")
        return "\n".join(map(printable, lines))


def read_status(location: str | os.PathLike[str]) -> DatasetStatus:
    dataset = Dataset(location)
    summaries = dataset.summaries()
    problems = Destination(dataset).missing_shards(summaries)
    # On S3 this would read every summary again, one after another.
    faults = [] if is_s3(location) else list(evident_faults(dataset).values())
    problems += [f"Shard {f.stem} is unsound: {f.fault}." for f in faults[:_FAULTS_SHOWN]]
    if faults:
        problems.append(f"flowdc verify --repair deals with the {len(faults):,} unsound shard(s).")
    status = status_of(dataset, summaries, problems)
    if is_s3(location):
        return status
    live = read_live(Path(dataset.store.location))
    return replace(status, bound=live.account.explanation(), running=live.progress)


def status_of(dataset: Dataset, summaries: list[Summary], problems: list[str]) -> DatasetStatus:
    tally, rows = dataset.tally(summaries), dataset.info.rows
    reasons = {str(name): count for name, count in tally.most_common() if name != Reason.OK}
    failures: Counter[str] = Counter()
    for name, count in reasons.items():
        failures[Reason.named(name).status.value] += count
    warnings = _outdated_warnings(dataset, summaries) + _placeholder_warnings(summaries)
    if dataset.awaits_audit and settled_rows(tally) == rows:
        warnings.append("The audit has not ended, so these outcomes are provisional.")
    return DatasetStatus(
        location=dataset.store.location,
        rows=rows,
        successes=tally[Reason.OK],
        failures=dict(failures),
        reasons=reasons,
        pending=rows - tally.total(),
        bytes=sum(summary.bytes for summary in summaries),
        shards=sum(bool(summary.tar) for summary in summaries),
        finished=dataset.is_finished(summaries) and not problems,
        problems=problems,
        warnings=warnings,
        audit=(dataset.info.audit or Audit()).counts,
        outdated=sum(summary.outdated for summary in summaries),
        tars=_tars(dataset, summaries),
    )


def _tars(dataset: Dataset, summaries: list[Summary]) -> str | None:
    if not (tars := [summary.tar for summary in summaries if summary.tar]):
        return None
    return tar_pattern(dataset.tars(summaries).location, tars)


def _outdated_warnings(dataset: Dataset, summaries: list[Summary]) -> list[str]:
    if not (count := sum(summary.outdated for summary in summaries)):
        return []
    failed = sum(map(dataset.failed_replacements, by_partition(summaries).values()), Counter[str]())
    causes = [f"{n:,} {reason}" for reason, n in failed.most_common()]
    causes += [f"{count - failed.total():,} not asked yet"] * (count > failed.total())
    return [
        f"{count:,} sample(s) keep their earlier item, URL and values, as the item that the "
        f"manifest now names is not stored ({', '.join(causes)}). --retry-failed asks again."
    ]


def _placeholder_warnings(summaries: list[Summary]) -> list[str]:
    return [
        f"At least {body.urls:,} URLs gave the same {format_bytes(body.size)}, "
        f"perhaps a placeholder: see sample {body.key} (sha256 {body.sha256[:12]})."
        for _, body in commonest_bodies(summaries, _REPEATS_SHOWN)
    ]
