"""What a controller tells the manager and the next controller."""

from dataclasses import dataclass

from flowdc.parc.breaker import Breaker
from flowdc.parc.caps import Allowance
from flowdc.parc.estimators.blame import Blame
from flowdc.parc.estimators.latency import LatencyWindow
from flowdc.parc.estimators.limits import Limits
from flowdc.parc.estimators.traffic import Traffic
from flowdc.parc.events import Bound
from flowdc.parc.pacer import Pacer
from flowdc.parc.states import State


@dataclass(frozen=True)
class Learned:
    """What a later run should know. It is stored in shards' summaries, so its fields stay."""

    rate: float = 0.0  # at which the host refuses, or 0
    refuses_with: tuple[str, ...] = ()  # names of the signals that proved to be its way of refusing


@dataclass(frozen=True)
class Lessons:
    """The little that is worth telling a controller at another address."""

    rate: float
    estimate: float
    confidence: float
    patience: float
    cap: int
    window: float
    base: float
    spread: float
    base_samples: int
    refuses_with: tuple[str, ...]


@dataclass(frozen=True)
class Reading:
    """How a controller is faring."""

    clock: float  # the host's clock, which runs on from one controller to the next
    state: State
    bound: Bound
    served: int
    failed: int
    duration: float  # of a request
    share: float  # of the user's caps
    is_announced: bool  # the host has told us its limit, or fallen over at it
    lessons: Lessons


@dataclass(frozen=True)
class Memory:
    """All that a controller has learned, for the next one to go on from."""

    reading: Reading
    in_flight: int  # requests that the last holder has yet to finish
    traffic: Traffic
    limits: Limits
    latency: LatencyWindow
    breaker: Breaker
    pacer: Pacer
    blame: Blame
    allowance: Allowance
