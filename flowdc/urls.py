"""What a manifest's URL means: which host to ask, and the exact bytes to ask for."""

import functools
import ipaddress
import re
from typing import NamedTuple
from urllib.parse import quote, unquote

MAX_URL_LENGTH = 32_768

_URL = re.compile(r"(https?)://([^/?#\\]*)([/?][^#]*)?(?:#.*)?", re.IGNORECASE | re.DOTALL)
_AUTHORITY = re.compile(r"(?:(.*)@)?(\[[^\]]+\]|[^:\[\]]+)(?::([0-9]{0,5}))?")
_HOSTNAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}\.?")
_SENT_AS_WRITTEN = "%/?:@!$&'()*+,;="
_NEEDS_ENCODING = re.compile(rf"[^A-Za-z0-9._~{_SENT_AS_WRITTEN}-]")
_DOTS = re.compile(r"/(?:\.|%2e){1,2}(?=[/?]|$)", re.IGNORECASE)
_HTML_AND = re.compile("&(?:amp;)+")
_DEFAULT_PORTS = {"http": 80, "https": 443}


class Origin(NamedTuple):
    scheme: str
    hostname: str  # lower-case ASCII; an IPv6 address has no brackets
    host: str  # the hostname, with the port unless it is the scheme's default
    login: str | None  # "user:password", when the URL carries one

    @property
    def port(self) -> int:
        port = self.host.rpartition("]")[2].partition(":")[2]
        return int(port) if port else _DEFAULT_PORTS[self.scheme]


class Url(NamedTuple):
    origin: Origin
    target: str  # path and query, as they go on the wire

    def __str__(self) -> str:
        return f"{self.origin.scheme}://{self.origin.host}{self.target}"


def parse_url(text: str | None, *, keeps_dots: bool = False) -> Url | None:
    """Parse an http(s) URL, or return None. Escapes stay as written; the rest is encoded once.

    "." and ".." are resolved as browsers do, so robots.txt is applied to the path that is served.
    """
    if not text or len(text) > MAX_URL_LENGTH or not (match := _URL.fullmatch(text.strip())):
        return None
    scheme, authority, target = match.groups("")
    if not (origin := _parse_origin(scheme, authority)):
        return None
    if _NEEDS_ENCODING.search(target):
        target = quote(target, safe=_SENT_AS_WRITTEN, errors="surrogateescape")
    if not keeps_dots and _DOTS.search(target):
        target = _without_dots(target)
    return Url(origin, target if target.startswith("/") else f"/{target}")


def without_html_escapes(url: Url) -> str | None:
    """The URL with & for each &amp;, as a browser reads it in a page. None if it has none."""
    return _HTML_AND.sub("&", str(url)) if "&amp;" in url.target else None


def _without_dots(target: str) -> str:
    """RFC 3986, 5.2.4. Unlike `urljoin`, it keeps empty segments and the query as they are."""
    path, mark, query = target.partition("?")
    kept: list[str] = []
    for segment in (segments := path.split("/")[1:]):
        if not _DOTS.fullmatch(f"/{segment}"):
            kept.append(segment)
        elif unquote(segment) == "..":
            del kept[-1:]
    if segments and _DOTS.fullmatch(f"/{segments[-1]}"):
        kept.append("")
    return f"/{'/'.join(kept)}{mark}{query}"


@functools.lru_cache(maxsize=8192)
def _parse_origin(scheme: str, authority: str) -> Origin | None:
    if not (match := _AUTHORITY.fullmatch(authority)):
        return None
    login, name, port = match.groups()
    if not (name := _normal_name(name)) or (port and not 0 < int(port) < 65536):
        return None
    scheme = scheme.lower()
    host = f"{name}:{int(port)}" if port and int(port) != _DEFAULT_PORTS[scheme] else name
    login = unquote(login, errors="surrogateescape") if login else None
    return Origin(scheme, name.strip("[]"), host, login)


def _normal_name(name: str) -> str | None:
    try:
        if name.startswith("["):
            return f"[{ipaddress.IPv6Address(name[1:-1])}]"
        if not name.isascii():
            import idna

            name = idna.encode(name, uts46=True).decode()
    except ValueError:
        return None
    name = name.lower()
    return name if len(name) <= 254 and _HOSTNAME.fullmatch(name) else None
