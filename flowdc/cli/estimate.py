"""flowdc estimate: download a sample of a manifest, and say what the whole would yield."""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from flowdc.cli.options import add_settings, settings_from
from flowdc.errors import InputError
from flowdc.format.outcomes import Reason
from flowdc.settings import HttpOptions, ManifestOptions
from flowdc.text import format_bytes, printable

if TYPE_CHECKING:
    from flowdc.manager.estimate import Estimate, Interval

_HOSTS_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "manifest", nargs="?", metavar="MANIFEST", help="a file, glob or folder, local or s3://"
    )
    parser.add_argument(
        "--sample", type=int, default=1000, metavar="N", help="rows to try (default: %(default)s)"
    )
    parser.add_argument("--seed", metavar="N", help="the seed that chooses them")
    add_settings(parser, ManifestOptions, HttpOptions)


def run(args: argparse.Namespace) -> int:
    from rich.console import Console

    from flowdc.manager.estimate import CONFIDENCE, estimate

    settings = settings_from(args)
    if args.sample < 1:
        raise InputError(f"--sample cannot be {args.sample}. It must be at least 1.")
    with Console(stderr=True).status("Reading the manifest, then trying a sample"):
        result = estimate(args.manifest, settings, args.sample)
    for topic, fact in _facts(result, CONFIDENCE):
        print(f"{topic:<12}{printable(fact)}")
    return 0 if any(finding.reason == Reason.OK for finding in result.findings) else 1


def _facts(result: "Estimate", confidence: float) -> Iterator[tuple[str, str]]:
    rows, findings = result.survey.rows, result.findings
    yield "Manifest", result.manifest.name
    yield "Rows", f"{rows:,}, of kind {result.manifest.kind}"
    yield "Sample", f"{len(findings):,} of them; the ranges are {confidence:.0%} intervals"
    if any(finding.is_decided for finding in findings):
        yield "Items", _with_range(result.stored, "{:,.0f}".format)
        yield "Bytes", _bytes(result)
        yield "Dead links", _with_range(result.dead, lambda dead: f"{dead / rows:.1%}")
    if undecided := sum(not finding.is_decided for finding in findings):
        yield "Unknown", f"hosts turned away {undecided:,} of the sample, which widens the ranges"
    causes = Counter(finding.reason for finding in findings if finding.reason != Reason.OK)
    for place, (reason, count) in enumerate(causes.most_common()):
        yield (
            "" if place else "Not stored",
            f"{count / len(findings):6.1%}  {reason}: {_advice(reason)}",
        )
    yield from _hosts(result)


def _with_range(interval: "Interval", show: Callable[[float], str]) -> str:
    if interval.low == interval.high:
        return show(interval.expected)
    return f"{show(interval.expected)} ({show(interval.low)} to {show(interval.high)})"


def _bytes(result: "Estimate") -> str:
    if cut_off := sum(finding.is_cut_off for finding in result.findings):
        return (
            f"at least {format_bytes(result.bytes.low)}, and perhaps far more: {cut_off:,} of the "
            "sample were too large to fetch, and their hosts declare no length"
        )
    if not result.bytes.expected:
        return "unknown: no row of the sample gave an item"
    return _with_range(result.bytes, format_bytes)


def _advice(reason: Reason) -> str:
    """There is no run to retry yet, so advice about that would mislead."""
    return reason.status if "--retry-failed" in reason.advice else reason.advice


def _hosts(result: "Estimate") -> Iterator[tuple[str, str]]:
    survey = result.survey
    yield "Hosts", f"{survey.hosts:,}" + (", the largest:" if survey.hosts > _HOSTS_SHOWN else "")
    hosts = survey.largest_hosts(_HOSTS_SHOWN)
    width = max((len(f"{rows:,}") for _, rows in hosts), default=0)
    for host, rows in hosts:
        tried = [finding for finding in result.findings if finding.host == host]
        dead = f"{sum(finding.is_dead for finding in tried):,} of {len(tried):,} tried are dead"
        yield "", f"{rows:>{width},}  {rows / survey.rows:6.1%}  {host} ({dead})"
