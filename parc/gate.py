"""One host's queue behind its controller."""

import math
from dataclasses import asdict
from typing import Any, Generic

from flowdc.parc.backlog import Backlog
from flowdc.parc.circuit import Circuit
from flowdc.parc.controller import Controller
from flowdc.parc.signals import Flight, Memory, Policy, Reading, Signal, State, T, Verdict

RETRY_DELAY = 0.25
EXTRA_REFUSALS = 4
MOST_PARDONS = 8


class Gate(Generic[T]):
    def __init__(self, policy: Policy, *, now: float) -> None:
        self.verdicts: list[tuple[T, Verdict]] = []
        self.in_flight = 0
        self.canary: T | None = None
        self._policy, self._share = policy, 1.0
        self._offset, self._turn = -now, 0
        self._backlog: Backlog[T] = Backlog()
        self._circuit, self._controller = Circuit(), Controller()
        self._held: list[tuple[float, T]] = []
        self._next_send = 0.0
        self._is_probing = False
        self._requests = self._refusals = self._served = 0
        self._latency = 0.0

    @property
    def waiting(self) -> int:
        return len(self._backlog) + len(self._held)

    @property
    def parked(self) -> Verdict | None:
        ending = self._circuit.ending
        return None if ending is Verdict.GAVE_UP else ending

    def add(self, job: T, *, first: bool = False) -> None:
        if self._circuit.ending:
            self.verdicts.append((job, self._circuit.ending))
        elif first:
            self._backlog.fresh.appendleft(job)
        else:
            self._backlog.fresh.append(job)

    def ready_at(self) -> float:
        window = min(self._controller.window, (self._policy.max_connections or 1e9) * self._share)
        if self._is_probing or self.in_flight >= max(1, int(window)):
            return math.inf
        due = -math.inf if self._held and not self.in_flight else self._backlog.due_at()
        return max(due, self._next_send, self._circuit.not_before) - self._offset

    def take(self, now: float) -> Flight[T] | None:
        if self.ready_at() > now:
            return None
        now += self._offset
        circuit = self._circuit
        if self._backlog.due_at() > now + 1e-6 and not circuit.is_open:
            circuit.open(now)
        self.in_flight += 1
        self._is_probing = circuit.is_open
        rate = min(
            self._policy.fixed_rate or self._controller.rate, self._policy.rate_cap * self._share
        )
        self._next_send = max(self._next_send, now - 0.004) + 1 / rate
        if circuit.is_open and self.canary is not None:
            return Flight(self.canary, now, self.in_flight, self._turn, is_canary=True)
        job = self._backlog.pop(now, prefer_fresh=circuit.is_open)
        is_brief = circuit.has_timed_out and not circuit.has_answered
        return Flight(job, now, self.in_flight, self._turn, is_brief=is_brief)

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
        self.withdraw(flight)
        now += self._offset
        circuit, job, policy = self._circuit, flight.job, self._policy
        sent_at = flight.sent_at if flight.turn == self._turn else -1.0
        self._requests += signal is not Signal.UNSENT
        if signal is Signal.UNSENT and flight.is_canary:
            self.canary = None
        is_private = signal is Signal.FORBIDDEN and self.canary is None
        if signal in (Signal.SUCCESS, Signal.ANSWERED, Signal.UNSENT) or is_private:
            if signal is not Signal.UNSENT:
                circuit.on_answer(sent_at)
                self._controller.on_served(flight, now, latency)
                self._served += 1
                self._latency += latency
                while self._held and self._held[0][0] <= sent_at:
                    self.verdicts.append((self._held.pop(0)[1], Verdict.DONE))
            if signal is Signal.SUCCESS:
                self.canary = job
            if not flight.is_canary:
                self.verdicts.append((job, Verdict.DONE))
        else:
            circuit.on_failure(signal, sent_at, now, policy.max_wait)
            if retry_after:
                circuit.pause(retry_after, now, policy.max_wait)
            if signal is Signal.REFUSED:
                self._refusals += 1
                self._controller.on_refusal(flight, now)
            if not flight.is_canary:
                self._retry(job, signal, now)
        if self._held and (self.canary is None or (circuit.is_open and circuit.failed_probes)):
            self._backlog.fresh.extend(job for _, job in self._held)
            self._held.clear()
        self._end()

    def _retry(self, job: T, signal: Signal, now: float) -> None:
        record = self._backlog.record(job)
        if signal is Signal.REFUSED and self.canary is not None:
            record.refusals += 1
        else:
            record.failures += 1
        is_final = signal is Signal.FORBIDDEN or record.failures > self._policy.retries
        if self._circuit.ending or not (is_final or record.refusals > 7):
            self._backlog.delay(job, now + RETRY_DELAY * 2 ** max(record.failures - 1, 0))
        elif self.canary is None:
            self.verdicts.append((job, Verdict.DONE))
        else:
            self._held.append((now, job))

    def _end(self) -> None:
        if ending := self._circuit.ending:
            jobs = self._backlog.drain() + [job for _, job in self._held]
            self._held.clear()
            self.verdicts += [(job, ending) for job in jobs]

    def withdraw(self, flight: Flight[T]) -> None:
        self.in_flight -= 1
        if flight.sent_at >= self._circuit.opened_at or not self.in_flight:
            self._is_probing = False

    def remember(self, now: float) -> Memory:
        circuit = asdict(self._circuit)
        circuit["ending"] = circuit["ending"] and circuit["ending"].name
        controller = asdict(self._controller) | {"state": self._controller.state.value}
        clock = now + self._offset
        return {"clock": clock, "next": self._next_send, "circuit": circuit, "parc": controller}

    def resume(self, memory: Memory | None, *, now: float, share: float = 1.0) -> None:
        self._share = share
        if memory is None:
            return
        self._backlog.shift(memory["clock"] - now - self._offset)
        self._held = [(memory["clock"], job) for _, job in self._held]
        self._offset, self._next_send = memory["clock"] - now, memory["next"]
        self._turn += 1
        ending = memory["circuit"]["ending"]
        self._circuit = Circuit(**memory["circuit"] | {"ending": ending and Verdict[ending]})
        self._controller = Controller(**memory["parc"] | {"state": State(memory["parc"]["state"])})
        self._end()

    def reading(self, now: float) -> Reading:
        return {"served": self._served, "refusals": self._refusals}

    def summary(self, now: float) -> dict[str, Any]:
        return {
            "requests": self._requests,
            "refusals": self._refusals,
            "latency": self._latency / max(self._served, 1),
            "rate": self._controller.rate,
            "window": self._controller.window,
            "state": self._controller.state.value,
        }
