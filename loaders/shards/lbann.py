"""LBANN's sample lists: whitespace-separated text, in which `3 ... 7` is an inclusive range."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from flowdc.errors import InputError
from flowdc.loaders.shards.index import Ids

_INCLUSION_V2 = "MULTI-SAMPLE_INCLUSION_V2"
_EXCLUSION = "MULTI-SAMPLE_EXCLUSION"
_KINDS = (_INCLUSION_V2, "MULTI-SAMPLE_INCLUSION", _EXCLUSION)
_RANGE = "..."


@dataclass(frozen=True)
class ParsedList:
    location: str
    excludes: bool  # whether `ids` are the samples to leave out
    ids: dict[str, Ids]
    included: dict[str, int]


def format_list(location: str, files: Mapping[str, Ids]) -> str:
    for name in (location, *files):
        if name.split() != [name]:
            raise InputError(
                f"LBANN's format cannot hold {name!r}, as whitespace separates its fields. "
                "Rename it, or use SampleList.save."
            )
    lines = [_INCLUSION_V2, f"{sum(map(len, files.values()))} {len(files)}", location]
    lines += (f"{name} {len(ids)} {_format_ids(ids)}" for name, ids in files.items())
    return "\n".join(lines) + "\n"


def _format_ids(ids: Ids) -> str:
    breaks = np.flatnonzero(np.diff(ids) != 1)
    firsts, lasts = ids[np.append(0, breaks + 1)].tolist(), ids[np.append(breaks, -1)].tolist()
    return " ".join(
        f"{first} {_RANGE} {last}" if last > first else str(first)
        for first, last in zip(firsts, lasts, strict=True)
    )


def parse_list(text: str) -> ParsedList:
    """Raises ValueError."""
    lines = [line.strip() for line in text.splitlines()]
    if len(lines) < 3 or lines[0] not in _KINDS:
        raise ValueError(f"it needs three header lines, the first one of {', '.join(_KINDS)}.")
    parsed = ParsedList(lines[2], lines[0] == _EXCLUSION, {}, {})
    # The older kinds also count the excluded samples, and name a label file on line 4.
    counts, header = (1, 3) if lines[0] == _INCLUSION_V2 else (2, 4)
    for number, line in enumerate(lines[header:], header + 1):
        if not line:
            continue
        name, *words = line.split()
        try:
            if name in parsed.ids:
                raise ValueError(f"{name!r} is listed twice")
            parsed.included[name] = int(words[0])
            parsed.ids[name] = _parse_ids(words[counts:], int(words[parsed.excludes]))
        except (ValueError, IndexError) as error:
            raise ValueError(f"line {number} is not `FILE COUNT ID...` ({error}).") from None
    totals = lines[1].split()
    found = [str(sum(parsed.included.values())), str(len(parsed.ids))]
    if len(totals) != counts + 1 or [totals[0], totals[-1]] != found:
        raise ValueError(f"line 2 disagrees with its {found[0]} samples in {found[1]} files.")
    return parsed


def _parse_ids(words: list[str], count: int) -> Ids:
    runs: list[range] = []
    remaining = iter(words)
    for word in remaining:
        if word == _RANGE:
            runs.append(range(runs.pop().start, int(next(remaining, "")) + 1))
        else:
            runs.append(range(int(word), int(word) + 1))
    if (found := sum(map(len, runs))) != count:
        raise ValueError(f"it has {found} ids, yet counts {count}")
    return np.fromiter((number for run in runs for number in run), np.int64, count)
