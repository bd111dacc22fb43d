"""What a controller reports of itself. Nothing here changes it."""

import copy

from flowdc.parc.controller import HostController
from flowdc.parc.events import Bound
from flowdc.parc.memory import Learned, Lessons, Memory, Reading
from flowdc.parc.states import State

IDLE_AFTER = 0.25  # seconds in which no limit held a request back, so that the worker is the limit


def bound_of(controller: HostController, now: float) -> Bound:
    traffic, caps = controller.traffic, controller.caps
    if controller.state is State.BACKOFF:
        return Bound.PAUSE
    if controller.allowance.remaining_after(controller.in_flight) == 0:
        return Bound.ANNOUNCED
    if caps.is_fixed or controller.limits.rate.pace >= caps.rate:
        return caps.rate_bound
    if controller.in_flight >= caps.connections:
        return Bound.MAX_CONNECTIONS
    held_back_at = max(traffic.paced_at, traffic.window_full_at)
    if now - held_back_at > max(traffic.duration, 2 / controller.rate, IDLE_AFTER):
        return Bound.WORKER
    if controller.limits.is_known:
        return Bound.REFUSALS
    return Bound.SEARCH if controller.latency.is_filling else Bound.QUEUE


def learned_of(controller: HostController) -> Learned:
    rate = controller.limits.rate
    return Learned(rate.estimate if rate.is_known else 0.0, controller.blame.doubted())


def reading_of(controller: HostController, now: float) -> Reading:
    traffic, limits, latency = controller.traffic, controller.limits, controller.latency
    learned = learned_of(controller)
    return Reading(
        clock=now,
        state=controller.state,
        bound=bound_of(controller, now),
        served=traffic.served,
        failed=traffic.failed,
        duration=traffic.duration,
        share=controller.caps.share,
        is_announced=controller.allowance.is_known
        or bool(controller.caps.policy.crawl_delay or limits.ceiling.has_crashed),
        lessons=Lessons(
            rate=controller.found_rate,
            estimate=learned.rate,
            confidence=limits.rate.confidence,
            patience=limits.rate.patience,
            cap=limits.connections.cap,
            window=latency.window,
            base=latency.base,
            spread=latency.spread,
            base_samples=latency.base_samples,
            refuses_with=learned.refuses_with,
        ),
    )


def memory_of(controller: HostController, now: float) -> Memory:
    memory = Memory(
        reading_of(controller, now),
        controller.in_flight,
        controller.traffic,
        controller.limits,
        controller.latency,
        controller.breaker,
        controller.pacer,
        controller.blame,
        controller.allowance,
    )
    return copy.deepcopy(memory)
