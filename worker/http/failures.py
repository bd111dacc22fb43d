"""Foreign errors and HTTP statuses, mapped once to our reasons and to PARC's signals."""

import math
import os
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

import aiohttp
from aiohttp.http import HttpProcessingError

from flowdc.format.outcomes import Reason, Rejected
from flowdc.parc import Signal

NETWORK_ERRORS = (aiohttp.ClientError, HttpProcessingError, ConnectionError, TimeoutError)

_SIGNALS = {
    Reason.RATE_LIMITED: Signal.REFUSED,
    Reason.FORBIDDEN: Signal.FORBIDDEN,
    Reason.SERVER_ERROR: Signal.ERROR,
    Reason.SLOW_BODY: Signal.ERROR,
    Reason.CUT_SHORT: Signal.ERROR,
    Reason.BAD_RESPONSE: Signal.ERROR,
    Reason.CONNECTION_LOST: Signal.RESET,
    Reason.NO_ANSWER: Signal.SILENT,
    Reason.UNKNOWN_HOST: Signal.UNREACHABLE,
    Reason.DNS_FAILURE: Signal.UNREACHABLE,
    Reason.CONNECT_FAILED: Signal.UNREACHABLE,
    Reason.PROXY_FAILED: Signal.UNREACHABLE,
    Reason.TLS_HANDSHAKE: Signal.UNREACHABLE,
    Reason.PRIVATE_ADDRESS: Signal.UNSENT,
    Reason.LINK_LOCAL: Signal.UNSENT,
}


def signal_for(reason: Reason) -> Signal:
    return _SIGNALS.get(reason, Signal.ANSWERED)


def status_reason(status: int, asks_to_wait: bool) -> Reason:
    if status in (404, 410):
        return Reason.NOT_FOUND
    if status in (429, 503) or asks_to_wait:
        return Reason.RATE_LIMITED
    if status in (401, 403):
        return Reason.FORBIDDEN
    if status == 407:
        return Reason.PROXY_FAILED
    return Reason.SERVER_ERROR if status >= 500 or status in (408, 425) else Reason.CLIENT_ERROR


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Seconds to wait. A date is compared with the host's own clock."""
    if (text := headers.get("Retry-After")) is None:
        return None
    try:
        seconds = float(text)
    except ValueError:
        if (until := _timestamp(text)) is None:
            return None
        seconds = until - (_timestamp(headers.get("Date", "")) or time.time())
    return max(0.0, seconds) if math.isfinite(seconds) else None


def _timestamp(date: str) -> float | None:
    try:
        return mktime_tz(fields) if (fields := parsedate_tz(date)) else None
    except (ValueError, OverflowError):
        return None


def explain(error: Exception, got_headers: bool, is_proxied: bool) -> Rejected:
    """Messages never quote aiohttp's request or proxy details, which may hold credentials."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return Rejected(Reason.BAD_CERTIFICATE, str(error.certificate_error))
    if isinstance(error, aiohttp.ClientSSLError):
        return Rejected(Reason.TLS_HANDSHAKE, str(error.os_error))
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return Rejected(Reason.PROXY_FAILED, f"the proxy answered HTTP {error.status}")
    detail = type(error).__name__
    if isinstance(error, OSError) and error.errno:
        detail = os.strerror(error.errno)
    if isinstance(error, aiohttp.ClientConnectorError):
        reason = Reason.PROXY_FAILED if is_proxied else Reason.CONNECT_FAILED
        return Rejected(reason, f"cannot connect: {detail}")
    if got_headers:
        return Rejected(Reason.CUT_SHORT, "the body ended early")
    if isinstance(error, aiohttp.InvalidURL):
        return Rejected(Reason.INVALID_URL, "the URL's host is not valid")
    if isinstance(error, aiohttp.ClientResponseError | HttpProcessingError):
        return Rejected(Reason.BAD_RESPONSE, "the answer is not HTTP, or its headers are too long")
    return Rejected(Reason.CONNECTION_LOST, f"the connection closed before an answer: {detail}")
