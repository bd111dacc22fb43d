"""Foreign errors and HTTP statuses, mapped once to our reasons."""

import os
import re
import ssl

from multidict import MultiMapping

from flowdc.format.outcomes import Reason, Rejected

# Cloudflare and AWS WAF mark the answers that they give in a site's stead.
_CHALLENGE_HEADERS = ("cf-mitigated", "x-amzn-waf-action")
# A proxy's words for a host that it could not reach: Squid's, then those of RFC 9209.
_PROXY_ERRORS = {
    "ERR_DNS_FAIL": Reason.UNKNOWN_HOST,
    "ERR_CONNECT_FAIL": Reason.CONNECT_FAILED,
    "ERR_READ_TIMEOUT": Reason.NO_ANSWER,
    "ERR_READ_ERROR": Reason.CONNECTION_LOST,
    "ERR_ZERO_SIZE_OBJECT": Reason.CONNECTION_LOST,
    "ERR_INVALID_RESP": Reason.BAD_RESPONSE,
    "dns_error": Reason.UNKNOWN_HOST,
    "dns_timeout": Reason.DNS_FAILURE,
    "destination_unavailable": Reason.CONNECT_FAILED,
    "destination_ip_unroutable": Reason.CONNECT_FAILED,
    "connection_refused": Reason.CONNECT_FAILED,
    "connection_timeout": Reason.CONNECT_FAILED,
    "connection_terminated": Reason.CONNECTION_LOST,
    "connection_read_timeout": Reason.NO_ANSWER,
    "http_response_timeout": Reason.NO_ANSWER,
}
_PROXY_STATUS_ERROR = re.compile(r";\s*error=(\w+)")
_UNKNOWN_ISSUER = (20, 21)  # OpenSSL's codes for a chain that leads to no certificate we have


def challenge(headers: MultiMapping[str]) -> Rejected | None:
    """A firewall's test for browsers, which may come with any status."""
    for name in _CHALLENGE_HEADERS:
        if name in headers:
            return Rejected(Reason.CHALLENGE, f"a bot challenge ({name}: {headers[name]})")
    return None


def status_failure(
    status: int, headers: MultiMapping[str], asks_to_wait: bool, is_proxied: bool
) -> Rejected:
    """What an answer comes to that is neither an item nor a redirect."""
    error = _proxy_error(headers)
    # tinyproxy labels nothing, but names itself in the answers that are its own.
    if is_proxied and (error or headers.get("Server", "").startswith("tinyproxy")):
        return tunnel_failure(status, headers)
    if error in _PROXY_ERRORS:  # the site's own proxy: its 503 is a fault, and no limit
        return Rejected(Reason.SERVER_ERROR, f"HTTP {status} ({error})")
    return Rejected(_status_reason(status, asks_to_wait), f"HTTP {status}")


def tunnel_failure(status: int, headers: MultiMapping[str]) -> Rejected:
    """A proxy's own answer. With 403 or 5xx it works, but will not or cannot reach this host."""
    reason = Reason.CONNECT_FAILED if status == 403 or status >= 500 else Reason.PROXY_FAILED
    error = _proxy_error(headers)
    said = f"HTTP {status} ({error})" if error else f"HTTP {status}"
    meaning = "does not allow this host:" if status == 403 else "answered"
    return Rejected(_PROXY_ERRORS.get(error, reason), f"the proxy {meaning} {said}")


def connect_failure(error: OSError, to_proxy: bool) -> Rejected:
    if isinstance(error, ssl.SSLCertVerificationError):
        reason, message = Reason.BAD_CERTIFICATE, f"bad certificate: {error.verify_message}"
        if error.verify_code in _UNKNOWN_ISSUER:
            message += (
                ". The host leaves out an intermediate certificate, or has a private CA: "
                "pass the missing certificate with --ca-file"
            )
    elif isinstance(error, ssl.SSLError):
        reason, message = Reason.TLS_HANDSHAKE, f"the TLS handshake failed: {error.reason or error}"
    else:
        reason, message = Reason.CONNECT_FAILED, f"cannot connect: {describe(error)}"
    if to_proxy:
        return Rejected(Reason.PROXY_FAILED, f"{message} (at the proxy)")
    return Rejected(reason, message)


def describe(error: BaseException) -> str:
    """Leaves out the addresses that asyncio puts into its messages."""
    if isinstance(error, OSError) and error.errno and not isinstance(error, ssl.SSLError):
        return os.strerror(error.errno)
    return type(error).__name__


def _status_reason(status: int, asks_to_wait: bool) -> Reason:
    if status in (404, 410):
        return Reason.NOT_FOUND
    if status == 407:
        return Reason.PROXY_FAILED
    if status in (429, 503):
        return Reason.RATE_LIMITED
    if status >= 500 or status in (408, 425):
        return Reason.SERVER_ERROR  # CDNs send Retry-After with these too, for a broken origin
    if asks_to_wait:
        return Reason.RATE_LIMITED
    return Reason.FORBIDDEN if status in (401, 403) else Reason.CLIENT_ERROR


def _proxy_error(headers: MultiMapping[str]) -> str:
    if squid := headers.get("X-Squid-Error"):
        return squid.partition(" ")[0]
    match = _PROXY_STATUS_ERROR.search(",".join(headers.getall("Proxy-Status", ())))
    return match[1] if match else ""
