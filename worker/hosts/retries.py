"""What becomes of a job that has failed, and what its host's controller learns from that.

One failure does not say whose fault it is, so the job is asked again:

- If it now succeeds, the fault was our pace or chance, and the controller hears of an overload.
- If it fails again while the host serves others, the fault is its own.
- While the host is down, a failure costs no try.

A denial, such as a 404, is usually true. So only a sample of the denied jobs is asked again, and
the rest are believed until one of the sample recovers. This only has to be right enough to steer:
the manager's audit finds the rows that were believed in error. Times are on the host's clock.
"""

from typing import Generic

from flowdc.parc import Bound, Request, Signal
from flowdc.parc.breaker import WAIT_PER_JOB
from flowdc.parc.controller import HostController
from flowdc.parc.events import DEAD_ENDS, DENIALS, T
from flowdc.worker.hosts.waiting import Record, WaitingJobs

RETRY_DELAY, REFUSAL_DELAY, MAX_DELAY = 0.25, 0.1, 30.0  # seconds; doubled for each failure
EXTRA_REFUSALS = 3  # tries beyond Policy.retries, where a failure probably means our pace
CONFIRMING_FAILURES = 3  # after these a job counts as broken, though it may have tries left
TELLING_REPEATS = 3  # a job that got the same bytes so often before need not be asked again
MAX_PAUSES = 3  # a good row is hardly ever the one to meet so many Retry-Afters
STALE_AFTER = 2 * MAX_DELAY  # an older failure says nothing of the present rate
NEIGHBOURS = 16  # requests before and after a good row's failure, which may share its cause


