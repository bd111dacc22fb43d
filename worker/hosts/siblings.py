"""Finds names that share one limit, such as farm1 to farm9 of a photo site, and sends as one.

Names under one domain or at one address that refuse us at the same time are candidates. That
proves nothing, as a CDN serves thousands of sites, so their rows move to one queue on trial. If the
slowest name alone keeps up with the rate of all, the others had been using up its allowance, and
from then on they take turns under one controller. If it refuses, the rows move back.

The queue takes a lease under the name of the family, so that other tasks wait for it.
"""

import logging
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from ipaddress import ip_address
from itertools import chain, zip_longest

from flowdc.parc import Learned, Memory, Request
from flowdc.protocol.leases import Lease
from flowdc.worker.hosts.job import Job
from flowdc.worker.hosts.scheduler import Scheduler
from flowdc.worker.hosts.session import HostSession
from flowdc.worker.hosts.sibling_evidence import PROOF, SPAN, SPAN_ITEMS, Trial, are_uneven
from flowdc.worker.hosts.table import HostTable
from flowdc.worker.hosts.transport import Transport

MIN_ROWS = 12  # waiting; a name with fewer is done before a trial would be
FIRST_REST, REST_GROWTH = 2.0, 4  # seconds after a failed trial
MAX_WATCH = 15.0  # seconds

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Mark:
    time: float
    served: int
    refusals: int

    def rate(self, session: HostSession, now: float) -> float:
        return (session.queue.served - self.served) / max(now - self.time, SPAN)


@dataclass
class _Hearing:
    trial: Trial
    newcomers: list[HostSession]
    began: _Mark | None = None  # once the group has the lease
    memory: Memory | None = None  # the group's from before: a fixed rate misleads its controller


@dataclass
class _Family:
    name: str
    watched: dict[HostSession, _Mark] = field(default_factory=dict)
    bursts: dict[HostSession, int] = field(default_factory=dict)
    refused_at: dict[HostSession, float] = field(default_factory=dict)  # requests a second
    group: HostSession | None = None
    members: list[HostSession] = field(default_factory=list)
    hearing: _Hearing | None = None
    refusals: Counter[str] = field(default_factory=Counter)  # of each member, since the hearing
    rests_until: float = -math.inf
    rest: float = FIRST_REST


