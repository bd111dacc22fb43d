"""What a task finds out about its hosts' answers, which the manager's audit needs to know."""

from typing import Literal

from flowdc.format.outcomes import Reason, Rejected
from flowdc.parc import Signal
from flowdc.protocol.task_spec import TaskSpec
from flowdc.urls import Url
from flowdc.worker.hosts.job import Job
from flowdc.worker.hosts.repeats import Repeats

_NO_ITEM = (Reason.NOT_FOUND, Reason.FORBIDDEN, Reason.ERROR_PAGE, Reason.PLACEHOLDER)


class Findings:
    """Hosts are those of the rows' first URLs, as in the ledger."""

    def __init__(self, spec: TaskSpec) -> None:
        self._spec = spec
        self._repeats: dict[str, Repeats] = {}
        self._found: set[tuple[str, str, str]] = set()
        self._news: dict[str, list[tuple[str, str]]] = {}  # by host
        self._in_doubt: set[str] = set()

    def repeats_of(self, job: Job) -> Repeats:
        host = job.first_url.origin.host
        if (repeats := self._repeats.get(host)) is None:
            repeats = self._repeats[host] = Repeats(self._spec)
        return repeats

    def is_in_doubt(self, job: Job) -> bool:
        """Whether the job's host has failed good rows, in this task or before."""
        host = job.first_url.origin.host
        known = self._spec.known_hosts.get(host)
        has_failed_before = bool(known and known.learned and known.learned.refuses_with)
        return host in self._in_doubt or has_failed_before

    def on_good_row_failed(self, job: Job, reason: Reason) -> None:
        self._in_doubt.add(job.first_url.origin.host)
        self._add(job, "doubted", reason.value)

    def on_item(self, job: Job, digest: str) -> Signal:
        """What a row's item tells the host's queue."""
        repeats = self.repeats_of(job)
        # A bucket sends no stand-ins, and a decoy might lie outside --allow-source.
        if job.url.origin.scheme != "s3" and repeats.is_repeat(digest, job.first_url):
            if digest in repeats.placeholders:
                self._add(job, "stand_ins", digest)
            has_varied = job.repeated not in (None, digest)
            job.first_repeated = job.first_repeated or digest
            job.repeated, job.times_repeated = digest, 1 if has_varied else job.times_repeated + 1
            return repeats.signal_for(digest, job.times_repeated, has_varied)
        if job.repeated:
            self._accuse(job, job.repeated, digest)
        for reason in job.failed_with:
            self.on_good_row_failed(job, reason)
        job.digest = digest
        return Signal.SUCCESS

    def on_failed(self, row: Job, reason: Reason) -> None:
        """A row that has no item cannot have been a twin."""
        if reason in _NO_ITEM:
            for digest in filter(None, (row.first_repeated, row.repeated)):
                self._add(row, "stand_ins", digest)

    def on_canary_item(self, canary: Job, digest: str) -> Signal:
        """A canary may have changed since, but not into the bytes of another row."""
        repeats = self.repeats_of(canary)
        is_anothers = repeats.first_url(digest) not in (None, canary.first_url)
        if digest not in repeats.placeholders and not (is_anothers and canary.digest):
            return Signal.SUCCESS
        if canary.digest:
            self._accuse(canary, digest, canary.digest)
        return Signal.REPEATED

    def on_decoy(self, decoy: Job, brought: str | None) -> Url | None:
        """`brought` is the digest of its bytes, if it has got any. Returns the next decoy."""
        assert decoy.decoy_for
        repeats = self.repeats_of(decoy)
        if brought and repeats.first_url(brought):
            self._add(decoy, "stand_ins", brought)
        return repeats.on_decoy(decoy.decoy_for, brought, is_in_doubt=self.is_in_doubt(decoy))

    def hand_to(self, row: Job) -> None:
        """News of a host goes into the journal with its next row, and so outlasts a kill."""
        if self._news and (news := self._news.pop(row.first_url.origin.host, None)):
            row.findings = (row.findings or []) + news

    def forget_items(self) -> None:
        """Once no more answers will come. Sealing needs the memory."""
        self._repeats.clear()

    def _accuse(self, job: Job, digest: str, own: str) -> None:
        self.repeats_of(job).in_place_of.setdefault(digest, set()).add(own)
        self._add(job, "stand_ins", digest)

    def _add(self, job: Job, kind: Literal["doubted", "stand_ins"], value: str) -> None:
        host = job.first_url.origin.host
        if (host, kind, value) not in self._found:
            self._found.add((host, kind, value))
            self._news.setdefault(host, []).append((kind, value))


def placeholder(digest: str) -> Rejected:
    return Rejected(Reason.PLACEHOLDER, f"the host's stand-in, with the sha256 {digest}")