class Retries(Generic[T]):
    __slots__ = ("_controller", "_good_row_failed", "_jobs", "_last_failed")

    def __init__(self, controller: HostController, jobs: WaitingJobs[T]) -> None:
        self._controller, self._jobs = controller, jobs
        self._last_failed: T | None = None
        self._good_row_failed: dict[Signal, int] = {}  # the latest such request's serial number

    def believes(self, job: T, signal: Signal, waiting: int) -> bool:
        """Whether `job`'s failure is a denial that stands without a second try."""
        controller, record = self._controller, self._jobs.records.get(job)
        if signal not in DENIALS or (record and (signal in record.failures or record.repeats)):
            return False
        # Until the host has given an item in this run, a 403 or a page may be a ban.
        may_be_ban = signal not in DEAD_ENDS and not controller.traffic.longest
        if may_be_ban or controller.breaker.is_open:
            return False
        blame, served = controller.blame, controller.traffic.served
        return not (blame.is_doubted(signal) or blame.samples(signal, served, waiting))

    def on_answer(self, job: T, now: float, *, is_forwarded: bool = False) -> None:
        """`job` has got an answer that stands, so its earlier failures were not its own."""
        controller, record = self._controller, self._jobs.records.get(job)
        # Where a redirect had led to the failure, the same redirect again proves nothing.
        if not record or (is_forwarded and record.was_forwarded):
            return
        del self._jobs.records[job]
        if not (signal := record.signal):
            return
        if record.is_confirmed:
            controller.blame.retract(signal)
        self._on_good_row_failed(signal, record.serial)
        news_since = max(controller.breaker.back_at, now - STALE_AFTER)
        if (request := record.unweighed) and request.sent_at > news_since:
            for _ in range(record.failures[signal] - 1):  # they had counted as served
                controller.discount()
            controller.on_overload(request, signal, now)

    def on_canary_failure(
        self, request: Request[T], signal: Signal, now: float, stake: int
    ) -> None:
        if not self._controller.breaker.is_down:
            self._on_good_row_failed(signal, request.serial)
        self._controller.on_failure(request, signal, now, jobs=stake)

    def on_failure(self, request: Request[T], signal: Signal, now: float, stake: int) -> None:
        """Tell the controller. `stake` is the number of jobs that wait for the host."""
        controller, job = self._controller, request.job
        record = self._jobs.record(job)
        is_repeat, first_hop = record.signal is signal, record.first_hop
        # A URL that is always refused must not slow the host down again and again. But on a slow
        # host retries may be all that is sent for a while, so the first counts amid other jobs.
        is_known_to_fail = is_repeat and (
            record.failures[signal] > 1 or not self._jobs.fresh or job is self._last_failed
        )
        if first_hop and controller.blame.is_passing(signal):
            controller.discount()  # the redirect to a block page had counted as served
        is_weighed = controller.on_failure(
            request, signal, now, is_repeat=is_known_to_fail, jobs=stake, first_hop=first_hop
        )
        if not is_repeat:
            record.signal, record.unweighed = signal, None if is_weighed else first_hop or request
        record.serial, record.sent_at = request.serial, (first_hop or request).sent_at
        record.failed_at, record.first_hop, self._last_failed = now, None, job

    def ask_again(self, request: Request[T], now: float, wait: float, has_item: bool) -> bool:
        """After `on_failure`: queue the job again, unless its failure is the last.

        `wait` is the answer's Retry-After, where that concerns only this job.
        """
        controller, jobs, job = self._controller, self._jobs, request.job
        breaker, record = controller.breaker, jobs.records[job]
        assert record.signal is not None
        if breaker.is_down or breaker.verdict or record.sent_at < breaker.back_at:
            jobs.fresh.append(job)
            return True
        tries, delay = self._tries_and_delay(request, record.signal)
        if record.signal is Signal.REPEATED and has_item and record.repeats >= TELLING_REPEATS:
            return False  # its bytes are stored now, as a further try might fail by chance
        tries += record.repeats  # a row that has brought bytes is less likely to be dead
        record.failures[record.signal] += 1
        failures = record.failures[record.signal]
        if failures > 1 and failures >= min(tries, CONFIRMING_FAILURES):
            self._confirm(record)
        # A job that asks for a long wait gets it only where much other work goes on meanwhile.
        record.waited += wait
        patience = max(MAX_DELAY, WAIT_PER_JOB * (controller.traffic.sent + len(jobs)))
        if record.waited > min(patience, controller.caps.policy.max_wait):
            return False
        if failures < tries:
            delay = max(delay, 2 / controller.rate) * 2 ** min(record.failures.total() - 1, 10)
        elif not (self._is_excused(record) and record.take_extra_try()):
            return False
        jobs.delay(job, now + max(min(delay, MAX_DELAY), wait))
        return True

    def ask_when_ready(self, job: T, now: float, wait: float) -> bool:
        """Queue a job whose item is not ready yet, unless it has waited for `Policy.max_wait`."""
        record = self._jobs.record(job)
        # Retries go first, so there must be room between them for the jobs that may settle it.
        room = (len(self._jobs.delayed) + 2) / self._controller.rate
        wait = max(wait, RETRY_DELAY, record.waited / 2, min(room, MAX_DELAY))
        record.waited += wait
        if is_patient := record.waited <= self._controller.caps.policy.max_wait:
            self._jobs.delay(job, now + wait)
        return is_patient

    def is_cause_of_pauses(self, job: T, wait: float) -> bool:
        """`job` asks to pause the host for `wait` seconds. True if it always does."""
        record = self._jobs.record(job)
        record.pauses, record.waited = record.pauses + 1, record.waited + wait
        if record.pauses > 1:
            self._confirm(record)
        is_often = record.pauses >= MAX_PAUSES and record.waited > MAX_DELAY / MAX_PAUSES
        return is_often or (record.has_parked and wait > self._controller.caps.policy.max_wait)

    def _confirm(self, record: Record[T]) -> None:
        """Tell the controller, once, that a job fails again and again."""
        if record.signal and not record.is_confirmed:
            record.is_confirmed = True
            self._controller.on_confirmed(record.signal)

    def _tries_and_delay(self, request: Request[T], signal: Signal) -> tuple[int, float]:
        controller = self._controller
        tries = 1 + controller.caps.policy.retries
        is_dropped = signal is Signal.SILENT and request.timeout is not None
        if signal is Signal.REFUSED or controller.means_overload(signal) or is_dropped:
            return tries + EXTRA_REFUSALS, REFUSAL_DELAY
        if signal not in DENIALS:
            return tries, RETRY_DELAY
        if not controller.blame.is_doubted(signal):
            # The sample goes at once, as an overload lasts until a row of it has recovered.
            # Where little has been served, a second try would meet the same, and tell nothing.
            return 2 if controller.traffic.served > 1 else 1, 0.0
        if not controller.blame.is_mostly_true(signal):
            return tries + EXTRA_REFUSALS, REFUSAL_DELAY
        is_calm = controller.caps.rate_bound is Bound.REFUSALS  # in an audit, under a known limit
        return 1 if is_calm and signal not in self._good_row_failed else 2, REFUSAL_DELAY

    def _on_good_row_failed(self, signal: Signal, serial: int) -> None:
        self._controller.blame.on_retest(signal, has_recovered=True)
        self._good_row_failed[signal] = max(serial, self._good_row_failed.get(signal, serial))
        self._jobs.reopen(
            lambda record: record.signal is signal and abs(record.serial - serial) <= NEIGHBOURS
        )

    def _is_excused(self, record: Record[T]) -> bool:
        """Whether its last try came amid an overload, or at a rate that has been cut since."""
        serial = self._good_row_failed.get(record.signal) if record.signal else None
        is_amid_overload = serial is not None and record.serial <= serial + NEIGHBOURS
        return is_amid_overload or record.sent_at < self._controller.limits.cut_at
