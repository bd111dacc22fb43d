"""Which addresses may be contacted. Manifests come from the web; workers sit inside clusters."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from flowdc.format.outcomes import Reason

# IPv6 ranges whose last four bytes are an IPv4 address: compatible, mapped, and NAT64.
_WRAP_IPV4 = [ip_network(net) for net in ("::/96", "::ffff:0:0/96", "64:ff9b::/96")]
_METADATA = ip_network("fd00:ec2::/32")  # plays the part of IPv4's link-local metadata address


def objection(address: str, allow_private: bool) -> Reason | None:
    """Why `address` is off limits, if it is. Raises ValueError unless it is an IP address."""
    ip = _unwrapped(ip_address(address))
    if ip.is_link_local or ip in _METADATA:
        return Reason.LINK_LOCAL
    is_public = ip.is_global and not (ip.is_multicast or getattr(ip, "is_site_local", False))
    return None if is_public or allow_private else Reason.PRIVATE_ADDRESS


def _unwrapped(ip: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    if isinstance(ip, IPv4Address):
        return ip
    if any(ip in network for network in _WRAP_IPV4):
        return IPv4Address(ip.packed[-4:])
    return ip.sixtofour or ip
