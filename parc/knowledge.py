"""All that is known of a host, in a form that passes from one gate to the next."""

import copy
from dataclasses import asdict, dataclass, field, is_dataclass
from typing import Any

from flowdc.parc.circuit import Circuit
from flowdc.parc.controller import Controller
from flowdc.parc.pacer import Pacer


@dataclass
class Knowledge:
    """Its times are on the host's clock, which runs on from one gate to the next."""

    controller: Controller = field(default_factory=Controller)
    circuit: Circuit = field(default_factory=Circuit)
    pacer: Pacer = field(default_factory=Pacer)
    sent: int = 0
    failed: int = 0

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Knowledge":
        knowledge = cls()
        _fill(knowledge, fields)
        return knowledge


def _fill(target: object, fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        if is_dataclass(part := getattr(target, name)):
            _fill(part, value)
        else:
            setattr(target, name, copy.copy(value))
