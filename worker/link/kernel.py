"""What Linux has measured of the link. Its times include neither a host's work nor our own lag."""

import asyncio
import contextlib
import socket
import struct
from pathlib import Path
from typing import NamedTuple

_TCP_INFO = 11  # Python names it on Linux alone
_FIELDS = struct.Struct("68xI20xI4xI")  # tcpi_rtt, tcpi_rcv_rtt and tcpi_total_retrans
_INTERFACES = Path("/proc/net/dev")


class TcpInfo(NamedTuple):
    sending_round_trip: float  # seconds, by the packets that we sent
    receiving_round_trip: float  # by those that we received; 0 until enough have come
    repeats: int  # packets that we had to send again


def tcp_info(transport: asyncio.BaseTransport | None) -> TcpInfo | None:
    """None once the connection has closed, and on other systems."""
    if transport and not transport.is_closing():
        with contextlib.suppress(OSError, struct.error):
            tcp = transport.get_extra_info("socket")
            packed = tcp.getsockopt(socket.IPPROTO_TCP, _TCP_INFO, _FIELDS.size)
            sending, receiving, repeats = _FIELDS.unpack(packed)
            return TcpInfo(sending / 1e6, receiving / 1e6, repeats)
    return None


def reset_on_close(transport: asyncio.BaseTransport) -> None:
    """A Linux router forgets a connection 10 s after a reset, and 120 s after an orderly close."""
    with contextlib.suppress(OSError):
        tcp = transport.get_extra_info("socket")
        tcp.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def received_bytes() -> int:
    """By all processes of this machine, from other machines."""
    with contextlib.suppress(OSError):
        lines = (line.rpartition(":") for line in _INTERFACES.read_text().splitlines()[2:])
        return sum(int(counts.split()[0]) for name, _, counts in lines if name.strip() != "lo")
    return 0
