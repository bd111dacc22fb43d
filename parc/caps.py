"""The limits that PARC is told, and so need not find: the user's, and those a host announces."""

import math
import sys
from dataclasses import dataclass
from typing import Any

from flowdc.parc.events import Bound, Policy, Quota, Request
from flowdc.parc.pacer import MAX_SLACK

CAPPED_SLACK = 0.01  # seconds' worth of requests by which a moment may exceed the user's rate


class Caps:
    """One lease's share of a policy."""

    __slots__ = ("ceiling", "connections", "is_fixed", "policy", "rate", "share", "slack")

    def __init__(self, policy: Policy, share: float = 1.0, ceiling: float = math.inf) -> None:
        """`ceiling` is a rate to stay under, as the host has refused a little above it."""
        self.policy, self.share, self.ceiling = policy, share, ceiling
        self.rate, self.is_fixed = min(policy.rate_cap * share, ceiling), bool(policy.fixed_rate)
        total = policy.max_connections
        self.connections = max(1, int(round(total * share, 9))) if total else sys.maxsize
        # A crawl delay is a gap, which must hold between any two requests.
        self.slack = 0.0 if (policy.crawl_delay or 0) > MAX_SLACK else CAPPED_SLACK

    @property
    def rate_bound(self) -> Bound:
        """Which of the caps on the rate is the lowest."""
        policy = self.policy
        if self.rate < policy.rate_cap * self.share:
            return Bound.REFUSALS
        if policy.rate_cap == policy.fixed_rate:
            return Bound.FIXED_RATE
        return Bound.MAX_RATE if policy.rate_cap == policy.max_rate else Bound.CRAWL_DELAY


@dataclass(slots=True)
class Allowance:
    """What is left of an announced quota. We spend it as fast as all else allows, and then wait.

    Spreading it over the period instead would make 100 rows take a minute, where the host allows
    5,000 in an hour.
    """

    remaining: int | None = None  # the lowest count that this period's answers have given
    reset_at: float = 0.0
    first_serial: int = 0  # answers to earlier requests tell of an earlier period

    @property
    def is_known(self) -> bool:
        return self.remaining is not None

    def remaining_after(self, in_flight: int) -> int | None:
        return None if self.remaining is None else max(self.remaining - in_flight, 0)

    def spend(self, requests: int) -> None:
        self.remaining = self.remaining_after(requests)

    def on_answer(self, request: Request[Any], quota: Quota | None, now: float) -> None:
        is_over = request.sent_at >= self.reset_at
        quota = quota or Quota()
        reset_in = quota.window if quota.reset_in is None else quota.reset_in
        if quota.remaining is None or reset_in is None:
            self.remaining = None if is_over else self.remaining_after(1)
        elif self.remaining is None or is_over:
            self.remaining, self.reset_at = quota.remaining, now + reset_in
            self.first_serial = request.serial
        elif request.serial >= self.first_serial:
            # Answers come out of order, and each rounds the time up to a whole second.
            self.remaining = min(self.remaining, quota.remaining)
            self.reset_at = max(min(self.reset_at, now + reset_in), now + reset_in - 1)
