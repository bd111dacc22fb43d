"""How a task gets the headers that a --header-command prints."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class WantToken:
    pattern: str  # the command's hosts
    refused: int = 0  # the number of the token that a host has refused
    has_expired: bool = False  # the host said so, so the same token again is of no use


@dataclass(frozen=True)
class Token:
    pattern: str
    number: int = 0  # rises whenever the command prints other headers
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    problem: str | None = None  # why there is no token that could work
