"""Requests that a host has dropped or left hanging, seen long before their timeout."""

import math
from typing import Any

from flowdc.parc.events import Request

MIN_OVERDUE = 0.3  # seconds; a retransmitted packet or a busy event loop explains less
STRETCH = 4  # requests lost in a row, beyond which they say nothing more of our pace
UNWITNESSED = 4  # how much longer we wait where no later request has been answered, or for a body


def overdue_after(longest: float) -> float:
    return max(2 * longest, MIN_OVERDUE)


class LossDetector:
    """A request is lost once later ones were answered, and it has waited twice the longest wait.

    So is one whose body stands still. It stays in flight, so the host can still prove us wrong.
    A job that has hung until its timeout may do so every time. Its retry is therefore lost from
    the start, and neither fills the window nor counts against our pace.
    """

    __slots__ = ("_awaited", "_hanging", "_stretch", "check_at", "lost")

    def __init__(self) -> None:
        self.check_at = math.inf
        self.lost: set[Request[Any]] = set()
        self._awaited: dict[Request[Any], None] = {}  # oldest first
        self._hanging: set[Any] = set()  # jobs
        self._stretch = range(0)  # the serial numbers of the latest requests lost in a row

    def on_send(self, request: Request[Any], *, is_probe: bool = False) -> None:
        if self._hanging and not is_probe and request.job in self._hanging:
            self._hanging.remove(request.job)
            self.lost.add(request)
            return
        self._awaited[request] = None
        if self.check_at == math.inf:
            self.check_at = request.sent_at + MIN_OVERDUE

    def on_end(self, request: Request[Any]) -> bool:
        """Returns whether the request had been taken for lost."""
        self._awaited.pop(request, None)
        if was_lost := request in self.lost:
            self.lost.remove(request)
        return was_lost

    def on_timeout(self, request: Request[Any]) -> None:
        self._hanging.add(request.job)

    def extends_stretch(self, lost: Request[Any]) -> bool:
        """Whether it is one more of many URLs that hang. An overload lets some requests through."""
        start = self._stretch.start if lost.serial == self._stretch.stop else lost.serial
        self._stretch = range(start, lost.serial + 1)
        return len(self._stretch) > STRETCH

    def newly_lost(self, now: float, longest: float, answered_serial: int) -> list[Request[Any]]:
        """`longest` is the longest that the host has lately kept us waiting for headers."""
        found, overdue, self.check_at = [], overdue_after(longest), math.inf
        for request in list(self._awaited):
            is_overtaken = request.serial < answered_serial
            if request.transfer and request.transfer.has_headers:
                if request.transfer.stalled_for >= UNWITNESSED * overdue:
                    found.append(request)
                self.check_at = now + overdue
            elif now - request.sent_at >= overdue * (1 if is_overtaken else UNWITNESSED):
                found.append(request)
            else:
                self.check_at = max(request.sent_at + overdue, now + overdue / UNWITNESSED)
                break
        for request in found:
            del self._awaited[request]
        self.lost.update(found)
        return found
