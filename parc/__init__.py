"""PARC, the rate controller. It does no I/O and has no clock: every call is told the time.

A worker keeps a `Gate` for each host. The manager keeps `Turns` for each host that tasks share.
"""

from flowdc.parc.gate import Gate
from flowdc.parc.signals import Flight, Memory, Policy, Reading, Signal, Verdict
from flowdc.parc.turns import Grant, Recall, Turns

__all__ = [
    "Flight",
    "Gate",
    "Grant",
    "Memory",
    "Policy",
    "Reading",
    "Recall",
    "Signal",
    "Turns",
    "Verdict",
]
