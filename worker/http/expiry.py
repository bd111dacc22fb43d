"""Telling a token or a signature that has expired from an item that is private."""

import base64
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from urllib.parse import parse_qsl, unquote

from multidict import MultiMapping

from flowdc.worker.http.limits import hosts_time, timestamp

_SECRET = r"(?:request|token|signature|url|link|jwt|key|credentials?|session|policy|access)"
_SAYS_EXPIRED = re.compile(
    rf"{_SECRET}(?:[ _-]?(?:has|have|is|was|been))*[ _-]?expired"  # S3: "Request has expired"
    rf"|expired[ _-]?(?:\w+ )?{_SECRET}"  # S3 and Google: "ExpiredToken"
    r"|not valid in the specified time frame|Signed expiry time",  # Azure
    re.IGNORECASE,
)
_LONGEST_ERROR_PAGE = 2000  # characters; a longer web page may have those words in any script
_JWT_CLAIMS = re.compile(r"\beyJ[\w-]+\.(eyJ[\w-]+)\.", re.ASCII)
_EXP_CLAIM = re.compile(rb'"exp"\s*:\s*(\d{1,11})\b')
# Seconds since 1970, as CloudFront, nginx, Akamai and most others put them.
_EPOCH_IN_URL = re.compile(r"[?&~=/](?:x-)?exp(?:ires?|iry|iration)?=(\d{10})\b", re.IGNORECASE)
_HEX_EPOCHS = {"oe": "oh", "ex": "hm"}  # Meta's and Discord's, each beside its signature


def expiry_sign(
    target: str, sent: dict[str, str], headers: MultiMapping[str], words: str
) -> str | None:
    """What shows that a refused request's credentials had expired. It never quotes them."""
    challenge = ",".join(headers.getall("WWW-Authenticate", ())).lower()
    if "expired" in challenge:
        return "the host says that the token has expired"
    if "invalid_token" in challenge and "error_description" not in challenge:
        return "the host says that the token is not valid, or no longer"
    is_long_page = len(words) > _LONGEST_ERROR_PAGE and "<html" in words.lower()
    if not is_long_page and _SAYS_EXPIRED.search(words):
        return "the host says that the token or signature has expired"
    now = hosts_time(headers) + 1  # Date is rounded down
    for what, ends in (
        ("the URL's signature", _signature_ends(target)),
        ("the token", _token_ends(" ".join([target, *sent.values()]))),
    ):
        if 0 < (end := min(ends, default=now)) < now:
            return f"{what} expired at {datetime.fromtimestamp(end, UTC):%Y-%m-%d %H:%M:%S} UTC"
    return None


def _signature_ends(target: str) -> Iterator[float]:
    yield from map(int, _EPOCH_IN_URL.findall(unquote(target)))
    query = {name.lower(): value for name, value in parse_qsl(target.partition("?")[2])}
    for store in ("x-amz", "x-goog", "x-oss"):
        signed_at, lifetime = query.get(f"{store}-date", ""), query.get(f"{store}-expires", "")
        if re.fullmatch("[0-9]{1,10}", lifetime) and (start := timestamp(signed_at)):
            yield start + int(lifetime)
    if "sig" in query and (end := timestamp(query.get("se", ""))):  # Azure
        yield end
    for name, signature in _HEX_EPOCHS.items():
        if signature in query and re.fullmatch("[0-9a-fA-F]{8}", query.get(name, "")):
            yield int(query[name], 16)


def _token_ends(text: str) -> Iterator[float]:
    for claims in _JWT_CLAIMS.findall(text):
        if len(claims) % 4 != 1:  # or it is no base64
            yield from map(int, _EXP_CLAIM.findall(base64.urlsafe_b64decode(claims + "==")))
