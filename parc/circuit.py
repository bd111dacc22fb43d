"""Whether a host serves us at all: pauses, bans, outages and death.

A run of failures opens the circuit, and then one probe goes at a time. If the first probe works,
the fault lay with those URLs. If it fails too, the host is down or has banned us: the probes thin
out, and after `max_wait` the host is parked.
"""

from dataclasses import dataclass
from typing import Any

from flowdc.parc.signals import Flight, Shutout, Signal, Verdict

SUSPICIOUS_RUN, LONGEST_RUN = 3, 48  # failures in a row that open the circuit
LOCKOUT_RUN = 8  # refusals in a row, after which one more cut in vain opens it
FIRST_WAIT, WAIT_GROWTH, LONGEST_WAIT = 0.25, 1.3, 15.0

# A host that has never served an item is given up on after ...
DEAD_PROBES = 2  # ... probes, if it has never answered at all
UNANSWERED_PROBES = 4  # ... probes without an answer
REFUSED_PROBES = 12  # ... refused probes, unless many jobs are at stake
HOPELESS_RUN = 200  # ... other failures in a row
MANY_JOBS = 32
DEAD_FOR = 60.0  # seconds, after which a later task may try again

_NO_ANSWER = (Signal.SILENT, Signal.UNREACHABLE)


@dataclass
class Circuit:
    has_answered: bool = False
    has_served: bool = False
    has_timed_out: bool = False
    run: int = 0  # failures since the last good answer
    run_began: float = 0.0
    run_grew_at: float = 0.0
    adjacent: int = 0  # refusals with no other request between them
    failed_serial: int = 0
    outages: int = 0
    tolerated_run: int = SUSPICIOUS_RUN  # grows on a host with many private or broken URLs
    is_open: bool = False
    is_refusing: bool = False  # it was refusals that opened the circuit
    is_paused: bool = False  # by a Retry-After, since the circuit opened
    opened_at: float = 0.0
    shut_at: float = 0.0  # when the trouble that opened it began
    failed_probes: int = 0
    not_before: float = 0.0
    ending: str | None = None  # the name of the verdict that every job gets from now on

    @property
    def is_down(self) -> bool:
        """Whether a host that used to serve us is known to fail everything."""
        return self.is_open and self.failed_probes > 0 and self.has_served

    @property
    def verdict(self) -> Verdict | None:
        return Verdict[self.ending] if self.ending else None

    def open(self, now: float, *, is_refusing: bool = False) -> None:
        self.is_open, self.is_refusing, self.is_paused = True, is_refusing, False
        self.opened_at, self.failed_probes = now, 0
        self.shut_at = self.run_began if self.run else now

    def on_answer(self, flight: Flight[Any], is_probe: bool) -> Shutout | None:
        """If this ends a time in which the host had shut us out, returns how it had."""
        self.has_answered = True
        if not is_probe:
            # A refusal is quick, so that slow answers to earlier requests arrive amid a lockout.
            if not self.is_open and not (self.adjacent and flight.serial < self.failed_serial):
                self.run = 0
            return None
        self.is_open, self.run = False, 0
        if self.is_paused:
            return Shutout.RETRY_AFTER
        if self.is_refusing:
            return Shutout.LOCKOUT
        if self.failed_probes:
            return Shutout.BAN
        self.tolerated_run = min(2 * self.tolerated_run, LONGEST_RUN)
        return None

    def note(self, signal: Signal) -> None:
        self.has_answered |= signal in (Signal.REFUSED, Signal.FORBIDDEN, Signal.ERROR)
        self.has_timed_out |= signal is Signal.SILENT

    def pause(self, seconds: float, now: float, max_wait: float) -> None:
        if not self.is_open:
            self.open(now, is_refusing=True)
        self.is_paused = True
        self.not_before = max(self.not_before, now + min(seconds, max_wait))
        if seconds > max_wait:
            self._end(Verdict.LONG_WAIT, now)

    def on_failure(self, signal: Signal, flight: Flight[Any], now: float) -> None:
        """For a request that was no probe."""
        is_refusal = signal is Signal.REFUSED
        if is_refusal and flight.serial > self.failed_serial + 1:
            self.run = self.adjacent = 0  # those between may yet be served
        self.adjacent = self.adjacent + 1 if is_refusal else 0
        self.failed_serial = max(self.failed_serial, flight.serial)
        if not self.run:
            self.run_began = now
        # Refusals come in bunches. Only those that outlast our reaction mean a closed door.
        if not is_refusal or not self.run or flight.sent_at >= self.run_grew_at:
            self.run, self.run_grew_at = self.run + 1, now
        if self.is_open:
            return
        if is_refusal:
            is_suspicious = self.run >= (2 if self.adjacent >= LOCKOUT_RUN else SUSPICIOUS_RUN)
        elif self.has_served or signal in _NO_ANSWER:
            is_suspicious = self.run >= self.tolerated_run
        else:
            is_suspicious = False
        if is_suspicious or not self.has_answered:
            self.open(now, is_refusing=is_refusal)
        elif self.run >= HOPELESS_RUN:
            self._end(Verdict.GAVE_UP, now)

    def on_failed_probe(self, signal: Signal, now: float, max_wait: float, jobs: int) -> None:
        self.failed_probes += 1
        self.outages += self.failed_probes == 1
        is_refusal = signal is Signal.REFUSED
        if self.has_served or (is_refusal and jobs >= MANY_JOBS):
            has_hope = True
        elif not self.has_answered:
            # Silence is slow to try again, and holds up the end of a partition.
            has_hope = self.failed_probes < DEAD_PROBES and signal is not Signal.SILENT
        elif is_refusal or signal in _NO_ANSWER:
            has_hope = self.failed_probes < (REFUSED_PROBES if is_refusal else UNANSWERED_PROBES)
        else:
            self.is_open = False  # it answers, and each job can fail for itself
            return
        deadline = self.opened_at + max_wait
        if not has_hope:
            self._end(Verdict.GAVE_UP, now)
        elif now >= deadline and (self.has_served or is_refusal):
            self._end(Verdict.BANNED, now)
        wait = min(FIRST_WAIT * WAIT_GROWTH ** min(self.failed_probes - 1, 20), LONGEST_WAIT)
        self.not_before = max(self.not_before, min(now + wait, deadline))

    def reconsider(self, now: float) -> None:
        if self.ending == Verdict.GAVE_UP.name and now - self.not_before > DEAD_FOR:
            self.ending, self.run = None, 0
            self.open(now)

    def _end(self, verdict: Verdict, now: float) -> None:
        self.ending, self.not_before = self.ending or verdict.name, max(self.not_before, now)
