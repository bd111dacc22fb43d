"""What a host's refusals mean: a limit on the rate, a cap on connections, or nothing at all."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from flowdc.parc.breaker import SUSPICIOUS_RUN
from flowdc.parc.estimators.background import BackgroundErrors
from flowdc.parc.estimators.ceiling import Ceiling
from flowdc.parc.estimators.connections import ConnectionCap
from flowdc.parc.estimators.rate import FAIR_CONFIDENCE, MAX_CONFIDENCE, RateLimit
from flowdc.parc.estimators.sizes import Sizes
from flowdc.parc.estimators.slump import Slump
from flowdc.parc.estimators.traffic import Traffic
from flowdc.parc.events import Request, Signal

DELIBERATE = (Signal.REFUSED, Signal.FORBIDDEN, Signal.PAGE)  # the rest also come by accident
SLUMP_RATE = 1.0  # the least rate on a host where slowing down has not helped
HEADROOM = 4.0  # how far the pacing rate may run ahead of what the window allows
ABOVE_CAP = 1.1  # a pacing rate that would exceed a lifted cap by more is brought down to it


class Shutout(NamedTuple):
    """A time in which the host served nothing."""

    began: float
    ended: float
    failed_probes: int
    was_told: bool  # by a Retry-After
    signal: Signal  # what the last failed probe met


@dataclass(slots=True)
class Limits:
    rate: RateLimit = field(default_factory=RateLimit)
    connections: ConnectionCap = field(default_factory=ConnectionCap)
    ceiling: Ceiling = field(default_factory=Ceiling)
    sizes: Sizes = field(default_factory=Sizes)
    slump: Slump = field(default_factory=Slump)
    refusals: BackgroundErrors = field(default_factory=BackgroundErrors)
    errors: BackgroundErrors = field(default_factory=BackgroundErrors.lenient)
    cut_at: float = -1.0
    refused_estimate: float = 0.0  # after the latest 429 or 503, which other failures leave alone
    has_company: bool = False  # other controllers may be using up the same limit

    @property
    def is_known(self) -> bool:
        return self.rate.is_known or self.cap > 0

    @property
    def cap(self) -> int:
        """The most requests in flight, or 0."""
        refused, fell = self.connections.cap, self.ceiling.cap
        return min(refused, fell) if refused and fell else refused or fell

    def on_served(self, request: Request[Any], traffic: Traffic, window: int) -> None:
        """For a request that left after the last cut."""
        self.connections.on_served(request.in_flight)
        self.ceiling.on_served(request.in_flight, traffic.duration)
        is_paced = traffic.paced_at >= request.sent_at
        if is_paced and self.rate.pace * traffic.duration < HEADROOM * window:
            self.rate.grow(traffic.duration)

    def on_served_at_cap(self, duration: float) -> None:
        rate, connections = self.rate, self.connections
        if connections.on_served_at_cap() and rate.pace * duration > ABOVE_CAP * connections.held:
            # Climb from the present goodput, until a refusal shows the cap again.
            known = 0.0 if connections.is_proven else rate.estimate
            rate.restart(max(connections.held / duration, known), FAIR_CONFIDENCE)

    def excuses(self, traffic: Traffic, *, is_refusal: bool) -> bool:
        """Whether a failure is within what the host does at any load."""
        return (self.refusals if is_refusal else self.errors).excuses(traffic.served)

    def on_overload(
        self,
        request: Request[Any],
        now: float,
        traffic: Traffic,
        is_refusal: bool,
        is_late: bool = False,
    ) -> bool:
        """A refusal, or an error that may mean overload. Returns whether the rate was cut.

        It `is_late` if only its row's recovery has shown it, and so the climb tells nothing of it.
        """
        self._end_trial(traffic)
        self.sizes.on_refusal(request.serial)
        rate, connections = self.rate, self.connections
        background = self.refusals if is_refusal else self.errors
        if is_news := request.sent_at > self.cut_at:
            hit, self.cut_at, was_early = request.rate, now, rate.is_early and not is_late
            if connections.is_proven and connections.cap:
                hit = min(hit, connections.cap / traffic.duration)  # the pace ran ahead of the cap
                rate.assume(hit, FAIR_CONFIDENCE)  # in case this refusal disproves the cap
            connections.on_refusal(request.in_flight)
            if connections.is_proven:
                rate.assume(HEADROOM * connections.cap / traffic.duration, MAX_CONFIDENCE)
            else:
                rate.cut(request, hit, now - request.sent_at)
                if not self._ends_slump(hit, traffic):
                    self._weigh_chance(background, traffic.served, was_early)
        elif not connections.is_proven:
            connections.on_late_refusal(request.in_flight)
            rate.refine(request)
        return is_news

    def on_shut_out(self, request: Request[Any], traffic: Traffic, window: int) -> None:
        """The host has failed everything since `request`."""
        self._end_trial(traffic)
        if self.cut_at < request.sent_at:
            self.rate.on_shut_out(request, min(request.rate, window / traffic.duration))

    def on_shutout_over(self, shutout: Shutout, traffic: Traffic) -> None:
        rate, ceiling, duration = self.rate, self.ceiling, traffic.duration
        began, ended, probes, was_told, signal = shutout
        if probes or was_told:  # that explains the refusals better than chance does
            self._end_trial(traffic)
            self.refusals.suspicion = self.errors.suspicion = 0
        # One failed probe near a known limit shows only an empty bucket.
        is_blip = probes == 1 and rate.evidence.is_anchored and ended - began < 1
        is_blip = is_blip and not (was_told or rate.is_used_up)
        if probes >= SUSPICIOUS_RUN and self.connections.is_proven:  # a cap lets one request in
            self.connections = ConnectionCap()
        if is_blip or self.connections.is_proven or not (rate.runs.last and duration):
            return
        # After refusals, another kind of failure is a ban for their number, or a mere outage.
        is_ban = probes > 0 and rate.is_known and not was_told and signal is not Signal.REFUSED
        measured, self.refused_estimate = self.refused_estimate * is_ban, 0.0
        is_outage = probes >= SUSPICIOUS_RUN and not (was_told or measured)
        was_refused = signal in DELIBERATE
        has_fallen = is_outage and ceiling.on_outage_over(began, ended, duration, was_refused)
        if has_fallen and ceiling.has_crashed:
            rate.runs.forget_last()
            rate.assume(min(ceiling.cap / duration, rate.runs.last_hit), FAIR_CONFIDENCE)
        elif measured:
            rate.stay_under(measured, ended - began)
        else:
            rate.come_back(ended - began, duration, traffic.served - 1, probes, was_told=was_told)
        self.cut_at = ended
        self._ends_slump(rate.runs.last_hit, traffic)

    def adopt(
        self, now: float, pace: float, estimate: float, confidence: float, patience: float, cap: int
    ) -> None:
        self.rate.adopt(pace, estimate, confidence, patience)
        self.connections, self.cut_at = ConnectionCap.adopted(cap), now

    def _ends_slump(self, hit: float, traffic: Traffic) -> bool:
        """If slowing down has not helped, drop all that the failures had seemed to show."""
        if share := self.slump.on_setback(hit, traffic):
            self.rate = RateLimit(max(self.slump.began_at, SLUMP_RATE), least=SLUMP_RATE)
            self.connections = ConnectionCap()
            for background in (self.refusals, self.errors):
                background.begin_trial(hit, traffic.served, share)
        return share > 0

    def _weigh_chance(self, background: BackgroundErrors, served: int, was_early: bool) -> None:
        """After a cut. Pauses, large items and other controllers cause early refusals too."""
        rate = self.rate
        is_explained = rate.sure_pauses > 0 or self.sizes.are_counted or self.has_company
        if background.is_suspected(rate.estimate, was_early, is_explained):
            background.begin_trial(rate.estimate, served, background.seen)
            rate.estimate, self.connections = 0.0, ConnectionCap()

    def _end_trial(self, traffic: Traffic) -> None:
        for background in (self.refusals, self.errors):
            if estimate := background.end_trial(self.rate.pace, traffic.served):
                self.rate.restart(estimate, self.rate.confidence)
