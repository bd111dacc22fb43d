"""One host's queue behind its controller: what may be sent, when, and what became of it."""

import math
from collections.abc import Iterable
from typing import Any, Generic

from flowdc.parc.backlog import Backlog
from flowdc.parc.controller import Lessons
from flowdc.parc.history import History
from flowdc.parc.signals import Flight, Memory, Policy, Reading, Signal, T, Verdict
from flowdc.parc.throttle import Throttle

FEW_REQUESTS = 3
SMALL_BODY = 65_536
_SUCCESS, _DONE = Signal.SUCCESS, Verdict.DONE  # an enum's members are slow to look up


class Gate(Generic[T]):
    """Takes jobs, hands out flights, is told how they landed, and gives each job one verdict.

    `now` is always a monotonic time in seconds. Jobs are opaque, and hashable by identity.
    """

    def __init__(self, policy: Policy, *, now: float) -> None:
        self.verdicts: list[tuple[T, Verdict]] = []  # for the worker to drain
        self.canary: T | None = None  # a job that succeeded lately
        self._policy, self._throttle, self._history = policy, Throttle(policy), History(now)
        self._backlog: Backlog[T] = Backlog()
        self._offset = -now  # from the caller's clock to the host's

    @property
    def in_flight(self) -> int:
        return self._throttle.in_flight

    @property
    def waiting(self) -> int:
        """The jobs for which the gate still wants to send something."""
        return len(self._backlog)

    @property
    def parked(self) -> Verdict | None:
        ending = self._throttle.circuit.verdict
        return None if ending is Verdict.GAVE_UP else ending

    def add(self, job: T, *, first: bool = False) -> None:
        if first:
            self._backlog.fresh.appendleft(job)
        else:
            self._backlog.fresh.append(job)
        if self._throttle.circuit.ending:
            self._end_if_over()

    def vouch(self, job: T) -> None:
        """`job` succeeded in an earlier run, so failures from the very start may be a ban."""
        self.canary, self._throttle.circuit.has_served = job, True

    def due_at(self) -> float:
        """When the next job is due, whatever the host allows."""
        backlog = self._backlog
        if backlog.fresh or (backlog.held and not self.in_flight):
            return -math.inf
        return backlog.delayed[0][0] - self._offset if backlog.delayed else math.inf

    def ready_at(self) -> float:
        """When `take` will next give a flight; infinity if only an answer or a job can tell."""
        if (allowed_at := self._throttle.allowed_at()) is None:
            return math.inf
        allowed_at -= self._offset
        return allowed_at if self._backlog.fresh else max(allowed_at, self.due_at())

    def take(self, now: float) -> Flight[T] | None:
        if self.ready_at() > now:
            return None
        now += self._offset
        backlog, throttle = self._backlog, self._throttle
        if throttle.circuit.is_open or (backlog.held and not backlog.fresh):
            return self._take_in_doubt(now)
        return throttle.send(backlog.pop(now), False, now)

    def land(
        self,
        flight: Flight[T],
        signal: Signal,
        *,
        now: float,
        latency: float = 0.0,
        size: int = 0,
        retry_after: float | None = None,
        lagged: bool = False,
    ) -> None:
        """`latency` runs from sending to the headers, and `now` is when the body ended.

        `lagged` says that our own loop was late, so that the times may be too long.
        """
        history, throttle, clock = self._history, self._throttle, now + self._offset
        circuit = throttle.circuit
        if signal is _SUCCESS:
            self.canary, circuit.has_served = flight.job, True
            history.successes += 1
            history.latency += latency
            self._on_answer(flight, clock, _response_time(flight, clock, latency, size), lagged)
        elif signal is Signal.ANSWERED or (signal is Signal.FORBIDDEN and not circuit.has_served):
            # Such answers are quicker than items, but they are all that a redirector gives.
            is_typical = not circuit.has_served and history.requests >= FEW_REQUESTS
            self._on_answer(flight, clock, latency if is_typical else None, lagged)
        elif signal is Signal.UNSENT:
            self._on_unsent(flight)
            return
        else:
            self._on_failure(flight, signal, clock, retry_after)
            history.refusals += signal is Signal.REFUSED
            history.next_tick = now
        history.requests += 1
        if now >= history.next_tick:
            history.tick(now, throttle.state, throttle.rate)

    def withdraw(self, flight: Flight[T]) -> None:
        """The worker dropped the request and keeps the job, which gets no verdict."""
        self._throttle.leave(flight)

    def remember(self, now: float) -> Memory:
        return self._throttle.remember(now + self._offset)

    def resume(self, memory: Memory | None, *, now: float, share: float = 1.0) -> None:
        """Take a turn, with `share` of the user's caps, and go on from `memory`."""
        throttle, clock = self._throttle, now + self._offset
        throttle.take_share(share)
        self._history.skip_to(now)
        if memory is None:
            return
        if "has_company" in memory:
            throttle.controller.pipe.expect_company(clock, throttle.controller.duration)
            return
        if "known" not in memory:
            throttle.controller.adopt(Lessons(*memory["lessons"]), clock)
            return
        outages = throttle.circuit.outages
        throttle.resume(memory, clock)
        self._backlog.shift(memory["clock"] - clock)
        self._offset = memory["clock"] - now
        if throttle.circuit.is_down or throttle.circuit.outages != outages:
            self._backlog.pardon()  # our last requests ran into a ban that another gate saw
        self._end_if_over()

    def reading(self, now: float) -> Reading:
        return self._throttle.reading(now + self._offset)

    def summary(self, now: float) -> dict[str, Any]:
        """This gate's own requests, up to the last that landed."""
        throttle = self._throttle
        return self._history.summary(throttle.state, throttle.rate, throttle.controller.window)

    def _take_in_doubt(self, now: float) -> Flight[T] | None:
        """The circuit is open, or a failure waits for proof that the host still works."""
        backlog, throttle, canary = self._backlog, self._throttle, self.canary
        circuit = throttle.circuit
        if not backlog.has_due(now):
            if canary is None:
                self._judge(backlog.convict(), _DONE)
                return None
            if not circuit.is_open:
                circuit.open(now)
        if circuit.is_open and canary is not None:
            # Every other probe is a new job, in case the canary's URL has expired.
            wants_canary = not circuit.is_refusing and circuit.failed_probes % 2 == 0
            if wants_canary or not backlog.fresh:
                return throttle.send(canary, True, now)
        return throttle.send(backlog.pop(now, prefer_fresh=circuit.is_open), False, now)

    def _on_answer(
        self, flight: Flight[T], now: float, seconds: float | None, lagged: bool
    ) -> None:
        backlog, throttle = self._backlog, self._throttle
        throttle.on_answer(flight, now, seconds, lagged)
        if not flight.is_canary:
            self.verdicts.append((flight.job, _DONE))
        if backlog.records:
            if not flight.is_canary:
                backlog.records.pop(flight.job, None)
            if flight.turn == throttle.turn and not throttle.circuit.run:
                self._judge(backlog.convict(flight.sent_at), _DONE)
                backlog.charged.clear()

    def _on_unsent(self, flight: Flight[T]) -> None:
        self._throttle.leave(flight)
        if flight.is_canary:
            self.canary = None
        else:
            self.verdicts.append((flight.job, _DONE))

    def _on_failure(
        self, flight: Flight[T], signal: Signal, now: float, wait: float | None
    ) -> None:
        backlog, throttle, policy = self._backlog, self._throttle, self._policy
        circuit = throttle.circuit
        is_retry = flight.job in backlog.records
        throttle.on_failure(flight, signal, now, is_retry=is_retry, jobs=self.waiting)
        if wait:
            circuit.pause(wait, now, policy.max_wait)
        if circuit.is_down:
            backlog.pardon()
        if not flight.is_canary:
            self._retry(flight.job, signal, now)
        self._end_if_over()

    def _retry(self, job: T, signal: Signal, now: float) -> None:
        backlog, throttle = self._backlog, self._throttle
        if throttle.circuit.is_down or self.parked:
            backlog.fresh.append(job)
            return
        if signal in (Signal.ERROR, Signal.RESET) and throttle.controller.errors.is_load:
            signal = Signal.REFUSED
        backlog.charge(job, signal, now, self._policy.retries, 1 / throttle.rate)
        if not throttle.circuit.has_served:
            self._judge(backlog.convict(), _DONE)

    def _end_if_over(self) -> None:
        if verdict := self._throttle.circuit.verdict:
            self._judge(self._backlog.drain(), verdict)

    def _judge(self, jobs: Iterable[T], verdict: Verdict) -> None:
        self.verdicts.extend((job, verdict) for job in jobs)


def _response_time(flight: Flight[Any], now: float, latency: float, size: int) -> float | None:
    """With the body, as a narrow link shows there, but without the time to connect."""
    whole = now - flight.sent_at
    if not flight.is_pioneer or (size > SMALL_BODY and whole > 10 * latency):
        return whole
    return latency if size <= SMALL_BODY else None
