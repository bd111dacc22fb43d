"""The messages by which tasks and the manager agree on who may send to a shared host."""

from dataclasses import dataclass, field

import msgspec

from flowdc.parc import Learned, Lessons, Memory


@dataclass(frozen=True)
class HostNotes:
    """What saves the next holder a request or two. The manager passes it on unread."""

    robots: dict[str, tuple[str, float]] = field(default_factory=dict)  # URL: text, time fetched
    failure: tuple[str, str] | None = None  # the reason and message of the host's last failure
    canaries: dict[str, str | None] = field(default_factory=dict)  # URL that worked: its sha256


@dataclass(frozen=True)
class KnownHost:
    """What earlier runs on this dataset found out about a host."""

    canary: str | None = None  # a URL that worked
    parked_by: list[str] = field(default_factory=list)  # URLs that met a very long Retry-After
    learned: Learned | None = None
    starts_slowly: bool = False  # nearly all its answers were denials, which vouch for no rate


@dataclass(frozen=True)
class Want:
    """A task has a request due, and asks for a lease."""

    host: str


@dataclass(frozen=True)
class Lease:
    """Permission to send to a host, with what earlier holders learned."""

    host: str
    share: float = 1.0  # of the user's caps
    memory: Memory | None = None  # the last holder's controller, to go on from
    lessons: Lessons | None = None  # or else a summary of a controller, to start near
    notes: HostNotes = field(default_factory=HostNotes)
    at_stake: int = 0  # the whole dataset's rows on the host, if it is among the largest
    is_update: bool = False  # for a present holder, and void if it has released the host since
    has_company: bool = False  # more holders are on trial, and may lengthen the host's queue
    is_watched: bool = True  # or else the manager needs no readings, and no prompt release


@dataclass(frozen=True)
class Watch:
    """A second task wants the host, so the holder's lease is watched from now on."""

    host: str


@dataclass(frozen=True)
class Revoke:
    """The manager asks for a lease back."""

    host: str


@dataclass(frozen=True)
class Release:
    """A task gives its lease back, or no longer wants one."""

    host: str
    memory: Memory | None = None
    notes: HostNotes | None = None

    def packed(self) -> "PackedRelease":
        return PackedRelease(self.host, msgspec.Raw(msgspec.json.encode(self)))


@dataclass(frozen=True)
class PackedRelease:
    """That of an unwatched lease. The manager reads it only if a task wants the host again."""

    host: str
    content: msgspec.Raw

    def unpacked(self) -> Release:
        return msgspec.json.decode(self.content, type=Release)
