"""Whether a host serves us at all: pauses, bans, outages and death.

A run of failures opens the circuit, and then one probe goes at a time. If the first probe works,
the fault lay with those URLs. If it fails too, the host is down or has banned us: the probes thin
out, and after `max_wait` the host is parked.
"""

from dataclasses import dataclass

from flowdc.parc.signals import Signal, Verdict

SUSPICIOUS_RUN = 3
LONGEST_RUN = 48
FIRST_WAIT = 0.25
WAIT_GROWTH = 1.5
LONGEST_WAIT = 15.0
DEAD_AFTER = 3  # tries, one after another, of a host that has never answered
HOPELESS_AFTER = 6  # probes that get no answer from a host that has never served an item
NO_ANSWER = (Signal.SILENT, Signal.UNREACHABLE, Signal.RESET)


@dataclass(slots=True)
class Circuit:
    has_answered: bool = False
    has_timed_out: bool = False
    served_at: float = -1.0  # when the latest request that was served had left
    run: int = 0  # failures since the last good answer
    run_began: float = 0.0
    tolerated_run: int = SUSPICIOUS_RUN  # grows on a host with many private or broken URLs
    is_open: bool = False
    is_refusing: bool = False  # it was refusals that opened the circuit
    opened_at: float = 0.0
    failed_probes: int = 0
    not_before: float = 0.0
    ending: Verdict | None = None  # what every job gets from now on

    def open(self, now: float, *, is_refusing: bool = False) -> None:
        self.is_open, self.is_refusing = True, is_refusing
        self.opened_at, self.failed_probes = now, 0

    def on_answer(self, sent_at: float) -> None:
        self.has_answered, self.run = True, 0
        if sent_at > self.served_at:
            self.served_at = sent_at
        if self.is_open and sent_at >= self.opened_at:
            self.is_open = False
            if not self.failed_probes and not self.is_refusing:
                self.tolerated_run = min(2 * self.tolerated_run, LONGEST_RUN)

    def on_failure(self, signal: Signal, sent_at: float, now: float, max_wait: float) -> None:
        self.has_answered |= signal not in NO_ANSWER
        self.has_timed_out |= signal is Signal.SILENT
        if self.is_open:
            if sent_at >= self.opened_at:
                self._on_failed_probe(signal, now, max_wait)
            return
        if not self.run:
            self.run_began = now
        # Refusals come in bunches. Only those that outlast our reaction mean a closed door.
        if signal is not Signal.REFUSED or not self.run or sent_at >= self.run_began:
            self.run += 1
        is_refusal = signal is Signal.REFUSED
        if self.run >= (SUSPICIOUS_RUN if is_refusal else self.tolerated_run):
            self.open(now, is_refusing=is_refusal)
        elif not self.has_answered:
            self.open(now)

    def pause(self, seconds: float, now: float, max_wait: float) -> None:
        if seconds > max_wait:
            self.ending = self.ending or Verdict.LONG_WAIT
        self.not_before = max(self.not_before, now + seconds)

    def _on_failed_probe(self, signal: Signal, now: float, max_wait: float) -> None:
        self.failed_probes += 1
        if not self.has_answered and self.failed_probes + 1 >= DEAD_AFTER:
            self.ending = self.ending or Verdict.GAVE_UP
        elif self.has_answered and now - self.opened_at >= max_wait:
            self.ending = self.ending or Verdict.BANNED
        wait = min(FIRST_WAIT * WAIT_GROWTH ** min(self.failed_probes - 1, 20), LONGEST_WAIT)
        self.not_before = max(self.not_before, min(now + wait, self.opened_at + max_wait))
