"""What dataset.json says of the audit, in which a run asks samples of its outcomes again."""

from dataclasses import astuple, dataclass

from flowdc.format.records import Count


@dataclass(frozen=True)
class AuditCounts:
    """Each is a number of rows."""

    failures: Count = 0
    failures_asked: Count = 0
    recovered: Count = 0
    repeats: Count = 0  # stored items whose bytes their host gave for another URL too
    repeats_asked: Count = 0
    stand_ins: Count = 0  # of those, the ones that were not the row's item, and have left

    def __add__(self, other: "AuditCounts") -> "AuditCounts":
        return AuditCounts(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    def sentences(self) -> list[str]:
        said = []
        if self.failures_asked:
            said.append(
                f"Asked {self.failures_asked:,} of {self.failures:,} failures again; "
                f"{f'{self.recovered:,}' if self.recovered else 'none'} recovered."
            )
        if self.repeats_asked:
            found = f"took out {self.stand_ins:,} stand-in(s)" if self.stand_ins else "all stay"
            said.append(
                f"Asked {self.repeats_asked:,} of {self.repeats:,} repeated items again; {found}."
            )
        return said


@dataclass(frozen=True)
class Audit:
    counts: AuditCounts = AuditCounts()  # of the audits that have ended
    # While an audit is open: for each partition, the generation of its first shard since then.
    since: list[Count] | None = None
    covers_all: bool = False  # the open audit also samples the outcomes of earlier shards

    @property
    def is_open(self) -> bool:
        return self.since is not None

    def first_generation(self, partition: int) -> int:
        """An update may have added the partition since the audit was opened."""
        return self.since[partition] if self.since and partition < len(self.since) else 0
