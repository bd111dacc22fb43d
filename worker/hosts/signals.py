"""What each failure tells a host's controller."""

from flowdc.format.outcomes import Reason
from flowdc.parc import Signal

_SIGNALS = {
    Reason.RATE_LIMITED: Signal.REFUSED,
    Reason.CHALLENGE: Signal.REFUSED,
    Reason.FORBIDDEN: Signal.FORBIDDEN,
    Reason.NOT_READY: Signal.PENDING,
    Reason.NOT_FOUND: Signal.MISSING,
    Reason.CLIENT_ERROR: Signal.MISSING,
    Reason.TRUNCATED: Signal.DAMAGED,
    Reason.WRONG_KIND: Signal.DAMAGED,
    Reason.HASH_MISMATCH: Signal.DAMAGED,
    Reason.ERROR_PAGE: Signal.PAGE,
    Reason.EMPTY_BODY: Signal.PAGE,
    Reason.SERVER_ERROR: Signal.ERROR,
    Reason.SLOW_BODY: Signal.ERROR,
    Reason.CUT_SHORT: Signal.ERROR,
    Reason.BAD_RESPONSE: Signal.ERROR,
    Reason.CONNECTION_LOST: Signal.RESET,
    Reason.NO_ANSWER: Signal.SILENT,
    Reason.UNKNOWN_HOST: Signal.NO_SUCH_HOST,
    Reason.DNS_FAILURE: Signal.UNREACHABLE,
    Reason.CONNECT_FAILED: Signal.UNREACHABLE,
    Reason.PROXY_FAILED: Signal.UNREACHABLE,
    Reason.TLS_HANDSHAKE: Signal.UNREACHABLE,
    Reason.PRIVATE_ADDRESS: Signal.UNSENT,
    Reason.LINK_LOCAL: Signal.UNSENT,
    Reason.DENIED_HOST: Signal.UNSENT,
}
# How hosts, object stores and firewalls say that they have no robots.txt for us.
_NO_ROBOTS_FILE = (Reason.NOT_FOUND, Reason.CLIENT_ERROR, Reason.FORBIDDEN, Reason.CHALLENGE)
# The resolver has tried for seconds, and repeats its failure for a minute.
_WORTH_ANOTHER_LOOKUP = 100  # rows


def signal_for(reason: Reason, is_robots: bool, rows_waiting: int) -> Signal:
    if reason is Reason.DNS_FAILURE and rows_waiting < _WORTH_ANOTHER_LOOKUP:
        return Signal.NO_SUCH_HOST
    if is_robots and reason in _NO_ROBOTS_FILE:
        return Signal.ANSWERED
    return _SIGNALS.get(reason, Signal.ANSWERED)
