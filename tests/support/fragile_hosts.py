"""Seeded model hosts that break under load, stack two limits, or serve items of many sizes."""

import math
import random

from flowdc.parc import Signal
from tests.support.model_hosts import Host
from tests.support.simulator import Run

DOWN = (Signal.ERROR, Signal.RESET, Signal.REFUSED, Signal.UNREACHABLE, Signal.FORBIDDEN)


def fragile_host(kind, seed):
    rng = random.Random(f"{kind} {seed}")

    def between(low, high):
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    rate, width, slow = between(20, 120), int(between(4, 30)), between(0.08, 0.4)
    bucket = {"rate": rate, "burst": max(5, rate * between(0.1, 1))}
    large, period = (between(0.03, 0.3), int(between(5, 30))), between(5, 20)
    traits = {
        "falls over": {"breaks": (width, between(2, 10)), "latency": slow},
        "jail": bucket | {"jail": (int(between(5, 20)), between(5, 20), between(5, 20))},
        "two limits": bucket | {"sustained": (int(rate * period * between(0.2, 0.6)), period)},
        "thrashes": {"thrashes": width, "latency": slow},
        "mixed sizes": {"slots": width, "latency": slow / 2, "large": large},
        "counts bytes": {"rate": 3 * rate, "burst": 3 * rate * between(0.05, 1), "large": large}
        | {"counts_bytes": True, "latency": between(0.005, 0.03)},
        "hanging rows": (bucket if seed % 2 else {"slots": width, "latency": slow})
        | {"private": between(0.002, 0.05), "private_signal": Signal.SILENT},
        "stalling rows": (bucket if seed % 2 else {"slots": width, "latency": slow})
        | {"private": between(0.002, 0.05), "stalls": 30},
    }[kind]
    common = {"latency": between(0.01, 0.15), "sigma": rng.choice((0, 0, 0.3))}
    return Host(**common | {"down_signal": DOWN[seed % len(DOWN)]} | traits)


def run_a_minute(host, seed=0, **options):
    return Run(host, int(60 * host.capacity), seed=seed, **options)
