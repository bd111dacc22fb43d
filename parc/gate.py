"""One host's queue behind its controller: what may be sent, when, and what became of it."""

import math
from typing import Any, Generic

from flowdc.parc.backlog import Backlog
from flowdc.parc.history import History
from flowdc.parc.knowledge import Knowledge
from flowdc.parc.pacer import MOST_SLACK
from flowdc.parc.signals import (
    Bound,
    Flight,
    Memory,
    Policy,
    Reading,
    Signal,
    State,
    T,
    Verdict,
)

CAPPED_SLACK = 0.01  # seconds' worth of requests by which a moment may exceed the user's rate
SMALL_BODY = 65_536
SUCCESS, ANSWERED = Signal.SUCCESS, Signal.ANSWERED


class Gate(Generic[T]):
    """Takes jobs, hands out flights, is told how they landed, and gives each job one verdict.

    `now` is always a monotonic time in seconds. Jobs are opaque, and hashable by identity.
    """

    def __init__(self, policy: Policy, *, now: float) -> None:
        self.verdicts: list[tuple[T, Verdict]] = []  # for the worker to drain
        self.in_flight = 0
        self.canary: T | None = None  # a job that succeeded lately
        self._policy = policy
        self._backlog: Backlog[T] = Backlog()
        self._history = History(now)
        self._probe: Flight[T] | None = None
        self._turn = self._connections = self._trust = 0
        self._inherited, self._handed_over_at = 0, -1.0
        self._adopt(Knowledge(), offset=-now)
        self._take_share(1.0)

    @property
    def waiting(self) -> int:
        """The jobs for which the gate still wants to send something."""
        return len(self._backlog)

    @property
    def parked(self) -> Verdict | None:
        ending = self._circuit.ending
        return Verdict[ending] if ending and ending != Verdict.GAVE_UP.name else None

    def add(self, job: T, *, first: bool = False) -> None:
        if self._circuit.ending:
            self.verdicts.append((job, Verdict[self._circuit.ending]))
        elif first:
            self._backlog.fresh.appendleft(job)
        else:
            self._backlog.fresh.append(job)

    def due_at(self) -> float:
        """When the next job is due, whatever the host allows."""
        backlog = self._backlog
        if backlog.fresh or (backlog.held and not self.in_flight):
            return -math.inf
        return backlog.delayed[0][0] - self._offset if backlog.delayed else math.inf

    def ready_at(self) -> float:
        """When `take` will next give a flight; infinity if only an answer or a job can tell."""
        if self._probe or self.in_flight >= self._window():
            return math.inf
        allowed_at = max(self._pacer.next_at, self._circuit.not_before) - self._offset
        return allowed_at if self._backlog.fresh else max(allowed_at, self.due_at())

    def take(self, now: float) -> Flight[T] | None:
        if self.ready_at() > now:
            return None
        now += self._offset
        circuit, controller, pacer = self._circuit, self._controller, self._pacer
        if circuit.is_open or (self._backlog.held and not self._backlog.fresh):
            if not (choice := self._choose_with_care(now)):
                return None
            job, is_canary = choice
        else:
            job, is_canary = self._backlog.pop(now, prefer_fresh=False), False
        self.in_flight = crowd = self.in_flight + 1
        self._known.sent = serial = self._known.sent + 1
        rate, slack = controller.limit.rate, MOST_SLACK
        if is_capped := rate >= self._most_rate or self._policy.fixed_rate:
            rate, slack = self._most_rate, CAPPED_SLACK
        if self._inherited:  # take the places of the last holder's requests as they land
            self._inherited -= 1
            rate, slack = min(rate, controller.rate), 0.002
        is_hasty = pacer.on_send(now, 1 / rate, slack)
        if crowd >= controller.window:
            controller.crowded_at = now
        elif pacer.next_at > now and not is_capped and crowd < self._most_in_flight:
            controller.paced_at = now
        if is_pioneer := crowd > self._connections:
            self._connections = crowd
        is_brief = circuit.has_timed_out and not circuit.has_answered
        flight = Flight(
            job, is_canary, is_brief, now, serial, crowd, rate, is_hasty, is_pioneer, self._turn
        )
        if circuit.is_open:
            self._probe = flight
        elif rate > controller.limit.runs.marked_rate:
            controller.limit.runs.mark(flight)
        return flight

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

        `lagged` says that our own loop was late, so that the timing means nothing.
        """
        history, is_probe = self._history, flight is self._probe
        if self.in_flight >= self._controller.window:  # a full window earns no haste
            self._pacer.next_at = max(self._pacer.next_at, now + self._offset)
        self.withdraw(flight)
        if signal is SUCCESS:
            self.canary, self._circuit.has_served = flight.job, True
            history.successes += 1
            history.latency += latency
            history.bytes += size
            seconds = _response_time(flight, now + self._offset, latency, size)
            self._on_answer(flight, now + self._offset, is_probe, seconds, lagged)
        elif signal is ANSWERED or (signal is Signal.FORBIDDEN and not self._circuit.has_served):
            self._on_answer(flight, now + self._offset, is_probe, None, lagged)
        elif signal is Signal.UNSENT:
            self._on_unsent(flight)
            return
        else:
            self._on_failure(flight, signal, now + self._offset, retry_after, is_probe)
            history.next_tick = now
        history.requests += 1
        if now >= history.next_tick:
            history.tick(now, self._state(), self._rate())

    def withdraw(self, flight: Flight[T]) -> None:
        """The worker dropped the request and keeps the job: nothing is learned, no verdict given."""
        self.in_flight -= 1
        if flight is self._probe:
            self._probe = None

    def remember(self, now: float) -> Memory:
        return self.reading(now) | {"in_flight": self.in_flight, "known": self._known.to_json()}

    def resume(self, memory: Memory | None, *, now: float, share: float = 1.0) -> None:
        """Take a turn, with `share` of the user's caps, and go on from `memory`."""
        self._take_share(share)
        self._history.skip_to(now)
        if memory is None:
            return
        if "known" not in memory:
            self._controller.adopt(memory["lessons"], now + self._offset)
            return
        clock = memory["clock"]
        self._backlog.shift(clock - now - self._offset)
        own, pause_left = self._circuit, self._circuit.not_before - now - self._offset
        self._adopt(Knowledge.from_json(memory["known"]), offset=clock - now)
        # Our last requests may have landed after we let go, into a pause or a ban.
        self._circuit.not_before = max(self._circuit.not_before, clock + pause_left)
        if self._circuit.is_down or self._circuit.outages != own.outages:
            self._backlog.pardon()
        self._turn += 1
        self._probe, self._inherited = None, self._controller.window
        self._handed_over_at = clock + 2 * self._controller.duration * bool(memory["in_flight"])
        self._pacer.next_at = max(self._pacer.next_at, clock)
        if memory["in_flight"] >= self._controller.window:
            self._pacer.next_at = max(self._pacer.next_at, clock + 1 / self._controller.rate)
        self._circuit.reconsider(clock)
        self._end_if_over()

    def reading(self, now: float) -> Reading:
        return {
            "clock": now + self._offset,
            "served": self._known.sent - self._known.failed,
            "failed": self._known.failed,
            "duration": self._controller.duration,
            "bound": self._bound(now + self._offset).value,
            "share": self._share,
            "lessons": self._controller.lessons(),
        }

    def summary(self, now: float) -> dict[str, Any]:
        return self._history.summary(self._state(), self._rate(), self._controller.window)

    def _adopt(self, known: Knowledge, *, offset: float) -> None:
        self._known, self._offset = known, offset
        self._controller, self._circuit, self._pacer = known.controller, known.circuit, known.pacer

    def _take_share(self, share: float) -> None:
        connections = self._policy.max_connections
        self._share, self._most_rate = share, self._policy.rate_cap * share
        self._most_in_flight = max(1, int(connections * share + 1e-9)) if connections else 1 << 30

    def _window(self) -> int:
        window, most = self._controller.window, self._most_in_flight
        return window if window < most and not self._policy.fixed_rate else most

    def _rate(self) -> float:
        return min(self._policy.fixed_rate or self._controller.rate, self._most_rate)

    def _state(self) -> State:
        if self._circuit.is_open or self._circuit.ending:
            return State.BACKOFF
        return State.PROBE_BW if self._policy.fixed_rate else self._controller.state

    def _bound(self, now: float) -> Bound:
        controller = self._controller
        if self._state() is State.BACKOFF:
            return Bound.PAUSE
        is_at_rate = self._policy.fixed_rate or controller.limit.rate >= self._most_rate
        if is_at_rate or self.in_flight >= self._most_in_flight:
            return Bound.USER
        if controller.is_refused:
            return Bound.REFUSALS
        if now - max(controller.paced_at, controller.crowded_at) > max(controller.duration, 0.25):
            return Bound.WORKER
        return Bound.SEARCH if controller.pipe.is_filling else Bound.QUEUE

    def _choose_with_care(self, now: float) -> tuple[T, bool] | None:
        """The next job, and whether it is a canary, while the host is in doubt."""
        backlog, circuit = self._backlog, self._circuit
        if not backlog.fresh and not (backlog.delayed and backlog.delayed[0][0] <= now + 1e-6):
            if self.canary is None:
                self.verdicts += [(job, Verdict.DONE) for job in backlog.convict()]
                return None
            if not circuit.is_open:
                circuit.open(now)
            return self.canary, True
        if circuit.is_open and self.canary is not None:
            # Every other probe is a new job, in case the canary's URL has expired.
            wants_canary = not circuit.is_refusing and circuit.failed_probes % 2 == 0
            if wants_canary or not backlog.fresh:
                return self.canary, True
        return backlog.pop(now, prefer_fresh=circuit.is_open), False

    def _on_answer(
        self, flight: Flight[T], now: float, is_probe: bool, seconds: float | None, lagged: bool
    ) -> None:
        backlog, circuit = self._backlog, self._circuit
        if not flight.is_canary:
            self.verdicts.append((flight.job, Verdict.DONE))
            if backlog.records:
                backlog.records.pop(flight.job, None)
        if flight.turn != self._turn:
            return
        circuit.has_answered = True
        is_stale = circuit.is_open or (circuit.adjacent and flight.serial < circuit.failed_serial)
        if circuit.run and (is_probe or not is_stale):
            circuit.run = 0
            backlog.charged.clear()
        if backlog.held:
            self.verdicts += [(job, Verdict.DONE) for job in backlog.convict(flight.sent_at)]
        if is_probe and (cause := circuit.close()):
            pause = flight.sent_at - min(circuit.opened_at, circuit.run_began)
            self._controller.on_pause_over(flight.sent_at, pause, cause)
        if flight.is_hasty and self._pacer.slack < MOST_SLACK:
            self._pacer.on_haste_served()
        if self._pacer.next_at > now and backlog.fresh and flight.rate < self._most_rate:
            self._controller.paced_at = now
        self._controller.on_served(flight, now, seconds, lagged)

    def _on_unsent(self, flight: Flight[T]) -> None:
        if flight.is_canary:
            self.canary = None
        else:
            self.verdicts.append((flight.job, Verdict.DONE))

    def _on_failure(
        self, flight: Flight[T], signal: Signal, now: float, wait: float | None, is_probe: bool
    ) -> None:
        backlog, circuit, policy = self._backlog, self._circuit, self._policy
        self._known.failed += 1
        self._history.refusals += signal is Signal.REFUSED
        circuit.has_answered |= signal in (Signal.REFUSED, Signal.FORBIDDEN, Signal.ERROR)
        circuit.has_timed_out |= signal is Signal.SILENT
        if is_probe:
            circuit.on_failed_probe(signal, now, policy.max_wait, self.waiting)
            self._controller.limit.evidence.discount()
            self._trust += signal is Signal.REFUSED and not backlog.troubles(flight.job)
            if circuit.failed_probes == 1 and not circuit.is_refusing:
                self._controller.on_shut_out(flight)
        elif flight.turn == self._turn:
            self._learn_from_failure(flight, signal, now)
            circuit.on_failure(signal, flight, now)
        if wait:
            circuit.pause(wait, now, policy.max_wait)
        if circuit.is_down:
            backlog.pardon()
        if flight.is_canary:
            pass
        elif circuit.is_down or self.parked:
            backlog.fresh.append(flight.job)
        else:
            is_overload = signal in (Signal.ERROR, Signal.RESET) and self._controller.errors.is_load
            signal = Signal.REFUSED if is_overload else signal
            backlog.charge(flight.job, signal, now, policy.retries, 1 / self._rate())
        if not circuit.has_served:
            self.verdicts += [(job, Verdict.DONE) for job in backlog.convict()]
        self._end_if_over()

    def _learn_from_failure(self, flight: Flight[T], signal: Signal, now: float) -> None:
        controller, circuit = self._controller, self._circuit
        troubles = self._backlog.troubles(flight.job)
        if is_refusal := signal is Signal.REFUSED:
            is_overlap = controller.crowd.cap and flight.sent_at < self._handed_over_at
            # One URL that is always refused must not slow the host down again and again.
            self._trust = min(self._trust + 1, 3) if not troubles else self._trust - 1
            means_load = self._trust >= 0 and not is_overlap
            self._trust = max(self._trust, 0)
        else:
            is_scattered = circuit.has_served and circuit.run < 6 and not circuit.is_open
            means_load = is_scattered and not troubles and signal is not Signal.FORBIDDEN
        if not means_load:
            controller.limit.evidence.discount()
        elif controller.on_trouble(flight, now, is_refusal=is_refusal):
            self._pacer.on_cut(1 / controller.limit.rate, was_hasty=flight.is_hasty)

    def _end_if_over(self) -> None:
        if ending := self._circuit.ending:
            self.verdicts += [(job, Verdict[ending]) for job in self._backlog.drain()]


def _response_time(flight: Flight[Any], now: float, latency: float, size: int) -> float | None:
    """With the body, as a narrow link shows there, but without the time to connect."""
    whole = now - flight.sent_at
    if not flight.is_pioneer or (size > SMALL_BODY and whole > 10 * latency):
        return whole
    return latency if size <= SMALL_BODY else None
