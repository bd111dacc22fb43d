"""The circuit breaker: whether a host serves us at all.

A run of failures opens the circuit, and then one probe goes at a time. If the first probe works,
the fault lay with those URLs. If it fails too, the host is down or has banned us: the probes thin
out, and after `max_wait` the host is parked. A host that has never served gets less time, the
fewer jobs are at stake, and is then given up.
"""

from dataclasses import dataclass
from enum import Enum
from typing import Any

from flowdc.parc.events import DENIALS, Request, Signal, Verdict


class Circuit(Enum):
    CLOSED = "closed"  # requests flow
    SUSPECT = "suspect"  # several requests in a row have failed, and a probe will tell why
    DOWN = "down"  # a probe has failed too: an outage or a ban
    LOCKED_OUT = "locked_out"  # the host refuses everything, without saying for how long
    PAUSED = "paused"  # by a Retry-After
    DEAD = "dead"  # it never served us, and we have given up
    BANNED = "banned"  # parked: it has shut us out for longer than Policy.max_wait
    LONG_WAIT = "long_wait"  # parked: it asked us to wait for longer than that


class Trip(Enum):
    FAILURES = "failures in a row"
    REFUSALS = "refusals in a row"
    RETRY_AFTER = "Retry-After"
    PROBE_FAILED = "a probe fails"
    PROBE_ANSWERED = "a probe is answered"
    NO_HOPE = "it never served"
    OUT_OF_TIME = "max-wait is over"
    WAIT_TOO_LONG = "Retry-After above max-wait"
    SECOND_CHANCE = "a later task asks"
    NETWORK_BACK = "our network was down"


_WHILE_OPEN = {
    Trip.PROBE_ANSWERED: Circuit.CLOSED,
    Trip.NO_HOPE: Circuit.DEAD,
    Trip.OUT_OF_TIME: Circuit.BANNED,
}
CIRCUIT_TRANSITIONS: dict[Circuit, dict[Trip, Circuit]] = {
    Circuit.CLOSED: {
        Trip.FAILURES: Circuit.SUSPECT,
        Trip.REFUSALS: Circuit.LOCKED_OUT,
        Trip.RETRY_AFTER: Circuit.PAUSED,
    },
    Circuit.SUSPECT: {
        Trip.PROBE_ANSWERED: Circuit.CLOSED,
        Trip.PROBE_FAILED: Circuit.DOWN,
        Trip.RETRY_AFTER: Circuit.PAUSED,
        Trip.NO_HOPE: Circuit.DEAD,
        Trip.NETWORK_BACK: Circuit.CLOSED,
    },
    Circuit.DOWN: _WHILE_OPEN
    | {Trip.RETRY_AFTER: Circuit.PAUSED, Trip.NETWORK_BACK: Circuit.CLOSED},
    Circuit.LOCKED_OUT: _WHILE_OPEN | {Trip.RETRY_AFTER: Circuit.PAUSED},
    Circuit.PAUSED: _WHILE_OPEN | {Trip.WAIT_TOO_LONG: Circuit.LONG_WAIT},
    Circuit.DEAD: {Trip.SECOND_CHANCE: Circuit.SUSPECT, Trip.NETWORK_BACK: Circuit.CLOSED},
    Circuit.BANNED: {Trip.NETWORK_BACK: Circuit.CLOSED},
    Circuit.LONG_WAIT: {},
}
_VERDICTS = {
    Circuit.DEAD: Verdict.GAVE_UP,
    Circuit.BANNED: Verdict.BANNED,
    Circuit.LONG_WAIT: Verdict.LONG_WAIT,
}

SUSPICIOUS_RUN = 3  # failures in a row that open the circuit; two are often chance
MAX_TOLERATED_RUN = 64  # the same, on a host that has many broken URLs or has never served any
LOCKOUT_RUN = 8  # refusals in a row, after which one more cut in vain opens the circuit
# Seconds between probes. Slow growth keeps the time lost after an outage under a third of it.
FIRST_WAIT, WAIT_GROWTH, MAX_WAIT = 0.25, 1.3, 15.0
# Seconds that we wait for a host that has not served yet, for each job at stake. One that says
# "too many requests", or that served an earlier run, is alive and worth more.
WAIT_PER_JOB, ALIVE_WAIT_PER_JOB = 0.1, 3.0

_HTTP_FAILURES = (Signal.REFUSED, Signal.ERROR, *DENIALS)