class Siblings:
    def __init__(self, table: HostTable, scheduler: Scheduler, transport: Transport) -> None:
        self._table, self._scheduler, self._transport = table, scheduler, transport
        self._families: dict[str, _Family] = {}

    def on_failure(
        self, session: HostSession, request: Request[Job], is_refusal: bool, now: float
    ) -> None:
        """`is_refusal` if the session's queue has put the failure down to our pace."""
        queue, origin = session.queue, request.job.url.origin
        if session.is_group:
            if (family := self._families.get(session.host)) and family.hearing:
                family.hearing.trial.failures += 1
                self._hear(family, session, family.hearing, now)
            elif family:
                family.refusals[origin.host] += is_refusal
        elif queue.waiting >= MIN_ROWS and _may_join(session):
            address = self._transport.address_of(origin.hostname)
            for name in _family_names(origin.hostname, address):
                family = self._families.setdefault(name, _Family(name))
                family.bursts.setdefault(session, queue.served + queue.in_flight)
                if is_refusal or session not in family.refused_at:
                    family.refused_at[session] = request.rate
                if now >= family.rests_until and not family.hearing:
                    mark = _Mark(now, queue.served, max(0, queue.refusals - is_refusal))
                    family.watched.setdefault(session, mark)
                    if group := family.group:
                        family.watched.setdefault(group, _Mark(now, group.queue.served, 0))

    def tick(self, now: float) -> None:
        for family in list(self._families.values()):
            group, members = family.group, family.members
            if group and not (group.queue.waiting or group.queue.in_flight):
                self._part(family, members, now)
            elif revoked := [member for member in members if not member.lease.may_send]:
                self._part(family, revoked, now)
            elif group and family.hearing:
                self._hear(family, group, family.hearing, now)
            elif are_uneven(family.refusals, [member.host for member in members]):
                self._reject(family, members, now)
            elif family.watched:
                self._consider(family, now)
            elif group and now >= family.rests_until:
                self._watch_stragglers(family, group, now)
            elif not (group or any(session.has_work for session in family.bursts)):
                del self._families[family.name]

    def part_all(self, now: float) -> None:
        """The names' limits have changed, and may no longer be the same."""
        for family in self._families.values():
            self._part(family, family.members, now)

    def _watch_stragglers(self, family: _Family, group: HostSession, now: float) -> None:
        """A name that was refused early may be too slow by now to be refused again."""
        for session in family.refused_at:
            if session.queue.refusals and session.queue.waiting >= MIN_ROWS and _may_join(session):
                family.watched[session] = _Mark(now, session.queue.served, 0)
                family.watched[group] = _Mark(now, group.queue.served, 0)

    def _consider(self, family: _Family, now: float) -> None:
        watched, group = family.watched, family.group
        served = sum(session.queue.served - mark.served for session, mark in watched.items())
        age = now - min(mark.time for mark in watched.values())
        if age < SPAN or (served < SPAN_ITEMS and age < MAX_WATCH):
            return
        family.watched = {}
        rates = {
            session: mark.rate(session, now)
            for session, mark in watched.items()
            if session is not group and _may_join(session) and session.queue.waiting >= MIN_ROWS
            if session.queue.refusals > mark.refusals
        }
        newcomers = list(rates)
        if group and group in watched:
            share = watched[group].rate(group, now) / len(family.members)
            rates |= dict.fromkeys(family.members, share)
        if newcomers and len(rates) > 1 and (rate := sum(rates.values())):
            slowest_first = sorted(newcomers, key=family.refused_at.__getitem__) + family.members
            slowest = slowest_first[0]
            trial = Trial(rate, family.refused_at[slowest], family.bursts[slowest])
            self._begin(family, newcomers, slowest_first, trial, now)

    def _begin(
        self,
        family: _Family,
        newcomers: list[HostSession],
        order: list[HostSession],
        trial: Trial,
        now: float,
    ) -> None:
        group = family.group = family.group or self._table.group(family.name, now)
        for member in newcomers:
            member.group = group
            if member.queue.canary and not group.queue.canary:
                group.queue.set_known_good(member.queue.canary)
        family.members += newcomers
        jobs = _drain_by_host([group, *newcomers])
        for job in chain(*(jobs.pop(member.host, ()) for member in order), *jobs.values()):
            group.queue.add(job)
        family.hearing = _Hearing(trial, newcomers)
        self._scheduler.update(group, now)

    def _hear(self, family: _Family, group: HostSession, hearing: _Hearing, now: float) -> None:
        queue, trial = group.queue, hearing.trial
        if not group.lease.may_send:
            hearing.began = None
            return
        if not hearing.began:
            hearing.began, hearing.memory = _Mark(now, queue.served, 0), queue.remember(now)
            # The lease may have brought the limit that another task found for the family.
            trial.rate, trial.failures = max(trial.rate, PROOF * queue.rate), 0
            queue.set_policy(replace(queue.policy, fixed_rate=trial.rate))
            self._scheduler.update(group, now)
        trial.served = queue.served - hearing.began.served
        has_passed = trial.has_passed(now - hearing.began.time, queue.in_flight)
        if has_passed:
            log.info("%d names of %s share one limit", len(family.members), family.name)
            # A name that its siblings starved would hand its low rate to the next task.
            for member in hearing.newcomers:
                member.queue.recall(Learned(trial.rate))
            self._part(family, [], now)
        elif has_passed is not None:
            self._reject(family, hearing.newcomers, now)

    def _reject(self, family: _Family, members: list[HostSession], now: float) -> None:
        log.debug("%d names of %s have limits of their own", len(members), family.name)
        family.rests_until, family.rest = now + family.rest, family.rest * REST_GROWTH
        self._part(family, members, now)

    def _part(self, family: _Family, leavers: list[HostSession], now: float) -> None:
        """Ends any hearing, hands back the rows of `leavers`, and lets the rest take turns."""
        if not (group := family.group):
            return
        if family.hearing:
            group.queue.set_policy(replace(group.queue.policy, fixed_rate=None))
            group.queue.resume(Lease(group.host, memory=family.hearing.memory), now=now)
        family.members = [member for member in family.members if member not in leavers]
        family.hearing, family.watched, family.refusals = None, {}, Counter()
        family.group = group if family.members else None
        for member in leavers:
            member.group = None
        jobs = _drain_by_host([group])
        for turn in zip_longest(*(jobs.pop(member.host, ()) for member in family.members)):
            for job in filter(None, turn):
                group.queue.add(job)
        for job in chain(*jobs.values()):
            self._scheduler.add(job, now)
        for session in (group, *leavers):
            self._scheduler.update(session, now)


def _drain_by_host(sessions: list[HostSession]) -> dict[str, list[Job]]:
    jobs = defaultdict(list)
    for session in sessions:
        for job in session.queue.drain():
            jobs[job.url.origin.host].append(job)
    return jobs


def _may_join(session: HostSession) -> bool:
    """A name with a cap of its own must keep its own controller."""
    is_capped = session.queue.policy.is_capped or session.account
    is_busy = session.group or session.admission.held
    return session.lease.may_send and not (is_capped or is_busy or session.objection)


def _family_names(hostname: str, address: str | None) -> list[str]:
    try:
        return [f"{ip_address(hostname)}:*"]
    except ValueError:
        parent = hostname.partition(".")[2]
    return [f"*.{parent}"] * ("." in parent) + [f"{address}:*"] * bool(address)
