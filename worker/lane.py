"""All that one task knows of one host: its gate, its robots.txt, its connections and its turn."""

import time
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from flowdc.format.outcomes import Reason, Rejected, Status
from flowdc.parc import Gate, Policy, Verdict
from flowdc.urls import Origin, Url, parse_url
from flowdc.worker.http.client import Client, Pool
from flowdc.worker.http.robots import ROBOTS_TARGET, RobotsFile, Rules
from flowdc.worker.job import Job
from flowdc.worker.order import Turn

DEFERRALS = {Verdict.BANNED: Reason.BANNED, Verdict.LONG_WAIT: Reason.LONG_WAIT}

_LONGEST_NOTED_ROBOTS = 32_768
_NEARLY_DUE = 0.02  # seconds, not worth passing the turn on for
_NO_RULES = Rules("")


class Right(Enum):
    """Whether the task may send to the host."""

    FREE = auto()  # too few rows to be worth taking turns
    WITHOUT_TURN = auto()
    ASKED = auto()
    HOLDING = auto()
    RECALLED = auto()


class Lane:
    def __init__(
        self,
        host: str,
        policy: Policy,
        client: Client,
        obeys_robots: bool,
        fail: Callable[[Job, Rejected], None],
    ) -> None:
        self.host, self.policy = host, policy
        self.started_at = time.time()
        self.gate: Gate[Job] = Gate(policy, now=time.monotonic())
        self.right = Right.FREE
        self.jobs_seen = 0
        self.has_own_rows = False
        self.scheduled_at: float | None = None
        self.last_failure = Rejected(Reason.NO_ANSWER, "the host never answered")
        self._client, self._fail = client, fail
        self._pools: dict[str, Pool] = {}
        self._headers: dict[Origin, dict[str, str]] = {}
        # By scheme. Rows are held until their robots.txt is known, or known not to be had.
        self._rules: dict[str, Rules | Rejected] = (
            {} if obeys_robots else {"http": _NO_RULES, "https": _NO_RULES}
        )
        self._held: dict[str, list[Job]] = {}
        self._unasked: list[Origin] = []

    @property
    def has_work(self) -> bool:
        return bool(self.gate.waiting or self._held)

    @property
    def may_send(self) -> bool:
        return self.right is Right.HOLDING or self.right is Right.FREE

    @property
    def is_spent(self) -> bool:
        """Whether it could be forgotten. One that is parked must go on deferring what comes."""
        has_no_turn = self.right is Right.FREE or self.right is Right.WITHOUT_TURN
        return has_no_turn and not (self.has_work or self._pools or self.gate.parked)

    def is_due(self, now: float) -> bool:
        return bool(self._held) or self.gate.due_at() <= now + _NEARLY_DUE

    @property
    def has_spare_connection(self) -> bool:
        return any(p.active < p.sockets and not p.closed for p in self._pools.values())

    def add(self, job: Job) -> None:
        origin = job.url.origin
        self.jobs_seen += 1
        if job.robots_of:
            self.gate.add(job, first=True)
        elif (rules := self._rules.get(origin.scheme)) is not None:
            self._admit(job, rules)
        elif origin.scheme in self._held:
            self._held[origin.scheme].append(job)
        else:
            self._held[origin.scheme] = [job]
            self._unasked.append(origin)

    def ask_for_robots(self) -> None:
        """Waits until the lane may send, as a turn may bring the file along."""
        while self._unasked:
            origin = self._unasked.pop()
            url = Url(origin, ROBOTS_TARGET)
            if file := self._client.robots.get(str(url)):
                self._release_rows(origin.scheme, Rules(file.text))
            else:
                self.gate.add(Job(url=url, robots_of=origin), first=True)

    def on_robots(self, origin: Origin, result: str | Rejected) -> None:
        """A file that is not there allows everything. One that cannot be had allows nothing."""
        if isinstance(result, Rejected):
            reason = result.reason
            if reason.retryable or reason.status != Status.HTTP_ERROR:
                failure = Rejected(reason, f"{result.message} (for robots.txt)")
                return self._release_rows(origin.scheme, failure)
            result = ""
        self._client.robots.put(str(Url(origin, ROBOTS_TARGET)), RobotsFile(result, time.time()))
        return self._release_rows(origin.scheme, Rules(result))

    def failure_of(self, job: Job, verdict: Verdict) -> Rejected | None:
        """None if the job's last request worked."""
        if verdict is Verdict.DONE:
            return job.failure
        if verdict is Verdict.GAVE_UP:
            last = self.last_failure
            return job.failure or Rejected(last.reason, f"gave up on the host: {last.message}")
        return Rejected(DEFERRALS[verdict], f"the host is parked: {self.last_failure.message}")

    def take_turn(self, turn: Turn) -> bool:
        """False for an update that crossed our release of the turn."""
        if turn.is_update and self.right is not Right.HOLDING:
            return False
        if failure := turn.notes.get("failure"):
            self.last_failure = Rejected(Reason.named(failure[0]), failure[1])
        for url, file in turn.notes.get("robots", {}).items():
            self._client.robots.put(url, RobotsFile(*file))
        self.gate.resume(turn.memory, now=time.monotonic(), share=turn.share)
        if canary := parse_url(turn.notes.get("canary")):
            self.gate.canary = Job(url=canary)
        self.right = Right.HOLDING
        return True

    def notes(self) -> dict[str, Any]:
        """What saves the next task a request or two."""
        urls = (f"{scheme}://{self.host}{ROBOTS_TARGET}" for scheme in ("http", "https"))
        files = {url: self._client.robots.get(url) for url in urls}
        canary = self.gate.canary
        return {
            "robots": {
                url: list(file)
                for url, file in files.items()
                if file and len(file.text) <= _LONGEST_NOTED_ROBOTS
            },
            "failure": [str(self.last_failure.reason), self.last_failure.message],
            "canary": str(canary.url) if canary and not canary.url.origin.login else None,
        }

    def pool_for(self, origin: Origin) -> Pool:
        pool = self._pools.get(origin.scheme)
        if pool is None or pool.closed:
            pool = self._pools[origin.scheme] = self._client.open_pool(origin)
        if self.policy.max_connections and len(self._pools) > 1:
            self.close_idle_pools(but=pool)
        return pool

    def headers_for(self, job: Job) -> dict[str, str] | None:
        origin = job.url.origin
        if (headers := self._headers.get(origin)) is None:
            headers = self._headers[origin] = self._client.private_headers(origin)
        return None if job.downgraded else headers

    def close_idle_pools(self, but: Pool | None = None) -> None:
        for scheme, pool in list(self._pools.items()):
            if pool is not but and not pool.active:
                self._client.close_pool(self._pools.pop(scheme))

    def _release_rows(self, scheme: str, rules: Rules | Rejected) -> None:
        self._rules[scheme] = rules
        for job in self._held.pop(scheme):
            self._admit(job, rules)

    def _admit(self, job: Job, rules: Rules | Rejected) -> None:
        if isinstance(rules, Rejected):
            self._fail(job, rules)
        elif rules.allow(job.url.target):
            self.gate.add(job, first=job.redirects > 0)
        else:
            self._fail(job, Rejected(Reason.ROBOTS_TXT, "robots.txt disallows it"))
