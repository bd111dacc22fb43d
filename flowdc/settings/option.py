"""How an option is declared: once, for the command line, config files and Python alike."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Option:
    help: str
    metavar: str | None = None
    fixed: bool = False  # it shapes the shards, so it may not change within a dataset
    secret: bool = False  # its value is never shown or stored
    unit: Literal["bytes", "seconds"] | None = None  # allows "2GB" or "15m"
    least: float | None = None
    above: float | None = None
    most: float | None = None

    @property
    def host_is_optional(self) -> bool:
        return str(self.metavar).startswith("[HOST=]")

    @property
    def is_by_column(self) -> bool:
        return str(self.metavar).startswith("COLUMN=")


def option(default: Any, help: str, metavar: str | None = None, **traits: Any) -> Any:
    """A dataclass field that carries its `Option`. Values must be plain JSON."""
    metadata = {"option": Option(help, metavar, **traits)}
    shown = not traits.get("secret")
    if isinstance(default, list | dict):
        return field(default_factory=default.copy, metadata=metadata, repr=shown)
    return field(default=default, metadata=metadata, repr=shown)
