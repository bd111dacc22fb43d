"""/.well-known/tdmrep.json, in which a site reserves paths against text and data mining."""

import json

from flowdc.format.outcomes import Reason, Rejected
from flowdc.worker.http.path_rules import PathRules
from flowdc.worker.http.robots import ROBOTS_TARGET

TDMREP_TARGET = "/.well-known/tdmrep.json"
RULE_FILES = (ROBOTS_TARGET, TDMREP_TARGET)


class Reservations:
    __slots__ = ("_paths",)

    def __init__(self, text: str) -> None:
        self._paths = PathRules(_rules_in(text), first_wins=True)

    def objection(self, target: str) -> Rejected | None:
        if self._paths.allow(target):
            return None
        return Rejected(Reason.ROBOTS_TAG, "tdmrep.json has tdm-reservation: 1")


def has_reservations(text: str) -> bool:
    return not all(allows for _, allows in _rules_in(text))


def _rules_in(text: str) -> list[tuple[str, bool]]:
    """Each location, and whether it is free. A page sent in the file's place has none."""
    try:
        entries = json.loads(text)
    except (ValueError, RecursionError):
        return []
    rules = []
    for entry in entries if isinstance(entries, list) else [entries]:
        match entry:
            case {"location": str(location), "tdm-reservation": 0 | 1 | "0" | "1" as value}:
                pattern = location if location.startswith(("/", "*")) else f"/{location}"
                rules.append((pattern, not int(value)))
    return rules
