"""Seeded model hosts of each kind that PARC must handle, with a job of a fitting size."""

import math
import random

from flowdc.parc import Signal
from tests.support.model_hosts import Host
from tests.support.simulator import Run

MANNERS = (Signal.FORBIDDEN, Signal.PAGE, Signal.REDIRECTED, Signal.RESET)
KINDS = (
    *("bucket", "no burst", "retry-after", "quota", "sliding window", "window and block"),
    *("announced", "connections", "queue", "narrow link", "cache", "goes cold", "random errors"),
    *("disguised", "disguised window", "disguised cap", "drops", "private", "private and 403"),
    *("broken rows", "outage", "changing", "random refusals"),
)


def random_host(kind, seed):
    rng = random.Random(f"{kind} {seed}")

    def between(low, high):
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    latency = between(0.001, 2 if kind in KINDS[:4] else 0.5)
    rate = between(0.5 if kind in KINDS[:4] else 4, min(120, 20 / latency))
    bucket = {"rate": rate, "burst": max(2, rate * between(0.03, 3))}
    seconds = rng.choice((1, 1, 10) if kind == "quota" else (1, 2, 5, 10))
    period = (max(2, int(min(rate * seconds, 400))), seconds)
    slots, slow = int(between(1, 24)), between(0.1, 2)
    manner, began = {"refusal": MANNERS[seed % len(MANNERS)]}, between(2, 15)
    traits = {
        "bucket": bucket,
        "no burst": {"rate": rate},
        "retry-after": bucket | {"penalty": rng.choice((1, 2))},
        "quota": {"quota": period, "says_when": seed % 3 == 0},
        "sliding window": {"window": period},
        "window and block": {"window": period, "penalty": seconds},
        "announced": {"quota": period, "announces": True},
        "connections": {"connections": slots, "latency": slow},
        "queue": {"slots": slots + 3, "latency": slow},
        "narrow link": {"size": between(1e6, 2e7), "bandwidth": between(1e6, 1e8)},
        "cache": bucket | {"latency": 0.01, "misses": (between(0.03, 0.6), between(0.1, 1))},
        "goes cold": bucket | {"latency": 0.01, "slows": (began, between(0.1, 1))},
        "random errors": bucket | {"noise": between(0.005, 0.04)},
        "changing": bucket | {"steps": ((began, between(0.2, 0.6)), (began + 10, between(1, 2)))},
        "random refusals": {"slots": slots + 3, "latency": slow / 2}
        | {"noise": between(0.005, 0.05), "noise_signal": Signal.REFUSED},
        "disguised": bucket | manner,
        "disguised window": {"window": period} | manner,
        "disguised cap": {"connections": slots, "latency": slow} | manner,
        "drops": bucket | {"refusal": Signal.SILENT},
        "private": bucket | {"private": between(0.02, 0.6), "private_signal": MANNERS[seed % 2]},
        "private and 403": bucket | {"private": between(0.01, 0.25), "refusal": Signal.FORBIDDEN},
        "broken rows": bucket
        | {
            "private": between(0.002, 0.05),
            "private_signal": (Signal.ERROR, Signal.REFUSED, Signal.RESET)[seed % 3],
        },
        "outage": bucket
        | {"outage": (began, began + between(2, 20)), "outage_signal": manner["refusal"]},
    }[kind]
    common = {"latency": latency, "sigma": rng.choice((0, 0, 0.3, 1)), "refuses_at_once": seed % 2}
    return Host(**common | traits)


def run_a_while(host, seed=0, **options):
    seconds = max(30, 100 * host.latency, 8 * (host.period or (0, 5 * host.penalty))[1])
    return Run(host, max(int(seconds * host.capacity), 300), seed=seed, audits=True, **options)
