"""When requests may go to one host, whatever they are for. Times are on the host's clock."""

import copy
import logging
import math
from dataclasses import replace
from typing import Any

from flowdc.parc.breaker import (
    ALIVE_WAIT_PER_JOB,
    FIRST_WAIT,
    SUSPICIOUS_RUN,
    WAIT_PER_JOB,
    Breaker,
    Circuit,
    Trip,
)
from flowdc.parc.caps import Allowance, Caps
from flowdc.parc.estimators.background import USUAL_ERRORS
from flowdc.parc.estimators.blame import SAMPLE, Blame
from flowdc.parc.estimators.latency import LatencyWindow
from flowdc.parc.estimators.limits import DELIBERATE, SLUMP_RATE, Limits, Shutout
from flowdc.parc.estimators.loss import UNWITNESSED, LossDetector, overdue_after
from flowdc.parc.estimators.sizes import Charges
from flowdc.parc.estimators.traffic import Traffic
from flowdc.parc.events import DENIALS, Policy, Quota, Request, Signal, T
from flowdc.parc.memory import Learned, Lessons, Memory
from flowdc.parc.pacer import MAX_SLACK, Pacer
from flowdc.parc.states import TRANSITIONS, Event, State

log = logging.getLogger(__name__)

HANDOVER_SLACK = 0.002  # a burst would overlap with the last holder's requests
SECOND_TIMEOUT = 2.0  # seconds for a host that has let the first request time out
_BACKOFF, _DRAIN, _PROBE_BW = State.BACKOFF, State.DRAIN, State.PROBE_BW  # quicker to look up


