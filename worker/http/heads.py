"""An answer's status line and headers, read as leniently as a browser reads them."""

import re
from dataclasses import dataclass

from multidict import CIMultiDict, MultiMapping

from flowdc.format.outcomes import Reason, Rejected

_STATUS_LINE = re.compile(r"HTTP/(1\.0)?[0-9.]*[ \t]+([1-9][0-9]{2})\b", re.IGNORECASE | re.ASCII)
_HEADER_LINE = re.compile(r"\n([\w!#$%&'*+.^`|~-]++)[ \t]*+:([^\0\r\n]*+)\r*+(?=\n)", re.ASCII)
_LENGTH = re.compile(r"[ \t]*0*([0-9]{1,19})[ \t]*")
_WITHOUT_BODY = (204, 304)


@dataclass(slots=True)
class Head:
    status: int
    headers: MultiMapping[str]
    length: int | None  # the body's, on the wire
    is_chunked: bool
    keeps_alive: bool


def parse_head(head: bytes) -> Head:
    """Lines that are no headers, and lengths that are no numbers, are skipped. Raises Rejected."""
    text = head.decode(errors="surrogateescape")
    if not (first := _STATUS_LINE.match(text)):
        raise not_http()
    text = text.replace("\r\n ", " ").replace("\r\n\t", " ")  # a header may go on in the next line
    headers = CIMultiDict(
        [(name, value.strip(" \t")) for name, value in _HEADER_LINE.findall(text)]
    )
    status, wish = int(first[2]), ",".join(headers.getall("Connection", ())).lower()
    keeps_alive = "close" not in wish and (not first[1] or "keep-alive" in wish)
    if status < 200 or status in _WITHOUT_BODY:
        return Head(status, headers, 0, False, keeps_alive and status != 101)
    if "chunked" in ",".join(headers.getall("Transfer-Encoding", ())).lower():
        return Head(status, headers, None, True, keeps_alive)
    length = _length(",".join(headers.getall("Content-Length", ())))
    return Head(status, headers, length, False, keeps_alive and length is not None)


def not_http() -> Rejected:
    return Rejected(Reason.BAD_RESPONSE, "the answer is not valid HTTP")


def _length(declared: str) -> int | None:
    """Proxies repeat the header. Only lengths that contradict each other are refused."""
    if match := _LENGTH.fullmatch(declared):
        return int(match[1])
    lengths = {int(match[1]) for n in declared.split(",") if (match := _LENGTH.fullmatch(n))}
    if len(lengths) > 1:
        raise not_http()
    return min(lengths, default=None)
