"""Whether the plan's files are sound."""

import contextlib
import dataclasses
from pathlib import Path

import pyarrow as pa
import xxhash

from flowdc.files import write_atomically
from flowdc.format.info import DatasetInfo
from flowdc.format.records import decode_record, encode_record
from flowdc.manager.dataset.plan import Plan, PlannedPartition, partition_path
from flowdc.worker.shard.partition import read_partition

_DIGESTS_FILE = "digests.json"


@dataclasses.dataclass
class PlanDigests:
    """A digest of each partition file: a block of zeros in one could pass for other URLs."""

    files: list[str]
    # Partitions made from ledgers. They lack the secrets of URLs, so a download makes them anew.
    rebuilt: list[int] = dataclasses.field(default_factory=list)

    @classmethod
    def load(cls, plan: Path) -> "PlanDigests | None":
        try:
            return decode_record((plan / _DIGESTS_FILE).read_bytes(), cls)
        except (FileNotFoundError, ValueError):
            return None

    @classmethod
    def of(cls, plan: Path, partitions: int) -> "PlanDigests":
        return cls([file_digest(partition_path(plan, index)) for index in range(partitions)])

    def save(self, plan: Path) -> None:
        write_atomically(plan / _DIGESTS_FILE, encode_record(self))


def file_digest(path: Path) -> str:
    digest = xxhash.xxh3_64()
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def drop_unsound_partitions(plan: Path, info: DatasetInfo) -> set[int]:
    """Delete the partition files that are damaged. Returns those, and the ones that are missing."""
    count = len(info.partition_rows)
    paths = [partition_path(plan, index) for index in range(count)]
    found, recorded = PlanDigests.of(plan, count), PlanDigests.load(plan)
    if recorded and len(recorded.files) == count:
        lost = {index for index in range(count) if found.files[index] != recorded.files[index]}
        lost |= {index for index, path in enumerate(paths) if not path.exists()}
    else:  # without digests, a file passes if it can be read and has the right number of rows
        lost = {i for i, path in enumerate(paths) if _rows_in(path) != info.partition_rows[i]}
        found.save(plan)
    for index in lost:
        paths[index].unlink(missing_ok=True)
    return lost


def bare_plan(info: DatasetInfo) -> Plan:
    """What dataset.json tells of the plan."""
    return Plan(
        rows=info.rows,
        grouping=info.settings.get("grouping", "standard"),
        partitions=[PlannedPartition(rows, None) for rows in info.partition_rows],
        classes=info.classes,
        digest=info.plan_digest,
        hosts=0,
        largest_hosts=[],
        invalid_urls=0,
        duplicate_urls=0,
    )


def _rows_in(path: Path) -> int | None:
    try:
        return len(read_partition(path))
    except (OSError, pa.ArrowException):
        return None
