"""How far a dataset is."""

import contextlib
import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import filelock
import orjson

from flowdc.format.dataset import Dataset, settled_rows
from flowdc.format.outcomes import Reason
from flowdc.format.summary import RepeatedBody, Summary
from flowdc.manager.output import StateFolder
from flowdc.manager.progress import Pace
from flowdc.s3 import is_s3
from flowdc.text import format_bytes, printable

_REPEATS_SHOWN = 3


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
    shards: int
    finished: bool  # every row has a final outcome, and every shard is where it belongs
    problems: list[str] = field(default_factory=list)  # what kept a run from finishing
    warnings: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        shards = f"{self.shards:,} shard{'s' * (self.shards != 1)}"
        share = self.successes / self.rows
        lines = [
            f"{'Finished' if self.finished else 'Unfinished'}: {self.location}",
            f"  {self.successes:,} of {self.rows:,} rows stored ({share:.1%}), "
            f"{format_bytes(self.bytes)} in {shards}",
        ]
        for name, count in self.reasons.items():
            reason = Reason.named(name)
            cause = reason.status if reason.status == name else f"{reason.status} ({name})"
            lines.append(f"  {count:,} {cause}. {reason.advice}")
        if self.pending:
            lines.append(f"  {self.pending:,} without an outcome yet")
        return "\n".join(map(printable, [*lines, *self.warnings, *self.problems]))


def read_status(location: str | os.PathLike[str]) -> DatasetStatus:
    dataset, problems = Dataset(location), []
    summaries = dataset.summaries()
    if dataset.info.settings.get("upload") and not is_s3(location):
        published = StateFolder.of(Path(dataset.store.location)).published
        if published.is_dir() and (
            left := {s.stem for s in summaries} - set(os.listdir(published))
        ):
            problems.append(f"{len(left):,} shard(s) are not uploaded yet.")
    return status_of(dataset, summaries, problems)


def status_of(dataset: Dataset, summaries: list[Summary], problems: list[str]) -> DatasetStatus:
    tally, rows = dataset.tally(summaries), dataset.info.rows
    reasons = {str(name): count for name, count in tally.most_common() if name != Reason.OK}
    failures: Counter[str] = Counter()
    for name, count in reasons.items():
        failures[Reason.named(name).status.value] += count
    return DatasetStatus(
        location=dataset.store.location,
        rows=rows,
        successes=tally[Reason.OK],
        failures=dict(failures),
        reasons=reasons,
        pending=rows - tally.total(),
        bytes=sum(summary.bytes for summary in summaries),
        shards=len(summaries),
        finished=settled_rows(tally) == rows and not problems,
        problems=problems,
        warnings=_placeholder_warnings(summaries),
    )


def read_pace(location: str | os.PathLike[str]) -> Pace | None:
    """None unless a run is going on. One that was killed leaves its file, but not its lock."""
    state = StateFolder.of(Path(location).expanduser())
    with contextlib.suppress(OSError, ValueError):
        pace = Pace(**orjson.loads(state.live.read_bytes()))
        try:
            with state.lock().acquire(0):
                return None
        except filelock.Timeout:
            return pace
    return None


def _placeholder_warnings(summaries: list[Summary]) -> list[str]:
    urls: Counter[str] = Counter()
    examples: dict[str, RepeatedBody] = {}
    for body in (body for summary in summaries for body in summary.repeated):
        urls[body.sha256] += body.urls
        examples.setdefault(body.sha256, body)
    return [
        f"At least {count:,} URLs gave the same {format_bytes(examples[digest].size)}, "
        f"perhaps a placeholder: see sample {examples[digest].key} (sha256 {digest[:12]})."
        for digest, count in urls.most_common(_REPEATS_SHOWN)
    ]