@dataclass(slots=True)
class Breaker:
    circuit: Circuit = Circuit.CLOSED
    has_answered: bool = False
    has_served: bool = False
    is_silent: bool = False  # it has never answered, and the last request timed out
    run: int = 0  # failures since the last good answer
    run_began: float = 0.0  # when the first of them left
    run_serial: int = 0  # and its serial number
    run_grew_at: float = 0.0
    adjacent: int = 0  # refusals with no other request between them
    failed_serial: int = 0
    answered_serial: int = 0
    tolerated_run: int = SUSPICIOUS_RUN
    shut_at: float = 0.0  # when the trouble that opened the circuit began
    back_at: float = -1.0  # when an outage last ended; what failed before was not for our pace
    failed_probes: int = 0
    probe_signal: Signal = Signal.SUCCESS  # what the last of them met
    wait: float = FIRST_WAIT
    not_before: float = 0.0

    @property
    def is_open(self) -> bool:
        return self.circuit is not Circuit.CLOSED

    @property
    def is_down(self) -> bool:
        """Whether the host is known to fail everything, so that no job is to blame."""
        return self.failed_probes > 0 and self.circuit is not Circuit.CLOSED

    @property
    def verdict(self) -> Verdict | None:
        """What every job gets from now on, if we have stopped asking."""
        return None if self.circuit is Circuit.CLOSED else _VERDICTS.get(self.circuit)

    def on_item(self) -> None:
        self.has_served = True

    def on_answer(self, request: Request[Any], is_probe: bool) -> None:
        self.has_answered, self.is_silent = True, False
        if request.serial > self.answered_serial:
            self.answered_serial = request.serial
        if not is_probe:
            # A refusal is quick, so that slow answers to earlier requests arrive amid a lockout.
            is_earlier = self.adjacent and request.serial < self.failed_serial
            if self.run and not self.is_open and not is_earlier:
                self.run = 0
            return
        if self.circuit is Circuit.SUSPECT:
            self.tolerated_run = min(2 * self.tolerated_run, MAX_TOLERATED_RUN)
        if self.failed_probes >= SUSPICIOUS_RUN:
            self.back_at = request.sent_at
        self.run = 0
        self.trip(Trip.PROBE_ANSWERED, request.sent_at)

    def on_redirect(self) -> None:
        """It shows nothing yet, and so does not part the refusals before and after it."""
        self.has_answered, self.is_silent = True, False
        self.failed_serial += self.adjacent > 0

    def pause(self, seconds: float, now: float, max_wait: float) -> None:
        self.trip(Trip.RETRY_AFTER, now)
        self.hold_until(now + min(seconds, max_wait))
        if seconds > max_wait:
            self.trip(Trip.WAIT_TOO_LONG, now)

    def hold_until(self, time: float) -> None:
        self.not_before = max(self.not_before, time)

    def on_failure(
        self, signal: Signal, serial: int, sent_at: float, now: float, *, is_refusal: bool
    ) -> None:
        """For a request that was no probe."""
        self._note(signal)
        if serial < self.answered_serial:  # the host has worked since
            return
        if is_refusal and serial > self.failed_serial + 1:
            self.run = self.adjacent = 0  # those between may yet be served
        self.adjacent = self.adjacent + 1 if is_refusal else 0
        self.failed_serial = max(self.failed_serial, serial)
        if not self.run:
            self.run_began, self.run_serial = sent_at, serial
        # Refusals come in bunches. Only those that outlast our reaction mean a lockout.
        if not is_refusal or not self.run or sent_at >= self.run_grew_at:
            self.run, self.run_grew_at = self.run + 1, now
        if is_refusal:
            tolerated = 2 if self.adjacent >= LOCKOUT_RUN else SUSPICIOUS_RUN
        elif not self.has_served and signal in _HTTP_FAILURES:
            tolerated = MAX_TOLERATED_RUN  # cheap answers: try a fair sample of the rows
        else:
            tolerated = self.tolerated_run
        if self.run >= tolerated or not self.has_answered:
            self.trip(Trip.REFUSALS if signal is Signal.REFUSED else Trip.FAILURES, now)
        if signal is Signal.NO_SUCH_HOST and not (self.has_served or self.has_answered):
            self.trip(Trip.NO_HOPE, now)

    def on_believed(self, denial: Signal, serial: int, sent_at: float, now: float) -> None:
        """A run of dead links may be an outage, but a refusal after it is no lockout."""
        failed_serial = self.failed_serial
        self.on_failure(denial, serial, sent_at, now, is_refusal=False)
        self.failed_serial = failed_serial

    def on_failed_probe(self, signal: Signal, now: float, patience: float) -> None:
        self._note(signal)
        self.failed_probes, self.probe_signal = self.failed_probes + 1, signal
        self.trip(Trip.PROBE_FAILED, now)
        deadline = self.shut_at + patience
        # One failed probe may be chance. But silence is slow to try again, and holds up the task.
        if now >= deadline and (self.failed_probes > 1 or signal is Signal.SILENT):
            self.trip(Trip.OUT_OF_TIME if self.has_served else Trip.NO_HOPE, now)
        self.hold_until(min(now + self.wait, max(deadline, now + FIRST_WAIT)))
        self.wait = min(self.wait * WAIT_GROWTH, MAX_WAIT)

    def forgive(self, now: float) -> None:
        """The failures were not the host's: our own network was down."""
        self.trip(Trip.NETWORK_BACK, now)
        if not self.is_open:
            self.run, self.adjacent, self.is_silent, self.not_before = 0, 0, False, now

    def trip(self, trip: Trip, now: float) -> None:
        """The only place where the circuit changes."""
        before = self.circuit
        self.circuit = CIRCUIT_TRANSITIONS[before].get(trip, before)
        if self.circuit is before:
            return
        if before is Circuit.CLOSED:
            # A long run at a low rate must not use up the time that the probes get.
            self.shut_at = max(self.run_began, now - 2 * MAX_WAIT) if self.run else now
        if before is Circuit.CLOSED or before is Circuit.DEAD:
            self.failed_probes, self.wait = 0, FIRST_WAIT

    def _note(self, signal: Signal) -> None:
        self.has_answered |= signal in _HTTP_FAILURES
        self.is_silent = signal is Signal.SILENT and not self.has_answered
