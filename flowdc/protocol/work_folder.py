"""The files of a shard in the making."""

from dataclasses import dataclass
from pathlib import Path


class WorkFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.tar = path / "shard.tar"
        # JSON lines: a `Provenance`, then each row's outcome, written after the row's bytes.
        self.journal = path / "journal.jsonl"
        self.ledger = path / "ledger.parquet"
        self.summary = path / "summary.json"  # written last: the shard is sealed
        self.uploaded_mark = path / "uploaded"  # the destination has the tar, and we no longer do
        # The manager has accepted the shard, and only has to move its files.
        self.final_summary = path / "accepted.json"
        # An annotation task writes only these. See protocol/annotations.py.
        self.values = path / "values.arrows"
        self.failure = path / "failure.json"


@dataclass(frozen=True)
class Provenance:
    partition: int
    generation: int
    worker: str
    started_at: float
    is_copy: bool = False  # its items come from stored shards, and count only if all are there
