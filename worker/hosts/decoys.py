"""A URL that cannot exist, and yet is shaped like a host's real ones."""

import hashlib
import re

from flowdc.urls import Url

_SEPARATORS = re.compile(r"([/?&=])")
_SUFFIX = re.compile(r"\.[A-Za-z][A-Za-z0-9]{1,4}$")
_ADDED_DIGITS = 9


def decoy_for(url: Url, other: Url | None) -> Url:
    """`other` is a URL of the same host that gave other bytes than `url`.

    What both have in common, such as `photos` in /photos/7/a.jpg, cannot be what names the item,
    and so it stays. Each other part gets digits that no real name has. If less were changed, a host
    that ignores the changed part would send the real item, and we would take it for a placeholder.
    """
    parts = _SEPARATORS.split(url.target)
    others = _SEPARATORS.split(other.target) if other else []
    digest = hashlib.sha256(url.target.encode(errors="replace")).digest()
    digits = str(int.from_bytes(digest))[-_ADDED_DIGITS:]
    for place in range(0, len(parts), 2):
        part = parts[place]
        if part and [part] != others[place : place + 1]:
            stem = _SUFFIX.sub("", part)
            # In front too, as many hosts read only the number that a name starts with.
            parts[place] = f"9{digits}{stem}{digits}{part[len(stem) :]}"
    target = "".join(parts)
    return Url(url.origin, target if target != url.target else f"/9{digits}{target}")