class HostController:
    """Turns the estimators' findings into a state, and the state into permission to send."""

    def __init__(self, policy: Policy, name: str = "") -> None:
        self.caps, self._name = Caps(policy), name
        self.state = State.STARTUP
        self.in_flight = 0
        self.epoch = 0  # how often another controller's memory has replaced ours
        self.overloads = 0  # failures that were put down to our pace
        self.breaker, self.blame, self.pacer = Breaker(), Blame(), Pacer()
        self.traffic, self.limits, self.latency = Traffic(), Limits(), LatencyWindow()
        self._loss, self._charges = LossDetector(), Charges()
        self.allowance = Allowance()
        self._probe: Request[Any] | None = None
        self._undo: tuple[Request[Any], Limits] | None = None  # in case a lost request is answered
        self._connections = self._inherited = 0
        self._handed_over_at = -1.0
        self.window = self.latency.whole_window

    @property
    def rate(self) -> float:
        """Requests a second that all limits together allow."""
        return self.caps.rate if self.caps.is_fixed else min(self.found_rate, self.caps.rate)

    def means_overload(self, signal: Signal) -> bool:
        """Whether a failure of this kind is, on this host, most likely a refusal of our pace."""
        is_common = self.traffic.failed > USUAL_ERRORS * self.traffic.served
        is_load = signal in DELIBERATE or self.limits.errors.is_load
        is_load = is_load or (is_common and self.blame.is_doubted(signal))
        return is_load and self.blame.is_passing(signal)

    def allowed_at(self) -> float:
        """When to send or to look for loss; infinity if only an answer can change anything."""
        in_flight, caps, pacer = self.in_flight, self.caps, self.pacer
        is_full = in_flight - len(self._loss.lost) >= self.window and not caps.is_fixed
        if is_full or self._probe or in_flight >= caps.connections:
            return self._loss.check_at
        paused = self.breaker.not_before
        if (remaining := self.allowance.remaining) is not None and remaining <= in_flight:
            paused = math.inf if in_flight else max(paused, self.allowance.reset_at)
        return max(pacer.next_at, paused)

    def look_for_loss(self, now: float, jobs: int) -> None:
        if places := self._charges.newly_due(now, self.limits.sizes):
            self._charge(places)
        for request in self._loss.newly_lost(
            now, self.traffic.longest, self.breaker.answered_serial
        ):
            before, cut_at = (
                self._undo or (request, copy.deepcopy(self.limits)),
                self.limits.cut_at,
            )
            is_repeat = self._loss.extends_stretch(request)
            self._on_failure(request, Signal.SILENT, now, request, is_repeat=is_repeat, jobs=jobs)
            if self.limits.cut_at != cut_at or self.breaker.is_open:
                self._undo = before

    @property
    def loss_check_at(self) -> float:
        return min(self._loss.check_at, self._charges.check_at(self.limits.sizes))

    def send(self, job: T, is_canary: bool, now: float, *, is_retry: bool = False) -> Request[T]:
        caps, traffic, pacer, loss = self.caps, self.traffic, self.pacer, self._loss
        self.in_flight += 1
        in_flight = self.in_flight - len(loss.lost)
        rate, slack = self.limits.rate.pace, MAX_SLACK
        if is_capped := rate >= caps.rate or caps.is_fixed:
            rate, slack = caps.rate, caps.slack
        if self._inherited:  # take the places of the last holder's requests as they end
            self._inherited -= 1
            rate, slack = min(rate, self.rate), min(slack, HANDOVER_SLACK)
        sent_early = pacer.on_send(now, 1 / rate, slack)
        is_paced = pacer.next_at > now and not is_capped and in_flight < caps.connections
        serial = traffic.on_send(now, in_flight >= self.window, is_paced)
        if opens_connection := in_flight > self._connections:
            self._connections = in_flight
        timeout = self._timeout(is_retry) if traffic.failed else None
        request = Request(
            job, is_canary, timeout, now, serial, in_flight, rate, sent_early,
            opens_connection, self.epoch,
        )  # fmt: skip
        if traffic.longest:
            loss.on_send(request, is_probe=self.state is _BACKOFF)
        if self.state is _BACKOFF:
            self._probe = request
        else:
            self.limits.rate.on_send(request)
            self.limits.ceiling.on_send(in_flight, now)
            if self.limits.sizes.are_counted and not caps.is_fixed:
                self._charges.on_send(request)
        return request

    def set_caps(self, caps: Caps) -> None:
        if caps.rate > self.caps.rate:  # the wait for the next request was set by the old cap
            self.pacer.on_rise(1 / min(self.limits.rate.pace, caps.rate))
        self.caps = caps

    def stay_under_limit(self, share: float, most: float) -> None:
        """Keep to a `share` of the host's known limit instead of probing for it, and to `most`."""
        caps, limit = self.caps, self.limits.rate
        ceiling = min(most, share * limit.estimate if limit.is_known else math.inf)
        if ceiling != caps.ceiling:
            self.set_caps(Caps(caps.policy, caps.share, ceiling))
        # An audit is served so little that chance failures would cut its rate without end.
        limit.least = max(limit.least, min(limit.estimate, SLUMP_RATE))

    def reopen(self, request: Request[Any]) -> None:
        """`request` was reported as answered, and is about to be reported again."""
        self.in_flight += 1

    def withdraw(self, request: Request[Any]) -> bool:
        """Returns whether the request had been taken for lost, and so has been counted."""
        self.in_flight -= 1
        self._charges.on_end(request)
        if request is self._probe:
            self._probe = None
        if self._undo and self._undo[0] is request:  # the host had not dropped it after all
            self.limits, self._undo = self._undo[1], None
        return self._loss.on_end(request)

    def on_answer(
        self,
        request: Request[Any],
        now: float,
        seconds: float | None,
        lagged: bool,
        denial: Signal | None = None,
    ) -> None:
        """`seconds` is the response time, if it is an item's. If `lagged`, it may be too long.

        A `denial` that we believe counts as served, but a run of them still opens the circuit.
        """
        pacer, is_probe = self.pacer, request is self._probe
        if pacer.next_at <= now:
            if self.in_flight >= self.window:  # time spent waiting for the window is not made up
                pacer.next_at = now
        elif request.rate < self.caps.rate:
            self.traffic.on_paced(now)
        if self._undo and self._undo[0] is request:
            self._close_circuit(now)
            is_probe = False
        self.withdraw(request)
        if request.epoch != self.epoch:
            return
        circuit = self.breaker.circuit
        if denial:
            self.breaker.on_believed(denial, request.serial, request.sent_at, now)
            self._follow_circuit()
        else:
            self.breaker.on_answer(request, is_probe)
        if is_probe:
            if circuit is not Circuit.SUSPECT:
                self._come_back(request.sent_at, was_told=circuit is Circuit.PAUSED)
            self._follow_circuit()
        if request.sent_early:
            pacer.on_early_served()
        self._on_served(request, now, seconds, lagged)

    def on_item(self, latency: float) -> None:
        """Call it before `on_answer`, if the answer was an item."""
        self.breaker.on_item()
        self.traffic.on_item(latency)

    def on_size(self, request: Request[Any], size: int, now: float) -> None:
        """Call it before `on_answer` too, with the item's bytes."""
        weight = self.limits.sizes.on_item(request.serial, size, now - request.sent_at)
        if places := self._charges.on_end(request):
            self._charge(weight - places)

    def on_redirect(self, request: Request[Any]) -> None:
        self.withdraw(request)
        self.breaker.on_redirect()

    def on_failure(
        self,
        request: Request[Any],
        signal: Signal,
        now: float,
        *,
        is_repeat: bool = False,
        jobs: int = 1,
        first_hop: Request[Any] | None = None,
    ) -> bool:
        """`is_repeat` if the job has failed this way before. `jobs` are at stake.

        Returns whether the failure was weighed as a sign of overload. If not, and the job succeeds
        later, pass it to `on_overload` then.
        """
        is_weighed = request in self._loss.lost or self._on_failure(
            request, signal, now, first_hop or request, is_repeat=is_repeat, jobs=jobs
        )
        if self._undo and self._undo[0] is request:
            self._undo = None
        if self.withdraw(request):
            self._loss.on_timeout(request)
        return is_weighed

    def on_overload(self, request: Request[Any], signal: Signal, now: float) -> None:
        """`request` failed, and not by its row's fault."""
        limits = self.limits
        is_overlap = limits.connections.cap and request.sent_at < self._handed_over_at
        if is_overlap or request.epoch != self.epoch:
            return
        if limits.excuses(self.traffic, is_refusal=signal in DELIBERATE):
            self.discount()
            return
        self.overloads += 1
        is_late = not self.blame.is_passing(signal)
        if limits.on_overload(request, now, self.traffic, signal in DELIBERATE, is_late):
            self._fire(Event.RATE_CUT)
            self.pacer.on_cut(1 / limits.rate.pace, was_early=request.sent_early)
            if limits.rate.is_used_up:
                self.breaker.trip(Trip.REFUSALS, now)
                self.breaker.hold_until(now + FIRST_WAIT)
                self._follow_circuit()
        if signal is Signal.REFUSED:
            limits.refused_estimate = limits.rate.estimate
        self._fit_window()

    def on_confirmed(self, signal: Signal) -> None:
        """A job has failed this way again and again, while the host served others."""
        was_passing = self.blame.is_passing(signal)
        self.blame.on_retest(signal, has_recovered=False)
        is_never_passing = not (self.blame.is_passing(signal) or self.blame.doubted())
        if was_passing and is_never_passing:  # every cut so far was for a broken row
            self.limits = Limits()

    def on_quota(self, request: Request[Any], quota: Quota | None, now: float) -> None:
        """Call it for every answer, once one has announced a quota."""
        self.allowance.on_answer(request, quota, now)
        wait = self.allowance.reset_at - now
        if self.allowance.remaining_after(0) == 0 and wait > self.caps.policy.max_wait:
            self.pause(wait, now)

    def discount(self) -> None:
        """A request that counted as served has turned out to be a refusal."""
        self.limits.rate.discount()

    def pause(self, seconds: float, now: float) -> None:
        self.breaker.pause(seconds, now, self.caps.policy.max_wait)
        self._follow_circuit()

    def suspect(self, now: float) -> None:
        """Make the next request a probe of whether the host still works."""
        self.breaker.trip(Trip.FAILURES, now)
        self._follow_circuit()

    def forgive(self, now: float) -> None:
        """Our own network was down. The idle time must not count as time that the host took."""
        if (rate := self.limits.rate).is_known:
            rate.assume(rate.estimate, 2 * rate.confidence)
        self._close_circuit(now)

    def _close_circuit(self, now: float) -> None:
        self.breaker.forgive(now)
        self._probe = self._probe if self.breaker.is_open else None
        self._follow_circuit()

    def recall(self, learned: Learned) -> None:
        self.blame.doubt(learned.refuses_with)
        if learned.rate > 0:
            self.limits.rate.recall(learned.rate)
            self._fire(Event.LIMIT_ADOPTED)

    def resume(self, memory: Memory, now: float) -> None:
        """`now` is on the clock that is about to give way to the memory's."""
        clock, pause_left = memory.reading.clock, self.breaker.not_before - now
        doubted, has_served = self.blame.doubted(), self.breaker.has_served
        memory = copy.deepcopy(memory)
        self.traffic, self.limits, self.latency = memory.traffic, memory.limits, memory.latency
        self.breaker, self.pacer, self.blame = memory.breaker, memory.pacer, memory.blame
        self.state, self.allowance = memory.reading.state, memory.allowance
        self.epoch, self._probe, self._undo = self.epoch + 1, None, None
        self._loss = LossDetector()
        self.breaker.trip(Trip.SECOND_CHANCE, clock)
        self.allowance.spend(memory.in_flight)
        # Answers that came after we had let go may have told us what the memory lacks.
        self.blame.doubt(doubted)
        if has_served:
            self.breaker.on_item()
        if pause_left > 0:
            self.breaker.hold_until(clock + pause_left)
        self._fit_window()
        self._inherited = self.window if self.found_rate < self.limits.rate.pace else 0
        self._handed_over_at = clock + 2 * self.traffic.duration * bool(memory.in_flight)
        wait = 1 / self.found_rate if memory.in_flight >= self.window else 0.0
        self.pacer.hold_until(clock + wait)

    def adopt(self, lessons: Lessons, now: float) -> None:
        """Head for what another controller found, or this one before it was disturbed."""
        self.limits.adopt(
            now, lessons.rate, lessons.estimate, lessons.confidence, lessons.patience, lessons.cap
        )
        self.latency = LatencyWindow(
            lessons.window,
            base=lessons.base,
            spread=lessons.spread,
            base_samples=lessons.base_samples,
            began=now + self.traffic.duration,
        )
        self.blame.doubt(lessons.refuses_with)
        self.expect_company(now)
        self._fire(Event.LIMIT_ADOPTED)
        self._fit_window()

    def expect_company(self, now: float) -> None:
        self.latency.expect_company(now, self.traffic.duration)
        self.limits.has_company = True

    @property
    def found_rate(self) -> float:
        """What the pacer and the window allow together."""
        duration = self.traffic.duration
        return min(self.limits.rate.pace, self.window / duration if duration else math.inf)

    def _come_back(self, now: float, *, was_told: bool) -> None:
        breaker, limits = self.breaker, self.limits
        shutout = Shutout(
            breaker.shut_at, now, breaker.failed_probes, was_told, breaker.probe_signal
        )
        limits.on_shutout_over(shutout, self.traffic)
        self.latency.restrict(2 * limits.rate.pace * self.traffic.duration)

    def _charge(self, places: float) -> None:
        """Take more places in the pace for a large item, or give some back for a small one."""
        self.pacer.shift(places / self.limits.rate.pace, least_gap=1 / self.caps.rate)
        self.limits.rate.evidence.extra += places

    def _timeout(self, is_retry: bool) -> float | None:
        if self.breaker.is_silent:
            return None if self.breaker.failed_probes else SECOND_TIMEOUT
        if is_retry or self.state is _BACKOFF or not self.blame.is_doubted(Signal.SILENT):
            return None
        return UNWITNESSED * overdue_after(self.traffic.longest)

    def _fire(self, event: Event) -> None:
        """The only place where the state changes."""
        if state := TRANSITIONS[self.state].get(event):
            log.debug("%s: %s -> %s: %s", self._name, self.state.name, state.name, event.value)
            self.state = state

    def _follow_circuit(self) -> None:
        self._fire(Event.CIRCUIT_OPENED if self.breaker.is_open else Event.CIRCUIT_CLOSED)
        if self.latency.probe_window:  # a measurement that the open circuit interrupted
            self._fire(Event.QUEUE_SUSPECTED)

    def _on_served(
        self, request: Request[Any], now: float, seconds: float | None, lagged: bool
    ) -> None:
        traffic, limits, latency = self.traffic, self.limits, self.latency
        traffic.on_served(now - request.sent_at)
        if seconds is not None and (
            finding := latency.on_sample(seconds, lagged, request.in_flight, now, traffic)
        ):
            self._fire(finding)
        if seconds is None and not self.breaker.has_served:
            limits.rate.runs.begin()  # robots.txt says nothing of how fast items may be asked for
        elif request.sent_at >= limits.cut_at and self.state is not _BACKOFF:
            if self.state is _DRAIN:
                self._fire(Event.SERVED_AFTER_CUT)
            limits.on_served(request, traffic, self.window)
        if traffic.window_full_at >= request.sent_at:
            if 0 < limits.connections.cap <= self.window:
                limits.on_served_at_cap(traffic.duration)
            elif self.window != limits.cap:
                latency.widen()
        if self.state is _PROBE_BW and latency.is_filling and not limits.is_known:
            self._fire(Event.LIMIT_GONE)
        self._fit_window()

    def _on_failure(
        self,
        request: Request[Any],
        signal: Signal,
        now: float,
        cause: Request[Any],
        *,
        is_repeat: bool,
        jobs: int,
    ) -> bool:
        """`cause` is the request that the host turned away: `request`, or a hop that led to it."""
        breaker, is_weighed = self.breaker, True
        self.traffic.on_failure()
        if request.epoch != self.epoch:
            return True
        if request is self._probe:
            self._probe = None
            self.discount()
            was_suspect = breaker.circuit is Circuit.SUSPECT
            has_served_now = self.traffic.longest > 0
            breaker.on_failed_probe(signal, now, self._patience(signal, jobs))
            if was_suspect and has_served_now and breaker.run:
                first = replace(request, serial=breaker.run_serial, sent_at=breaker.shut_at)
                self.limits.on_shut_out(first, self.traffic, self.window)
        else:
            can_tell = signal is Signal.REFUSED or breaker.has_served
            is_refusal = can_tell and self.means_overload(signal)
            is_passing = can_tell and self.blame.is_passing(signal)
            # Overload lets some requests through. A run of errors is the breaker's business.
            is_scattered = breaker.run < SUSPICIOUS_RUN and self.traffic.served > SAMPLE
            # At a low rate, little is sent before the retest tells whether a denial was its row's.
            can_wait = signal in DENIALS and self.rate < SLUMP_RATE and request.in_flight == 1
            is_weighed = is_passing and (is_refusal or is_scattered) and not (is_repeat or can_wait)
            if is_weighed:
                self.on_overload(cause, signal, now)
            elif is_passing:
                self.discount()
            breaker.on_failure(signal, request.serial, cause.sent_at, now, is_refusal=is_refusal)
        self._follow_circuit()
        return is_weighed

    def _patience(self, signal: Signal, jobs: int) -> float:
        """How long the host may fail everything. One that served in this run gets the most."""
        max_wait = self.caps.policy.max_wait
        is_alive = signal is Signal.REFUSED or self.breaker.has_served
        per_job = ALIVE_WAIT_PER_JOB if is_alive else WAIT_PER_JOB
        return max_wait if self.traffic.longest else min(max_wait, per_job * jobs)

    def _fit_window(self) -> None:
        is_narrow = self.state is State.PROBE_RTT or self.state is _BACKOFF
        window = (is_narrow and self.latency.probe_window) or self.latency.whole_window
        cap = self.limits.cap
        self.window = cap if 0 < cap < window else window
