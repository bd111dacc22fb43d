"""Which of a host's rows its robots.txt and tdmrep.json let through. Rows wait for the files."""

import math
from collections.abc import Callable, Collection, Iterator

from flowdc.format.outcomes import Reason, Rejected, Status
from flowdc.settings.hosts import applies_to
from flowdc.settings.http import TDM_RESERVATION, HttpOptions, honoured_directives
from flowdc.urls import Url
from flowdc.worker.hosts.job import Job
from flowdc.worker.http.robots import ROBOTS_TARGET, RobotsCache, Rules
from flowdc.worker.http.tdmrep import RULE_FILES, TDMREP_TARGET, Reservations, has_reservations

# Thousands of wildcard rules can take milliseconds a row. Rows are checked for this many seconds,
# and then the process's requests get as long.
_SLICE = 0.02
_WEB = ("http", "https")  # a bucket has no such files
_NO_RESERVATIONS = Reservations("")


class Admission:
    """Each scheme has files of its own. tdmrep.json is asked for once a row passes robots.txt."""

    def __init__(self, options: HttpOptions, large_hosts: Collection[str] = ()) -> None:
        self.held = 0
        self.crawl_delay: float | None = None
        self.has_new_delay = False
        self.next_slice = math.inf  # when `release` has more to give
        self._options, self._large_hosts = options, large_hosts
        self._rules: dict[str, Rules | Rejected] = {}  # by scheme
        self._reservations: dict[str, Reservations | Rejected] = {}
        self._held: dict[tuple[str, str], list[Job]] = {}  # by the scheme and target of their file
        self._unasked: list[Url] = []
        self._unchecked: list[Job] = []  # their file is known; the next is the last

    def holds(self, job: Job) -> bool:
        """If so, the job will come out of `release` or `drain`. If not, ask for its `objection`."""
        if not (target := self._missing_file(job)):
            return False
        origin = job.url.origin
        if (origin.scheme, target) not in self._held:
            self._unasked.append(Url(origin, target))
        self._held.setdefault((origin.scheme, target), []).append(job)
        self.held += 1
        return True

    def objection(self, job: Job) -> Rejected | None:
        scheme, target = job.url.origin.scheme, job.url.target
        for rules in (self._rules[scheme], self._reservations.get(scheme)):
            if found := rules if isinstance(rules, Rejected) else rules and rules.objection(target):
                return found
        return None

    def files_to_get(self) -> Iterator[Url]:
        while self._unasked:
            yield self._unasked.pop()

    def on_file(self, url: Url, result: str | Rejected) -> None:
        """A file that cannot be had allows nothing."""
        origin = url.origin
        if isinstance(result, Rejected):
            failure = Rejected(result.reason, f"{result.message} (for {url.target.split('/')[-1]})")
            known = self._rules if url.target == ROBOTS_TARGET else self._reservations
            known[origin.scheme] = failure
        elif url.target == TDMREP_TARGET:
            self._reservations[origin.scheme] = Reservations(result)
        else:
            opt_outs = honoured_directives(self._options, origin.host)
            rules = self._rules[origin.scheme] = Rules(result, opt_outs)
            if rules.crawl_delay and rules.crawl_delay > (self.crawl_delay or 0.0):
                self.crawl_delay, self.has_new_delay = rules.crawl_delay, True
        self._unchecked[:0] = reversed(self._held.pop((origin.scheme, url.target), ()))
        self.next_slice = -math.inf

    def release(self, seconds_spent: Callable[[], float], now: float) -> Iterator[Job]:
        """Held jobs whose `objection` can now be asked for, during one slice of time."""
        while self._unchecked and seconds_spent() < _SLICE:
            self.held -= 1
            if not self.holds(job := self._unchecked.pop()):  # for the second file
                yield job
        self.next_slice = now + seconds_spent() + _SLICE if self._unchecked else math.inf

    def drain(self) -> list[Job]:
        jobs = self._unchecked + [job for held in self._held.values() for job in held]
        self._held, self._unasked, self._unchecked, self.held = {}, [], [], 0
        self.next_slice = math.inf
        return jobs

    def forget_failures(self) -> None:
        self._rules = {k: rules for k, rules in self._rules.items() if isinstance(rules, Rules)}
        self._reservations = {
            k: found for k, found in self._reservations.items() if isinstance(found, Reservations)
        }
        unchecked, self._unchecked = self._unchecked, []
        self.held -= len(unchecked)
        for job in reversed(unchecked):
            if not self.holds(job):
                self._unchecked.append(job)
                self.held += 1

    def _missing_file(self, job: Job) -> str | None:
        """The target of the file that has to be known before the job is judged."""
        scheme, host = job.url.origin.scheme, job.url.origin.host
        if scheme not in self._rules:
            if scheme in _WEB and not applies_to(self._options.ignore_robots_txt, host):
                return ROBOTS_TARGET
            self._rules[scheme], self._reservations[scheme] = Rules(""), _NO_RESERVATIONS
        if scheme in self._reservations:
            return None
        # A large host, such as doi.org, may only redirect to those that have the items.
        if host not in self._large_hosts and job.first_url.origin.host not in self._large_hosts:
            return None
        if TDM_RESERVATION not in honoured_directives(self._options, host):
            self._reservations[scheme] = _NO_RESERVATIONS
            return None
        return None if self.objection(job) else TDMREP_TARGET


def means_no_file(job: Job, failure: Rejected) -> bool:
    """Whether a file counts as absent, which allows everything. RFC 9309 says so of 4xx."""
    reason = failure.reason
    if job.first_url.target == TDMREP_TARGET and not reason.retryable:
        return True
    if job.route and reason.status is Status.DISALLOWED:
        return True  # it is another host than the rows' that is off limits
    return reason is Reason.CHALLENGE or (
        reason.status is Status.HTTP_ERROR and not reason.retryable
    )


def cached_file(robots: RobotsCache, url: Url) -> str | None:
    file = robots.get(str(url)) if url.target in RULE_FILES else None
    return file.text if file else None


def cache_file(robots: RobotsCache, job: Job, text: str) -> None:
    """Most http files redirect to the https one, which then need not be asked for again."""
    if job.first_url.target == TDMREP_TARGET and not has_reservations(text):
        text = ""  # it may be a whole page, which is not worth keeping or handing on
    for url in {job.first_url, job.url}:
        if url.target == job.first_url.target:
            robots.put_fresh(str(url), text)
