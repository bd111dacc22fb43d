"""From the answers of one host to the verdicts on its jobs. Times are on the host's clock."""

import math
from collections.abc import Iterable
from typing import Generic

from flowdc.parc import Request, Signal, Verdict
from flowdc.parc.breaker import FIRST_WAIT, SUSPICIOUS_RUN, WAIT_PER_JOB
from flowdc.parc.controller import HostController
from flowdc.parc.events import DEAD_ENDS, DENIALS, T
from flowdc.worker.hosts.probes import Probes
from flowdc.worker.hosts.retries import Retries
from flowdc.worker.hosts.waiting import PROVISIONAL, WaitingJobs

FEW_REQUESTS = 3  # a host's first answers are mostly to robots.txt
_REDIRECTS = (Signal.REDIRECTED, Signal.FORWARDED)


class Verdicts(Generic[T]):
    """A job that has no try left is first *held*, until the host has worked after its failure."""

    __slots__ = ("_controller", "_jobs", "_probes", "_retries", "dataset_rows", "given", "outside")

    def __init__(self, controller: HostController, jobs: WaitingJobs[T], probes: Probes[T]) -> None:
        self.given: list[tuple[T, Verdict]] = []
        self.outside = 0  # rows that wait outside the queue, as for its robots.txt
        self.dataset_rows = 0  # on this host, if the manager has told us
        self._controller, self._jobs, self._probes = controller, jobs, probes
        self._retries = Retries(controller, jobs)

    def on_served(
        self, request: Request[T], now: float, seconds: float | None, lagged: bool
    ) -> None:
        """The job has got its item, or another answer that stands at once."""
        self._count_as_served(request, now, seconds, lagged)
        self._on_done(request, now)

    def on_unsent(self, request: Request[T]) -> None:
        self._controller.withdraw(request)
        if request.is_canary:
            self._probes.drop_canary(request.job)
        else:
            self._end(request.job)

    def on_no_item(
        self, request: Request[T], signal: Signal, now: float, latency: float, lagged: bool
    ) -> bool:
        """Takes an answer that is neither an item nor suspect. False if it is suspect."""
        controller, probes = self._controller, self._probes
        if request.is_canary and signal in _REDIRECTS:
            return False
        # Such answers are quicker than items, but they are all that a redirector gives.
        is_typical = not controller.breaker.has_served and controller.traffic.sent > FEW_REQUESTS
        seconds = latency if is_typical else None
        if signal is Signal.REDIRECTED:
            controller.on_redirect(request)
            record, probes.follows_hop = self._jobs.record(request.job), True
            record.first_hop = record.first_hop or request
        elif signal is Signal.FORWARDED and probes.doubts_forwards:
            controller.on_redirect(request)
        elif signal is Signal.FORWARDED:
            self._count_as_served(request, now, seconds, lagged)
            self._retries.on_answer(request.job, now, is_forwarded=True)
        elif signal is Signal.ANSWERED or (signal in DEAD_ENDS and not self._has_canary(request)):
            # Only a URL that is known to work can show that dead links are the host's fault.
            self.on_served(request, now, seconds, lagged)
        else:
            return False
        return True

    def on_suspect(
        self, request: Request[T], signal: Signal, now: float, wait: float | None, has_item: bool
    ) -> bool:
        """Returns whether the job has no try left. With `has_item` it is then not held."""
        controller, retries, job = self._controller, self._retries, request.job
        if signal is Signal.PENDING:
            if has_item:  # it may yet prove to be a refusal, and must not raise the rate
                controller.withdraw(request)
                self._jobs.record(job).repeats += 1
            else:
                self._count_as_served(request, now, None, False)
            is_over = not (request.is_canary or retries.ask_when_ready(job, now, wait or 0.0))
        elif not request.is_canary and retries.believes(job, signal, self._stake):
            controller.on_answer(request, now, None, False, denial=signal)
            self._on_done(request, now)
            return True
        else:
            # A canary follows its redirects, and so reports one only if it leads nowhere.
            signal = Signal.PAGE if signal in _REDIRECTS else signal
            is_over = self._on_failure(request, signal, now, wait, has_item)
        if is_over and has_item:
            self._end(job)
        elif is_over:
            self._jobs.hold(job)
        return is_over

    def settle(self) -> None:
        """Give verdicts to the held jobs whose failure nothing can excuse any more."""
        jobs, controller = self._jobs, self._controller
        if controller.breaker.is_open:
            self.end_all_if_over()
        elif jobs.fresh or jobs.delayed or controller.in_flight:
            self._give(jobs.confirm(jobs.worked_at, keep=PROVISIONAL), Verdict.DONE)
        elif not self._probes.canaries:
            # With no URL that is known to work, only waiting can tell. Few jobs are not worth it.
            has_waited = self._probes.has_probed or WAIT_PER_JOB * (self._stake - 1) < FIRST_WAIT
            self._give(jobs.confirm(math.inf if has_waited else jobs.worked_at), Verdict.DONE)
        elif jobs.has_worked_since_failures:
            self._give(jobs.confirm(), Verdict.DONE)

    def end_all_if_over(self) -> None:
        """If we have stopped asking the host, all its jobs share that fate."""
        if verdict := self._controller.breaker.verdict:
            records, jobs = self._jobs.records, self._jobs.drain()
            # Where every row has been asked and denied, each has its own outcome.
            if verdict is Verdict.GAVE_UP and not self.outside:
                denied = [job for job in jobs if job in records and records[job].signal in DENIALS]
                verdict = Verdict.DONE if len(denied) == len(jobs) else verdict
            self._give(jobs, verdict)

    @property
    def _stake(self) -> int:
        return max(len(self._jobs) + self.outside + 1, self.dataset_rows)

    def _has_canary(self, dead_end: Request[T]) -> bool:
        controller = self._controller
        keeps_failing = dead_end.is_canary and controller.breaker.failed_probes >= SUSPICIOUS_RUN
        if keeps_failing and not controller.traffic.longest:
            self._probes.drop_canary(dead_end.job)  # it worked in an earlier run, and has died
        return bool(self._probes.canaries)

    def _on_failure(
        self, request: Request[T], signal: Signal, now: float, wait: float | None, has_item: bool
    ) -> bool:
        """Returns whether the job has no try left. It is then in no queue."""
        controller, retries, job = self._controller, self._retries, request.job
        breaker = controller.breaker
        was_open, was_down = breaker.is_open, breaker.is_down
        is_repeat = (record := self._jobs.records.get(job)) is not None and record.signal is signal
        if request.is_canary:
            retries.on_canary_failure(request, signal, now, self._stake)
        else:
            retries.on_failure(request, signal, now, self._stake)
        if is_down_now := breaker.is_down and not was_down:
            self._jobs.reopen_since(min(breaker.shut_at, self._jobs.worked_at))
        # Where refusals mostly belong to single URLs, one of them alone pauses only its job.
        is_limit = breaker.run > 1 or controller.blame.is_passing(Signal.REFUSED)
        if wait and signal is Signal.REFUSED and is_limit:
            # The job that met the limit first, or again right after a pause, may be its cause.
            is_suspect = not request.is_canary and (not was_open or (is_repeat and is_down_now))
            if is_suspect and retries.is_cause_of_pauses(job, wait):
                return True
            controller.pause(wait, now)
            wait = None
        return not (request.is_canary or retries.ask_again(request, now, wait or 0.0, has_item))

    def _count_as_served(
        self, request: Request[T], now: float, seconds: float | None, lagged: bool
    ) -> None:
        controller, jobs = self._controller, self._jobs
        controller.on_answer(request, now, seconds, lagged)
        if request.sent_at > jobs.worked_at and request.epoch == controller.epoch:
            jobs.worked_at = request.sent_at

    def _on_done(self, request: Request[T], now: float) -> None:
        if not request.is_canary:
            self.given.append((request.job, Verdict.DONE))
            if self._jobs.records:
                self._retries.on_answer(request.job, now)

    def _end(self, job: T) -> None:
        self._jobs.records.pop(job, None)
        self.given.append((job, Verdict.DONE))

    def _give(self, jobs: Iterable[T], verdict: Verdict) -> None:
        self.given.extend((job, verdict) for job in jobs)
