"""The headers with which an item's owner opts out of datasets."""

import re
from collections.abc import Collection, Iterable

from multidict import MultiMapping, istr

from flowdc.settings.http import CONTENT_SIGNAL, TDM_RESERVATION
from flowdc.worker.http.robots import AGENT, NO_TRAINING, forbids_training

_ROBOTS_TAG, _TDM = istr("X-Robots-Tag"), istr("TDM-Reservation")
_SIGNAL, _USAGE = istr("Content-Signal"), istr("Content-Usage")
_DIRECTIVES_WITH_VALUES = ("max-", "unavailable_after")
_SEPARATOR = re.compile("[,;]")


def has_opt_out_header(headers: MultiMapping[str]) -> bool:
    return _ROBOTS_TAG in headers or _TDM in headers or _SIGNAL in headers or _USAGE in headers


def opt_out(headers: MultiMapping[str], honoured: Collection[str]) -> str | None:
    """The first honoured opt-out, as a header line."""
    if directive := _robots_directive(headers.getall(_ROBOTS_TAG, ()), honoured):
        return f"{_ROBOTS_TAG}: {directive}"
    if TDM_RESERVATION in honoured and "1" in headers.getall(_TDM, ()):
        return f"{_TDM}: 1"
    for field, name in (("signal", _SIGNAL), ("usage", _USAGE)):
        if CONTENT_SIGNAL in honoured and any(map(forbids_training, headers.getall(name, ()))):
            return NO_TRAINING[field]
    return None


def _robots_directive(header_values: Iterable[str], honoured: Collection[str]) -> str | None:
    """The first honoured directive that is addressed to us, or to every robot."""
    for value in header_values:
        applies = True
        for directive in _SEPARATOR.split(value.lower()):
            agent, colon, rest = directive.strip().partition(":")
            if agent.startswith(_DIRECTIVES_WITH_VALUES):
                continue
            if colon and " " not in agent.strip():  # a date has spaces before its colons
                applies, directive = agent.strip() in (AGENT, "*"), rest
            for word in directive.split() if applies else ():
                if (word := "noindex" if word == "none" else word) in honoured:
                    return word
    return None
