"""OUT/.flowdc/live.json: how a run tells other commands, even on other machines, how it stands."""

import contextlib
import socket
import time
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from flowdc.manager.dataset.state import StateFolder
from flowdc.manager.monitor.progress import Progress
from flowdc.protocol.progress import HostBound

_NAMES_KEPT, _SPELLS_KEPT = 500, 20
_FRESH_FOR = 30.0  # seconds, with room for clocks that differ


@dataclass
class Spell:
    """For how long a bound or a cause of idleness held, and the last words for it."""

    seconds: float = 0.0
    words: str = ""


Spells = dict[str, Spell]


@dataclass
class RunAccount:
    """What bounded a run from its start. It outlasts the run, for the report."""

    bounds: dict[str, Spells] = field(default_factory=dict)  # by name, and then by sentence
    hosts: dict[str, Spells] = field(default_factory=dict)
    idle_workers: dict[str, Spells] = field(default_factory=dict)
    relays_tars: bool = False

    @property
    def seconds(self) -> float:
        return sum(map(total_seconds, self.bounds.values()))

    def main_bound(self) -> Spell | None:
        """The kind of bound that held for longest, in its most lasting sentence."""
        spells = max(self.bounds.values(), key=total_seconds, default={})
        return Spell(total_seconds(spells), spell.words) if (spell := longest(spells)) else None

    def explanation(self) -> str | None:
        return bound.words if (bound := self.main_bound()) else None

    def long_idle(self) -> list[tuple[str, Spells]]:
        """The workers that were idle for more than the gaps between tasks explain."""
        least = max(2.0, 0.1 * self.seconds)
        return [(name, s) for name, s in self.idle_workers.items() if total_seconds(s) >= least]

    def add(self, progress: Progress, seconds: float) -> None:
        if progress.bound not in ("starting", "copying"):
            sentence = progress.explanation
            _extend(_spells_of(self.bounds, progress.bound), sentence, sentence, seconds)
        for host in progress.hosts:
            if host.bound and not progress.paused:
                kind = host.bound if host.bound == HostBound.WAIT else host.reason
                _extend(_spells_of(self.hosts, host.name), kind, host.reason, seconds)
        for worker in progress.worker_details:
            self.relays_tars |= worker.relays_tars
            if worker.idle and self.bounds:
                # Reasons that differ only in a number, as in a countdown, are one.
                kind = "".join(filter(str.isalpha, worker.idle))
                _extend(_spells_of(self.idle_workers, worker.name), kind, worker.idle, seconds)


@dataclass
class LiveState:
    progress: Progress | None = None  # None once the run has ended
    account: RunAccount = field(default_factory=RunAccount)
    revision: int = 0  # of the run's record, as far as the tasks have been told
    machine: str = field(default_factory=socket.gethostname)
    written_at: float = 0.0

    def write(self, path: Path) -> None:
        """Without a flush to the disk, and without errors: no run should wait or end for this."""
        self.written_at = time.time()
        with contextlib.suppress(OSError):
            draft = path.with_suffix(".draft")
            draft.write_bytes(msgspec.json.encode(self))
            draft.replace(path)


def read_live(folder: Path) -> LiveState:
    """Its `progress` is None unless a run is going on, even if a killed run has left one."""
    state = StateFolder.of(folder)
    try:
        live = msgspec.json.decode(state.live.read_bytes(), type=LiveState)
    except (OSError, msgspec.DecodeError):
        return LiveState()
    # On some cluster file systems, a lock shows only on its own machine.
    is_held = state.is_in_use() or live.machine != socket.gethostname()
    if not is_held or time.time() - live.written_at > _FRESH_FOR:
        live.progress = None
    return live


def longest(spells: Spells) -> Spell | None:
    return max(spells.values(), key=lambda spell: spell.seconds, default=None)


def total_seconds(spells: Spells) -> float:
    return sum(spell.seconds for spell in spells.values())


def _extend(spells: Spells, kind: str, words: str, seconds: float) -> None:
    if kind not in spells and len(spells) >= _SPELLS_KEPT:
        del spells[min(spells, key=lambda kind: spells[kind].seconds)]
    spell = spells.setdefault(kind, Spell())
    spell.seconds += seconds
    spell.words = words


def _spells_of(table: dict[str, Spells], name: str) -> Spells:
    if name not in table and len(table) >= _NAMES_KEPT:
        # Many go at once, or each of a thousand idle workers would search the whole table.
        for brief in sorted(table, key=lambda name: total_seconds(table[name]))[: len(table) // 2]:
            del table[brief]
    return table.setdefault(name, {})
