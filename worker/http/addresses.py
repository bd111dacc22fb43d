"""Which addresses may be contacted. Manifests come from the web; workers sit inside clusters."""

import functools
import socket
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from flowdc.format.outcomes import Reason, Rejected

# IPv6 ranges whose last four bytes are an IPv4 address: compatible, mapped, and NAT64.
_WRAP_IPV4 = [ip_network(net) for net in ("::/96", "::ffff:0:0/96", "64:ff9b::/96")]
# Where clouds keep a machine's credentials and platform services, outside the link-local range.
_PLATFORMS = [
    ip_network("fd00:ec2::/32"),  # AWS
    ip_network("fd20:ce::254"),  # Google
    ip_network("fd00:c1::a9fe:a9fe"),  # Oracle
    ip_network("168.63.129.16"),  # Azure; it looks public
    ip_network("100.100.100.200"),  # Alibaba
]


def literal_address(name: str) -> str | None:
    """The address that `name` spells, if it does. 127.1 and 2130706433 both spell 127.0.0.1."""
    if ":" in name:
        return name
    try:
        return socket.inet_ntoa(socket.inet_aton(name)) if name[0].isdigit() else None
    except OSError:
        return None


def permitted(addresses: list[str], allow_private: bool) -> list[str]:
    """Those that may be connected to. Raises Rejected if there are none."""
    if allowed := [address for address in addresses if not objection(address, allow_private)]:
        return allowed
    reason = objection(addresses[0], allow_private) or Reason.PRIVATE_ADDRESS
    raise Rejected(reason, f"{addresses[0]} is not a public address")


@functools.lru_cache(maxsize=8192)
def objection(address: str, allow_private: bool) -> Reason | None:
    """Why `address` is off limits, if it is. Raises ValueError unless it is an IP address."""
    ip = _unwrapped(ip_address(address))
    if ip.is_link_local or any(ip in network for network in _PLATFORMS):
        return Reason.LINK_LOCAL
    if allow_private:
        return None
    is_public = ip.is_global and not (ip.is_multicast or getattr(ip, "is_site_local", False))
    return None if is_public else Reason.PRIVATE_ADDRESS


def _unwrapped(ip: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    if isinstance(ip, IPv4Address):
        return ip
    if any(ip in network for network in _WRAP_IPV4):
        return IPv4Address(ip.packed[-4:])
    return ip.sixtofour or ip
