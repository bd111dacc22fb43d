"""When requests may go to one host, whatever they are for. Times are on the host's clock."""

from typing import Any

from flowdc.parc.knowledge import Knowledge
from flowdc.parc.pacer import MOST_SLACK
from flowdc.parc.signals import Bound, Flight, Memory, Policy, Reading, Signal, State, T

CAPPED_SLACK = 0.01  # seconds' worth of requests by which a moment may exceed the user's rate
HANDOVER_SLACK = 0.002
MOST_TRUST = 3
SCATTERED_RUN = 6  # a longer run of errors is the circuit's business
IDLE_AFTER = 0.25


class Throttle:
    """Joins the controller, the pacer and the circuit with the user's caps."""

    def __init__(self, policy: Policy) -> None:
        self.in_flight = 0
        self.turn = 0  # how often another gate's knowledge has replaced ours
        self.probe: Flight[Any] | None = None
        self._policy = policy
        self._connections = self._trust = self._inherited = 0
        self._handed_over_at = -1.0
        self._know(Knowledge())
        self.take_share(1.0)

    @property
    def rate(self) -> float:
        return min(self._policy.fixed_rate or self.controller.rate, self._most_rate)

    @property
    def state(self) -> State:
        if self.circuit.is_open or self.circuit.ending:
            return State.BACKOFF
        return State.PROBE_BW if self._policy.fixed_rate else self.controller.state

    def take_share(self, share: float) -> None:
        connections = self._policy.max_connections
        self._share, self._most_rate = share, self._policy.rate_cap * share
        self._most_in_flight = max(1, int(connections * share + 1e-9)) if connections else 1 << 30

    def allowed_at(self) -> float | None:
        """None while we must wait for an answer."""
        if self.probe or self.in_flight >= self._most_in_flight:
            return None
        if self.in_flight >= self.controller.window and not self._policy.fixed_rate:
            return None
        paced, paused = self._pacer.next_at, self.circuit.not_before
        return paced if paced > paused else paused

    def send(self, job: T, is_canary: bool, now: float) -> Flight[T]:
        circuit, controller, pacer = self.circuit, self.controller, self._pacer
        self.in_flight = crowd = self.in_flight + 1
        self._known.sent = serial = self._known.sent + 1
        rate, slack = controller.limit.rate, MOST_SLACK
        if is_capped := rate >= self._most_rate or self._policy.fixed_rate:
            rate, slack = self._most_rate, CAPPED_SLACK
        if self._inherited:  # take the places of the last holder's requests as they land
            self._inherited -= 1
            rate, slack = min(rate, self.rate), HANDOVER_SLACK
        is_hasty = pacer.on_send(now, 1 / rate, slack)
        if crowd >= controller.window:
            controller.crowded_at = now
        elif pacer.next_at > now and not is_capped and crowd < self._most_in_flight:
            controller.paced_at = now
        if is_pioneer := crowd > self._connections:
            self._connections = crowd
        is_brief = circuit.has_timed_out and not circuit.has_answered
        flight = Flight(
            job, is_canary, is_brief, now, serial, crowd, rate, is_hasty, is_pioneer, self.turn
        )
        if circuit.is_open:
            self.probe = flight
        elif rate > controller.limit.runs.marked_rate:
            controller.limit.runs.mark(flight)
        return flight

    def leave(self, flight: Flight[Any]) -> None:
        self.in_flight -= 1
        if flight is self.probe:
            self.probe = None

    def on_answer(
        self, flight: Flight[Any], now: float, seconds: float | None, lagged: bool
    ) -> None:
        controller, pacer, is_probe = self.controller, self._pacer, flight is self.probe
        if pacer.next_at <= now:
            if self.in_flight >= controller.window:  # waiting for the window earns no haste
                pacer.next_at = now
        elif flight.rate < self._most_rate:
            controller.paced_at = now
        self.leave(flight)
        if flight.turn != self.turn:
            return
        if cause := self.circuit.on_answer(flight, is_probe):
            controller.on_pause_over(flight.sent_at, flight.sent_at - self.circuit.shut_at, cause)
        if flight.is_hasty and pacer.slack < MOST_SLACK:
            pacer.on_haste_served()
        controller.on_served(flight, now, seconds, lagged)

    def on_failure(
        self, flight: Flight[Any], signal: Signal, now: float, *, is_retry: bool, jobs: int
    ) -> None:
        """`is_retry` if the job has failed before. `jobs` are waiting."""
        circuit, controller, is_probe = self.circuit, self.controller, flight is self.probe
        self.leave(flight)
        self._known.failed += 1
        circuit.note(signal)
        if flight.turn != self.turn:
            return
        if not self._means_load(flight, signal, is_retry=is_retry) or is_probe:
            controller.limit.evidence.discount()
        elif controller.on_trouble(flight, now, is_refusal=signal is Signal.REFUSED):
            self._pacer.on_cut(1 / controller.limit.rate, was_hasty=flight.is_hasty)
        if not is_probe:
            circuit.on_failure(signal, flight, now)
            return
        circuit.on_failed_probe(signal, now, self._policy.max_wait, jobs)
        if circuit.failed_probes == 1 and not circuit.is_refusing:
            controller.on_shut_out(flight)

    def reading(self, now: float) -> Reading:
        return {
            "clock": now,
            "served": self._known.sent - self._known.failed,
            "failed": self._known.failed,
            "duration": self.controller.duration,
            "bound": self._bound(now).value,
            "share": self._share,
            "lessons": list(self.controller.lessons()),
        }

    def remember(self, now: float) -> Memory:
        return self.reading(now) | {"in_flight": self.in_flight, "known": self._known.to_json()}

    def resume(self, memory: Memory, now: float) -> None:
        """`now` is on the clock that is about to give way to the memory's."""
        clock, pause_left = memory["clock"], self.circuit.not_before - now
        self._know(Knowledge.from_json(memory["known"]))
        circuit, controller = self.circuit, self.controller
        circuit.reconsider(clock)
        if pause_left > 0:  # asked for by an answer that came after we had let go
            circuit.not_before = max(circuit.not_before, clock + pause_left)
        self.turn, self.probe = self.turn + 1, None
        self._inherited = controller.window if controller.rate < controller.limit.rate else 0
        self._handed_over_at = clock + 2 * controller.duration * bool(memory["in_flight"])
        wait = 1 / controller.rate if memory["in_flight"] >= controller.window else 0.0
        self._pacer.next_at = max(self._pacer.next_at, clock + wait)

    def _know(self, known: Knowledge) -> None:
        self._known = known
        self.controller, self.circuit, self._pacer = known.controller, known.circuit, known.pacer

    def _means_load(self, flight: Flight[Any], signal: Signal, *, is_retry: bool) -> bool:
        circuit = self.circuit
        if signal is not Signal.REFUSED:
            is_scattered = circuit.run < SCATTERED_RUN and not circuit.is_open
            is_doubtful = is_retry or signal is Signal.FORBIDDEN
            return is_scattered and circuit.has_served and not is_doubtful
        # A URL that is always refused must not slow the host down again and again.
        is_trusted = not is_retry or self._trust > 0
        self._trust = max(self._trust - 1, 0) if is_retry else min(self._trust + 1, MOST_TRUST)
        is_overlap = self.controller.crowd.cap and flight.sent_at < self._handed_over_at
        return is_trusted and not is_overlap

    def _bound(self, now: float) -> Bound:
        controller = self.controller
        if self.state is State.BACKOFF:
            return Bound.PAUSE
        is_at_rate = self._policy.fixed_rate or controller.limit.rate >= self._most_rate
        if is_at_rate or self.in_flight >= self._most_in_flight:
            return Bound.USER
        held_back_at = max(controller.paced_at, controller.crowded_at)
        if now - held_back_at > max(controller.duration, 2 / controller.rate, IDLE_AFTER):
            return Bound.WORKER
        if controller.is_refused:
            return Bound.REFUSALS
        return Bound.SEARCH if controller.pipe.is_filling else Bound.QUEUE
