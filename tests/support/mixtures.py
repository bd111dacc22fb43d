"""Seeded hosts that have several faults at once, and hide each behind any kind of answer."""

import math
import random
from dataclasses import replace

from flowdc.parc import Signal
from tests.support.random_hosts import random_host
from tests.support.simulator import Run

LIMITS = (
    *("bucket", "no burst", "retry-after", "quota", "sliding window", "connections", "queue"),
    *("cache", "changing"),
)
LOOK_FINAL = (Signal.FORBIDDEN, Signal.PAGE, Signal.MISSING, Signal.DAMAGED, Signal.REPEATED)
MANNERS = (*LOOK_FINAL, Signal.REDIRECTED, Signal.RESET, Signal.REFUSED, Signal.ERROR)


def run_mixture(seed):
    """A limit, and each of these at random: dead rows, random failures, an outage, true twins.

    Half the time a fault wears the same disguise as the dead rows, which is the hardest case.
    """
    rng = random.Random(f"mixture {seed}")

    def between(low, high):
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    def sometimes(value):
        return value * (rng.random() < 0.5)

    dead = rng.choice(LOOK_FINAL)
    refusal, noise, outage = (rng.choice((dead, rng.choice(MANNERS))) for _ in range(3))
    began = between(1, 15)
    host = replace(
        random_host(rng.choice(LIMITS), seed),
        refusal=refusal,
        private=between(0.005, 0.5) * (rng.random() < 0.75),
        private_signal=dead,
        noise=sometimes(between(0.005, 0.15)),
        noise_signal=noise,
        outage=(began, began + sometimes(between(1, 20))),
        outage_signal=outage,
    )
    if refusal is not Signal.REFUSED:  # only a 429 says how long to wait
        host = replace(host, says_when=False)
    return Run(
        host,
        min(max(int(20 * host.capacity), 300), 1500),
        seed=seed,
        twins=sometimes(between(0.005, 0.2)),
        partition=rng.choice((None, None, 100)),
        machines=rng.choice((1, 3)),
        stall=rng.choice((0, 0.005)),
        audits=True,
        until=7200,
    )
