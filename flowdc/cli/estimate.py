"""flowdc estimate: download a sample of a manifest, and say what the whole would yield."""

import argparse
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from flowdc.cli.options import add_flags, add_settings, settings_from
from flowdc.format.outcomes import Reason
from flowdc.settings import HttpOptions, ManifestOptions, Settings, SourceOptions
from flowdc.settings.manifest import ESTIMATE_SAMPLE
from flowdc.text import format_bytes, format_duration, printable

if TYPE_CHECKING:
    from flowdc.manager.estimate.sampling import Estimate, Interval


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "manifest", nargs="?", metavar="MANIFEST", help="a file, glob or folder, local or s3://"
    )
    parser.epilog = f"Without --sample, {ESTIMATE_SAMPLE:,} rows are tried."
    add_flags(parser, Settings, "sample", "seed")
    add_settings(parser, ManifestOptions, HttpOptions, SourceOptions)


def run(args: argparse.Namespace) -> int:
    from rich.console import Console

    from flowdc.manager.estimate.sampling import CONFIDENCE, estimate

    settings = settings_from(args)
    with Console(stderr=True).status("Reading the manifest, then trying a sample"):
        result = estimate(args.manifest, settings, settings.sample or ESTIMATE_SAMPLE)
    for topic, fact in _facts(result, CONFIDENCE):
        print(f"{topic:<12}{printable(fact)}")
    return 0 if Reason.OK in result.reasons else 1


def _facts(result: "Estimate", confidence: float) -> Iterator[tuple[str, str]]:
    yield "Manifest", result.manifest
    yield "Rows", f"{result.rows:,}, of kind {result.kind}"
    yield "Sample", f"{result.sample:,} of them; the ranges are {confidence:.0%} intervals"
    if result.stored:
        yield "Items", _with_range(result.stored, "{:,.0f}".format)
        yield "Bytes", _bytes(result)
    if result.dead:
        yield "Dead links", _with_range(result.dead, lambda dead: f"{dead / result.rows:.1%}")
    if result.undecided:
        count = result.undecided
        yield (
            "Unknown",
            f"hosts turned away {count:,} of the sample, or held them back: the ranges are wider",
        )
    causes = [(name, count) for name, count in result.reasons.items() if name != Reason.OK]
    for place, (name, count) in enumerate(causes):
        share = count / result.sample
        yield "" if place else "Not stored", f"{share:6.1%}  {name}: {Reason.named(name).cause}"
    if result.seconds is None:
        yield "Time", "unknown: too few rows of the sample gave an item"
    else:
        yield "Time", f"about {format_duration(max(1, result.seconds))}, at {result.pace}"
    yield from _hosts(result)


def _with_range(interval: "Interval", show: Callable[[float], str]) -> str:
    if interval.low == interval.high:
        return show(interval.expected)
    return f"{show(interval.expected)} ({show(interval.low)} to {show(interval.high)})"


def _bytes(result: "Estimate") -> str:
    if not result.bytes:
        return "unknown: no row of the sample gave an item"
    if result.cut_off:
        return (
            f"at least {format_bytes(result.bytes.low)}, and perhaps far more: {result.cut_off:,} "
            "of the sample were too large to fetch, and their hosts declare no length"
        )
    return _with_range(result.bytes, format_bytes)


def _hosts(result: "Estimate") -> Iterator[tuple[str, str]]:
    hosts = result.largest_hosts
    yield "Hosts", f"{result.hosts:,}" + (", the largest:" if result.hosts > len(hosts) else "")
    width = max((len(f"{host.rows:,}") for host in hosts), default=0)
    for host in hosts:
        dead = f" ({host.dead:,} of {host.tried:,} tried are dead)" if result.dead else ""
        yield "", f"{host.rows:>{width},}  {host.rows / result.rows:6.1%}  {host.name}{dead}"
